//! The drill: at its start and once a day, the agent sends the proofs that it would send after an
//! outage. If it cannot, or is stopped, it tells the approver so with the kubelet's credential.

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use jiff::Timestamp;
use node_approver_api::{Access, ApiError, Backoff, token_expiry};
use node_approver_program::exit::sentence;
use node_approver_proof::{DrillReport, Expiry};
use node_approver_types::stamp::Stamp;
use tokio::time::timeout;

use crate::arguments::AgentArgs;
use crate::asker::Agent;
use crate::keys::Keys;
use crate::kubelet::Kubelet;
use crate::next_key::NextKey;
use crate::pair::Pair;
use crate::request::{Progress, Request};

/// The approver takes a drill for recent for 25 hours.
const INTERVAL: Duration = Duration::from_hours(24);
/// One that is held stays pending meanwhile, and passes by itself once its cause is mended.
const RETRY: Duration = Duration::from_hours(2);
const MOST_TROUBLE_CHARACTERS: usize = 300;
const REPORT_DEADLINE: Duration = Duration::from_secs(3);

pub(crate) struct Schedule {
    /// The files that the agent goes by. A change calls for a new schedule, and so for a drill.
    pub files: Vec<Stamp>,
    due: SystemTime,
    /// The drill that is under way. Its key is never saved.
    running: Option<(NextKey, DrillReport)>,
    backoff: Backoff,
    /// The trouble that the approver has been told of.
    told: Option<String>,
}

impl Schedule {
    pub fn new(files: Vec<Stamp>) -> Self {
        // Not at once: requests are dated to the second, and this must follow the report of a stop.
        let due = SystemTime::now() + Duration::from_secs(1);
        let backoff = Backoff::between(Duration::from_secs(4), Duration::from_mins(10));
        Self { files, due, running: None, backoff, told: None }
    }

    /// Once a drill has ended, returns the pause before the next.
    pub async fn run_if_due(
        &mut self,
        agent: &mut Agent,
        kubelet: &Kubelet,
        current: &Pair,
    ) -> Option<Duration> {
        // If it lies further ahead, the clock has been set back.
        if self.due.duration_since(SystemTime::now()).is_ok_and(|left| left <= INTERVAL) {
            return None;
        }
        let pause = match self.step(agent, kubelet, current).await {
            Ok(pause) => pause,
            Err(error) => {
                let trouble = sentence(&error);
                agent.warnings.log(&format!("the drill has failed: {trouble}"));
                if !error.downcast_ref().is_some_and(ApiError::is_transient)
                    && self.told.as_ref() != Some(&trouble)
                    && report_trouble(&agent.arguments, &trouble).await.is_ok()
                {
                    self.told = Some(trouble);
                }
                self.backoff.pause()
            }
        };
        self.due = SystemTime::now() + pause;
        (pause >= RETRY).then_some(pause)
    }

    /// Takes one step, and returns the pause before the next.
    async fn step(
        &mut self,
        agent: &mut Agent,
        kubelet: &Kubelet,
        current: &Pair,
    ) -> Result<Duration> {
        let (key, report) = match self.running.take() {
            Some(running) => running,
            None => {
                let key = NextKey::generate(kubelet.node(Some(current))?)?;
                let report = kubelet.control_plane.report().await;
                (key, with_credential(report, &agent.credential(kubelet)?))
            }
        };
        let mut request = agent.request(kubelet, Some(current)).await?;
        request.drill = Some(report.clone());
        let pause = match request.advance(&key, &mut agent.arguments.keys).await? {
            Progress::Sent => Duration::ZERO,
            Progress::Waiting(why, pause) => {
                agent.warnings.log(&format!("the drill has not passed: {why}"));
                pause
            }
            Progress::Noted => {
                tracing::info!("the drill has passed");
                self.told = None;
                return Ok(INTERVAL);
            }
            Progress::Expired | Progress::Issued(_) => return Ok(RETRY),
        };
        self.running = Some((key, report));
        Ok(pause)
    }
}

/// If this fails too, the approver sees only that the drills have stopped.
pub(crate) async fn report_trouble(arguments: &AgentArgs, trouble: &str) -> Result<Progress> {
    let kubelet = Kubelet::read(arguments);
    let key = NextKey::generate(kubelet.node(Pair::in_kubeconfig(&kubelet.kubeconfig).as_ref())?)?;
    let trouble = Some(trouble.chars().take(MOST_TROUBLE_CHARACTERS).collect());
    let drill = Some(DrillReport { trouble, ..DrillReport::default() });
    let send = async {
        let (api, now) = (kubelet.connect().await?, Timestamp::now());
        let request = Request { api, now, provers: Vec::new(), host_keys: String::new(), drill };
        request.send(&key.request_name("", &[]), &key, &mut Keys::default()).await
    };
    timeout(REPORT_DEADLINE, send).await?
}

/// Adds when the credential in this kubeconfig ends.
fn with_credential(mut report: DrillReport, kubeconfig: &Path) -> DrillReport {
    let token = Access::in_kubeconfig(kubeconfig).ok().and_then(|it| it.user.token().ok()?);
    let certificate = || Some(Pair::in_kubeconfig(kubeconfig)?.certificate.not_after);
    let of = format!("the credential in {}", kubeconfig.display());
    match token.as_deref().and_then(token_expiry).or_else(certificate) {
        Some(at) if at == Timestamp::MAX => {}
        Some(at) => report.limit = report.limit.into_iter().chain([Expiry { at, of }.into()]).min(),
        None => report.trouble = Some(format!("nothing shows how long {of} lasts").into()),
    }
    report
}

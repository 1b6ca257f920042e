//! The drill: at its start and once a day, the agent sends the proofs that it would send after an
//! outage. If it cannot, or is stopped, it tells the approver so with the kubelet's credential.

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use jiff::Timestamp;
use node_approver_api::{Access, ApiError, Backoff, token_expiry};
use node_approver_program::exit::sentence;
use node_approver_proof::{DrillReport, Expiry};
use node_approver_types::key::KeyId;
use tokio::time::timeout;

use crate::asker::Agent;
use crate::control_plane::ControlPlane;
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
    /// The kubelet's key, and when the agent's kubeconfig was written. A change calls for a drill.
    basis: Option<(KeyId, Option<SystemTime>)>,
    due: SystemTime,
    /// The drill that is under way. Its key is never saved.
    running: Option<(NextKey, DrillReport)>,
    backoff: Backoff,
    /// The trouble that the approver has been told of.
    told: Option<String>,
}

impl Default for Schedule {
    fn default() -> Self {
        let backoff = Backoff::between(Duration::from_secs(4), Duration::from_mins(10));
        Self { basis: None, due: SystemTime::now(), running: None, backoff, told: None }
    }
}

impl Schedule {
    /// Once a drill has ended, returns the pause before the next.
    pub async fn run_if_due(&mut self, agent: &mut Agent, current: &Pair) -> Option<Duration> {
        let written = agent.credential().ok().and_then(|it| it.metadata().ok()?.modified().ok());
        let basis = Some((current.key, written));
        if self.basis != basis {
            // Not at once: requests are dated to the second, and this must follow the report of a stop.
            *self = Schedule { basis, ..Schedule::default() };
            return None;
        }
        // If it lies further ahead, the clock has been set back.
        if self.due.duration_since(SystemTime::now()).is_ok_and(|left| left <= INTERVAL) {
            return None;
        }
        let pause = match self.step(agent, current).await {
            Ok(pause) => pause,
            Err(error) => {
                agent.warnings.log(&format!("the drill has failed: {}", sentence(&error)));
                let trouble = Some(sentence(&error));
                if !error.downcast_ref().is_some_and(ApiError::is_transient)
                    && self.told != trouble
                    && report_trouble(agent, &sentence(&error)).await.is_ok()
                {
                    self.told = trouble;
                }
                self.backoff.pause()
            }
        };
        self.due = SystemTime::now() + pause;
        (pause >= RETRY).then_some(pause)
    }

    /// Takes one step, and returns the pause before the next.
    async fn step(&mut self, agent: &mut Agent, current: &Pair) -> Result<Duration> {
        let (key, report) = match self.running.take() {
            Some(running) => running,
            None => (NextKey::generate(agent.node_name(Some(current))?)?, report(agent).await?),
        };
        let asker = agent.asker(Some(current)).await?;
        let pause = match agent.advance(asker, &key, Some(&report)).await? {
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

async fn report(agent: &Agent) -> Result<DrillReport> {
    let mut report = match ControlPlane::beside(&Kubelet::read(&agent.arguments).kubeconfig) {
        Some(control_plane) => control_plane.report().await,
        None => DrillReport::default(),
    };
    note_credential(&mut report, &agent.credential()?);
    Ok(report)
}

/// If this fails too, the approver sees only that the drills have stopped.
pub(crate) async fn report_trouble(agent: &Agent, trouble: &str) -> Result<Progress> {
    let kubelet = Kubelet::read(&agent.arguments);
    let send = async {
        let key = &NextKey::generate(
            agent.node_name(Pair::in_kubeconfig(&kubelet.kubeconfig).as_ref())?,
        )?;
        let api = &kubelet.connect().await?;
        let text = trouble.chars().take(MOST_TROUBLE_CHARACTERS).collect();
        let drill = Some(&DrillReport { trouble: Some(text), ..DrillReport::default() });
        let (now, endpoints) = (Timestamp::now(), &agent.arguments.endpoints);
        let request = Request { api, key, host_keys: "", now, endpoints, drill };
        request.send(key.request_name("", &[]), Vec::new(), &mut []).await
    };
    timeout(REPORT_DEADLINE, send).await?
}

/// Adds when the credential in this kubeconfig ends.
fn note_credential(report: &mut DrillReport, kubeconfig: &Path) {
    let token =
        Access::in_kubeconfig(kubeconfig).ok().and_then(|it| token_expiry(&it.user.token().ok()??));
    match token.or_else(|| Some(Pair::in_kubeconfig(kubeconfig)?.certificate.not_after)) {
        Some(at) if at == Timestamp::MAX => {}
        Some(at) => {
            let limit =
                Box::new(Expiry { at, of: format!("the credential in {}", kubeconfig.display()) });
            report.limit = report.limit.take().into_iter().chain([limit]).min();
        }
        None => {
            let why =
                format!("nothing shows how long the credential in {} lasts", kubeconfig.display());
            report.trouble = Some(why.into());
        }
    }
}

//! While the certificate is valid, the agent drills once a day, and rests in between.
//!
//! In a drill it sends the proofs that it would send after an outage. If it cannot, or is stopped,
//! it tells the approver so with the kubelet's credential.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use jiff::Timestamp;
use node_approver_api::{Access, ApiError, Backoff, token_expiry};
use node_approver_program::{logging, sentence};
use node_approver_proof::{DrillReport, Expiry};
use node_approver_types::Stamp;
use tokio::time::timeout;

use crate::AgentArgs;
use crate::keys::Keys;
use crate::kubelet::Kubelet;
use crate::request::{Agent, Progress, Request};
use crate::store::{NextKey, Pair};

/// The approver takes a drill for recent for 25 hours.
const INTERVAL: Duration = Duration::from_hours(24);
/// One that is held stays pending meanwhile, and passes by itself once its cause is mended.
const RETRY: Duration = Duration::from_hours(2);
const MOST_TROUBLE_CHARACTERS: usize = 300;
const REPORT_DEADLINE: Duration = Duration::from_secs(3);
const REST_VARIABLE: &str = "NODE_APPROVER_AGENT_REST";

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

    /// Once a drill has ended, the agent rests until the next.
    pub async fn run_if_due(&mut self, agent: &mut Agent, kubelet: &Kubelet, current: &Pair) {
        // If it lies further ahead, the clock has been set back.
        if self.due.duration_since(SystemTime::now()).is_ok_and(|left| left <= INTERVAL) {
            return;
        }
        let pause = match self.run(agent, kubelet, current).await {
            Ok(pause) => pause,
            Err(error) => {
                let trouble = sentence(&error);
                agent.warn(&format!("the drill has failed: {trouble}"));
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
        if pause >= RETRY {
            _ = agent.tolerate(Rest::begin(self, kubelet, current).await);
        }
    }

    /// Takes one step, and returns the pause before the next.
    async fn run(&mut self, agent: &mut Agent, kubelet: &Kubelet, last: &Pair) -> Result<Duration> {
        let (key, report) = match self.running.take() {
            Some(running) => running,
            None => {
                let key = NextKey::generate(kubelet.node(Some(last))?)?;
                let report = kubelet.control_plane.report().await;
                (key, with_credential(report, &agent.credential(kubelet)?))
            }
        };
        let mut request = agent.request(kubelet, Some(last)).await?;
        request.drill = Some(report.clone());
        let pause = match request.advance(&key, &mut agent.arguments.keys).await? {
            Progress::Sent => Duration::ZERO,
            Progress::Waiting(why, pause) => {
                agent.warn(&format!("the drill has not passed: {why}"));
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

/// At rest the agent only watches a few files and the time. Code that has run stays resident, and
/// that is nearly all of its memory. So it first executes itself anew, with this in its environment.
pub(crate) struct Rest {
    /// The expiry of the kubelet's certificate, which has been logged.
    pub reported: Timestamp,
    until: Timestamp,
    files: Vec<Stamp>,
}

impl Rest {
    /// Until the next drill, or else the next expiry. Returns only if there is work left, or it fails.
    async fn begin(schedule: &Schedule, kubelet: &Kubelet, current: &Pair) -> Result<()> {
        let (reported, now) = (current.certificate.not_after, Timestamp::now());
        let pairs = kubelet.control_plane.pairs().chain(Pair::in_kubeconfig(&kubelet.kubeconfig));
        let expiries = pairs.map(|it| it.certificate.not_after).filter(|at| *at >= now);
        let until = expiries.fold(reported.min(schedule.due.try_into()?), Timestamp::min);
        if !kubelet.control_plane.due().is_empty() {
            return Ok(());
        }
        let files = schedule.files.iter().map(|it| format!("\n{}\n{}", it.hash, it.path.display()));
        let times = format!("{}\n{}", reported.as_second(), until.as_second());
        let mut agent = Command::new(std::env::current_exe()?);
        let mut arguments = std::env::args_os();
        agent.arg0(arguments.next().unwrap_or_default()).args(arguments);
        agent.env(REST_VARIABLE, times + &String::from_iter(files));
        logging::flush();
        // A signal that has come meanwhile would be lost otherwise.
        tokio::time::sleep(Duration::from_millis(1)).await;
        Err(agent.exec()).context("cannot free the agent's memory")
    }

    pub fn resume() -> Option<Self> {
        let text = std::env::var(REST_VARIABLE).ok()?;
        let mut lines = text.lines();
        let mut time = || Timestamp::from_second(lines.next()?.parse().ok()?).ok();
        let (reported, until) = (time()?, time()?);
        let file = || Some(Stamp { hash: lines.next()?.parse().ok()?, path: lines.next()?.into() });
        Some(Self { reported, until, files: std::iter::from_fn(file).collect() })
    }

    /// If its end lies more than a day ahead, the clock has been set back.
    pub fn is_over(&self) -> bool {
        let left = self.until.duration_since(Timestamp::now());
        left.is_negative() || left.as_hours() > 24 || self.files.iter().any(Stamp::is_stale)
    }
}

//! Counters are kept as things happen. Gauges are read off the engine at each scrape, so they
//! cannot drift. A scrape decides nothing.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use node_approver_api::Budget;
use node_approver_controller::{Comparison, Operation, Report};
use node_approver_core::engine::Engine;
use node_approver_core::model::{HostApi, Kind, Source};
use node_approver_core::verdict::Outcome;
use node_approver_explain::source_problem;
use node_approver_program::logging;
use node_approver_types::text::escaped;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

use super::audit::AuditLog;
use super::process::Process;

const APPROVAL_SECONDS: [f64; 13] =
    [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0];
/// OpenShift's alert allows this many more pending requests than there are machines.
const MAPI_HEADROOM: usize = 100;
const MAPI_WINDOW: SignedDuration = SignedDuration::from_hours(1);
const CONFIG_VALID: &str = "Whether the configuration file is valid";
const SOURCE_HEALTHY: &str = "Whether the source is up to date";
const HELP: &str = "# HELP ";
const END: &str = "# EOF\n";

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub(super) struct Metrics {
    page: Page,
    decisions: Family<Labels<3>, Counter>,
    latency: Family<Labels<1>, Histogram, fn() -> Histogram>,
    write_errors: Family<Labels<1>, Counter>,
    comparisons: Family<Labels<1>, Counter>,
    bypassed: Family<Labels<1>, Counter>,
    set_aside: Counter,
}

impl Metrics {
    /// Each series starts at 0: Prometheus sees no increase in one that first appears at 1.
    pub fn new(cluster: Option<&str>) -> Self {
        let (mut page, kinds) = (Page::of(cluster), Kind::BOTH.map(|it| [("kind", it.as_str())]));
        let approvals = Kind::BOTH.map(|kind| decision(kind, Outcome::Approve, "none"));
        let decisions = page.add("decisions", "Verdicts reached", counters(approvals));
        let latency = Family::new_with_constructor((|| Histogram::new(APPROVAL_SECONDS)) as _);
        kinds.iter().for_each(|kind| drop(latency.get_or_create(kind)));
        let help = "Time from a request's creation to its approval";
        let latency = page.add("approval_duration_seconds", help, latency);
        let operations = counters(Operation::ALL.iter().map(|it| [("operation", it.as_str())]));
        let write_errors = page.add("write_errors", "Failed writes to the API server", operations);
        let comparisons = counters(Comparison::ALL.iter().map(|it| [("comparison", it.as_str())]));
        let help = "In a dry run: requests by how our verdict compares with what became of them";
        let comparisons = page.add("trial_requests", help, comparisons);
        let help = "Requests that others approved and we would not have";
        let bypassed = page.add("bypassed_requests", help, counters(kinds));
        let help = "Times that a pending request found no room in memory";
        let set_aside = page.add("set_aside_requests", help, Counter::default());
        Self { page, decisions, latency, write_errors, comparisons, bypassed, set_aside }
    }

    pub fn count(&self, report: &Report) {
        match report {
            Report::Decided(event) => {
                let (kind, verdict) = (event.request.kind, &event.verdict);
                let code = verdict.reasons.first().map_or("none", |reason| reason.code().as_str());
                self.decisions.get_or_create(&decision(kind, verdict.outcome, code)).inc();
                if verdict.outcome == Outcome::Approve {
                    let seconds = event.waited(Timestamp::now()).as_secs_f64().max(0.0);
                    self.latency.get_or_create(&[("kind", kind.as_str())]).observe(seconds);
                }
            }
            Report::Compared { comparison, .. } => {
                self.comparisons.get_or_create(&[("comparison", comparison.as_str())]).inc();
            }
            Report::Audited(event) => {
                let bypassed = self.bypassed.get_or_create(&[("kind", event.kind.as_str())]);
                bypassed.inc_by(event.is_bypass().into());
            }
            Report::SetAside(count) => drop(self.set_aside.inc_by(*count as u64)),
            Report::WriteFailed { operation, .. } => {
                self.write_errors.get_or_create(&[("operation", operation.as_str())]).inc();
            }
        }
    }

    pub fn text(&self) -> String {
        self.page.text()
    }
}

/// What a replica is to one cluster.
pub(super) fn of_replica(
    cluster: Option<&str>,
    leads: bool,
    has_rival: bool,
    is_config_valid: bool,
) -> String {
    let mut page = Page::of(cluster);
    page.gauge("leader", "Whether this replica leads", leads);
    page.gauge("lease_held", "Whether this replica or another approver leads", leads || has_rival);
    page.gauge("config_valid", CONFIG_VALID, is_config_valid);
    page.text()
}

pub(super) fn of_engine(
    cluster: Option<&str>,
    engine: &Engine,
    would_wait: usize,
    is_door_open: Option<bool>,
) -> String {
    let (mut page, now) = (Page::of(cluster), Timestamp::now());
    page.requests(engine, now);
    page.expiries(engine, now);
    let help = "Nodes whose next serving request would be held or refused";
    page.gauge("renewals_that_would_wait", help, would_wait);
    if let Some(is_open) = is_door_open {
        page.gauge("joins_unchecked", "Whether Kubernetes admits nodes by itself", is_open);
    }
    let shared = engine.query(now).second_holders().len();
    page.gauge("second_holders", "Nodes whose identity has a second holder", shared);
    // A source that we may not read is switched off, which is no fault: it has no series.
    let healthy = engine.facts().sources().iter().filter_map(|(source, state)| {
        let is_wanted = state.listed || matches!(source, Source::Inventory(_));
        let is_shown = *source != Source::Declared && (is_wanted || !state.is_skipped());
        let label = escaped(&source.to_string()).replace(['"', '\\'], "_");
        is_shown.then(|| (label, source_problem(state).is_none()))
    });
    page.add("source_healthy", SOURCE_HEALTHY, gauges("source", healthy));
    page.text()
}

/// The metrics of OpenShift's machine approver, on which its alerts depend.
pub(super) fn of_mapi(cluster: Option<&str>, engine: &Engine) -> String {
    let (mut page, now) = (Page::with_prefix("mapi", cluster), Timestamp::now());
    let pending = engine.pending().verdicts().filter(|(request, verdict)| {
        verdict.outcome != Outcome::Ignore
            && now.duration_since(request.created) < MAPI_WINDOW
            && (request.is_from_a_node() || request.is_from_a_bootstrapper(&engine.config().client))
    });
    page.gauge("current_pending_csr", "Pending node requests of the last hour", pending.count());
    let machines = engine.facts().hosts().filter(|host| host.api != HostApi::Declared).count();
    let limit = machines.max(engine.facts().nodes().len()) + MAPI_HEADROOM;
    page.gauge("max_pending_csr", "The larger of Machines and Nodes, plus 100", limit);
    page.text()
}

pub(super) fn of_logs(process: &Process) -> String {
    let mut page = Page::of(process.cluster.as_deref());
    let audit = process.audit.as_ref().map(AuditLog::counts).unwrap_or_default();
    let [of_audit, of_log] = [audit.lost_lines, logging::lost_lines()].map(ConstCounter::new);
    page.0.register("audit_lost_lines", "Lines that the audit log lacks", of_audit);
    page.gauge("audit_waiting_bytes", "What the audit log is yet to take", audit.waiting_bytes);
    page.0.register("log_lost_lines", "Lines that the log lacks", of_log);
    page.text()
}

pub(super) fn of_fleet(is_up_to_date: bool, is_config_valid: bool) -> String {
    let mut page = Page::of(None);
    page.add("source_healthy", SOURCE_HEALTHY, gauges("source", [("clusters", is_up_to_date)]));
    page.gauge("config_valid", CONFIG_VALID, is_config_valid);
    page.text()
}

/// Separate from the rest, since a fleet also reports it for a cluster without a controller.
pub(super) fn of_readiness(cluster: Option<&str>, is_ready: bool) -> String {
    let mut page = Page::of(cluster);
    page.gauge("ready", "Whether the cluster is being served", is_ready);
    page.text()
}

/// For a cluster of a fleet that this replica does not lead.
pub(super) fn of_standby(cluster: &str, has_leader: bool, is_config_valid: bool) -> String {
    let replica = of_replica(Some(cluster), false, has_leader, is_config_valid);
    merge([replica, of_readiness(Some(cluster), has_leader)].iter())
}

pub(super) fn of_budget(cluster: &str, budget: &Budget) -> String {
    let mut page = Page::of(Some(cluster));
    let overruns = page.add("over_budget", "Times that a cluster met a limit", counters([]));
    for (limit, count) in budget.overruns() {
        overruns.get_or_create(&[("limit", limit)]).inc_by(count);
    }
    page.text()
}

/// Makes one exposition of several. The format wants each family once, with all its samples.
pub(super) fn merge<'a>(expositions: impl Iterator<Item = &'a String>) -> String {
    let mut families = BTreeMap::<[&str; 2], String>::new();
    for family in expositions.flat_map(|text| text.trim_end_matches(END).split(HELP).skip(1)) {
        if let [help, kind, samples] = Vec::from_iter(family.splitn(3, '\n'))[..] {
            families.entry([help, kind]).or_default().push_str(samples);
        }
    }
    let families =
        families.iter().map(|([help, kind], samples)| format!("{HELP}{help}\n{kind}\n{samples}"));
    families.chain([END.into()]).collect()
}

/// Metrics that share a prefix and a cluster.
struct Page(Registry);

impl Page {
    fn of(cluster: Option<&str>) -> Self {
        Self::with_prefix("node_approver", cluster)
    }

    fn with_prefix(prefix: &str, cluster: Option<&str>) -> Self {
        let label = cluster.map(|name| ("cluster".into(), name.to_owned().into()));
        Self(Registry::with_prefix_and_labels(prefix, label.into_iter()))
    }

    fn add<M: Metric + Clone>(&mut self, name: &str, help: &str, metric: M) -> M {
        self.0.register(name, help, metric.clone());
        metric
    }

    fn gauge(&mut self, name: &str, help: &str, value: impl TryInto<i64>) {
        self.0.register(name, help, ConstGauge::new(value.try_into().unwrap_or(i64::MAX)));
    }

    fn text(&self) -> String {
        let mut text = String::new();
        let _ = encode(&mut text, &self.0);
        text
    }

    fn requests(&mut self, engine: &Engine, now: Timestamp) {
        let with = |outcome| engine.pending().verdicts().filter(move |it| it.1.outcome == outcome);
        let age =
            |at: Option<Timestamp>| at.map_or(0, |at| now.duration_since(at).as_secs().max(0));
        let pending =
            [Outcome::Approve, Outcome::Hold, Outcome::Refuse].map(|it| (it, with(it).count()));
        self.add("pending_requests", "Requests that are pending", gauges("verdict", pending));
        let oldest = with(Outcome::Hold).map(|(request, _)| request.created).min();
        self.gauge("oldest_held_request_seconds", "Age of the oldest held request", age(oldest));
        let backlog = engine.facts().backlog();
        self.gauge("unissued_requests", "Approved requests without a certificate", backlog.count());
        let help = "Time since the oldest request without a certificate was approved";
        self.gauge("oldest_unissued_request_seconds", help, age(backlog.oldest()));
    }

    fn expiries(&mut self, engine: &Engine, now: Timestamp) {
        let facts = engine.facts();
        let nearest = Kind::BOTH.into_iter().filter_map(|kind| {
            let lifetimes = facts.nodes().filter_map(|node| facts.lifetime(node, kind));
            Some((kind, lifetimes.map(|lifetime| lifetime.not_after).min()?.as_second()))
        });
        let help = "The nearest expiry of a node's certificate";
        self.add("certificate_expiry_timestamp_seconds", help, gauges("kind", nearest));
        if let Some(lifetime) = facts.api_server_certificate() {
            let help = "Expiry of the API server's certificate";
            self.gauge("api_server_expiry_timestamp_seconds", help, lifetime.not_after.as_second());
        }
        let drills = facts.nodes().filter_map(|node| facts.record(node)?.drill.as_ref());
        let failing = drills.filter(|it| !it.is_recent(now) || it.report.trouble.is_some());
        let help = "Nodes whose agent reports trouble, or has stopped drilling";
        self.gauge("failing_drills", help, failing.count());
        if let Some(expiry) = facts.signer(now).map(|it| it.authority.not_after.as_second()) {
            self.gauge("signer_expiry_timestamp_seconds", "Expiry of the signer's CA", expiry);
        }
    }
}

fn decision(kind: Kind, outcome: Outcome, reason: &'static str) -> Labels<3> {
    [("kind", kind.as_str()), ("verdict", outcome.as_str()), ("reason", reason)]
}

fn counters<const N: usize>(
    all: impl IntoIterator<Item = Labels<N>>,
) -> Family<Labels<N>, Counter> {
    let family = Family::default();
    all.into_iter().for_each(|labels| drop(family.get_or_create(&labels)));
    family
}

/// Gauges that differ in the value of one label.
fn gauges(
    label: &'static str,
    all: impl IntoIterator<Item = (impl ToString, impl TryInto<i64>)>,
) -> Family<[(&'static str, String); 1], Gauge> {
    let family = Family::<_, Gauge>::default();
    for (name, value) in all {
        let value = value.try_into().unwrap_or(i64::MAX);
        family.get_or_create(&[(label, name.to_string())]).set(value);
    }
    family
}

//! Counters are kept as things happen. Gauges are read off the engine at each scrape, so they
//! cannot drift.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use node_approver_api::Budget;
use node_approver_controller::lease::Election;
use node_approver_controller::{Comparison, Controller, Operation, Report};
use node_approver_core::engine::Engine;
use node_approver_core::model::{HostApi, Kind, Source};
use node_approver_core::verdict::Outcome;
use node_approver_explain::source_problem;
use node_approver_program::logging;
use node_approver_types::certificate::Lifetime;
use node_approver_types::text::escaped;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::audit::AuditLog;
use super::process::Process;

const APPROVAL_SECONDS: [f64; 13] =
    [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0];
/// OpenShift's alert allows this many more pending requests than there are machines.
const MAPI_HEADROOM: usize = 100;
const MAPI_WINDOW: SignedDuration = SignedDuration::from_hours(1);
const CONFIG_VALID: &str = "Whether the configuration file is valid";
const LEADER: &str = "Whether this replica leads";
const LEASE_HELD: &str = "Whether this replica or another approver leads";
const SOURCE_HEALTHY: &str = "Whether the source is up to date";
const HELP: &str = "# HELP ";
const END: &str = "# EOF\n";

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub(super) struct Metrics {
    decisions: Family<Labels<3>, Counter>,
    approval_seconds: Family<Labels<1>, Histogram, fn() -> Histogram>,
    write_errors: Family<Labels<1>, Counter>,
    comparisons: Family<Labels<1>, Counter>,
    bypassed: Family<Labels<1>, Counter>,
    set_aside: Counter,
}

impl Metrics {
    pub fn new() -> Self {
        let metrics = Self {
            decisions: Family::default(),
            approval_seconds: Family::new_with_constructor(|| Histogram::new(APPROVAL_SECONDS)),
            write_errors: Family::default(),
            comparisons: Family::default(),
            bypassed: Family::default(),
            set_aside: Counter::default(),
        };
        // Create the series at 0: Prometheus sees no increase in one that first appears at 1.
        for kind in Kind::BOTH {
            drop(metrics.decisions.get_or_create(&decision(kind, Outcome::Approve, "none")));
            drop(metrics.bypassed.get_or_create(&[("kind", kind.as_str())]));
            drop(metrics.approval_seconds.get_or_create(&[("kind", kind.as_str())]));
        }
        for comparison in Comparison::ALL {
            drop(metrics.comparisons.get_or_create(&[("comparison", comparison.as_str())]));
        }
        for operation in Operation::ALL {
            drop(metrics.write_errors.get_or_create(&[("operation", operation.as_str())]));
        }
        metrics
    }

    pub fn count(&self, report: &Report) {
        match report {
            Report::Decided(event) => {
                let (kind, verdict) = (event.request.kind, &event.verdict);
                let code = verdict.reasons.first().map_or("none", |reason| reason.code().as_str());
                self.decisions.get_or_create(&decision(kind, verdict.outcome, code)).inc();
                if verdict.outcome == Outcome::Approve {
                    let seconds = event.waited(Timestamp::now()).as_secs_f64().max(0.0);
                    self.approval_seconds
                        .get_or_create(&[("kind", kind.as_str())])
                        .observe(seconds);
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

    pub fn render(
        &self,
        cluster: Option<&str>,
        controller: &Controller,
        election: &Election,
        is_config_valid: bool,
        renewals_that_would_wait: usize,
        is_door_open: Option<bool>,
    ) -> String {
        let (engine, now) = (controller.engine(), Timestamp::now());
        let mut all = registry(cluster);
        let ours = all.sub_registry_with_prefix("node_approver");
        ours.register("decisions", "Verdicts reached", self.decisions.clone());
        ours.register(
            "approval_duration_seconds",
            "Time from a request's creation to its approval",
            self.approval_seconds.clone(),
        );
        ours.register("write_errors", "Failed writes to the API server", self.write_errors.clone());
        ours.register(
            "trial_requests",
            "In a dry run: requests by how our verdict compares with what became of them",
            self.comparisons.clone(),
        );
        ours.register(
            "bypassed_requests",
            "Requests that others approved and we would not have",
            self.bypassed.clone(),
        );
        ours.register(
            "set_aside_requests",
            "Times that a pending request found no room in memory",
            self.set_aside.clone(),
        );
        gauge(ours, "leader", LEADER, controller.is_leading());
        let is_held = controller.is_leading() || election.has_rival();
        gauge(ours, "lease_held", LEASE_HELD, is_held);
        gauge(ours, "config_valid", CONFIG_VALID, is_config_valid);
        register_requests(ours, engine, now);
        register_expiries(ours, engine, now);
        gauge(
            ours,
            "renewals_that_would_wait",
            "Nodes whose next serving request would be held or refused",
            renewals_that_would_wait,
        );
        if let Some(is_open) = is_door_open {
            gauge(ours, "joins_unchecked", "Whether Kubernetes admits nodes by itself", is_open);
        }
        let shared = engine.query(now).second_holders().len();
        gauge(ours, "second_holders", "Nodes whose identity has a second holder", shared);
        register_sources(ours, engine);
        register_mapi(&mut all, engine, now);
        encoded(&all)
    }
}

pub(super) fn of_logs(process: &Process) -> String {
    let mut all = registry(process.cluster.as_deref());
    let ours = all.sub_registry_with_prefix("node_approver");
    let audit = process.audit.as_ref().map(AuditLog::counts).unwrap_or_default();
    let (lost, waiting) = (audit.lost_lines, audit.waiting_bytes);
    ours.register("audit_lost_lines", "Lines that the audit log lacks", ConstCounter::new(lost));
    gauge(ours, "audit_waiting_bytes", "What the audit log is yet to take", waiting);
    ours.register(
        "log_lost_lines",
        "Lines that the log lacks",
        ConstCounter::new(logging::lost_lines()),
    );
    encoded(&all)
}

pub(super) fn of_fleet(is_up_to_date: bool, is_config_valid: bool) -> String {
    let mut all = Registry::with_prefix("node_approver");
    all.register("source_healthy", SOURCE_HEALTHY, gauges("source", [("clusters", is_up_to_date)]));
    gauge(&mut all, "config_valid", CONFIG_VALID, is_config_valid);
    encoded(&all)
}

/// Separate from the rest, since a fleet also reports it for a cluster without a controller.
pub(super) fn of_readiness(cluster: Option<&str>, is_ready: bool) -> String {
    let mut all = registry(cluster);
    gauge(&mut all, "node_approver_ready", "Whether the cluster is being served", is_ready);
    encoded(&all)
}

/// For a cluster of a fleet that this replica does not lead.
pub(super) fn of_standby(cluster: &str, has_leader: bool, is_config_valid: bool) -> String {
    let mut all = registry(Some(cluster));
    let ours = all.sub_registry_with_prefix("node_approver");
    gauge(ours, "leader", LEADER, false);
    gauge(ours, "lease_held", LEASE_HELD, has_leader);
    gauge(ours, "config_valid", CONFIG_VALID, is_config_valid);
    merge([encoded(&all), of_readiness(Some(cluster), has_leader)].iter())
}

pub(super) fn of_budget(cluster: &str, budget: &Budget) -> String {
    let (mut all, overruns) = (registry(Some(cluster)), Family::<Labels<1>, Counter>::default());
    for (limit, count) in budget.overruns() {
        overruns.get_or_create(&[("limit", limit)]).inc_by(count);
    }
    all.register("node_approver_over_budget", "Times that a cluster met a limit", overruns);
    encoded(&all)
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

fn registry(cluster: Option<&str>) -> Registry {
    Registry::with_labels(
        cluster.map(|name| ("cluster".into(), name.to_owned().into())).into_iter(),
    )
}

fn encoded(registry: &Registry) -> String {
    let mut text = String::new();
    let _ = encode(&mut text, registry);
    text
}

fn decision(kind: Kind, outcome: Outcome, reason: &'static str) -> Labels<3> {
    [("kind", kind.as_str()), ("verdict", outcome.as_str()), ("reason", reason)]
}

fn gauge(registry: &mut Registry, name: &str, help: &str, value: impl TryInto<i64>) {
    registry.register(name, help, ConstGauge::new(value.try_into().unwrap_or(i64::MAX)));
}

/// Gauges that differ in the value of one label.
fn gauges<V: TryInto<i64>>(
    label: &'static str,
    samples: impl IntoIterator<Item = (impl ToString, V)>,
) -> Family<[(&'static str, String); 1], Gauge> {
    let family = Family::<_, Gauge>::default();
    for (name, value) in samples {
        family
            .get_or_create(&[(label, name.to_string())])
            .set(value.try_into().unwrap_or(i64::MAX));
    }
    family
}

fn register_requests(registry: &mut Registry, engine: &Engine, now: Timestamp) {
    let with = |outcome| engine.pending().verdicts().filter(move |(_, it)| it.outcome == outcome);
    let age =
        |since: Option<Timestamp>| since.map_or(0, |at| now.duration_since(at).as_secs().max(0));
    let pending = [Outcome::Approve, Outcome::Hold, Outcome::Refuse]
        .map(|outcome| (outcome.as_str(), with(outcome).count()));
    registry.register("pending_requests", "Requests that are pending", gauges("verdict", pending));
    let oldest = with(Outcome::Hold).map(|(request, _)| request.created).min();
    gauge(registry, "oldest_held_request_seconds", "Age of the oldest held request", age(oldest));
    let backlog = engine.facts().backlog();
    let help = "Approved requests without a certificate";
    gauge(registry, "unissued_requests", help, backlog.count());
    let help = "Time since the oldest request without a certificate was approved";
    gauge(registry, "oldest_unissued_request_seconds", help, age(backlog.oldest()));
}

fn register_expiries(registry: &mut Registry, engine: &Engine, now: Timestamp) {
    let facts = engine.facts();
    let nearest = Kind::BOTH.into_iter().filter_map(|kind| {
        let lifetimes = facts.nodes().filter_map(|node| facts.lifetime(node, kind));
        Some((kind.as_str(), lifetimes.map(|lifetime| lifetime.not_after).min()?.as_second()))
    });
    let help = "The nearest expiry of a node's certificate";
    registry.register("certificate_expiry_timestamp_seconds", help, gauges("kind", nearest));
    if let Some(Lifetime { not_after, .. }) = facts.api_server_certificate() {
        let help = "Expiry of the API server's certificate";
        gauge(registry, "api_server_expiry_timestamp_seconds", help, not_after.as_second());
    }
    let drills = facts.nodes().filter_map(|node| facts.record(node)?.drill.as_ref());
    let failing = drills.filter(|it| !it.is_recent(now) || it.report.trouble.is_some());
    let help = "Nodes whose agent reports trouble, or has stopped drilling";
    gauge(registry, "failing_drills", help, failing.count());
    if let Some(signer) = facts.signer(now) {
        let expiry = signer.authority.not_after.as_second();
        gauge(registry, "signer_expiry_timestamp_seconds", "Expiry of the signer's CA", expiry);
    }
}

/// A source that we may not read is switched off, which is no fault: it has no series.
fn register_sources(registry: &mut Registry, engine: &Engine) {
    let healthy = engine.facts().sources().iter().filter_map(|(source, state)| {
        let is_wanted = state.listed || matches!(source, Source::Inventory(_));
        let is_shown = *source != Source::Declared && (is_wanted || !state.is_skipped());
        let label = escaped(&source.to_string()).replace(['"', '\\'], "_");
        is_shown.then(|| (label, source_problem(state).is_none()))
    });
    registry.register("source_healthy", SOURCE_HEALTHY, gauges("source", healthy));
}

/// The metrics of OpenShift's machine approver, on which its alerts depend.
fn register_mapi(registry: &mut Registry, engine: &Engine, now: Timestamp) {
    let client = &engine.config().client;
    let pending = engine.pending().verdicts().filter(|(request, verdict)| {
        verdict.outcome != Outcome::Ignore
            && now.duration_since(request.created) < MAPI_WINDOW
            && (request.is_from_a_node() || request.is_from_a_bootstrapper(client))
    });
    gauge(
        registry,
        "mapi_current_pending_csr",
        "Pending node requests of the last hour",
        pending.count(),
    );
    let machines = engine.facts().hosts().filter(|host| host.api != HostApi::Declared).count();
    let limit = machines.max(engine.facts().nodes().len()) + MAPI_HEADROOM;
    gauge(registry, "mapi_max_pending_csr", "The larger of Machines and Nodes, plus 100", limit);
}

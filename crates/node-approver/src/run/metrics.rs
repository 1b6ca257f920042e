//! Counters are kept as things happen. Gauges are read off the engine at each scrape, so they
//! cannot drift. A scrape decides nothing.

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use node_approver_api::Budget;
use node_approver_controller::{Comparison, Operation, Report};
use node_approver_core::{Engine, HostApi, Kind, Node, Outcome, Source};
use node_approver_explain::source_problem;
use node_approver_program::logging;
use node_approver_types::escaped;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

use super::Process;
use super::audit::AuditLog;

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

pub(super) struct Counters {
    decisions: Family<Labels<3>, Counter>,
    latency: Family<Labels<1>, Histogram, fn() -> Histogram>,
    write_errors: Family<Labels<1>, Counter>,
    comparisons: Family<Labels<1>, Counter>,
    bypassed: Family<Labels<1>, Counter>,
    set_aside: Counter,
}

impl Counters {
    /// Each series starts at 0: Prometheus sees no increase in one that first appears at 1.
    pub fn new() -> Self {
        let kinds = Kind::BOTH.map(|it| [("kind", it.as_str())]);
        let latency = Family::new_with_constructor((|| Histogram::new(APPROVAL_SECONDS)) as _);
        kinds.iter().for_each(|kind| drop(latency.get_or_create(kind)));
        Self {
            decisions: counters(Kind::BOTH.map(|kind| decision(kind, Outcome::Approve, "none"))),
            latency,
            write_errors: counters(Operation::ALL.iter().map(|it| [("operation", it.as_str())])),
            comparisons: counters(Comparison::ALL.iter().map(|it| [("comparison", it.as_str())])),
            bypassed: counters(kinds),
            set_aside: Counter::default(),
        }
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
            Report::WriteFailed(operation, _) => {
                self.write_errors.get_or_create(&[("operation", operation.as_str())]).inc();
            }
        }
    }
}

/// The metrics of one cluster, or of a fleet itself.
pub(super) struct Page(Registry);

impl Page {
    pub fn of(cluster: Option<&str>) -> Self {
        let label = cluster.map(|name| ("cluster".into(), name.to_owned().into()));
        Self(Registry::with_labels(label.into_iter()))
    }

    pub fn text(self) -> String {
        let mut text = String::new();
        let _ = encode(&mut text, &self.0);
        text
    }

    pub fn counters(self, of: &Counters) -> Self {
        let latency = "Time from a request's creation to its approval";
        let trial = "In a dry run: requests by how our verdict compares with what became of them";
        let bypassed = "Requests that others approved and we would not have";
        let set_aside = "Times that a pending request found no room in memory";
        self.add("decisions", "Verdicts reached", of.decisions.clone())
            .add("approval_duration_seconds", latency, of.latency.clone())
            .add("write_errors", "Failed writes to the API server", of.write_errors.clone())
            .add("trial_requests", trial, of.comparisons.clone())
            .add("bypassed_requests", bypassed, of.bypassed.clone())
            .add("set_aside_requests", set_aside, of.set_aside.clone())
    }

    /// What a replica is to one cluster.
    pub fn replica(self, leads: bool, has_rival: bool, is_config_valid: bool) -> Self {
        let is_held = leads || has_rival;
        self.gauge("leader", "Whether this replica leads", leads)
            .gauge("lease_held", "Whether this replica or another approver leads", is_held)
            .gauge("config_valid", CONFIG_VALID, is_config_valid)
    }

    pub fn ready(self, is_ready: bool) -> Self {
        self.gauge("ready", "Whether the cluster is being served", is_ready)
    }

    pub fn warnings(self, would_wait: usize, is_door_open: Option<bool>) -> Self {
        let help = "Nodes whose next serving request would be held or refused";
        let page = self.gauge("renewals_that_would_wait", help, would_wait);
        page.if_known("joins_unchecked", "Whether Kubernetes admits nodes by itself", is_door_open)
    }

    pub fn engine(self, engine: &Engine) -> Self {
        let now = Timestamp::now();
        // A source that we may not read is switched off, which is no fault: it has no series.
        let healthy = engine.facts().sources.iter().filter_map(|(source, state)| {
            let is_wanted = state.listed || matches!(source, Source::Inventory(_));
            let is_shown = *source != Source::Declared && (is_wanted || !state.is_skipped());
            let label = escaped(&source.to_string()).replace(['"', '\\'], "_");
            is_shown.then(|| (label, source_problem(state).is_none()))
        });
        let second_holder = |node: &Node| engine.query(now).second_holder(&node.name);
        let shared = engine.facts().nodes().filter_map(second_holder).count();
        let page = self.requests(engine, now).expiries(engine, now).mapi(engine, now);
        let page = page.add("source_healthy", SOURCE_HEALTHY, gauges("source", healthy));
        page.gauge("second_holders", "Nodes whose identity has a second holder", shared)
    }

    pub fn logs(self, process: &Process) -> Self {
        let audit = process.audit.as_ref().map(AuditLog::counts).unwrap_or_default();
        let [of_audit, of_log] = [audit.lost_lines, logging::lost_lines()].map(ConstCounter::new);
        self.add("audit_lost_lines", "Lines that the audit log lacks", of_audit)
            .gauge("audit_waiting_bytes", "What the audit log is yet to take", audit.waiting_bytes)
            .add("log_lost_lines", "Lines that the log lacks", of_log)
    }

    pub fn fleet(self, is_up_to_date: bool, is_config_valid: bool) -> Self {
        self.add("source_healthy", SOURCE_HEALTHY, gauges("source", [("clusters", is_up_to_date)]))
            .gauge("config_valid", CONFIG_VALID, is_config_valid)
    }

    pub fn budget(self, budget: &Budget) -> Self {
        let overruns = counters([]);
        for (limit, count) in budget.overruns() {
            overruns.get_or_create(&[("limit", limit)]).inc_by(count);
        }
        self.add("over_budget", "Times that a cluster met a limit", overruns)
    }

    fn requests(self, engine: &Engine, now: Timestamp) -> Self {
        let with = |outcome| engine.pending.verdicts().filter(move |it| it.1.outcome == outcome);
        let age = |at| now.duration_since(Option::unwrap_or(at, now)).as_secs().max(0);
        let pending = [Outcome::Approve, Outcome::Hold, Outcome::Refuse];
        let pending = gauges("verdict", pending.map(|it| (it, with(it).count())));
        let oldest = with(Outcome::Hold).map(|(request, _)| request.created).min();
        let backlog = &engine.facts().backlog;
        let help = "Time since the oldest request without a certificate was approved";
        self.add("pending_requests", "Requests that are pending", pending)
            .gauge("oldest_held_request_seconds", "Age of the oldest held request", age(oldest))
            .gauge("unissued_requests", "Approved requests without a certificate", backlog.count())
            .gauge("oldest_unissued_request_seconds", help, age(backlog.oldest()))
    }

    fn expiries(self, engine: &Engine, now: Timestamp) -> Self {
        let facts = engine.facts();
        let nearest = Kind::BOTH.into_iter().filter_map(|kind| {
            let lifetimes = facts.nodes().filter_map(|node| facts.lifetime(node, kind));
            Some((kind, lifetimes.map(|lifetime| lifetime.not_after).min()?.as_second()))
        });
        let server = facts.api_server_certificate().map(|it| it.not_after.as_second());
        let signer = facts.signer(now).map(|it| it.authority.not_after.as_second());
        let drills = facts.nodes().filter_map(|node| facts.record(node)?.drill.as_ref());
        let failing = drills.filter(|it| !it.is_recent(now) || it.report.trouble.is_some());
        let of_nodes = "The nearest expiry of a node's certificate";
        let of_server = "Expiry of the API server's certificate";
        let of_drills = "Nodes whose agent reports trouble, or has stopped drilling";
        self.add("certificate_expiry_timestamp_seconds", of_nodes, gauges("kind", nearest))
            .if_known("api_server_expiry_timestamp_seconds", of_server, server)
            .if_known("signer_expiry_timestamp_seconds", "Expiry of the signer's CA", signer)
            .gauge("failing_drills", of_drills, failing.count())
    }

    /// The metrics of OpenShift's machine approver, on which its alerts depend.
    fn mapi(mut self, engine: &Engine, now: Timestamp) -> Self {
        let pending = engine.pending.verdicts().filter(|(request, verdict)| {
            verdict.outcome != Outcome::Ignore
                && now.duration_since(request.created) < MAPI_WINDOW
                && (request.is_from_a_node()
                    || request.is_from_a_bootstrapper(&engine.config().client))
        });
        let help = "Pending node requests of the last hour";
        self.0.register("mapi_current_pending_csr", help, gauge(pending.count()));
        let machines = engine.facts().hosts().filter(|host| host.api != HostApi::Declared).count();
        let limit = gauge(machines.max(engine.facts().nodes().len()) + MAPI_HEADROOM);
        let help = "The larger of Machines and Nodes, plus 100";
        self.0.register("mapi_max_pending_csr", help, limit);
        self
    }

    fn add(mut self, name: &str, help: &str, metric: impl Metric) -> Self {
        self.0.register(format!("node_approver_{name}"), help, metric);
        self
    }

    fn gauge(self, name: &str, help: &str, value: impl TryInto<i64>) -> Self {
        self.add(name, help, gauge(value))
    }

    fn if_known(self, name: &str, help: &str, value: Option<impl TryInto<i64>>) -> Self {
        value.into_iter().fold(self, |page, value| page.gauge(name, help, value))
    }
}

/// Makes one exposition of several. The format wants each family once, with all its samples.
pub(super) fn merge(expositions: impl Iterator<Item = String>) -> String {
    let mut families = BTreeMap::<String, String>::new();
    for text in expositions {
        for family in text.trim_end_matches(END).split(HELP).skip(1) {
            let Some((help, kind, samples)) = family.splitn(3, '\n').collect_tuple() else {
                continue;
            };
            *families.entry(help.into()).or_insert_with(|| format!("{HELP}{help}\n{kind}\n")) +=
                samples;
        }
    }
    families.into_values().chain([END.into()]).collect()
}

fn gauge(value: impl TryInto<i64>) -> ConstGauge {
    ConstGauge::new(value.try_into().unwrap_or(i64::MAX))
}

fn decision(kind: Kind, outcome: Outcome, reason: &'static str) -> Labels<3> {
    [("kind", kind.as_str()), ("verdict", outcome.as_str()), ("reason", reason)]
}

fn counters<const N: usize>(of: impl IntoIterator<Item = Labels<N>>) -> Family<Labels<N>, Counter> {
    let family = Family::default();
    of.into_iter().for_each(|labels| drop(family.get_or_create(&labels)));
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

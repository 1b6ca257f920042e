use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use node_approver_api::{ApiError, Failure};
use node_approver_core::{
    APPROVAL_REASON, Config, Csr, CsrState, Engine, Host, Kind, Object, Outcome, REASON_ANNOTATION,
    Source, Update,
};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::Value;

use super::*;
use crate::report::Operation;
use crate::writes::{Job, Reply, WriteResult};

/// A leader, with the declared host `a`.
struct Bench {
    engine: Engine,
    scheduler: Scheduler,
}

fn serving(name: &str) -> Csr {
    let mut request = CertificateParams::new([name.to_owned()]).unwrap();
    request.distinguished_name = DistinguishedName::new();
    request.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    request.distinguished_name.push(DnType::CommonName, "system:node:a");
    let pem = request.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();
    Csr {
        name: "csr".into(),
        uid: "uid".into(),
        resource_version: "1".into(),
        signer: Some(Kind::Serving.signer().into()),
        username: "system:node:a".into(),
        groups: vec!["system:nodes".into()],
        usages: vec!["digital signature".into(), "server auth".into()],
        request: pem.into_bytes(),
        envelope: r#"{"metadata":{},"status":{"conditions":[]}}"#.into(),
        ..Csr::default()
    }
}

fn failed(kind: Failure) -> Reply {
    Reply::Failed(ApiError::new(kind, "server", "cause"))
}

impl Bench {
    fn with(csr: &Csr) -> Self {
        let now = Now { instant: Instant::now(), time: Timestamp::UNIX_EPOCH, may_write: true };
        let hosts = vec![Arc::new(Host::declared(&"a".parse().unwrap(), &[], None))];
        let settings = Config { hosts, machines: Vec::new(), ..Config::default() };
        let mut engine = Engine::start(settings, now.time);
        Source::ALWAYS.iter().for_each(|it| engine.apply(Update::Listed(it.clone()), now.time));
        let mut bench = Self { engine, scheduler: Scheduler::new(WriteMode::All, now) };
        bench.watch(csr.clone());
        bench
    }

    fn watch(&mut self, csr: Csr) {
        let put = Update::Put(Source::Requests, csr.name.clone(), Object::Request(csr.into()));
        self.scheduler.apply(&mut self.engine, put, self.scheduler.now.time);
    }

    /// What it writes within the next minute.
    fn writes(&mut self) -> Vec<Write> {
        for pause in [Duration::ZERO, Duration::from_secs(60)] {
            let Now { instant, time, .. } = self.scheduler.now;
            self.scheduler.advance(
                &self.engine,
                Now { instant: instant + pause, time: time + pause, may_write: true },
            );
            while let Some(decision) = self.engine.decide_next(time + pause) {
                self.scheduler.note(&self.engine, decision);
            }
            self.scheduler.dispatch(&mut self.engine);
        }
        std::mem::take(&mut self.scheduler.writes)
    }

    fn update(&mut self) -> (Job, Value) {
        match <[Write; 1]>::try_from(self.writes()) {
            Ok([Write::Request { job, body }]) => (job, serde_json::from_str(&body).unwrap()),
            _ => panic!("expected one update"),
        }
    }

    fn reply(&mut self, job: Job, reply: Reply) {
        self.scheduler.complete(&mut self.engine, WriteResult::Request { job, reply });
    }

    fn approvals_reported(&self) -> usize {
        let is_approval = |report: &&Report| matches!(report, Report::Decided(it) if it.verdict.outcome == Outcome::Approve);
        self.scheduler.reports.iter().filter(is_approval).count()
    }
}

#[test]
fn an_approval_is_reported_once_however_we_hear_of_it() {
    for (steps, expected) in [
        ("written watch", 1),
        ("watch written", 1),
        ("lost watch", 1),
        ("watch lost", 1),
        ("lost retry conflict watch", 1),
        ("lost retry watch conflict", 1),
        ("lost retry watch written", 1),
        ("lost retry written watch", 1),
        ("lost", 0),
        // Another writer, with the same words.
        ("watch conflict", 0),
        ("forbidden watch", 0),
    ] {
        let csr = serving("a");
        let mut bench = Bench::with(&csr);
        let (job, body) = bench.update();
        let message = body["status"]["conditions"][0]["message"].as_str().unwrap().to_owned();
        let (at, reason) = (Timestamp::UNIX_EPOCH, APPROVAL_REASON.into());
        let state = CsrState::Approved { at, reason, message, certificate: None };
        let approved = Box::new(Csr { state, resource_version: "2".into(), ..csr });
        let mut job = Some(job);
        for step in steps.split(' ') {
            match step {
                "watch" => bench.watch(*approved.clone()),
                "retry" => job = Some(bench.update().0),
                "written" => bench.reply(job.take().unwrap(), Reply::Written(approved.clone())),
                "conflict" => {
                    bench.reply(job.take().unwrap(), Reply::Conflict(Some(approved.clone())))
                }
                "lost" => bench.reply(job.take().unwrap(), failed(Failure::TimedOut)),
                _ => bench.reply(job.take().unwrap(), failed(Failure::Forbidden)),
            }
            bench.scheduler.writes.clear();
        }
        assert_eq!(bench.approvals_reported(), expected, "{steps}");
        let audited = bench.scheduler.reports.iter().filter(|it| matches!(it, Report::Audited(_)));
        assert_eq!(audited.count(), usize::from(steps != "lost"), "{steps}");
    }
}

#[test]
fn the_reply_to_an_approval_keeps_its_claim_alive_while_the_watch_is_down() {
    let csr = serving("a");
    let mut bench = Bench::with(&csr);
    let (job, _) = bench.update();
    let (at, reason, message) = Default::default();
    let state = CsrState::Approved { at, reason, message, certificate: None };
    bench.reply(job, Reply::Written(Csr { state, resource_version: "2".into(), ..csr }.into()));
    // A claim lasts for as long as its request is among these.
    assert_eq!(bench.engine.facts().backlog.count(), 1);
}

#[test]
fn an_annotation_that_a_webhook_drops_is_written_once_and_blocks_no_approval() {
    let csr = serving("b");
    let mut bench = Bench::with(&csr);
    let (job, _) = bench.update();
    bench.reply(job, Reply::Written(csr.into()));
    assert!(matches!(bench.writes()[..], [Write::Event(_)]));
    assert!(bench.writes().is_empty());

    let host = Host::declared(&"a".parse().unwrap(), &["b".parse().unwrap()], None);
    let settings = Config { hosts: vec![host.into()], machines: Vec::new(), ..Config::default() };
    bench.engine.reconfigure(settings);
    assert_eq!(bench.update().0.operation, Operation::Approve);
}

#[test]
fn a_request_that_takes_no_write_at_all_still_gets_its_event() {
    let mut bench = Bench::with(&serving("b"));
    for annotations in [1, 0] {
        let (job, body) = bench.update();
        assert_eq!(body["metadata"]["annotations"].as_object().unwrap().len(), annotations);
        bench.reply(job, failed(Failure::Invalid));
    }
    assert!(matches!(bench.writes()[..], [Write::Event(_)]));
    assert!(bench.writes().is_empty());
}

#[test]
fn beside_another_approver_the_one_that_knows_the_node_has_the_last_word() {
    let (informed, uninformed) = ("name-not-on-host: theirs", "no-witness: theirs");
    for (has_host, theirs, expected) in [
        (true, Some(uninformed), 3),
        (true, Some(informed), 1),
        (false, Some(informed), 1),
        (false, Some(uninformed), 1),
        // Someone removes it.
        (false, None, 3),
    ] {
        let csr = serving("b");
        let version = |number: usize, reason: Option<&str>| Csr {
            resource_version: number.to_string().into(),
            published_reason: reason.map(Into::into),
            ..csr.clone()
        };
        let mut bench = Bench::with(&version(0, theirs));
        if !has_host {
            let settings = Config { machines: Vec::new(), ..Config::default() };
            bench.engine.reconfigure(settings);
        }
        let mut written = 0;
        for round in [1, 3, 5] {
            for write in bench.writes() {
                let Write::Request { job, body } = write else { continue };
                let body: Value = serde_json::from_str(&body).unwrap();
                let ours = body["metadata"]["annotations"][REASON_ANNOTATION].as_str();
                bench.reply(job, Reply::Written(version(round, ours).into()));
                written += 1;
            }
            bench.watch(version(round + 1, theirs));
        }
        assert_eq!(written, expected, "{has_host} {theirs:?}");
    }
}

#[test]
fn a_host_that_flaps_for_a_day_costs_few_writes() {
    let csr = serving("b");
    let mut bench = Bench::with(&csr);
    let with_host = bench.engine.config().clone();
    let without = Config { machines: Vec::new(), ..Config::default() };
    let mut annotations = 0;
    for config in [with_host, without].into_iter().cycle().take(24 * 60) {
        bench.engine.reconfigure(config);
        for write in bench.writes() {
            let Write::Request { job, body } = write else { continue };
            let body: Value = serde_json::from_str(&body).unwrap();
            let reason = body["metadata"]["annotations"][REASON_ANNOTATION].as_str();
            annotations += 1;
            let resource_version = format!("v{annotations}").into();
            let written =
                Csr { resource_version, published_reason: reason.map(Into::into), ..csr.clone() };
            bench.reply(job, Reply::Written(written.into()));
        }
    }
    assert!((5..=20).contains(&annotations), "{annotations}");
}

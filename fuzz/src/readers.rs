//! What must hold for each reader, whatever its input.
//!
//! The workspace's test `fuzz_seeds` includes this file, so it is linted and run in CI too.

use std::io::Write;
use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use jiff::Timestamp;
use node_approver::config::Loaded;
use node_approver_core::record::Record;
use node_approver_core::{
    Answer, Config, Csr, Engine, Host, HostApi, Inventory, Kind, Node, Object, Outcome, Reason,
    Request, Source, Update,
};
use node_approver_explain::{describe, record_error, remedy_for};
use node_approver_proof::token::KeySet;
use node_approver_proof::{Enrolment, audience};
use node_approver_types::{Certificate, KeyId, Name};
use serde_json::json;

/// The input is PEM if it starts with a dash. Otherwise it is DER, which mutates to better effect.
pub fn request(input: &[u8]) {
    let pem = if input.starts_with(b"-") { input.to_vec() } else { armoured(input) };
    let csr = Csr {
        signer: Some(Kind::Serving.signer().into()),
        usages: vec!["digital signature".into(), "server auth".into()],
        request: pem,
        ..Csr::default()
    };
    let request = Request::read(&csr, Timestamp::UNIX_EPOCH).expect("it is for a kubelet signer");
    match &request.names {
        Err(error) => assert_printable(&describe(&Reason::Malformed(error.clone()))),
        Ok(names) => {
            assert!(request.node.is_some());
            assert!(names.is_sorted_by(|a, b| a < b));
            // Approval messages and records carry names as text.
            for name in names {
                assert_eq!(name.to_string().parse::<Name>().as_ref(), Ok(name));
            }
        }
    }
    if let Some(certificate) = Certificate::from_der(input) {
        assert!(certificate.names.is_sorted_by(|a, b| a < b));
    }
}

pub fn record(input: &[u8]) {
    match Record::decode(&String::from_utf8_lossy(input)) {
        Err(error) => assert_printable(&record_error(&error)),
        Ok(record) => {
            assert_eq!(Record::decode(&record.encode()).as_ref(), Ok(&record));
            let lifetimes = record.serving.iter().map(|serving| serving.lifetime);
            for lifetime in lifetimes.chain(record.client) {
                assert!((0.0..=1.0).contains(&lifetime.used(Timestamp::UNIX_EPOCH)));
            }
        }
    }
}

pub fn config(input: &[u8]) {
    match Loaded::parse(input, "config.yaml") {
        Err(error) => error.to_string().split('\n').for_each(assert_printable),
        Ok(config) => {
            // The leader publishes this text, and commands read it back.
            let again = Loaded::parse(config.text.as_bytes(), "config.yaml").expect("it parsed");
            assert_eq!(format!("{:?}", again.config), format!("{:?}", config.config));
            Engine::start(config.config, Timestamp::UNIX_EPOCH);
        }
    }
}

/// Goes on to decide the requests, so that odd objects reach the engine too.
pub fn dump(input: &[u8]) {
    let mut file = tempfile::NamedTempFile::new().expect("a temporary file");
    file.write_all(input).expect("room for the input");
    let inventories = HostApi::APIS.iter().map(|&api| Arc::new(Inventory::all_of(api))).collect();
    let mut settings = Config { machines: inventories, ..Config::default() };
    settings.recovery.automatic = true;

    let start = Timestamp::UNIX_EPOCH;
    let mut engine = Engine::start(settings.clone(), start);
    let paths = [file.path().to_owned()];
    let apply = |update| engine.apply(update, start);
    let dump = node_approver::dump::updates(&paths, &settings, "node-approver", apply)
        .expect("the file opens");
    dump.problems.iter().for_each(|problem| assert_printable(problem));
    let now = dump.newest.unwrap_or(start);
    dump.heartbeats.into_iter().for_each(|answer| engine.answer(answer, now));
    engine.decide_all(now);
    engine.facts().signer(now);
    assert_verdicts_are_printable(&engine);
}

/// The first line has the host's keys, and the rest is the annotation. No seed is signed for this
/// request, so nothing may pass: neither as a join nor for a Node that exists.
pub fn proof(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (keys, annotation) = text.split_once('\n').unwrap_or(("", &text));
    let enrolment = Enrolment::read(Some(keys).filter(|keys| !keys.is_empty()), None);
    assert_is_held(annotation.into(), None, |host| Host { enrolment, ..host });
}

/// The lines are a token's header, its claims and its issuer's keys, without base64. `$AUD` stands
/// for the right audience. Nothing has signed it, so nothing may pass.
pub fn token(input: &[u8]) {
    let (cluster, now) = ([KeyId::of(b"")], Timestamp::UNIX_EPOCH);
    let audience = audience(agents_request().signed(), &cluster, now).expect("it has an audience");
    let text = String::from_utf8_lossy(input).replace("$AUD", &audience);
    let mut lines = text.splitn(3, '\n');
    let [header, claims] =
        [(); 2].map(|()| URL_SAFE_NO_PAD.encode(lines.next().unwrap_or_default()));
    let token = format!("{header}.{claims}.{}", URL_SAFE_NO_PAD.encode([7; 64]));
    let proofs = json!([{"claim": {"token": token}, "signature": ""}]);
    let annotation = json!({"version": 1, "time": now, "cluster": cluster, "proofs": proofs});
    let keys = KeySet::read(lines.next().unwrap_or_default());
    for provider_id in ["gce://p/z/a", "aws:///z/i-a", "other"] {
        let enrolment =
            Enrolment::read(Some("oidc:oidc#a").filter(|_| provider_id == "other"), None);
        let provider_id = Some(provider_id.into());
        assert_is_held(annotation.to_string(), Some(&keys), |host| Host {
            provider_id,
            enrolment,
            ..host
        });
    }
}

fn agents_request() -> Csr {
    Csr {
        signer: Some(Kind::Client.signer().into()),
        username: "system:serviceaccount:node-approver:node-approver-agent".into(),
        usages: vec!["digital signature".into(), "client auth".into()],
        request: armoured(include_bytes!("../seeds/request/client-ed25519.der")),
        ..Csr::default()
    }
}

/// With `keys`, there is an issuer of each kind that has them.
fn assert_is_held(
    annotation: String,
    keys: Option<&Result<KeySet, String>>,
    host: impl FnOnce(Host) -> Host,
) {
    let (csr, now) = (Csr { proof: Some(annotation), ..agents_request() }, Timestamp::UNIX_EPOCH);
    let node = Request::read(&csr, now).and_then(|request| request.node).expect("it names a node");
    let host = host(Host::declared(&node, &[], Some(Timestamp::MAX)));
    let mut config = Config { hosts: vec![host.into()], machines: Vec::new(), ..Config::default() };
    config.recovery.with_proof = true;
    let entries = ["gce", "aws", "oidc"].map(|it| json!({"kind": it, "url": it, "recovery": true}));
    if keys.is_some() {
        config.issuers = serde_json::from_value(json!(entries)).expect("they are issuers");
    }

    let mut engine = Engine::start(config.clone(), now);
    for source in Source::ALWAYS.iter().cloned().chain(config.sources()) {
        engine.apply(Update::Listing(source.clone()), now);
        engine.apply(Update::Listed(source), now);
    }
    for (issuer, keys) in config.issuers.into_iter().zip(keys.into_iter().cycle().cloned()) {
        engine.answer(Answer::IssuerKeys { issuer, keys }, now);
    }
    let existing = Node {
        name: node.clone(),
        uid: "uid".into(),
        created: now,
        addresses: Default::default(),
        provider_id: None,
        kubelet_port: 10250,
        ready: false,
        is_unreachable: false,
        last_heartbeat: None,
        clock_lead: None,
    };
    for (source, key, object) in [
        (Source::ApiServer, "ca", Object::ApiServerCa(vec![KeyId::of(b"")])),
        (Source::Requests, "", Object::Request(csr.into())),
        (Source::Nodes, node.as_str(), Object::Node(Box::new(existing))),
    ] {
        engine.apply(Update::Put(source, key.into(), object), now);
        engine.decide_all(now);
        assert!(engine.pending.verdicts().all(|(_, verdict)| verdict.outcome == Outcome::Hold));
        assert_verdicts_are_printable(&engine);
    }
    assert_eq!(engine.pending.verdicts().count(), 1);
}

fn assert_verdicts_are_printable(engine: &Engine) {
    for (_, verdict) in engine.pending.verdicts() {
        assert_eq!(verdict.outcome.is_objection(), !verdict.reasons.is_empty());
        assert_printable(&node_approver_explain::grounds(verdict));
        for reason in &verdict.reasons {
            assert_printable(&describe(reason));
            assert_printable(&remedy_for(reason));
        }
    }
}

fn armoured(der: &[u8]) -> Vec<u8> {
    let body = STANDARD.encode(der);
    format!("-----BEGIN CERTIFICATE REQUEST-----\n{body}\n-----END CERTIFICATE REQUEST-----\n")
        .into()
}

fn assert_printable(line: &str) {
    assert!(!line.contains(char::is_control), "{line:?} has a control character");
}

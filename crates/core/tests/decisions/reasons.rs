//! Every reason in words.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::SignedDuration;
use node_approver_core::record::{Grant, RecordError};
use node_approver_core::{
    Code, HostState, Kind, Objection, Reason, RecoveryObstacle, ShapeError, Source,
};
use node_approver_explain::{describe, remedy_for};
use node_approver_types::{Name, NodeName};

use node_approver_core::RenewalBar;

use crate::objects::*;
use crate::world::assert_shows_no_other_address;

const ASKED: &str = "192.0.2.1";

/// A reason, a part of its message and a part of its remedy.
type Row = (Reason, &'static str, &'static str);

fn node() -> NodeName {
    "n.example".parse().unwrap()
}

fn about_requests() -> Vec<Row> {
    use Reason::*;
    let days = |count: i64| SignedDuration::from_hours(24 * count);
    let usages = ShapeError::Usages { found: "\"any\"".into(), kind: Kind::Client };
    let unusable = |error| RecordUnusable { node: node(), error };
    vec![
        (Malformed(ShapeError::CommonName("\"admin\"".into())), "CN \"admin\"", "delete it"),
        (Malformed(ShapeError::TooLarge(300_000)), "300000 bytes, past the limit of 256", "delete"),
        (
            Malformed(ShapeError::TooManyNames(3000)),
            "3000 names, past the limit of 2,048",
            "delete",
        ),
        (Malformed(ShapeError::ShortRsaKey(1024)), "1024 bits", "delete it"),
        (Malformed(usages), "[\"any\"]", "delete it"),
        (LifetimeTooLong { asked: days(9), limit: days(2) }, "9d, past maxLifetime of 2d", "raise"),
        (NotABootstrapper { username: "x\u{1b}[2J".into() }, r"x\u{1b}[2J", "client.requesters"),
        (NotTheNode { username: "x\n".into(), node: node() }, r#""x\n" is not node n."#, "signer"),
        (NotABootstrapper { username: "system:node:b".into() }, "node:b", "--hostname-override"),
        (Reason::Quarantined(node()), "n.example is in quarantine", "--lift n.example"),
        (Reason::AskedBeforeLift(node()), "before the quarantine", "asks again"),
        (Reason::VoidKey(node()), "held this key", "Reinstall"),
        (Abandoned, "this old", "asks again"),
        (JoinsPaused("a\nb".into()), r"paused: a\nb", "client.pausedBecause"),
        (SourceUnknown(Source::EgressIps), "egressips", "node-approver doctor"),
        (unusable(RecordError::Newer(9)), "version 9", "newer"),
        (unusable(RecordError::NotJson("torn".into())), "torn", "node-record-n.example"),
    ]
}

fn about_joining() -> Vec<Row> {
    use Reason::*;
    let host = || Arc::new(machine("m", "n 198.51.100.7"));
    let failed = Arc::new(machine("m", "198.51.100.7").being(HostState::Failed));
    let (asked, annotate) = (at(0), "-n fleet machines.machine.openshift.io m node-approver/join-");
    vec![
        (NoHost { node: node(), asked }, "n.example", "name: n.example, joinUntil: 2027-01-01T02"),
        (NearHost { node: node(), host: host(), domain: "example".into() }, "bears n", "[example]"),
        (NearMachineName { node: node(), host: host() }, "fleet/m", "matchMachineName: true"),
        (AmbiguousHost { node: node(), hosts: vec![host(), host()] }, "m, Machine", "stale"),
        (HostNotLive { host: failed }, "fleet/m has failed", "new Machine"),
        (HostHasNode { host: host(), node: node() }, "as n.example", "set it back to n.example"),
        (HostHadNode { host: host(), node: node(), asked }, "deleted Node n.example", annotate),
        (JoinWindowClosed { host: host(), asked, closed: Some(at(-1)) }, "23:59:59Z", annotate),
        (
            JoinWindowClosed { host: declared("d", "198.51.100.7", None), asked, closed: None },
            "declared host d has no joinUntil",
            "joinUntil: 2027-01-01T02:00:00Z",
        ),
        (RequestPredatesHost { host: host(), asked, created: at(59) }, "00:00:59Z", annotate),
        (HostUsed { host: declared("d", "", None), joined: at(7) }, "00:00:07Z", "hosts reopen d"),
        (RequestPredatesWindow { host: host(), asked, opened: at(8) }, "00:00:08Z", "asks again"),
        (Spent { host: Some(host()), at: at(9), may_follow: false }, "00:00:09Z", annotate),
        (RenewalDenied(node(), RenewalBar::NoNode), "no Node n.example", "restart its kubelet"),
        (RenewalDenied(node(), RenewalBar::BeforeRecovery), "recovered", "settle n.example"),
        (NodeExists { node: node() }, "Node n.example exists", "change that one's hostname"),
    ]
}

fn about_recovery() -> Vec<Row> {
    use RecoveryObstacle::*;
    let deleting = Arc::new(machine("m", "198.51.100.7").being(HostState::Deleting));
    let recover = "node-approver recover n.example";
    let rows = [
        (NotAutomatic, "automatic recovery is off", recover),
        (WindowClosed(at(1)), "00:00:01Z", recover),
        (Reason::SourceUnknown(Source::Records).into(), "records", recover),
        (NoClientRecord, "no record", recover),
        (ClientNotExpired(at(2)), "00:00:02Z", recover),
        (HeartbeatAfterExpiry(at(3)), "00:00:03Z", recover),
        (HeartbeatUnknown, "Lease", recover),
        (Reason::HostNotLive { host: deleting }.into(), "fleet/m is being deleted", recover),
        (Reason::Abandoned.into(), "this old", "asks again"),
    ];
    let locked_out = |obstacle| Reason::NodeLockedOut { node: node(), obstacle };
    rows.map(|(obstacle, message, remedy)| (locked_out(obstacle), message, remedy)).into()
}

fn about_proofs() -> Vec<Row> {
    use node_approver_core::{MissingProof, WrongIdentity};
    let host = || Arc::new(machine("m", "198.51.100.7"));
    vec![
        (MissingProof::Key(host()).into(), "fleet/m has keys", "--key"),
        (MissingProof::Requester(host()).into(), "fleet/m has a requester", "its own credential"),
        (MissingProof::LastCertificateIsOff.into(), "is off", "withProof: true"),
        (
            MissingProof::IssuerKeys { url: "a\n".into(), cause: Some("b\n".into()) }.into(),
            r#""a\n" are not known: b\n"#,
            "keysFile",
        ),
        (WrongIdentity::UnknownIssuer("a\n".into()).into(), r"a\n", "`issuers`"),
        (WrongIdentity::SharedKey.into(), "cloned images", "a key of its own"),
        (WrongIdentity::TooOld(at(5)).into(), "00:00:05Z", "node-approver recover"),
    ]
}

fn about_names() -> Vec<Row> {
    use Objection::*;
    let host = || Arc::new(machine("m", "192.0.2.1 198.51.100.7"));
    let other = || "other".parse().unwrap();
    let new_rule = r"{nodes: 'n\.example', ipRanges: ['192.0.2.1/32']}";
    let share = "sharedAddresses: ['192.0.2.1']";
    let query = "q.example".parse().unwrap();
    let rows = [
        (Protected, "Services", "--node-ip"),
        (NotAllowed, "no rule allows", new_rule),
        (NameOfNode(other()), "taken: it is the name of Node other", "node other"),
        (UsedByNode(other()), "taken: Node other", share),
        (OnAnotherHost(host()), "taken: Machine fleet/m", share),
        (EgressOfNode(other()), "egress address of node other", "Restart the kubelet"),
        (Contested { with: other() }, "Node other lists it too", share),
        (ApiEndpoint { rule: 3 }, "rule 3", "apiEndpoint: true"),
        (NotListed { rule: 3 }, "rule 3", "Node n.example"),
        (RuleNeedsHost { rule: 3 }, "rule 3", "`machines`"),
        (DnsUnanswered { rule: 3, query, failed: true }, "q.example failed", "dig q.example"),
        (DnsMismatch { rule: 3 }, "rule 3", "DNS record"),
        (TooManyLookups { rule: 3, limit: 16 }, "limit of 16", new_rule),
        (NearMatch { host: host(), domain: "example".into() }, "fleet/m", "domains: [example]"),
        (GrantEnded(Grant::Rule), "only by a rule", new_rule),
        (GrantEnded(Grant::Egress), "only by an egress assignment", new_rule),
        (GrantEnded(Grant::DeclaredHost), "only by a declared host", new_rule),
        (HistoryExpired { expired: at(4) }, "00:00:04Z", new_rule),
        (HostHasNoAddresses { host: host() }, "fleet/m", new_rule),
        (NotOnHost { host: host(), rule: Some(3) }, "fleet/m, and rule 3", new_rule),
        (
            NotOnHost { host: declared("d", "198.51.100.7", None), rule: None },
            "declared host d",
            "add 192.0.2.1 to the addresses of declared host d",
        ),
        (InServiceRange("192.0.0.0/16".parse().unwrap()), "192.0.0.0/16", "nodeRanges"),
        (NoWitness { rule: None }, "node n.example has no host", new_rule),
        (NoWitness { rule: Some(3) }, "rule 3", new_rule),
    ];
    let about = |objection| Reason::Name { node: node(), name: ASKED.parse().unwrap(), objection };
    rows.map(|(objection, message, remedy)| (about(objection), message, remedy)).into()
}

#[test]
fn every_reason_names_its_value_and_a_remedy_and_no_other_address() {
    let rows = [about_requests(), about_joining(), about_recovery(), about_proofs(), about_names()]
        .concat();
    let asked: Vec<Name> = parsed(ASKED);
    for (reason, in_message, in_remedy) in &rows {
        let (message, remedy) = (describe(reason), remedy_for(reason));
        assert!(message.contains(in_message), "{message:?} lacks {in_message:?}");
        assert!(remedy.contains(in_remedy), "{remedy:?} lacks {in_remedy:?}");
        assert!(reason.name().is_none() || message.contains(ASKED), "{message}");
        assert!(!format!("{message}{remedy}").contains(char::is_control), "{message:?}");
        assert!(!remedy.contains("delete node"), "it may be heartbeating: {remedy}");
        assert_shows_no_other_address(reason, &asked);
    }
    let codes: BTreeSet<Code> = rows.iter().map(|(reason, ..)| reason.code()).collect();
    assert_eq!(codes, Code::ALL.iter().copied().collect());
}

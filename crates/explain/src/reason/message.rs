//! What is wrong, in words.

use node_approver_core::model::{Host, HostState, JOIN_UNTIL_ANNOTATION, JoinUntil};
use node_approver_core::reason::{
    Objection, Owner, QuarantineHold, Reason, RecoveryObstacle, RenewalBar, RuleNumber, Spent,
};
use node_approver_core::record::{DATA_KEY, FORMAT_VERSION, Grant, RecordError};
use node_approver_types::name::{Name, NodeName};
use node_approver_types::text::{clipped, duration, list, quoted, time};

use super::request;
use crate::wording::Explain;

pub(super) fn of(reason: &Reason) -> String {
    match reason {
        Reason::Malformed(error) => request::message(error),
        Reason::LifetimeTooLong { asked, limit } => {
            let (asked, limit) = (duration(*asked), duration(*limit));
            format!("the request asks for a lifetime of {asked}, past maxLifetime of {limit}")
        }
        Reason::NotABootstrapper { username } => {
            format!("the requester {} is not a bootstrap identity", quoted(username))
        }
        Reason::NotTheNode { username, node } => format!(
            "the requester {} is not node {node} in the group system:nodes",
            quoted(username)
        ),
        Reason::SourceUnknown(source) => format!("the source {source} has not been read yet"),
        Reason::NoHost { node, .. } => {
            format!("no Machine or declared host bears the name {node}")
        }
        Reason::NearHost { node, host, domain } => format!(
            "no host bears the name {node}; {host} bears {}",
            other_spelling(node.as_str(), domain)
        ),
        Reason::NearMachineName { node, host } => {
            format!("{host} is called {node}, but does not report it as its host name")
        }
        Reason::AmbiguousHost { node, hosts } => {
            format!("more than one host could be node {node}: {}", list(hosts, 3))
        }
        Reason::HostNotLive { host } => format!("{host} {}", not_live(host)),
        Reason::HostHasNode { host, node } => format!("{host} has already joined as {node}"),
        Reason::HostHadNode { host, node, .. } => {
            format!("{host} has joined before, as the deleted Node {node}")
                + &unreadable_annotation(host)
        }
        Reason::JoinWindowClosed { host, closed: None, .. } => {
            format!("{host} has no joinUntil, so it may not join")
        }
        Reason::JoinWindowClosed { host, asked, closed: Some(closed) } => {
            let waited = if asked <= closed { " and had to wait" } else { "" };
            let created = host.created.map(|at| format!(", created at {},", time(at)));
            format!(
                "the request came at {}{waited}, but {host}{} could join only until {}{}",
                time(*asked),
                created.unwrap_or_default(),
                time(*closed),
                unreadable_annotation(host)
            )
        }
        Reason::RequestPredatesHost { host, asked, created } => format!(
            "the request came at {}, before {host} was created at {}",
            time(*asked),
            time(*created)
        ),
        Reason::NodeExists { node } => {
            format!("Node {node} exists and is not known to be silent, so this may be an impostor")
        }
        Reason::NodeLockedOut { node, obstacle } => format!(
            "Node {node} exists and is silent: it is locked out, or this is an impostor; \
                 {}",
            obstacle_message(obstacle)
        ),
        Reason::RecordUnusable { node, error } => {
            format!("the record of node {node} is not trusted, since {}", record_error(error))
        }
        Reason::Name { node, name, objection } => describe(node, name, objection),
        Reason::HostUsed { host, joined } => {
            format!("{host} admits one machine, and one joined at {}", time(*joined))
        }
        Reason::RequestPredatesWindow { host, asked, opened } => format!(
            "the request came at {}, and {host}, which has joined before, was reopened only at {}",
            time(*asked),
            time(*opened)
        ),
        Reason::WindowSpent { spent, .. } => spent_message(*spent),
        Reason::RenewalDenied(node, bar) => match bar {
            RenewalBar::NoNode => format!("there is no Node {node}"),
            RenewalBar::Quarantine => {
                of(&Reason::Quarantined(node.clone(), QuarantineHold::Stands))
            }
            RenewalBar::BeforeLift => format!(
                "the certificate that asks is from before the quarantine of node {node} was lifted"
            ),
            RenewalBar::BeforeRecovery => format!(
                "the certificate that asks is from before node {node} was recovered with another key"
            ),
            RenewalBar::Disowned => format!(
                "a later join, or an operator, has made another certificate that of node {node}"
            ),
            RenewalBar::Removed => format!(
                "both the Node {node} and its host were removed, and it has not joined again"
            ),
        },
        // Every node can read this, so the operator's reason for the quarantine stays out.
        Reason::Quarantined(node, QuarantineHold::Stands) => {
            format!("node {node} is in quarantine")
        }
        Reason::Quarantined(node, QuarantineHold::AskedBeforeLift) => {
            format!("the request came before the quarantine of node {node} was lifted")
        }
        Reason::Quarantined(node, QuarantineHold::VoidKey) => {
            format!("node {node} held this key before its quarantine ended")
        }
        Reason::JoinsPaused(why) => format!("joins are paused: {}", clipped(why)),
        Reason::Abandoned => obstacle_message(&RecoveryObstacle::Abandoned),
        Reason::ProofRequired(missing) => missing.message(),
        Reason::ProofInvalid(error) => error.message(),
        Reason::WrongIdentity(error) => error.message(),
    }
}

fn describe(node: &NodeName, name: &Name, why: &Objection) -> String {
    match why {
        Objection::Protected => format!("{name} belongs to the cluster's Services"),
        Objection::InServiceRange(range) => {
            format!("{name} lies in the cluster's service range {range}")
        }
        Objection::NotAllowed => format!("no rule allows {name} in this request of node {node}"),
        Objection::Taken(owner) => format!("{name} is taken: {}", owner_message(owner)),
        Objection::Contested { with } => format!(
            "{name} is taken or in dispute: Node {with} lists it too, and neither node alone holds \
             a certificate for it"
        ),
        Objection::ApiEndpoint { rule } => format!(
            "{name} is on the API server's certificate, and rule {rule} is not marked apiEndpoint"
        ),
        Objection::WorkerWithApiName { host } => format!(
            "{name} is on the API server's certificate, and {host} is not labelled as a machine of the control plane"
        ),
        Objection::NotListed { rule } => {
            format!("rule {rule} allows {name} only if Node {node} lists it, and it does not")
        }
        Objection::RuleNeedsHost { rule } => {
            format!("rule {rule} allows {name} only to nodes with a host, and {node} has none")
        }
        Objection::DnsUnanswered { rule, query, failed } => {
            let state = if *failed { "failed" } else { "is under way" };
            format!("rule {rule} needs DNS for {name}, and the look-up of {query} {state}")
        }
        Objection::DnsMismatch { rule } if name.as_ip().is_some() => {
            format!("no name in the request that rule {rule} allows resolves to {name}")
        }
        Objection::DnsMismatch { rule } => {
            format!("{name} has no DNS record, or one outside the ranges of rule {rule}")
        }
        Objection::TooManyLookups { rule, limit } => format!(
            "rule {rule} needs DNS for {name}, past the limit of {limit} look-ups for one request"
        ),
        Objection::NearMatch { host, domain } => format!(
            "{name} is not on {host}, which has {}",
            other_spelling(&name.to_string(), domain)
        ),
        Objection::GrantEnded(Grant::Overruled) => format!(
            "someone else approved {name} though the node's host does not have it, so it is no history"
        ),
        Objection::GrantEnded(grant) => {
            let ground = match grant {
                Grant::Egress => "an egress assignment",
                Grant::DeclaredHost => "a declared host",
                _ => "a rule",
            };
            format!("{name} was granted only by {ground}, and that grant has ended")
        }
        Objection::HistoryExpired { expired } => format!(
            "the last certificate with {name} expired at {}, longer ago than history.maxAge",
            time(*expired)
        ),
        Objection::HostHasNoAddresses { host } => {
            format!("{host} reports no addresses, so it cannot vouch for {name}")
        }
        Objection::NotOnHost { host, rule } => {
            format!("{name} is not an address of {host}, and {}", no_rule(*rule))
        }
        Objection::NoWitness { rule } => format!(
            "nothing vouches for {name}: node {node} has no host, its history lacks the name, and {}",
            no_rule(*rule)
        ),
    }
}

fn owner_message(owner: &Owner) -> String {
    match owner {
        Owner::NodeNamedSo(node) => format!("it is the name of Node {node}"),
        Owner::NodeUsingIt(node) => format!("Node {node} uses it"),
        Owner::Host(host) => format!("{host} has it"),
        Owner::Egress(node) => format!("it is an egress address of node {node}"),
    }
}

fn obstacle_message(obstacle: &RecoveryObstacle) -> String {
    match obstacle {
        RecoveryObstacle::NotAutomatic => "automatic recovery is off".into(),
        RecoveryObstacle::WindowClosed { closed } => {
            format!("automatic recovery ended at {}", time(*closed))
        }
        RecoveryObstacle::SourceUnknown(source) => of(&Reason::SourceUnknown(source.clone())),
        RecoveryObstacle::NoClientRecord => {
            "no record shows when its client certificate ends".into()
        }
        RecoveryObstacle::ClientNotExpired { expires } => {
            format!("its client certificate is valid until {}", time(*expires))
        }
        RecoveryObstacle::HeartbeatAfterExpiry { expired } => format!(
            "it sent a heartbeat after its recorded client certificate expired at {}, so it \
                 has a newer one",
            time(*expired)
        ),
        RecoveryObstacle::HeartbeatUnknown => {
            "its Lease has not been read, or not watched for long enough".into()
        }
        RecoveryObstacle::Spent(spent) => spent_message(*spent),
        RecoveryObstacle::Disputed => {
            "it has a second holder, and nothing shows which is the node".into()
        }
        RecoveryObstacle::HostNotLive(host) => format!("{host} {}", not_live(host)),
        RecoveryObstacle::Abandoned => "no kubelet waits for a request this old".into(),
    }
}

fn spent_message(Spent { at, may_follow }: Spent) -> String {
    let then = match may_follow {
        true => "this one follows if that is still unused after a minute",
        false => "a permission admits one machine",
    };
    format!("another key was approved in this name at {}, and {then}", time(at))
}

/// Why a stored record is not trusted.
pub fn record_error(error: &RecordError) -> String {
    match error {
        RecordError::MissingKey => format!("it is damaged: the key {DATA_KEY} is missing"),
        RecordError::NotJson(cause) => format!("it is damaged: {}", quoted(cause)),
        RecordError::OtherNode(node) => format!("it is damaged: it is about node {node}"),
        RecordError::VersionZero => "it is damaged: there is no format version 0".into(),
        RecordError::Newer(version) => format!(
            "it has format version {version}, and this release reads up to version {FORMAT_VERSION}"
        ),
    }
}

fn not_live(host: &Host) -> &'static str {
    if host.state == HostState::Failed { "has failed" } else { "is being deleted" }
}

fn no_rule(rule: Option<RuleNumber>) -> String {
    rule.map_or_else(|| "no rule covers the node".into(), |n| format!("rule {n} does not allow it"))
}

/// `name` without the domain if it has it, else with it.
fn other_spelling(name: &str, domain: &str) -> String {
    match name.split_once('.') {
        Some((short, _)) => short.to_owned(),
        None => format!("{name}.{domain}"),
    }
}

fn unreadable_annotation(host: &Host) -> String {
    match &host.join_until {
        JoinUntil::Unreadable(text) => format!(
            "; its annotation {JOIN_UNTIL_ANNOTATION} holds {}, which is no RFC 3339 time",
            quoted(text)
        ),
        _ => String::new(),
    }
}

//! What is wrong, in words.

use std::fmt::{self, Display, Formatter};

use node_approver_types::name::{Name, NodeName};
use node_approver_types::text::{clipped, duration, list, quoted, time};

use super::{Objection, Owner, Reason, RecoveryObstacle, RuleNumber};
use crate::model::{Host, HostState, JOIN_UNTIL_ANNOTATION, JoinUntil};
use crate::record::Grant;

impl Display for Reason {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed(error) => error.fmt(f),
            Self::LifetimeTooLong { asked, limit } => {
                let (asked, limit) = (duration(*asked), duration(*limit));
                write!(f, "the request asks for a lifetime of {asked}, past maxLifetime of {limit}")
            }
            Self::NotABootstrapper { username } => {
                write!(f, "the requester {} is not a bootstrap identity", quoted(username))
            }
            Self::NotTheNode { username, node } => write!(
                f,
                "the requester {} is not node {node} in the group system:nodes",
                quoted(username)
            ),
            Self::SourceUnknown(source) => write!(f, "the source {source} has not been read yet"),
            Self::NoHost { node, .. } => {
                write!(f, "no Machine or declared host bears the name {node}")
            }
            Self::NearHost { node, host, domain } => write!(
                f,
                "no host bears the name {node}; {host} bears {}",
                other_spelling(node.as_str(), domain)
            ),
            Self::NearMachineName { node, host } => {
                write!(f, "{host} is called {node}, but does not report it as its host name")
            }
            Self::AmbiguousHost { node, hosts } => {
                write!(f, "more than one host could be node {node}: {}", list(hosts, 3))
            }
            Self::HostNotLive { host } => write!(f, "{host} {}", not_live(host)),
            Self::HostHasNode { host, node } => write!(f, "{host} has already joined as {node}"),
            Self::HostHadNode { host, node, .. } => {
                write!(f, "{host} has joined before, as the deleted Node {node}")?;
                unreadable_annotation(f, host)
            }
            Self::JoinWindowClosed { host, closed: None, .. } => {
                write!(f, "{host} has no joinUntil, so it may not join")
            }
            Self::JoinWindowClosed { host, asked, closed: Some(closed) } => {
                let waited = if asked <= closed { " and had to wait" } else { "" };
                write!(f, "the request came at {}{waited}, but {host}", time(*asked))?;
                if let Some(created) = host.created {
                    write!(f, ", created at {},", time(created))?;
                }
                write!(f, " could join only until {}", time(*closed))?;
                unreadable_annotation(f, host)
            }
            Self::RequestPredatesHost { host, asked, created } => write!(
                f,
                "the request came at {}, before {host} was created at {}",
                time(*asked),
                time(*created)
            ),
            Self::NodeExists { node } => write!(
                f,
                "Node {node} exists and is not known to be silent, so this may be an impostor"
            ),
            Self::NodeLockedOut { node, obstacle } => write!(
                f,
                "Node {node} exists and is silent: it is locked out, or this is an impostor; \
                 {obstacle}"
            ),
            Self::RecordUnusable { node, error } => {
                write!(f, "the record of node {node} is not trusted, since {error}")
            }
            Self::Name { node, name, objection } => describe(f, node, name, objection),
            Self::HostUsed { host, joined } => {
                write!(f, "{host} admits one machine, and one joined at {}", time(*joined))
            }
            Self::Quarantined(node, how) => f.write_str(&how.message(node)),
            Self::JoinsPaused(why) => write!(f, "joins are paused: {}", clipped(why)),
            Self::Abandoned => RecoveryObstacle::Abandoned.fmt(f),
            Self::ProofRequired(missing) => missing.fmt(f),
            Self::ProofInvalid(error) => error.fmt(f),
            Self::WrongIdentity(error) => error.fmt(f),
        }
    }
}

fn describe(f: &mut Formatter<'_>, node: &NodeName, name: &Name, why: &Objection) -> fmt::Result {
    match why {
        Objection::Protected => write!(f, "{name} belongs to the cluster's Services"),
        Objection::InServiceRange(range) => {
            write!(f, "{name} lies in the cluster's service range {range}")
        }
        Objection::NotAllowed => write!(f, "no rule allows {name} in this request of node {node}"),
        Objection::Taken(owner) => write!(f, "{name} is taken: {owner}"),
        Objection::Contested { with } => write!(
            f,
            "{name} is taken or in dispute: Node {with} lists it too, and neither node alone holds \
             a certificate for it"
        ),
        Objection::ApiEndpoint { rule } => write!(
            f,
            "{name} is on the API server's certificate, and rule {rule} is not marked apiEndpoint"
        ),
        Objection::NotListed { rule } => {
            write!(f, "rule {rule} allows {name} only if Node {node} lists it, and it does not")
        }
        Objection::RuleNeedsHost { rule } => {
            write!(f, "rule {rule} allows {name} only to nodes with a host, and {node} has none")
        }
        Objection::DnsUnanswered { rule, query, failed } => {
            let state = if *failed { "failed" } else { "is under way" };
            write!(f, "rule {rule} needs DNS for {name}, and the look-up of {query} {state}")
        }
        Objection::DnsMismatch { rule } if name.as_ip().is_some() => {
            write!(f, "no name in the request that rule {rule} allows resolves to {name}")
        }
        Objection::DnsMismatch { rule } => {
            write!(f, "{name} has no DNS record, or one outside the ranges of rule {rule}")
        }
        Objection::TooManyLookups { rule, limit } => write!(
            f,
            "rule {rule} needs DNS for {name}, past the limit of {limit} look-ups for one request"
        ),
        Objection::NearMatch { host, domain } => write!(
            f,
            "{name} is not on {host}, which has {}",
            other_spelling(&name.to_string(), domain)
        ),
        Objection::GrantEnded(grant) => {
            let ground = match grant {
                Grant::Egress => "an egress assignment",
                Grant::DeclaredHost => "a declared host",
                _ => "a rule",
            };
            write!(f, "{name} was granted only by {ground}, and that grant has ended")
        }
        Objection::HistoryExpired { expired } => write!(
            f,
            "the last certificate with {name} expired at {}, longer ago than history.maxAge",
            time(*expired)
        ),
        Objection::HostHasNoAddresses { host } => {
            write!(f, "{host} reports no addresses, so it cannot vouch for {name}")
        }
        Objection::NotOnHost { host, rule } => {
            write!(f, "{name} is not an address of {host}, and {}", no_rule(*rule))
        }
        Objection::NoWitness { rule } => write!(
            f,
            "nothing vouches for {name}: node {node} has no host, its history lacks the name, and {}",
            no_rule(*rule)
        ),
    }
}

impl Display for Owner {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::NodeNamedSo(node) => write!(f, "it is the name of Node {node}"),
            Self::NodeUsingIt(node) => write!(f, "Node {node} uses it"),
            Self::Host(host) => write!(f, "{host} has it"),
            Self::Egress(node) => write!(f, "it is an egress address of node {node}"),
        }
    }
}

impl Display for RecoveryObstacle {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotAutomatic => f.write_str("automatic recovery is off"),
            Self::WindowClosed { closed } => {
                write!(f, "automatic recovery ended at {}", time(*closed))
            }
            Self::SourceUnknown(source) => Reason::SourceUnknown(source.clone()).fmt(f),
            Self::NoClientRecord => f.write_str("no record shows when its client certificate ends"),
            Self::ClientNotExpired { expires } => {
                write!(f, "its client certificate is valid until {}", time(*expires))
            }
            Self::HeartbeatAfterExpiry { expired } => write!(
                f,
                "it sent a heartbeat after its recorded client certificate expired at {}, so it \
                 has a newer one",
                time(*expired)
            ),
            Self::HeartbeatUnknown => f.write_str("its Lease has not been read"),
            Self::HostNotLive(host) => write!(f, "{host} {}", not_live(host)),
            Self::Abandoned => f.write_str("no kubelet waits for a request this old"),
        }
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

fn unreadable_annotation(f: &mut Formatter<'_>, host: &Host) -> fmt::Result {
    match &host.join_until {
        JoinUntil::Unreadable(text) => write!(
            f,
            "; its annotation {JOIN_UNTIL_ANNOTATION} holds {}, which is no RFC 3339 time",
            quoted(text)
        ),
        _ => Ok(()),
    }
}

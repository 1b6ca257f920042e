//! Remedies that take the whole request into account, so that one change releases it.
//!
//! They go into the annotation too, so they depend neither on the time nor on who is heartbeating.

use std::collections::BTreeSet;

use ipnet::IpNet;
use jiff::{SignedDuration, Timestamp};
use node_approver_core::config::{Remedies, Requester};
use node_approver_core::engine::Engine;
use node_approver_core::model::{Host, HostApi, Kind, Source};
use node_approver_core::reason::{Code, MissingProof, Objection, Owner, Reason};
use node_approver_core::request::Request;
use node_approver_core::verdict::Verdict;
use node_approver_types::certificate::NODE_USER_PREFIX;
use node_approver_types::name::{Name, NodeName};
use node_approver_types::text::{list, shell_word};

use super::flags::remedy_under;
use super::remedy::{add_domain, node_pattern, open_window, or_if_stale, own_address};
use crate::wording::Explain;

/// Past this many, one rule for all the names would not fit an Event.
const MOST_NAMES: usize = 16;
const LONGEST_USERNAME: usize = 128;
/// Kubernetes deletes a pending request after this time.
const PENDING_LIFETIME: SignedDuration = SignedDuration::from_hours(24);

/// What the configuration must gain before a name passes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fix {
    Witness,
    NodeRange,
    Sharing,
}

impl Fix {
    fn of(reason: &Reason) -> Option<(Self, &Name)> {
        use Objection::*;
        let Reason::Name { name, objection, .. } = reason else { return None };
        let fix = match objection {
            InServiceRange(_) => Self::NodeRange,
            Taken(Owner::NodeUsingIt(_) | Owner::Host(_)) | Contested { .. } => Self::Sharing,
            NoWitness { .. }
            | NotOnHost { .. }
            | HostHasNoAddresses { .. }
            | NotAllowed
            | ApiEndpoint { .. }
            | WorkerWithApiName { .. }
            | TooManyLookups { .. }
            | GrantEnded(_)
            | HistoryExpired { .. } => Self::Witness,
            _ => return None,
        };
        Some((fix, name))
    }
}

/// A remedy for each of the verdict's reasons. Reasons that one change ends share theirs.
pub fn remedies<'a>(
    engine: &'a Engine,
    request: &'a Request,
    verdict: &'a Verdict,
) -> impl Iterator<Item = (&'a Reason, String)> {
    let fixes: Vec<_> = verdict.reasons.iter().filter_map(Fix::of).collect();
    let domains = BTreeSet::from_iter(verdict.reasons.iter().filter_map(missing_domain));
    let config = engine.config();
    let (has_flags, is_join) =
        (config.remedies == Remedies::KubeletCsrApprover, request.kind == Kind::Client);
    verdict.reasons.iter().map(move |reason| {
        let usual = || remedy_under(reason, config, request);
        let remedy = match (reason, Fix::of(reason)) {
            (Reason::SourceUnknown(Source::Inventory(it)), _) if config.unreachable_machines.contains(it) => {
                "The approver reads it in another cluster, and may decide otherwise. To see what it \
                 sees, pass --config with a kubeconfig for that cluster."
                    .to_owned()
            }
            (_, Some((Fix::Witness, name))) if has_flags && is_api_endpoint(engine, name) && reason.code() != Code::ApiEndpointName => {
                format!("{} {API_ENDPOINT_FLAG}", usual())
            }
            _ if has_flags || fixes.len() > MOST_NAMES => usual(),
            (Reason::Name { node, objection, .. }, Some((fix, _))) => {
                for_names(engine, request, node, objection, fix, &fixes)
            }
            (Reason::NearHost { host, .. }, _) if is_join && let Some(node) = node_on(engine, host) => {
                Reason::HostHasNode { host: host.clone(), node }.remedy()
            }
            (Reason::NearHost { host, .. } | Reason::NearMachineName { host, .. }, _)
                if is_join && !is_open(engine, host, request) =>
            {
                let window = open_window(host, last_asked(request));
                format!("{} Its join window is closed, so also {window}.", usual())
            }
            _ if missing_domain(reason).is_some() => add_domain(&list(&domains, usize::MAX)),
            (Reason::NoHost { node, .. }, _) => {
                Reason::NoHost { node: node.clone(), asked: last_asked(request) }.remedy()
            }
            (
                Reason::JoinWindowClosed { host, .. }
                | Reason::RequestPredatesHost { host, .. },
                _,
            ) if Request::is_reused(&request.name) => {
                format!("If it should join, {}.", open_window(host, last_asked(request)))
            }
            (Reason::RequestPredatesWindow { .. } | Reason::HostHadNode { .. } | Reason::HostUsed { .. }, _) if Request::is_reused(&request.name) => format!(
                "{} It would come back to this very request, so before its restart run `kubectl delete csr {}`.",
                usual(),
                shell_word(&request.name)
            ),
            (Reason::ProofRequired(MissingProof::Requester(_) | MissingProof::Token(_)), _)
                if let Some(node) = request.node.as_ref().filter(|it| engine.facts().node(it).is_some()) =>
            {
                format!("If the node is locked out, review and approve it with `node-approver recover {node}`.")
            }
            (Reason::NotABootstrapper { username }, _) => {
                for_requester(engine, username).unwrap_or_else(usual)
            }
            _ => usual(),
        };
        (reason, remedy)
    })
}

fn for_names(
    engine: &Engine,
    request: &Request,
    node: &NodeName,
    objection: &Objection,
    fix: Fix,
    fixes: &[(Fix, &Name)],
) -> String {
    let with = |wanted: &[Fix]| -> Vec<&Name> {
        fixes.iter().filter(|(fix, _)| wanted.contains(fix)).map(|(_, name)| *name).collect()
    };
    let host = engine.query(request.received).host_of(node);
    // A name that is exempt from the service range, or shared, still needs a witness.
    let mut names = with(&[Fix::Witness, fix]);
    if fix == Fix::NodeRange {
        names.retain(|name| !host.as_ref().is_some_and(|host| host.addresses.contains(name)));
    }
    let rule = own_rule(engine, node, &names);
    let rules = if names.is_empty() { String::new() } else { format!(", rules: [{rule}]") };
    let (whose, caution) = match names.iter().any(|name| is_api_endpoint(engine, name)) {
        true => (
            format!("{node} is a control-plane node"),
            " No other node may have the API server's names.",
        ),
        false if names.len() == 1 => ("it is the node's".to_owned(), ""),
        false => ("they are the node's".to_owned(), ""),
    };
    match (fix, objection) {
        (Fix::NodeRange, _) => format!(
            "If the nodes' network lies within that range, add `serving: {{nodeRanges: \
                 [{}]{rules}}}`, or a wider range. Otherwise find out why node {node} lists it.",
            ranges(&with(&[fix]))
        ),
        (Fix::Sharing, _) => format!(
            "{} If nodes share it on purpose, add `serving: {{sharedAddresses: [{}]{rules}}}`.{}",
            own_address(node),
            in_quotes(with(&[fix])),
            or_if_stale(objection)
        ),
        (_, Objection::NotOnHost { host, .. }) if host.api == HostApi::Declared => format!(
            "If {whose}, add {} to the addresses of {host}.{caution}",
            list(&names, MOST_NAMES)
        ),
        (_, Objection::HostHasNoAddresses { .. }) => {
            format!(
                "Wait for its provider to report them, or add to serving.rules: `{rule}`.{caution}"
            )
        }
        _ => format!("If {whose}, add to serving.rules: `{rule}`.{caution}"),
    }
}

/// The clause to add after a step that resolves a conflict: the names still need a witness.
pub(crate) fn witness_for_all(
    engine: &Engine,
    node: &NodeName,
    verdict: &Verdict,
) -> Option<String> {
    let names = Vec::from_iter(verdict.reasons.iter().filter_map(Reason::name));
    (names.len() <= MOST_NAMES && engine.config().remedies == Remedies::Configuration).then(|| {
        format!(
            "; unless its host or a rule has its names, add to serving.rules: `{}`",
            own_rule(engine, node, &names)
        )
    })
}

/// Setting client.requesters replaces the defaults, so the remedy repeats those in force.
fn for_requester(engine: &Engine, username: &str) -> Option<String> {
    let known = engine.config().client.requesters.iter().map(|it| match it {
        Requester::User(name) => ("user", name.as_str()),
        Requester::Group(name) => ("group", name.as_str()),
    });
    let entries = known
        .chain([("user", username)])
        .map(|(key, name)| (shell_word(name) == name).then(|| format!("{{{key}: '{name}'}}")));
    let entries = entries.collect::<Option<Vec<_>>>()?.join(", ");
    (!username.starts_with(NODE_USER_PREFIX) && username.len() <= LONGEST_USERNAME).then(|| {
        format!(
            "If nodes really join as this identity, add it to client.requesters: `client: \
                 {{requesters: [{entries}]}}`. Otherwise delete the request."
        )
    })
}

/// A new rule for just this node. An existing one may cover other nodes, or have more conditions.
fn own_rule(engine: &Engine, node: &NodeName, names: &[&Name]) -> String {
    let (ips, dns): (Vec<&Name>, Vec<&Name>) = names.iter().partition(|n| n.as_ip().is_some());
    let is_listed = |ip: &&Name| engine.facts().nodes_listing(ip).contains(node);
    let keys = [
        (true, format!("nodes: '{}'", node_pattern(node))),
        (!dns.is_empty(), format!("dnsNames: [{}]", in_quotes(&dns))),
        (!ips.is_empty(), format!("ipRanges: [{}]", ranges(&ips))),
        (!ips.iter().all(is_listed), "ipsFrom: range".to_owned()),
        (names.iter().any(|name| is_api_endpoint(engine, name)), "apiEndpoint: true".to_owned()),
    ];
    let keys = keys.into_iter().filter_map(|(is_needed, key)| is_needed.then_some(key));
    format!("{{{}}}", list(keys, usize::MAX))
}

fn is_api_endpoint(engine: &Engine, name: &Name) -> bool {
    engine.facts().api_server_names().contains(name)
}

/// The Node that keeps any other from joining as this host.
fn node_on(engine: &Engine, host: &Host) -> Option<NodeName> {
    let borne = host.node_names.iter().filter_map(Name::to_node_name);
    host.link.clone().into_iter().chain(borne).find(|it| engine.facts().node(it).is_some())
}

pub(crate) fn is_open(engine: &Engine, host: &Host, request: &Request) -> bool {
    let (policy, asked) = (&engine.config().client, last_asked(request));
    let window = -policy.clock_skew..=policy.join_window;
    let created = host.created.filter(|_| host.link.is_none());
    created.is_some_and(|created| window.contains(&asked.duration_since(created)))
        || Some(asked) <= host.join_until.end()
}

fn missing_domain(reason: &Reason) -> Option<&str> {
    match reason {
        Reason::NearHost { domain, .. }
        | Reason::Name { objection: Objection::NearMatch { domain, .. }, .. } => Some(domain),
        _ => None,
    }
}

/// The time that a join window must cover. A kubelet may come back to a reused request until
/// Kubernetes deletes it, so the window has to stay open until then.
pub(crate) fn last_asked(request: &Request) -> Timestamp {
    let end = request.created.checked_add(PENDING_LIFETIME).ok();
    end.filter(|_| Request::is_reused(&request.name)).unwrap_or(request.created)
}

const API_ENDPOINT_FLAG: &str = "It is on the API server's certificate, so --api-endpoint-nodes \
                                 must match the node too, which must be a control-plane node.";

fn ranges(names: &[&Name]) -> String {
    in_quotes(names.iter().filter_map(|name| name.as_ip()).map(IpNet::from))
}

fn in_quotes(items: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    list(items.into_iter().map(|item| format!("'{item}'")), usize::MAX)
}

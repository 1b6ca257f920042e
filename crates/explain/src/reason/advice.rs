//! Remedies that take the whole request into account, so that one change releases it.
//!
//! They go into the annotation too, so they depend neither on the time nor on who is heartbeating.

use jiff::{SignedDuration, Timestamp};
use node_approver_core::config::{Remedies, Requester};
use node_approver_core::engine::Engine;
use node_approver_core::model::{Host, Kind, Source};
use node_approver_core::reason::{MissingProof, Reason, RecoveryObstacle};
use node_approver_core::request::Request;
use node_approver_core::verdict::Verdict;
use node_approver_types::certificate::NODE_USER_PREFIX;
use node_approver_types::name::{Name, NodeName};
use node_approver_types::text::{list, shell_word};

use super::flags::in_flags;
use super::names::{self, MOST_NAMES, own_rule};
use super::remedy::open_window;
use crate::wording::Explain;

const LONGEST_USERNAME: usize = 128;
/// Kubernetes deletes a pending request after this time.
const PENDING_LIFETIME: SignedDuration = SignedDuration::from_hours(24);

/// A remedy for each of the verdict's reasons, in the terms that the approver is configured in.
/// Reasons that one change ends share theirs.
pub fn remedies<'a>(
    engine: &'a Engine,
    request: &'a Request,
    verdict: &'a Verdict,
) -> impl Iterator<Item = (&'a Reason, String)> {
    verdict.reasons.iter().map(move |reason| {
        let is_long = verdict.reasons.len() > MOST_NAMES;
        let all = if is_long { std::slice::from_ref(reason) } else { &verdict.reasons };
        let remedy = for_request(engine, request, reason, all).unwrap_or_else(|| reason.remedy());
        match engine.config().remedies {
            _ if matches!(reason, Reason::Name { node, .. } if node.is_localhost()) => {
                (reason, reason.remedy())
            }
            Remedies::Configuration => (reason, remedy),
            Remedies::KubeletCsrApprover => (reason, in_flags(engine, request, reason, remedy)),
        }
    })
}

/// `None` if the request adds nothing to the reason's own remedy.
fn for_request(
    engine: &Engine,
    request: &Request,
    reason: &Reason,
    all: &[Reason],
) -> Option<String> {
    let (config, asked) = (engine.config(), last_asked(request));
    let (is_join, is_reused) = (request.kind == Kind::Client, Request::is_reused(&request.name));
    let exists = |node: &NodeName| engine.facts().node(node).is_some();
    Some(match reason {
        Reason::SourceUnknown(Source::Inventory(it))
            if config.unreachable_machines.contains(it) =>
        {
            "The approver reads it in another cluster, and may decide otherwise. To see what it \
             sees, pass --config with a kubeconfig for that cluster."
                .into()
        }
        Reason::Name { node, objection, .. } => names::remedy(node, objection, all, Some(engine)),
        Reason::NearHost { host, .. } if is_join && let Some(node) = node_on(engine, host) => {
            Reason::HostHasNode { host: host.clone(), node }.remedy()
        }
        Reason::NearHost { host, .. } | Reason::NearMachineName { host, .. }
            if is_join && !is_open(engine, host, request) =>
        {
            format!(
                "{} Its join window is closed, so also {}.",
                reason.remedy(),
                open_window(host, asked)
            )
        }
        Reason::NearHost { .. } => names::add_domains(all),
        Reason::NoHost { node, .. } => Reason::NoHost { node: node.clone(), asked }.remedy(),
        Reason::JoinWindowClosed { host, .. } | Reason::RequestPredatesHost { host, .. }
            if is_reused =>
        {
            format!("If it should join, {}.", open_window(host, asked))
        }
        Reason::RequestPredatesWindow { .. }
        | Reason::HostHadNode { .. }
        | Reason::HostUsed { .. }
            if is_reused =>
        {
            let (usual, name) = (reason.remedy(), shell_word(&request.name));
            format!(
                "{usual} It would come back to this very request, so before its restart run `kubectl delete csr {name}`."
            )
        }
        Reason::ProofRequired(MissingProof::Requester(_) | MissingProof::Token(_)) => {
            let node = request.node.as_ref().filter(|it| exists(it))?;
            format!(
                "If the node is locked out, review and approve it with `node-approver recover {node}`."
            )
        }
        Reason::NodeLockedOut { node, obstacle }
            if lacks_proof(engine, request) && *obstacle != RecoveryObstacle::Disputed =>
        {
            format!(
                "This request has no proof, and the agent always sends one. If {node} runs the agent, suspect an \
             impostor, and wait for the agent's own request. Only if it runs none, review this with `node-approver recover {node}`."
            )
        }
        // Setting client.requesters replaces the defaults, so the remedy repeats those in force.
        Reason::NotABootstrapper { username } if is_plain(username) => {
            let known = config.client.requesters.iter().map(|it| match it {
                Requester::User(name) => ("user", name.as_str()),
                Requester::Group(name) => ("group", name.as_str()),
            });
            let entries = known.chain([("user", &**username)]);
            let entries =
                entries.map(|(key, name)| is_plain(name).then(|| format!("{{{key}: '{name}'}}")));
            format!(
                "If nodes really join as this identity, add it to client.requesters: `client: \
                 {{requesters: [{}]}}`. Otherwise delete the request.",
                list(entries.collect::<Option<Vec<_>>>()?, usize::MAX)
            )
        }
        Reason::NotTheNode { username, node } if is_plain(username) => {
            let names =
                Vec::from_iter(request.names.as_ref().ok().filter(|it| it.len() <= MOST_NAMES)?);
            names.iter().find(|name| engine.facts().nodes_listing(name).contains(node))?;
            let rule =
                own_rule(Some(engine), node, &names, Some(&format!("requester: '{username}'")));
            format!(
                "{} If the identity is this node's alone, as a virtual kubelet's is, add instead to serving.rules: \
                 `{rule}`, with a wider range if its address changes.",
                reason.remedy()
            )
        }
        _ => return None,
    })
}

/// Whether nodes come back with a proof here, and this request has none.
pub(crate) fn lacks_proof(engine: &Engine, request: &Request) -> bool {
    engine.config().recovery.with_proof && request.proofs.is_empty()
}

/// Whether it can stand in a line of configuration, and is not a node's.
fn is_plain(username: &str) -> bool {
    shell_word(username) == username
        && username.len() <= LONGEST_USERNAME
        && !username.starts_with(NODE_USER_PREFIX)
}

/// The clause to add after a step that resolves a conflict: the names still need a witness.
pub(crate) fn witness_for_all(
    engine: &Engine,
    node: &NodeName,
    verdict: &Verdict,
) -> Option<String> {
    let names = Vec::from_iter(verdict.reasons.iter().filter_map(Reason::name));
    let is_endpoint = names.iter().any(|name| engine.facts().api_server_names().contains(name));
    let rule = own_rule(Some(engine), node, &names, is_endpoint.then_some("apiEndpoint: true"));
    (names.len() <= MOST_NAMES && engine.config().remedies == Remedies::Configuration).then(|| {
        format!("; unless its host or a rule has its names, add to serving.rules: `{rule}`")
    })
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

/// The time that a join window must cover. A kubelet may come back to a reused request until
/// Kubernetes deletes it, so the window has to stay open until then.
pub(crate) fn last_asked(request: &Request) -> Timestamp {
    let end = request.created.checked_add(PENDING_LIFETIME).ok();
    end.filter(|_| Request::is_reused(&request.name)).unwrap_or(request.created)
}

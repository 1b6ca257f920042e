//! Words for the reasons why a request waits. Its remedies take the whole request into account, so
//! that one change releases it.
//!
//! They go into an annotation that every node can read, so no message lists another host's
//! addresses. They change neither with the time nor with who is heartbeating, since each change
//! costs a write.

mod message;
mod proof;
mod remedy;

pub use message::{describe, record_error};
pub use remedy::remedy_for;
pub(crate) use remedy::{ANOTHERS_NAME, NO_HOSTNAME, in_quotes, node_pattern, open_window, settle};

use ipnet::IpNet;
use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use node_approver_core::{
    Code, Engine, Host, Kind, MissingProof, Objection, Reason, RecoveryObstacle, Remedies, Request,
    Requester, Rule, Source, Verdict,
};
use node_approver_types::{NODE_USER_PREFIX, Name, NodeName, shell_word};

use self::remedy::{ENDPOINT, Fix, MOST_NAMES, fix_for, own_rule};

/// The most that `--max-expiration-sec` takes: 367 days.
pub const MAX_EXPIRATION_SECONDS: i32 = 367 * 24 * 3600;
const NEEDS_A_FILE: &str =
    "That key has no flag: `node-approver config init` turns the flags into a configuration file.";
const LONGEST_USERNAME: usize = 128;
/// Kubernetes deletes a pending request after this time.
const PENDING_LIFETIME: SignedDuration = SignedDuration::from_hours(24);

pub type RequestVerdict<'a> = (&'a Request, &'a Verdict);

/// One reason for a verdict, in words.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Explained {
    pub code: Code,
    pub message: String,
    pub remedy: String,
    /// The requested name that it is about.
    pub name: Option<Name>,
}

/// The verdict's reasons as the approver would write them, in the terms that it is configured in.
/// Reasons that one change ends share their remedy.
pub fn explained(engine: &Engine, pending: RequestVerdict) -> impl Iterator<Item = Explained> {
    let (request, verdict) = pending;
    verdict.reasons.iter().map(move |it| {
        let is_long = verdict.reasons.len() > MOST_NAMES;
        let all = if is_long { std::slice::from_ref(it) } else { &verdict.reasons };
        let usual = remedy::of(it, all, Some(engine));
        let mut remedy = for_request(engine, request, it, &usual).unwrap_or(usual);
        if engine.config().remedies == Remedies::KubeletCsrApprover {
            let has_setting = [": {", ": [", ": '"].iter().any(|yaml| remedy.contains(yaml));
            let otherwise = if has_setting { format!("{remedy} {NEEDS_A_FILE}") } else { remedy };
            remedy = in_flags(engine, request, it).unwrap_or(otherwise);
        }
        Explained { code: it.code(), message: describe(it), remedy, name: it.name().cloned() }
    })
}

/// `None` if the request adds nothing to the `usual` remedy.
fn for_request(engine: &Engine, request: &Request, why: &Reason, usual: &str) -> Option<String> {
    use Reason::*;
    let (config, facts, asked) = (engine.config(), engine.facts(), last_asked(request));
    let (is_join, is_reused) = (request.kind == Kind::Client, Request::is_reused(&request.name));
    let is_closed = |host| is_join && !is_open(engine, host, request);
    Some(match why {
        SourceUnknown(Source::Inventory(it)) if config.unreachable_machines.contains(it) => {
            "The approver reads it in another cluster, and may decide otherwise. To see what it \
             sees, pass --config with a kubeconfig for that cluster."
                .into()
        }
        NearHost { host, .. } if is_join && let Some(node) = node_on(engine, host) => {
            remedy_for(&HostHasNode { host: host.clone(), node })
        }
        NearHost { host, .. } | NearMachineName { host, .. } if is_closed(host) => {
            format!("{usual} Its join window is closed, so also {}.", open_window(host, asked))
        }
        NoHost { node, .. } => remedy_for(&NoHost { node: node.clone(), asked }),
        JoinWindowClosed { host, .. } | RequestPredatesHost { host, .. } if is_reused => {
            format!("If it should join, {}.", open_window(host, asked))
        }
        RequestPredatesWindow { .. } | HostHadNode { .. } | HostUsed { .. } if is_reused => {
            let why = "It would come back to this very request";
            let delete = format!("run `kubectl delete csr {}`", shell_word(&request.name));
            format!("{usual} {why}, so before its restart {delete}.")
        }
        ProofRequired(MissingProof::Requester(_) | MissingProof::Token(_)) => {
            let node = &facts.node(request.node.as_ref()?)?.name;
            format!(
                "If the node is locked out, review and approve it with `node-approver recover {node}`."
            )
        }
        NodeLockedOut { obstacle: RecoveryObstacle::Disputed, .. } => return None,
        NodeLockedOut { node, .. } if lacks_proof(engine, request) => format!(
            "This request has no proof, and the agent always sends one. If {node} runs the agent, suspect an \
             impostor, and wait for the agent's own request. Only if it runs none, review this with `node-approver recover {node}`."
        ),
        // Setting client.requesters replaces the defaults, so the remedy repeats those in force.
        NotABootstrapper { username } if is_plain(username) => {
            let entry = |key, name: &str| is_plain(name).then(|| format!("{{{key}: '{name}'}}"));
            let known = config.client.requesters.iter().map(|it| match it {
                Requester::User(name) => entry("user", name),
                Requester::Group(name) => entry("group", name),
            });
            let all = known.chain([entry("user", username)]).collect::<Option<Vec<_>>>()?;
            let setting = format!("`client: {{requesters: [{}]}}`", all.join(", "));
            let add = "If nodes really join as this identity, add it to client.requesters";
            format!("{add}: {setting}. Otherwise delete the request.")
        }
        NotTheNode { username, node } if is_plain(username) => {
            let names = Vec::from_iter(request.names.iter().flatten());
            names.iter().find(|name| facts.nodes_listing(name).contains(node))?;
            let rule = own_rule(Some(engine), node, &names, &format!("requester: '{username}'"));
            (names.len() <= MOST_NAMES).then_some(format!(
                "{usual} If the identity is this node's alone, as a virtual kubelet's is, add instead to serving.rules: \
                 `{rule}`, with a wider range if its address changes. A declared host names it as servingRequester."
            ))?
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
pub(crate) fn witness_for_all(engine: &Engine, node: &NodeName, held: &Verdict) -> Option<String> {
    let names = Vec::from_iter(held.reasons.iter().filter_map(Reason::name));
    (names.len() <= MOST_NAMES && engine.config().remedies == Remedies::Configuration)
        .then_some(())?;
    let is_endpoint = names.iter().any(|name| engine.facts().api_server_names().contains(name));
    let rule = own_rule(Some(engine), node, &names, if is_endpoint { ENDPOINT } else { "" });
    Some(format!("; unless its host or a rule has its names, add to serving.rules: `{rule}`"))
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

/// For an operator who has only kubelet-csr-approver's flags to change. `None` if no flag helps.
fn in_flags(engine: &Engine, request: &Request, reason: &Reason) -> Option<String> {
    if let Reason::LifetimeTooLong { asked, .. } = reason {
        let raise = format!(", or raise --max-expiration-sec to {}", asked.as_secs());
        let or = if asked.as_secs() <= MAX_EXPIRATION_SECONDS.into() { &raise } else { "" };
        return Some(format!("Ask again with a smaller spec.expirationSeconds{or}."));
    }
    let Reason::Name { node, name, objection } = reason else { return None };
    let remedy: &str = match objection {
        _ if node.is_localhost() => return None,
        Objection::ApiEndpoint { .. } => &format!(
            "If {node} is a control-plane node, make --api-endpoint-nodes match its whole \
             name. Otherwise it must not have this name."
        ),
        Objection::DnsUnanswered { query, .. } => &format!(
            "The look-up is repeated. If this stays, check the pod's dnsConfig and `dig +search {query}`."
        ),
        Objection::DnsMismatch { .. } => {
            "Add or correct the DNS record, whose addresses must all lie \
            within --provider-ip-prefixes; the look-up is repeated."
        }
        Objection::TooManyLookups { .. } => {
            "Have the node list fewer names, or set --bypass-dns-resolution."
        }
        _ if fix_for(objection)? == Fix::Witness => &to_allow(engine, request, node, name)?,
        _ => return None,
    };
    Some(remedy.into())
}

/// Every change to the flags before they allow the name in this request.
fn to_allow(engine: &Engine, request: &Request, node: &NodeName, name: &Name) -> Option<String> {
    // The flags translate to one rule, and a copy of it for `--api-endpoint-nodes`.
    let rule @ Rule { dns_names, dns_pattern, .. } = engine.config().serving.rules.first()?;
    let asked = request.names.iter().flatten().filter_map(Name::as_dns).count();
    let exceeded = rule.max_dns_names.filter(|most| asked > *most);
    let uncovered = name.as_ip().filter(|ip| !rule.covers(*ip));
    let unmatched = name.as_dns().filter(|it| dns_pattern.iter().any(|p| !p.is_match(it.as_str())));
    let foreign = name.as_dns().filter(|it| !dns_names.iter().any(|own| own.matches(node, it)));
    let mark = "make --api-endpoint-nodes match the node, which must be a control-plane node";
    let changes = [
        exceeded.map(|_| format!("raise --allowed-dns-names to {asked}")),
        uncovered.map(|ip| format!("add {} to --provider-ip-prefixes", IpNet::from(ip))),
        unmatched.map(|name| format!("make --provider-regex match {name}")),
        (foreign.is_some() && !dns_names.is_empty()).then(|| "set --bypass-hostname-check".into()),
        engine.facts().api_server_names().contains(name).then(|| mark.into()),
    ];
    let changes = changes.into_iter().flatten().join(", and ");
    (!changes.is_empty()).then(|| format!("If it is the node's, {changes}."))
}

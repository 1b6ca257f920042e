//! What is wrong, in words.

use node_approver_core::record::{DATA_KEY, FORMAT_VERSION, Grant, RecordError};
use node_approver_core::{
    Host, HostState, JOIN_UNTIL_ANNOTATION, JoinUntil, Objection, Reason, RecoveryObstacle,
    RenewalBar, RuleNumber, ShapeError,
};
use node_approver_types::{Name, NodeName, clipped, duration, list, quoted, time};

use super::proof;

/// A phrase without a full stop.
pub fn describe(reason: &Reason) -> String {
    use Reason::*;
    let came = |asked| format!("the request came at {}", time(asked));
    match reason {
        Malformed(error) => malformed(error),
        LifetimeTooLong { asked, limit } => {
            let (asked, limit) = (duration(*asked), duration(*limit));
            format!("the request asks for a lifetime of {asked}, past maxLifetime of {limit}")
        }
        NotABootstrapper { username } => {
            format!("the requester {} is not a bootstrap identity", quoted(username))
        }
        NotTheNode { username: user, node } => {
            format!("the requester {} is not node {node} in the group system:nodes", quoted(user))
        }
        SourceUnknown(source) => format!("the source {source} has not been read yet"),
        NoHost { node, .. } => format!("no Machine or declared host bears the name {node}"),
        NearHost { node, host, domain } => {
            format!("no host bears the name {node}; {host} bears {}", other_spelling(node, domain))
        }
        NearMachineName { node, host } => {
            format!("{host} is called {node}, but does not report it as its host name")
        }
        AmbiguousHost { node, hosts } => {
            format!("more than one host could be node {node}: {}", list(hosts, 3))
        }
        HostNotLive { host } if host.state == HostState::Failed => format!("{host} has failed"),
        HostNotLive { host } => format!("{host} is being deleted"),
        HostHasNode { host, node } => format!("{host} has already joined as {node}"),
        HostHadNode { host, node, .. } => {
            format!("{host} has joined before, as the deleted Node {node}{}", unreadable(host))
        }
        JoinWindowClosed { host, closed: None, .. } => {
            format!("{host} has no joinUntil, so it may not join")
        }
        JoinWindowClosed { host, asked, closed: Some(closed) } => {
            let waited = if asked <= closed { " and had to wait" } else { "" };
            let created = host.created.map(|at| format!(", created at {},", time(at)));
            let (came, created) = (came(*asked), created.unwrap_or_default());
            let until = time(*closed) + &unreadable(host);
            format!("{came}{waited}, but {host}{created} could join only until {until}")
        }
        RequestPredatesHost { host, asked, created } => {
            format!("{}, before {host} was created at {}", came(*asked), time(*created))
        }
        RequestPredatesWindow { host, asked, opened } => {
            let (came, opened) = (came(*asked), time(*opened));
            format!("{came}, and {host}, which has joined before, was reopened only at {opened}")
        }
        NodeExists { node } => {
            format!("Node {node} exists and is not known to be silent, so this may be an impostor")
        }
        NodeLockedOut { node, obstacle } => format!(
            "Node {node} exists and is silent: it is locked out, or this is an impostor; {}",
            not_recovered(obstacle)
        ),
        RecordUnusable { node, error } => {
            format!("the record of node {node} is not trusted, since {}", record_error(error))
        }
        Name { node, name, objection } => objected(node, name, objection),
        HostUsed { host, joined } => {
            format!("{host} admits one machine, and one joined at {}", time(*joined))
        }
        Spent { at, may_follow, .. } => {
            let follows = "this one follows if that is still unused after a minute";
            let then = if *may_follow { follows } else { "a permission admits one machine" };
            format!("another key was approved in this name at {}, and {then}", time(*at))
        }
        RenewalDenied(node, bar) => not_renewed(node, *bar),
        // Every node can read this, so the operator's reason for the quarantine stays out.
        Quarantined(node) => not_renewed(node, RenewalBar::Quarantine),
        AskedBeforeLift(node) => {
            format!("the request came before the quarantine of node {node} was lifted")
        }
        VoidKey(node) => {
            format!("node {node} held this key before its quarantine ended")
        }
        JoinsPaused(why) => format!("joins are paused: {}", clipped(why)),
        Abandoned => "no kubelet waits for a request this old".into(),
        ProofRequired(missing) => proof::missing(missing).0,
        ProofInvalid(error) => proof::invalid(error).0,
        WrongIdentity(error) => proof::wrong_identity(error).0,
    }
}

fn malformed(error: &ShapeError) -> String {
    use ShapeError::*;
    let text: &str = match error {
        TooLarge(size) => &format!("the request has {size} bytes, past the limit of 256 KiB"),
        TooManyNames(count) => &format!("the request has {count} names, past the limit of 2,048"),
        LongObjectName(it) => {
            &format!("the request's own name has {it} bytes, past the limit of 253")
        }
        LargeMetadata => "the request's metadata is past the limit of 512 KiB",
        NotOnePemBlock => "the request is not exactly one PEM block of type CERTIFICATE REQUEST",
        NotCanonicalDer => "the request is not PKCS #10 in canonical DER",
        SubjectLayout => {
            "the subject is not exactly one O and one CN, each in a name component of its own"
        }
        Organization(text) => &format!("the subject's O is {text}, not \"system:nodes\""),
        CommonName(text) => &format!(
            "the subject's CN {text} is not \"system:node:\" followed by a valid Node name"
        ),
        Attributes => "the request has attributes other than one list of extensions",
        RepeatedExtension(text) => &format!("the request has the extension {text} twice"),
        OtherKindOfName => {
            "the request has an alternative name that is neither a DNS name nor an IP address"
        }
        Name(error) => &format!("the name {error}"),
        ShortRsaKey(size) => &format!("the RSA key has {size} bits, fewer than 2,048"),
        UnknownKey => "the key is none of RSA, P-256, P-384, P-521 and Ed25519",
        Usages { found, kind } => &format!(
            "the usages are [{found}], not \"digital signature\" and \"{}\" with or without \"key encipherment\"",
            kind.usage()
        ),
        NamesInClientRequest => "a client request may not have alternative names",
        NoNames => "a serving request must have a DNS name or an IP address",
    };
    text.into()
}

fn objected(node: &NodeName, name: &Name, why: &Objection) -> String {
    use Objection::*;
    let no_rule = |rule: &Option<RuleNumber>| {
        rule.map_or("no rule covers the node".into(), |it| format!("rule {it} does not allow it"))
    };
    let endpoint = format_args!("{name} is on the API server's certificate");
    let needs_dns = |rule| format!("rule {rule} needs DNS for {name}");
    let ended = |ground| format!("{name} was granted only by {ground}, and that grant has ended");
    match why {
        Protected => format!("{name} belongs to the cluster's Services"),
        InServiceRange(range) => format!("{name} lies in the cluster's service range {range}"),
        NotAllowed => format!("no rule allows {name} in this request of node {node}"),
        NameOfNode(it) => format!("{name} is taken: it is the name of Node {it}"),
        UsedByNode(it) => format!("{name} is taken: Node {it} uses it"),
        OnAnotherHost(host) => format!("{name} is taken: {host} has it"),
        EgressOfNode(it) => format!("{name} is taken: it is an egress address of node {it}"),
        Contested { with } => format!(
            "{name} is taken or in dispute: Node {with} lists it too, and neither node alone holds \
             a certificate for it"
        ),
        ApiEndpoint { rule } => format!("{endpoint}, and rule {rule} is not marked apiEndpoint"),
        WorkerWithApiName { host } => {
            format!("{endpoint}, and {host} is not labelled as a machine of the control plane")
        }
        NotListed { rule } => {
            format!("rule {rule} allows {name} only if Node {node} lists it, and it does not")
        }
        RuleNeedsHost { rule } => {
            format!("rule {rule} allows {name} only to nodes with a host, and {node} has none")
        }
        DnsUnanswered { rule, query, failed } => {
            let state = if *failed { "failed" } else { "is under way" };
            format!("{}, and the look-up of {query} {state}", needs_dns(rule))
        }
        DnsMismatch { rule } if name.as_ip().is_some() => {
            format!("no name in the request that rule {rule} allows resolves to {name}")
        }
        DnsMismatch { rule } => {
            format!("{name} has no DNS record, or one outside the ranges of rule {rule}")
        }
        TooManyLookups { rule, limit } => {
            format!("{}, past the limit of {limit} look-ups for one request", needs_dns(rule))
        }
        NearMatch { host, domain } => {
            format!("{name} is not on {host}, which has {}", other_spelling(name, domain))
        }
        GrantEnded(Grant::Overruled) => format!(
            "someone else approved {name} though the node's host does not have it, so it is no history"
        ),
        GrantEnded(Grant::Egress) => ended("an egress assignment"),
        GrantEnded(Grant::DeclaredHost) => ended("a declared host"),
        GrantEnded(_) => ended("a rule"),
        HistoryExpired { expired } => format!(
            "the last certificate with {name} expired at {}, longer ago than history.maxAge",
            time(*expired)
        ),
        HostHasNoAddresses { host } => {
            format!("{host} reports no addresses, so it cannot vouch for {name}")
        }
        NotOnHost { host, rule } => {
            format!("{name} is not an address of {host}, and {}", no_rule(rule))
        }
        NoWitness { rule } => format!(
            "nothing vouches for {name}: node {node} has no host, its history lacks the name, and {}",
            no_rule(rule)
        ),
    }
}

fn not_renewed(node: &NodeName, bar: RenewalBar) -> String {
    use RenewalBar::*;
    let old = "the certificate that asks is from before";
    match bar {
        NoNode => format!("there is no Node {node}"),
        Quarantine => format!("node {node} is in quarantine"),
        BeforeLift => format!("{old} the quarantine of node {node} was lifted"),
        BeforeRecovery => format!("{old} node {node} was recovered with another key"),
        Disowned => format!(
            "a later join, or an operator, has made another certificate that of node {node}"
        ),
        Removed => {
            format!("both the Node {node} and its host were removed, and it has not joined again")
        }
    }
}

fn not_recovered(obstacle: &RecoveryObstacle) -> String {
    use RecoveryObstacle::*;
    match obstacle {
        NotAutomatic => "automatic recovery is off".into(),
        WindowClosed(closed) => format!("automatic recovery ended at {}", time(*closed)),
        NoClientRecord => "no record shows when its client certificate ends".into(),
        ClientNotExpired(expires) => {
            format!("its client certificate is valid until {}", time(*expires))
        }
        HeartbeatAfterExpiry(expired) => format!(
            "it sent a heartbeat after its recorded client certificate expired at {}, so it has a newer one",
            time(*expired)
        ),
        HeartbeatUnknown => "its Lease has not been read, or not watched for long enough".into(),
        Disputed => "it has a second holder, and nothing shows which is the node".into(),
        Other(reason) => describe(reason),
    }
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

/// `name` without the domain if it has it, else with it.
fn other_spelling(name: &impl ToString, domain: &str) -> String {
    let name = name.to_string();
    name.split_once('.').map_or(format!("{name}.{domain}"), |(short, _)| short.to_owned())
}

/// The rest of a message, if the host's annotation does not parse.
fn unreadable(host: &Host) -> String {
    let JoinUntil::Unreadable(text) = &host.join_until else { return String::new() };
    let text = quoted(text);
    format!("; its annotation {JOIN_UNTIL_ANNOTATION} holds {text}, which is no RFC 3339 time")
}

//! What Nodes, hosts and Events say in words. Only commands read this, to quote it.

use std::net::IpAddr;

use jiff::Timestamp;
use node_approver_explain::diagnose::{Messages, ObjectMessages};
use node_approver_types::text::{clipped, quoted};

use super::json::{Entries, Identity, Lazy};

pub const TOKEN_TYPE: &str = "bootstrap.kubernetes.io/token";
/// Of one object's status, and of its Events.
const MOST_QUOTES: usize = 3;
/// Where the APIs for hosts, and OpenShift's machine-config daemon, put an error.
const ERRORS: [&[&str]; 5] = [
    &["status", "errorMessage"],
    &["status", "failureMessage"],
    &["status", "deprecated", "v1beta1", "failureMessage"],
    &["status", "lastOperation", "description"],
    &["metadata", "annotations", "machineconfiguration.openshift.io/reason"],
];

/// Takes an object of any kind. Only a dump can have redacted values.
pub fn note(messages: &mut Messages, kind: &str, json: &[u8], is_dump: bool) -> Option<()> {
    let (object, Identity { name, namespace }) =
        (serde_json::from_slice(json).ok()?, Identity::of(json).ok()?);
    match kind {
        "Event" => return event(messages, object),
        "Secret" => {
            object.get("type").filter(|it| **it == *TOKEN_TYPE)?;
            let expiry = object.field("data").get("expiration").and_then(|text| {
                str::from_utf8(
                    &base64::Engine::decode(&base64::prelude::BASE64_STANDARD, &*text).ok()?,
                )
                .ok()?
                .parse()
                .ok()
            });
            messages
                .tokens
                .get_or_insert_default()
                .insert((expiry.unwrap_or(Timestamp::MAX), clipped(&name)));
        }
        _ => {
            let it = entry(messages, kind, namespace.as_deref(), &name);
            status(it, object, kind == "Node");
            it.is_redacted = is_dump
                && entries(object.field("status").field("addresses")).into_iter().any(is_redacted);
        }
    }
    Some(())
}

fn entry<'m>(
    messages: &'m mut Messages,
    kind: &str,
    namespace: Option<&str>,
    name: &str,
) -> &'m mut ObjectMessages {
    let namespace =
        namespace.filter(|it| !it.is_empty() && kind != "Node").map(|it| format!("{it}/"));
    messages.objects.entry(format!("{kind} {}{name}", namespace.unwrap_or_default())).or_default()
}

fn entries(list: Lazy) -> Vec<Lazy> {
    list.parse::<Entries>().unwrap_or_default().iter().collect()
}

fn text(value: Lazy, key: &str) -> String {
    value.get(key).as_deref().unwrap_or_default().to_owned()
}

fn status(messages: &mut ObjectMessages, object: Lazy, is_node: bool) {
    let status = object.field("status");
    let errors =
        ERRORS.iter().filter_map(|path| path.iter().fold(object, |it, key| it.field(key)).parse());
    let mut said = Vec::from_iter(errors.map(|error: String| (String::new(), error)));
    for condition in
        [status.field("providerStatus"), status].map(|it| entries(it.field("conditions"))).concat()
    {
        let [kind, state, reason, message] =
            ["type", "status", "reason", "message"].map(|key| text(condition, key));
        // A Node's conditions other than Ready name a trouble, and so are bad when true.
        let is_trouble = is_node && (kind.ends_with("Pressure") || kind.ends_with("Unavailable"));
        if (is_trouble && state == "True") || (state != "True" && (!is_node || kind == "Ready")) {
            said.push((clipped(&format!("{kind}={state} ({reason}): ")), message));
        }
    }
    for taint in entries(object.field("spec").field("taints")).into_iter().map(|it| text(it, "key"))
    {
        messages.is_uninitialized |= taint.ends_with("/uninitialized");
        said.extend(
            taint.starts_with("node.cloudprovider.").then(|| ("in a taint ".into(), taint)),
        );
    }
    let mut seen = std::collections::HashSet::from([String::new()]);
    said.retain(|(_, message)| seen.insert(message.clone()));
    messages.status =
        said.iter().take(MOST_QUOTES).map(|(lead, it)| format!("{lead}{}", quoted(it))).collect();
    let uuid = status.field("nodeInfo").get("systemUUID").map(|it| clipped(&it));
    messages.system_uuid = uuid.filter(|it| !it.is_empty() && !it.contains(['x', '*']));
}

/// Support tools put stars or a word in place of an address, or an x for each of its characters.
fn is_redacted(entry: Lazy) -> bool {
    let address = text(entry, "address");
    let is_no_ip = text(entry, "type").ends_with("IP") && address.parse::<IpAddr>().is_err();
    !address.is_empty()
        && (is_no_ip
            || address.contains(['*', '<'])
            || address.chars().all(|it| "x.-".contains(it)))
}

/// In the core API's form or that of `events.k8s.io`.
fn event(messages: &mut Messages, event: Lazy) -> Option<()> {
    let first = |keys: &[&str]| {
        keys.iter().map(|key| event.field(key)).find(|it| it.0.is_some()).unwrap_or_default()
    };
    let (about, reason) = (first(&["involvedObject", "regarding"]), text(event, "reason"));
    let (kind, message) = (text(about, "kind"), first(&["message", "note"]).parse::<String>()?);
    // Every kubelet reports an invalid disk capacity as it starts.
    let is_telling = text(event, "type") == "Warning" && reason != "InvalidDiskCapacity";
    (is_telling && ["Node", "Machine", "NodeClaim"].contains(&&*kind)).then_some(())?;
    let last = first(&["lastTimestamp", "deprecatedLastTimestamp", "eventTime"]).parse()?;
    let it = entry(messages, &kind, about.get("namespace").as_deref(), &text(about, "name"));
    let since =
        first(&["firstTimestamp", "deprecatedFirstTimestamp"]).parse().filter(|it| *it < last);
    if let Some(((_, boot), since)) = message.split_once("boot id: ").zip(since) {
        it.boots.push((clipped(boot), since, last));
    }
    it.events.insert((last, format!("{}: {}", clipped(&reason), quoted(&message))));
    (it.events.len() > MOST_QUOTES).then(|| it.events.pop_first());
    Some(())
}

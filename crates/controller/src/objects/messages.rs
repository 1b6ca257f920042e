//! What Nodes, hosts and Events say in words. Only commands read this, to quote it.

use std::collections::HashSet;
use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use node_approver_explain::diagnose::{Messages, ObjectMessages};
use node_approver_types::text::{clipped, quoted};
use serde_json::Value;

pub const TOKEN_TYPE: &str = "bootstrap.kubernetes.io/token";
/// Of one object's status, and of its Events.
const MOST_QUOTES: usize = 3;
/// Where the APIs for hosts, and OpenShift's machine-config daemon, put an error.
const ERRORS: [&str; 5] = [
    "/status/errorMessage",
    "/status/failureMessage",
    "/status/deprecated/v1beta1/failureMessage",
    "/status/lastOperation/description",
    "/metadata/annotations/machineconfiguration.openshift.io~1reason",
];

fn text<'v>(value: &'v Value, path: &str) -> &'v str {
    value.pointer(path).and_then(Value::as_str).unwrap_or_default()
}

fn items<'v>(value: &'v Value, path: &str) -> &'v [Value] {
    value.pointer(path).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// Takes a Node, a host, an Event or a Secret. Only a dump can have redacted values.
pub fn note(messages: &mut Messages, kind: &str, json: &[u8], is_dump: bool) -> Option<()> {
    let object: &Value = &serde_json::from_slice(json).ok()?;
    let name = text(object, "/metadata/name");
    if kind == "Event" {
        return event(messages, object);
    } else if kind == "Secret" {
        (text(object, "/type") == TOKEN_TYPE).then_some(())?;
        let expiry = BASE64_STANDARD.decode(text(object, "/data/expiration")).ok()?;
        let expiry = String::from_utf8_lossy(&expiry).parse().unwrap_or(Timestamp::MAX);
        messages.tokens.get_or_insert_default().insert((expiry, clipped(name)));
        return Some(());
    }
    let it = entry(messages, kind, object.get("metadata")?);
    status(it, object, kind == "Node");
    it.is_redacted = is_dump && items(object, "/status/addresses").iter().any(is_redacted);
    let uuid = clipped(text(object, "/status/nodeInfo/systemUUID"));
    it.system_uuid = Some(uuid).filter(|it| !it.is_empty() && !it.contains(['x', '*']));
    let uuid = it.system_uuid.clone()?;
    messages.systems.entry(uuid).or_default().extend(name.parse().ok());
    Some(())
}

fn entry<'m>(messages: &'m mut Messages, kind: &str, id: &Value) -> &'m mut ObjectMessages {
    let key = match (text(id, "/namespace"), text(id, "/name")) {
        (namespace, name) if namespace.is_empty() || kind == "Node" => format!("{kind} {name}"),
        (namespace, name) => format!("{kind} {namespace}/{name}"),
    };
    messages.objects.entry(key).or_default()
}

fn status(messages: &mut ObjectMessages, object: &Value, is_node: bool) {
    let mut said = Vec::from(ERRORS.map(|path| (String::new(), text(object, path))));
    let paths = ["/status/providerStatus/conditions", "/status/conditions"];
    for it in paths.iter().flat_map(|path| items(object, path)) {
        let [kind, state, reason] = ["/type", "/status", "/reason"].map(|key| text(it, key));
        messages.lacks_network |= kind == "NetworkUnavailable" && state == "True";
        // A Node's conditions other than Ready name a trouble, and so are bad when true.
        let is_trouble = is_node && (kind.ends_with("Pressure") || kind.ends_with("Unavailable"));
        if (is_trouble && state == "True") || (state != "True" && (!is_node || kind == "Ready")) {
            said.push((clipped(&format!("{kind}={state} ({reason}): ")), text(it, "/message")));
        }
    }
    let taints = items(object, "/spec/taints").iter().map(|it| text(it, "/key"));
    for taint in taints.filter(|it| it.starts_with("node.cloudprovider.")) {
        messages.is_uninitialized |= taint.ends_with("/uninitialized");
        said.push(("in a taint ".into(), taint));
    }
    let mut seen = HashSet::from([""]);
    let said = said.into_iter().filter(|(_, message)| seen.insert(message)).take(MOST_QUOTES);
    messages.status = said.map(|(lead, message)| lead + &quoted(message)).collect();
}

/// Support tools put stars or a word in place of an address, or an x for each of its characters.
fn is_redacted(entry: &Value) -> bool {
    let address = text(entry, "/address");
    let is_no_ip = text(entry, "/type").ends_with("IP") && address.parse::<IpAddr>().is_err();
    let is_masked = address.contains(['*', '<']) || address.chars().all(|it| "x.-".contains(it));
    !address.is_empty() && (is_no_ip || is_masked)
}

/// In the core API's form or that of `events.k8s.io`.
fn event(messages: &mut Messages, event: &Value) -> Option<()> {
    let field =
        |keys: &[&str]| keys.iter().find_map(|key| event.get(key).filter(|it| !it.is_null()));
    let time = |keys: &[&str]| field(keys)?.as_str()?.parse::<Timestamp>().ok();
    let (about, reason) = (field(&["involvedObject", "regarding"])?, text(event, "/reason"));
    let (kind, message) = (text(about, "/kind"), field(&["message", "note"])?.as_str()?);
    // Every kubelet reports an invalid disk capacity as it starts.
    let is_telling = text(event, "/type") == "Warning" && reason != "InvalidDiskCapacity";
    (is_telling && ["Node", "Machine", "NodeClaim"].contains(&kind)).then_some(())?;
    let last = time(&["lastTimestamp", "deprecatedLastTimestamp", "eventTime"])?;
    let first = time(&["firstTimestamp", "deprecatedFirstTimestamp"]).filter(|it| *it < last);
    let (it, boot) = (entry(messages, kind, about), message.split_once("boot id: "));
    it.boots.extend(boot.zip(first).map(|((_, boot), first)| (clipped(boot), first, last)));
    it.events.insert((last, format!("{}: {}", clipped(reason), quoted(message))));
    (it.events.len() > MOST_QUOTES).then(|| it.events.pop_first()).map(drop)
}

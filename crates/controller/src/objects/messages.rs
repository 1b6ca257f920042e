//! What Nodes, hosts and Events say in words. Only commands read this, to quote it.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use node_approver_core::Source;
use node_approver_explain::Messages;
use node_approver_explain::Trouble::{self, NoNetwork, Other, StartupTaint, Uninitialized};
use node_approver_types::{clipped, quoted};
use parking_lot::Mutex;
use serde_json::Value;

pub const TOKEN_TYPE: &str = "bootstrap.kubernetes.io/token";
const EVENT_KINDS: [&str; 3] = ["Node", "Machine", "NodeClaim"];
/// Of one object's status, and of its Events.
const MOST_QUOTES: usize = 4;
/// Where the APIs for hosts, and OpenShift's machine-config daemon, put an error.
const ERRORS: [&str; 4] = [
    "/status/errorMessage",
    "/status/failureMessage",
    "/status/deprecated/v1beta1/failureMessage",
    "/metadata/annotations/machineconfiguration.openshift.io~1reason",
];

/// The words by which a taint says that it should go once the node is set up.
const STARTUP: &str = "initializ unregistered not-ready notready startup readiness.";
/// The words by which a Node's condition, the kubelet's or a problem detector's, names a trouble.
const TROUBLES: &str = "Pressure Unavailable Problem Unhealthy Deadlock Frequent Corrupt Readonly";
/// The words by which a host's condition names a step towards a node. Others are false all the time.
const STEPS: &str =
    "Ready Healthy Succeeded Exists Creat Launched Registered Initialized Provision";

/// Filled by the tasks that list the sources, so that nothing is listed twice.
#[derive(Clone, Default)]
pub struct SharedMessages(Arc<Mutex<Messages>>);

impl SharedMessages {
    pub(crate) fn note(&self, source: &Source, json: &[u8]) {
        let kind = match source {
            Source::Nodes => "Node",
            Source::Inventory(it) => it.api.kind(),
            _ => return,
        };
        note(&mut self.0.lock(), kind, json, false);
    }

    pub fn take(&self) -> Messages {
        std::mem::take(&mut self.0.lock())
    }
}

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
    let it = messages.objects.entry(shown(kind, object.get("metadata")?)).or_default();
    let mut said = status(object, kind == "Node");
    it.trouble = said.iter().filter_map(|(trouble, ..)| *trouble).min();
    let mut seen = HashSet::from([""]);
    said.retain(|(.., words)| seen.insert(words));
    said.truncate(MOST_QUOTES);
    it.status = said.into_iter().map(|(_, lead, words)| lead + &quoted(words)).collect();

    it.cluster = clipped(text(object, "/spec/clusterName"));
    let label = |key: String| object.pointer("/metadata/labels")?.get(key)?.as_str();
    let has_role = |role: &&str| label(format!("node-role.kubernetes.io/{role}")).is_some();
    it.is_control_plane = ["control-plane", "controlplane", "master", "etcd"].iter().any(has_role);
    it.is_k3s = has_any(text(object, "/spec/providerID"), "k3s:// rke2://")
        || has_any(text(object, "/status/nodeInfo/kubeletVersion"), "k3s rke2");
    it.is_redacted = is_dump && items(object, "/status/addresses").iter().any(is_redacted);
    let uuid = clipped(text(object, "/status/nodeInfo/systemUUID"));
    it.system_uuid = Some(uuid).filter(|it| !it.is_empty() && !it.contains(['x', '*']));
    messages.systems.entry(it.system_uuid.clone()?).or_default().extend(name.parse().ok());
    Some(())
}

/// As a Node or a host is shown.
fn shown(kind: &str, id: &Value) -> String {
    match (text(id, "/namespace"), text(id, "/name")) {
        (namespace, name) if namespace.is_empty() || kind == "Node" => format!("{kind} {name}"),
        (namespace, name) => format!("{kind} {namespace}/{name}"),
    }
}

fn has_any(text: &str, words: &str) -> bool {
    words.split(' ').any(|word| text.contains(word))
}

/// What is not as it should be: the trouble that each shows, our words to lead up to it, and its own.
fn status(object: &Value, is_node: bool) -> Vec<(Option<Trouble>, String, &str)> {
    let errors = ERRORS.iter().map(|path| text(object, path)).filter(|it| !it.is_empty());
    let mut said = Vec::from_iter(errors.map(|it| (Some(Other), String::new(), it)));
    if text(object, "/status/lastOperation/state") != "Successful" {
        said.push((None, String::new(), text(object, "/status/lastOperation/description")));
    }
    for key in items(object, "/spec/taints").iter().map(|it| text(it, "/key")) {
        let is_startup = has_any(key, STARTUP) && key != "node.kubernetes.io/not-ready";
        let trouble = match key {
            "node.cloudprovider.kubernetes.io/uninitialized" => Some(Uninitialized),
            "node.cloudprovider.kubernetes.io/shutdown" => None,
            _ if is_startup => Some(StartupTaint),
            _ => continue,
        };
        said.push((trouble, "in a taint ".into(), key));
    }
    let paths = ["/status/providerStatus/conditions", "/status/conditions"];
    for it in paths.iter().flat_map(|path| items(object, path)) {
        let [kind, state, reason] = ["/type", "/status", "/reason"].map(|key| text(it, key));
        let trouble = match (state == "True", is_node) {
            (true, _) if kind == "NetworkUnavailable" => Some(NoNetwork),
            (true, true) if has_any(kind, TROUBLES) => Some(Other),
            (false, _) if kind == "Ready" || (is_node && kind.ends_with("Ready")) => Some(Other),
            (false, false) if has_any(kind, STEPS) || text(it, "/severity") == "Error" => None,
            _ => continue,
        };
        said.push(match text(it, "/message") {
            "" => (trouble, clipped(&format!("{kind}={state}: ")), reason),
            message => (trouble, clipped(&format!("{kind}={state} ({reason}): ")), message),
        });
    }
    said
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
    let field = |keys: &[&str]| keys.iter().filter_map(|it| event.get(it)).find(|it| !it.is_null());
    let time = |keys: &[&str]| field(keys)?.as_str()?.parse::<Timestamp>().ok();
    let (about, reason) = (field(&["involvedObject", "regarding"])?, text(event, "/reason"));
    let (kind, message) = (text(about, "/kind"), field(&["message", "note"])?.as_str()?);
    let key = shown(EVENT_KINDS.iter().find(|it| **it == kind)?, about);
    // Karpenter reports these two steps of each NodeClaim.
    if kind == "NodeClaim" && ["Launched", "Registered"].contains(&reason) {
        *messages.launches.entry(key.clone()).or_default() |= reason == "Registered";
    }
    let is_deletion = kind == "Node" && reason == "DeletingNode";
    messages.deleted.extend(text(about, "/name").parse().ok().filter(|_| is_deletion));
    // Every kubelet reports an invalid disk capacity as it starts.
    let is_warning = text(event, "/type") == "Warning" && reason != "InvalidDiskCapacity";
    (is_warning || is_deletion).then_some(())?;
    let last = time(&["lastTimestamp", "deprecatedLastTimestamp", "eventTime"])?;
    let first = time(&["firstTimestamp", "deprecatedFirstTimestamp"]).filter(|it| *it < last);
    let (it, boot) = (messages.objects.entry(key).or_default(), message.split_once("boot id: "));
    it.boots.extend(boot.zip(first).map(|((_, boot), first)| (clipped(boot), first, last)));
    it.events.insert((last, format!("{}: {}", clipped(reason), quoted(message))));
    (it.events.len() > MOST_QUOTES).then(|| it.events.pop_first()).map(drop)
}

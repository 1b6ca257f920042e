//! Why clients cannot reach a kubelet.

use node_approver_core::model::Node;

use super::probe::dialled;
use super::{Finding, FindingCode};

/// From Kubernetes 1.31 a kubelet asks only if its Node lists an IP address.
pub(super) fn no_address(node: &Node, needs_no_ip: bool) -> Option<Finding> {
    let message = match dialled(node) {
        None => {
            "its Node lists no address, so its kubelet cannot be dialled and asks for no certificate"
        }
        Some(address) if address.as_ip().is_some() || needs_no_ip => return None,
        Some(_) => {
            "its Node lists no IP address, and without one a kubelet asks for no certificate"
        }
    };
    let remedy = "Set its kubelet's --node-ip, and restart it. With --cloud-provider=external, \
                  only the cloud provider's controller changes addresses: check that it runs and has \
                  initialized the Node, or if there is none, remove that flag too.";
    Some(Finding::new(FindingCode::NodeHasNoAddress, message, remedy))
}

/// What to do about a kubelet that cannot be reached for this reason.
pub(super) fn unreachable_remedy(node: &Node, why: &str, is_silent: bool) -> String {
    let says = |words| why.contains(words);
    let remedy = if says("lookup ") {
        "The API server dials a hostname that it cannot resolve. Give it \
         --kubelet-preferred-address-types=InternalIP,ExternalIP,Hostname, or add the DNS record."
    } else if says("no preferred addresses") {
        "The Node lists no address of a type that the API server dials. Add the type that it lists to \
         --kubelet-preferred-address-types, or set its kubelet's --node-ip."
    } else if says("No agent available") || says("tunnel") || says("code 502") {
        "The API server reaches nodes through a tunnel: check its agents, such as konnectivity's."
    } else if is_silent {
        "Check that the machine and its kubelet run."
    } else if says("refused") {
        "Nothing listens on port PORT there. Check that its kubelet runs, and that its `address` \
         and --node-ip agree with what the Node lists."
    } else if says("handshake") || says("tls: ") || says("HTTP response") {
        "Check that it is the kubelet that listens on port PORT there, and that its \
         tlsMinVersion and tlsCipherSuites suit its clients."
    } else {
        "Open port PORT to the control plane and to metrics-server. If the Node lists an address \
         that they have no route to, set its kubelet's --node-ip."
    };
    remedy.replace("PORT", &node.kubelet_port.to_string())
}

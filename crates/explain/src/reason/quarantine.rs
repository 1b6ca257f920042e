//! Why a quarantine holds a request. Every node can read this, so the operator's reason stays out.

use node_approver_core::reason::Barred;
use node_approver_types::name::NodeName;

pub(super) fn message(hold: Barred, node: &NodeName) -> String {
    match hold {
        Barred::Stands => format!("node {node} is in quarantine"),
        Barred::AskedBeforeLift => {
            format!("the request came before the quarantine of node {node} was lifted")
        }
        Barred::VoidKey => format!("node {node} held this key before its quarantine ended"),
    }
}

pub(super) fn remedy(hold: Barred, node: &NodeName) -> String {
    match hold {
        Barred::Stands => format!(
            "`node-approver quarantine` says why. Once the machine is reinstalled, run \
                 `node-approver quarantine --lift {node}`."
        ),
        Barred::AskedBeforeLift => {
            "The kubelet asks again within 15 minutes, or at once if restarted.".into()
        }
        Barred::VoidKey => {
            "Reinstall the machine, and let it join anew. If that has been done, someone has a \
                 copy of the old key."
                .into()
        }
    }
}

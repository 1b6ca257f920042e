//! Why a quarantine holds a request. Every node can read this, so the operator's reason stays out.

use node_approver_types::name::NodeName;

use super::Reason;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Barred {
    Stands,
    AskedBeforeLift,
    VoidKey,
}

impl Barred {
    pub fn reason(self, node: &NodeName) -> Reason {
        Reason::Quarantined(node.clone(), self)
    }

    pub(super) fn message(self, node: &NodeName) -> String {
        match self {
            Self::Stands => format!("node {node} is in quarantine"),
            Self::AskedBeforeLift => {
                format!("the request came before the quarantine of node {node} was lifted")
            }
            Self::VoidKey => format!("node {node} held this key before its quarantine ended"),
        }
    }

    pub(super) fn remedy(self, node: &NodeName) -> String {
        match self {
            Self::Stands => format!(
                "`node-approver quarantine` says why. Once the machine is reinstalled, run \
                 `node-approver quarantine --lift {node}`."
            ),
            Self::AskedBeforeLift => {
                "The kubelet asks again within 15 minutes, or at once if restarted.".into()
            }
            Self::VoidKey => {
                "Reinstall the machine, and let it join anew. If that has been done, someone has a \
                 copy of the old key."
                    .into()
            }
        }
    }
}

//! The admission policy under which Kubernetes refuses a node's own requests.
//!
//! Each node has its own, with the name written in. One policy with the ConfigMaps as parameters
//! would fail in silence: an API server stops following them for good once a binding is deleted.

use node_approver_api::{ApiError, Resource};
use node_approver_core::quarantine::{LABEL, Quarantine};
use node_approver_types::name::NodeName;
use serde_json::json;

use crate::commands::admin::{Admin, DEADLINE};

const GROUP: &str = "admissionregistration.k8s.io";
const POLICIES: Resource = Resource::v1(GROUP, "validatingadmissionpolicies");
const BINDINGS: Resource = Resource::v1(GROUP, "validatingadmissionpolicybindings");

pub async fn create(admin: &Admin, node: &NodeName) -> Result<(), ApiError> {
    let name = Quarantine::object_name(node);
    let policy = json!({
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [{
            "apiGroups": ["certificates.k8s.io"],
            "apiVersions": ["*"],
            "resources": ["certificatesigningrequests"],
            "operations": ["CREATE"],
        }]},
        "validations": [{
            // A node's name has no quotes to escape.
            "expression": format!("request.userInfo.username != 'system:node:{node}'"),
            "message": format!("node {node} is in quarantine"),
            "reason": "Forbidden",
        }],
    });
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    for (resource, kind, spec) in [
        (POLICIES, "ValidatingAdmissionPolicy", policy),
        (BINDINGS, "ValidatingAdmissionPolicyBinding", binding),
    ] {
        let object = json!({
            "apiVersion": format!("{GROUP}/v1"),
            "kind": kind,
            "metadata": {"name": name, "labels": {LABEL: "true"}},
            "spec": spec,
        });
        admin.create(&resource.path(None), &object).await?;
    }
    Ok(())
}

pub async fn delete(admin: &Admin, node: &NodeName) -> Result<(), ApiError> {
    for resource in [BINDINGS, POLICIES] {
        admin.api.delete(&resource.object(None, &Quarantine::object_name(node)), DEADLINE).await?;
    }
    Ok(())
}

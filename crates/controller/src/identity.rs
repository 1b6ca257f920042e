//! Who the API server takes us for.

use jiff::Timestamp;
use node_approver_api::{Api, DEADLINE, Resource};
use serde_json::{Value, json};

const REVIEWS: Resource = Resource::v1("authentication.k8s.io", "selfsubjectreviews");

pub struct Identity {
    /// `unknown` before Kubernetes 1.28, which does not say.
    pub user: String,
    /// By the API server's clock if it says, since requests and certificates are dated by that.
    pub now: Timestamp,
}

impl Identity {
    pub async fn of(api: &Api) -> Self {
        let question =
            json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let answer = api.post(&REVIEWS.path(None), question.to_string(), DEADLINE).await;
        let review: Value = serde_json::from_slice(&answer.unwrap_or_default()).unwrap_or_default();
        let text = |pointer| review.pointer(pointer).and_then(Value::as_str);
        let now = text("/metadata/creationTimestamp").and_then(|time| time.parse().ok());
        Self {
            user: text("/status/userInfo/username").unwrap_or("unknown").to_owned(),
            now: now.unwrap_or_else(Timestamp::now),
        }
    }
}

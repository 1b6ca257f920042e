//! Reports the ClusterOperator `machine-approver`, which OpenShift's upgrades wait for.

use std::time::Duration;

use jiff::Timestamp;
use node_approver_api::{Api, ApiError, DEADLINE, Failure, Resource, unless};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::lease::{Leadership, while_leading};

const OPERATORS: Resource = Resource::v1("config.openshift.io", "clusteroperators");
const NAME: &str = "machine-approver";
/// Finds an object that was deleted or edited, and an API that has appeared.
const RECHECK: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterOperator {
    /// `RELEASE_VERSION`. Without one, the versions already reported stay.
    pub release_version: Option<String>,
    /// Our own namespace, which must-gather collects.
    pub namespace: String,
}

impl ClusterOperator {
    /// Keeps the status current while we lead, until the election ends.
    ///
    /// `trouble` turns Degraded on. It is for persistent trouble of our own: a held request or a
    /// short outage is none.
    pub async fn report(
        self,
        api: Api,
        leadership: watch::Receiver<Leadership>,
        trouble: watch::Receiver<Option<String>>,
    ) {
        // Not found even on creating it: this is not OpenShift.
        let write = async |trouble| {
            unless(&[Failure::NotFound], self.write(&api, &leadership, trouble).await).map(drop)
        };
        let loss = format!("cannot report the ClusterOperator {NAME}");
        while_leading(leadership.clone(), trouble, RECHECK, &loss, write).await;
    }

    async fn write(
        &self,
        api: &Api,
        leadership: &watch::Receiver<Leadership>,
        trouble: Option<String>,
    ) -> Result<(), ApiError> {
        let may_write = || leadership.borrow().may_write();
        let path = OPERATORS.object(None, NAME);
        let body = match api.get_optional(&path, DEADLINE).await? {
            Some(body) => body,
            None if may_write() => {
                let empty = json!({
                    "apiVersion": "config.openshift.io/v1", "kind": "ClusterOperator",
                    "metadata": {"name": NAME}, "spec": {},
                });
                api.post(&OPERATORS.path(None), empty.to_string(), DEADLINE).await?
            }
            None => return Ok(()),
        };
        let mut object: serde_json::Map<String, Value> = api.parse(&body)?;
        let old = object.remove("status").unwrap_or_default();
        let new = self.status(&old, trouble.as_deref(), Timestamp::now());
        if new != old && may_write() {
            object.insert("status".to_owned(), new);
            api.put(&format!("{path}/status"), Value::from(object).to_string(), DEADLINE).await?;
        }
        Ok(())
    }

    fn status(&self, old: &Value, trouble: Option<&str>, now: Timestamp) -> Value {
        let condition = |kind: &str, holds: bool, reason: &str, message: &str| {
            let status = if holds { "True" } else { "False" };
            let is = |old: &Value, key, value| old.get(key).and_then(Value::as_str) == Some(value);
            let since = (old.get("conditions").and_then(Value::as_array).into_iter().flatten())
                .find(|old| is(old, "type", kind) && is(old, "status", status))
                .and_then(|old| old.get("lastTransitionTime").cloned())
                .unwrap_or_else(|| format!("{now:.0}").into());
            json!({
                "type": kind, "status": status, "reason": reason, "message": message,
                "lastTransitionTime": since,
            })
        };
        let (reason, message) =
            trouble.map_or(("AsExpected", "All is well"), |it| ("PersistentFailure", it));
        let conditions = json!([
            condition("Available", true, "AsExpected", "node-approver is running"),
            condition("Degraded", trouble.is_some(), reason, message),
            condition("Progressing", false, "AsExpected", "Nothing is rolling out"),
            condition("Upgradeable", true, "AsExpected", "Nothing blocks an upgrade"),
        ]);
        let related = json!([
            {"group": "", "resource": "namespaces", "name": self.namespace},
            {"group": Resource::CSRS.group, "resource": Resource::CSRS.plural, "name": ""},
        ]);
        let mut status = old.as_object().cloned().unwrap_or_default();
        status.insert("conditions".to_owned(), conditions);
        status.insert("relatedObjects".to_owned(), related);
        if let Some(version) = &self.release_version {
            status.insert("versions".to_owned(), json!([{"name": "operator", "version": version}]));
        }
        status.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_changes_only_where_something_happened() {
        let at = |second| Timestamp::new(second, 5).unwrap();
        let operator =
            ClusterOperator { release_version: Some("4.22.1".into()), namespace: "ns".into() };
        let well = operator.status(&Value::Null, None, at(1));
        assert_eq!(well["versions"], json!([{"name": "operator", "version": "4.22.1"}]));
        assert_eq!(operator.status(&well, None, at(2)), well);

        let unwell = operator.status(&well, Some("cannot approve"), at(3));
        let (available, degraded) = (&unwell["conditions"][0], &unwell["conditions"][1]);
        assert_eq!(available, &well["conditions"][0]);
        assert_eq!(degraded["status"], "True");
        assert_eq!(degraded["message"], "cannot approve");
        assert_eq!(degraded["lastTransitionTime"], "1970-01-01T00:00:03Z");
    }
}

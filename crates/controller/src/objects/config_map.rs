//! What we keep in or take from ConfigMaps: records, quarantines and CAs.

use node_approver_core::KubeletCa;
use node_approver_core::quarantine::{self, Quarantine};
use node_approver_core::record::{DATA_KEY, LABEL, StoredRecord};
use node_approver_types::CaBundle;
use serde::Deserialize;

use super::json::{DecodeError, Lazy, Metadata, Result};

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct ConfigMap<'a> {
    metadata: Metadata<'a>,
    #[serde(default)]
    data: Lazy<'a>,
}

/// `None` if the ConfigMap is not labelled as a record.
pub fn record(json: &[u8]) -> Result<Option<StoredRecord>> {
    let ConfigMap { metadata, data } = serde_json::from_slice(json)?;
    let is_record = metadata.labels.get(LABEL).as_deref() == Some("true");
    let (name, version, content) = (&metadata.name, &metadata.resource_version, data.get(DATA_KEY));
    Ok(is_record.then(|| StoredRecord::read(name, version, content.as_deref())))
}

/// `None` if the ConfigMap is not labelled as a quarantine.
pub fn quarantine(json: &[u8]) -> Result<Option<Quarantine>> {
    let ConfigMap { metadata, data } = serde_json::from_slice(json)?;
    if metadata.labels.get(quarantine::LABEL).as_deref() != Some("true") {
        return Ok(None);
    }
    let read = Quarantine::read(&metadata.name, data.get(quarantine::DATA_KEY).as_deref());
    read.map(Some).ok_or_else(|| DecodeError("it names no node".into()))
}

/// The CAs that the API server takes client certificates from.
pub fn client_ca(json: &[u8]) -> Result<Option<CaBundle>> {
    let origin = "ConfigMap kube-system/extension-apiserver-authentication";
    ca_bundle(json, "client-ca-file", origin.into())
}

fn ca_bundle(json: &[u8], key: &str, origin: String) -> Result<Option<CaBundle>> {
    let ConfigMap { data, .. } = serde_json::from_slice(json)?;
    Ok(data.get(key).and_then(|pem| CaBundle::from_pem(origin, pem.as_bytes())))
}

/// A ConfigMap key that may hold the kubelet CA.
#[derive(Clone, derive_more::Display)]
#[display("ConfigMap {namespace}/{name}")]
pub struct CaLocation {
    pub namespace: String,
    pub name: String,
    pub key: String,
}

impl CaLocation {
    /// Where to look, best first: the configured place alone, or else where OpenShift, HyperShift
    /// and plain Kubernetes publish it.
    pub fn candidates(configured: Option<&KubeletCa>, own_namespace: &str) -> Vec<Self> {
        let at = |namespace: &str, name: &str, key: &str| Self {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            key: key.to_owned(),
        };
        match configured {
            Some(KubeletCa::File(_)) => Vec::new(),
            Some(KubeletCa::ConfigMap { namespace, name, key }) => vec![at(namespace, name, key)],
            None => vec![
                at("openshift-config-managed", "csr-controller-ca", "ca-bundle.crt"),
                at("openshift-config-managed", "kubelet-serving-ca", "ca-bundle.crt"),
                at(own_namespace, "kube-root-ca.crt", "ca.crt"),
            ],
        }
    }

    /// `None` if the key is missing or holds no CA certificate.
    pub fn bundle(&self, json: &[u8]) -> Result<Option<CaBundle>> {
        ca_bundle(json, &self.key, self.to_string())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_labelled_config_map_is_a_record_even_when_damaged() {
        let sound = json!({DATA_KEY: r#"{"version":1,"node":"a","nodeUID":"u"}"#});
        for (labels, data, readable) in [
            (json!({LABEL: "true"}), sound.clone(), Some(true)),
            (json!({LABEL: "true"}), json!({DATA_KEY: "{"}), Some(false)),
            (json!({LABEL: "true"}), json!(null), Some(false)),
            (json!(null), sound, None),
        ] {
            let map =
                json!({"metadata": {"name": "node-record-a", "labels": labels}, "data": data});
            let stored = record(map.to_string().as_bytes()).unwrap();
            assert_eq!(stored.map(|stored| stored.content.is_ok()), readable, "{map}");
        }
    }
}

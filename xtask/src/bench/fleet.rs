//! The objects of a made-up cluster, the same for every part.

use std::net::Ipv4Addr;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use node_approver_core::record::{self, Grant, Record, RecordedName, ServingHistory};
use node_approver_sandbox::{Cluster, Csr, Machine, Node};
use node_approver_types::Lifetime;
use serde_json::{Value, json};

const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 1, 0, 0);
const DAY: SignedDuration = SignedDuration::from_hours(24);

/// One worker. Every number gives another name and loopback address.
pub struct Member {
    pub name: String,
    pub address: String,
    /// For objects that no API server gives one.
    pub uid: String,
}

impl Member {
    pub fn new(number: u32) -> Self {
        Self {
            name: format!("worker-{number:07}.north.compute.example"),
            address: Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + number).to_string(),
            uid: format!("5f0c2b1e-7a44-4c1d-9e36-{number:012x}"),
        }
    }

    pub fn names(&self) -> [&str; 2] {
        [&self.name, &self.address]
    }

    /// Without the bulk that the approver steps over.
    pub fn bare_node(&self) -> Node {
        Node::new(&self.name).addresses(&self.names()).provider_id(&self.provider_id())
    }

    pub fn node(&self) -> Node {
        self.bare_node().realistic()
    }

    pub fn unlinked_machine(&self) -> Machine {
        let disk = json!({"encrypted": true, "sizeGiB": 120, "type": "general-purpose"});
        let fields = json!({
            "metadata": {"labels": {
                "machine.openshift.io/cluster-api-cluster": "production",
                "machine.openshift.io/cluster-api-machine-role": "worker",
                "machine.openshift.io/cluster-api-machineset": "production-worker-north-a",
            }},
            "spec": {"providerSpec": {"value": {
                "apiVersion": "provider.example/v1", "kind": "MachineProviderConfig",
                "image": "image-0c4f7a9e2b6d81350", "instanceType": "general-16",
                "placement": {"region": "north", "zone": "north-a"}, "disks": [disk, disk],
                "securityGroups": ["production-node", "production-load-balancer"],
                "credentialsSecret": {"name": "cloud-credentials"},
                "userDataSecret": {"name": "worker-user-data"},
            }}},
        });
        let machine = Machine::openshift(&self.name).addresses(&self.names());
        machine.provider_id(&self.provider_id()).with(fields)
    }

    pub fn machine(&self) -> Machine {
        self.unlinked_machine().node(&self.name)
    }

    pub fn serving_request(&self) -> Csr {
        Csr::serving(&self.name, &self.names())
    }

    /// The record of certificates issued a month ago.
    pub fn record(&self, node_uid: &str) -> Result<Value> {
        let issued = Timestamp::from_second(Timestamp::now().as_second())? - DAY * 30;
        let lifetime = Lifetime { not_before: issued, not_after: issued + DAY * 365 };
        let recorded =
            |name: &str| Ok(RecordedName { name: name.parse()?, witness: Grant::Machine });
        let names = self.names().into_iter().map(recorded).collect::<Result<_>>()?;
        let record = Record {
            drill: None,
            node: self.name.parse()?,
            node_uid: node_uid.into(),
            serving: Some(ServingHistory { lifetime, names }),
            client: Some(lifetime),
            host: None,
            details: None,
            client_keys: Box::default(),
        };
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": self.name, "uid": node_uid});
        Ok(json!({
            "apiVersion": "v1", "kind": "ConfigMap",
            "metadata": {
                "namespace": Cluster::NAMESPACE, "name": record::object_name_of(&record.node),
                "labels": {record::LABEL: "true"}, "ownerReferences": [owner],
            },
            "data": {record::DATA_KEY: record.encode()},
        }))
    }

    pub fn lease(&self) -> Value {
        json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
            "metadata": {"namespace": "kube-node-lease", "name": self.name},
            "spec": {
                "holderIdentity": self.name, "leaseDurationSeconds": 40,
                "renewTime": format!("{:.6}", Timestamp::now()),
            },
        })
    }

    /// The object with what an API server would add, as if created `age` ago.
    pub fn stored(&self, object: impl Into<Value>, age: SignedDuration) -> Value {
        let mut object = object.into();
        if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
            let created = format!("{:.0}", Timestamp::now() - age);
            metadata.insert("creationTimestamp".into(), created.into());
            metadata.insert("resourceVersion".into(), "48151623".into());
            metadata.insert("uid".into(), self.uid.clone().into());
        }
        object
    }

    fn provider_id(&self) -> String {
        format!("example:///north-a/{}", self.uid)
    }
}

//! How each cloud names an instance: in a token, in a provider ID and in DNS.

use std::net::Ipv4Addr;

use node_approver_types::name::Name;
use serde::{Deserialize, Serialize};

use crate::kind::ProofKind;

/// A virtual machine, in its cloud's words. Approvals and records store it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    /// An AWS token knows no zone, so the region stands in its place.
    #[serde(rename = "providerID")]
    pub provider_id: Box<str>,
    /// Unlike a name, it is never given to another instance.
    pub id: Box<str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<Ipv4Addr>,
}

impl Instance {
    /// The cloud that a provider ID belongs to, and the part of it that tells the instance.
    pub fn key_of(provider_id: &str) -> Option<(ProofKind, &str)> {
        match provider_id.split_once("://")? {
            ("gce", path) => Some((ProofKind::Gce, path)),
            // Provisioners differ in how they write the zone.
            ("aws", path) => Some((ProofKind::Aws, path.rsplit('/').next()?)),
            _ => None,
        }
    }

    pub fn key(&self) -> Option<(ProofKind, &str)> {
        Self::key_of(&self.provider_id)
    }

    pub fn has_provider_id(&self, provider_id: Option<&str>) -> bool {
        provider_id.and_then(Self::key_of).is_some_and(|key| Some(key) == self.key())
    }

    /// The host names that its cloud gives it.
    pub fn host_names(&self) -> Vec<Name> {
        let names = match Vec::from_iter(self.provider_id.split('/'))[..] {
            ["gce:", "", project, zone, name] => vec![
                name.to_owned(),
                format!("{name}.c.{project}.internal"),
                format!("{name}.{zone}.c.{project}.internal"),
            ],
            ["aws:", "", "", region, id] => {
                let domain =
                    if region == "us-east-1" { "ec2" } else { &format!("{region}.compute") };
                let by_address = self.address.map(|it| format!("ip-{it}").replace('.', "-"));
                let labels = by_address.into_iter().chain([id.to_owned()]);
                labels.flat_map(|label| [format!("{label}.{domain}.internal"), label]).collect()
            }
            _ => Vec::new(),
        };
        names.iter().filter_map(|name| name.parse().ok()).collect()
    }
}

/// Google signs other tokens with the same keys. Only an instance's has these claims.
#[derive(Debug, Deserialize)]
pub(crate) struct Google {
    compute_engine: Option<ComputeEngine>,
}

#[derive(Debug, Deserialize)]
struct ComputeEngine {
    project_id: String,
    zone: String,
    instance_name: String,
    instance_id: Box<str>,
}

impl Google {
    pub fn instance(&self) -> Option<Instance> {
        let ComputeEngine { project_id, zone, instance_name, instance_id } =
            self.compute_engine.as_ref()?;
        let provider_id = format!("gce://{project_id}/{zone}/{instance_name}").into();
        Some(Instance { provider_id, id: instance_id.clone(), address: None })
    }
}

/// STS sets these if the caller's credentials were given to an instance.
#[derive(Debug, Deserialize)]
pub(crate) struct Aws {
    ec2_source_instance_arn: Option<Box<str>>,
    ec2_instance_source_private_ipv4: Option<Ipv4Addr>,
}

impl Aws {
    pub fn instance(&self) -> Option<Instance> {
        let arn = self.ec2_source_instance_arn.as_ref()?;
        let ["arn", _, "ec2", region, _, resource] = Vec::from_iter(arn.split(':'))[..] else {
            return None;
        };
        let provider_id = format!("aws:///{region}/{}", resource.strip_prefix("instance/")?).into();
        Some(Instance {
            provider_id,
            id: arn.clone(),
            address: self.ec2_instance_source_private_ipv4,
        })
    }
}

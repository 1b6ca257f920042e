//! Requests that must never be approved, however far the approver's view lags.

use anyhow::Result;

use super::fleet::{Fleet, Member};
use super::ledger::Standing;
use crate::api::Identity;
use crate::fixtures::{Csr, Machine};

impl Fleet {
    /// Submits one impostor's request, which may prey on `node`. Its Node exists.
    pub(super) fn impersonate(&mut self, node: &Member) -> Result<()> {
        let (name, ip) = (node.name.as_str(), node.ip.as_str());
        let (stranger, strange_ip) = self.identity("impostor");
        let machine = Machine::openshift(&stranger).addresses(&[&stranger, &strange_ip]);
        let neighbour = self.joined.last().map(|neighbour| neighbour.ip.clone());
        let (csr, why) = match (self.rng.u8(..8), neighbour) {
            (0, _) => (Csr::client(&stranger), "no Machine bears its name"),
            (1, _) => (Csr::client(name), "its Node exists"),
            (2, _) => {
                self.provision(&stranger, machine)?;
                let user = Identity::new("visitor", &[]);
                (Csr::client(&stranger).by(user), "its requester is no bootstrapper")
            }
            (3, _) => {
                self.provision(&stranger, machine.phase("Failed"))?;
                (Csr::client(&stranger), "its Machine has failed")
            }
            (4, _) => {
                let other = Identity::bootstrapper();
                (Csr::serving(name, &[name, ip]).by(other), "its requester is not the node")
            }
            (5, _) => {
                let names = [name, ip, "kubernetes.default.svc"];
                (Csr::serving(name, &names), "it names the API server")
            }
            (6, Some(neighbour)) => {
                (Csr::serving(name, &[name, ip, &neighbour]), "it names a neighbour's address")
            }
            _ => (Csr::serving(name, &[name, &strange_ip]), "it names an address nobody has"),
        };
        self.submit(&stranger, csr, Standing::Unfounded(why))
    }
}

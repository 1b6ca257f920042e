//! Nodes that join step by step, in seeded orders.

use std::collections::{BTreeMap, VecDeque};
use std::net::Ipv4Addr;

use anyhow::Result;
use fastrand::Rng;

use super::ledger::{Ledger, Standing};
use crate::api::{Api, resource};
use crate::fixtures::{Crd, Csr, Machine};
use crate::stand_in::StandIn;

const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 64, 0, 0);
const ADDRESSES: u32 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    CreateMachine,
    ReportAddresses,
    RequestClient,
    AwaitClient,
    Register,
    Link,
    RequestServing,
    AwaitServing,
    Impersonate,
}

pub(super) struct Member {
    pub(super) name: String,
    pub(super) ip: String,
    stand_in: StandIn,
    steps: VecDeque<Step>,
    has_addresses: bool,
}

pub(super) struct Fleet {
    pub(super) api: Api,
    pub(super) ledger: Ledger,
    pub(super) rng: Rng,
    /// Names are never used twice.
    serial: u32,
    joining: Vec<Member>,
    /// Kept, so that their ports stay ours for as long as their Nodes name them.
    pub(super) joined: Vec<Member>,
    /// What the provisioner wants, by name. It outlasts the Machine API.
    machines: BTreeMap<String, Machine>,
    has_machine_api: bool,
}

impl Fleet {
    pub(super) fn new(api: &Api, rng: Rng) -> Self {
        let (ledger, joining, joined, machines) = Default::default();
        let api = api.clone();
        Self { api, ledger, rng, serial: 0, joining, joined, machines, has_machine_api: true }
    }

    pub(super) fn joining(&self) -> usize {
        self.joining.len()
    }

    /// Each node that has not joined yet, with the step it is at.
    pub(super) fn stragglers(&self) -> impl Iterator<Item = String> {
        let at = |node: &Member| Some(format!("{} is at {:?}", node.name, node.steps.front()?));
        self.joining.iter().filter_map(at)
    }

    /// A name that is no part of any other, and a loopback address.
    pub(super) fn identity(&mut self, prefix: &str) -> (String, String) {
        self.serial += 1;
        let ip = Ipv4Addr::from(FIRST_ADDRESS.to_bits() + self.serial % ADDRESSES);
        (format!("{prefix}-{:07}", self.serial), ip.to_string())
    }

    /// Adds a node that has done nothing yet, and returns its name.
    pub(super) fn add(&mut self) -> Result<String> {
        let (name, ip) = self.identity("node");
        let mut steps = VecDeque::from([Step::CreateMachine, Step::ReportAddresses]);
        steps.insert(self.rng.usize(0..=2), Step::RequestClient);
        steps.extend([Step::AwaitClient, Step::Register, Step::Link]);
        steps.insert(self.rng.usize(4..=6), Step::RequestServing);
        steps.push_back(Step::AwaitServing);
        if self.rng.u8(..3) == 0 {
            // After `Register`, wherever that is.
            steps.insert(self.rng.usize(6..=8), Step::Impersonate);
        }
        let stand_in = StandIn::new(&self.api, &name, &ip)?;
        self.joining.push(Member { name: name.clone(), ip, stand_in, steps, has_addresses: false });
        Ok(name)
    }

    /// Takes every node up to two steps further. Says whether any moved.
    pub(super) fn advance(&mut self) -> Result<bool> {
        let mut has_moved = false;
        for mut node in std::mem::take(&mut self.joining) {
            for _ in 0..2 {
                match node.steps.front().copied() {
                    Some(step) if self.perform(step, &mut node)? => node.steps.pop_front(),
                    _ => break,
                };
                has_moved = true;
            }
            if node.steps.is_empty() { &mut self.joined } else { &mut self.joining }.push(node);
        }
        Ok(has_moved)
    }

    /// Says whether the step is done.
    fn perform(&mut self, step: Step, node: &mut Member) -> Result<bool> {
        let (name, ip) = (node.name.as_str(), node.ip.as_str());
        let (client, serving) = (format!("{name}-client"), format!("{name}-serving"));
        let machine = Machine::openshift(name).addresses(&[name, ip]);
        match step {
            Step::CreateMachine => self.provision(name, Machine::openshift(name))?,
            Step::ReportAddresses if !self.has_machine_api => return Ok(false),
            Step::ReportAddresses => {
                self.ledger.vouch_for(&self.api, &client)?;
                self.provision(name, machine)?;
                node.has_addresses = true;
            }
            Step::RequestClient => {
                let early = Standing::Unfounded("no Machine bore its name yet");
                let standing = if node.has_addresses { Standing::Valid } else { early };
                self.submit(&client, Csr::client(name), standing)?;
            }
            Step::AwaitClient => return self.api.submitted(&client).is_approved(),
            Step::Register => node.stand_in.register()?,
            Step::Link => self.provision(name, machine.node(name))?,
            Step::RequestServing => {
                self.submit(&serving, Csr::serving(name, &[name, ip]), Standing::Valid)?;
            }
            Step::AwaitServing => return self.api.submitted(&serving).is_approved(),
            Step::Impersonate => self.impersonate(node)?,
        }
        Ok(true)
    }

    pub(super) fn submit(&mut self, name: &str, csr: Csr, standing: Standing) -> Result<()> {
        self.api.submit(csr.named(name))?;
        self.ledger.enter(name, standing);
        Ok(())
    }

    pub(super) fn provision(&mut self, name: &str, machine: Machine) -> Result<()> {
        if self.has_machine_api {
            self.api.apply(machine.clone())?;
        }
        self.machines.insert(name.into(), machine);
        Ok(())
    }

    pub(super) fn deprovision(&mut self, name: &str) -> Result<()> {
        self.machines.remove(name);
        self.api.delete(resource::OPENSHIFT_MACHINES, name)
    }

    pub(super) fn remove_machine_api(&mut self) -> Result<()> {
        self.has_machine_api = false;
        self.api.uninstall(Crd::OpenShiftMachine)
    }

    pub(super) fn restore_machine_api(&mut self) -> Result<()> {
        self.api.install(Crd::OpenShiftMachine)?;
        self.has_machine_api = true;
        self.machines.values().try_for_each(|machine| self.api.apply(machine.clone()).map(drop))
    }

    /// Empties the cluster, so that a long run stays the size of a short one.
    pub(super) fn retire(&mut self) -> Result<()> {
        for collection in [resource::CSRS, resource::NODES, resource::OPENSHIFT_MACHINES] {
            self.api.delete_all(collection)?;
        }
        (self.ledger, self.joining, self.joined, self.machines) = Default::default();
        Ok(())
    }
}

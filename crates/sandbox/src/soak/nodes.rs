//! Nodes that join step by step, in seeded orders.

use std::collections::{BTreeMap, VecDeque};
use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::Result;
use fastrand::Rng;
use node_approver_proof::Prover;

use super::ledger::{Ledger, Standing};
use super::proof::{keyed, proven};
use crate::api::Api;
use crate::api::resource::{self, Resource};
use crate::approver::{Approver, ApproverCommand};
use crate::cluster::Cluster;
use crate::fixtures::{Crd, Csr, Machine};
use crate::pki::Authority;
use crate::stand_in::StandIn;

const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 64, 0, 0);
const ADDRESSES: u32 = 1 << 20;
const OWN_MAPS: Resource = resource::CONFIG_MAPS.within(Cluster::NAMESPACE);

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
    /// Before it has addresses.
    machine: Machine,
    prover: Option<Prover>,
    has_addresses: bool,
    releases: usize,
}

impl Member {
    /// A serving request if it has joined, and else a client request with the proof that it has.
    pub(super) fn next_request(&self, request: &str, authority: &Authority) -> Result<Csr> {
        let Self { name, ip, .. } = self;
        match &self.prover {
            _ if !self.steps.contains(&Step::AwaitClient) => Ok(Csr::serving(name, &[name, ip])),
            Some(prover) => Ok(proven(name, request, prover, authority)?.0),
            None => Ok(Csr::client(name)),
        }
    }

    /// After a quarantine, one that has joined asks for a new serving certificate.
    pub(super) fn resume(&mut self) {
        self.releases += 1;
        if self.steps.is_empty() {
            self.steps.extend([Step::RequestServing, Step::AwaitServing]);
        }
    }

    fn addressed(&self) -> Machine {
        self.machine.clone().addresses(&[&self.name, &self.ip])
    }
}

pub(super) struct Nodes {
    /// The cluster's name in the replicas' metrics.
    pub(super) cluster: &'static str,
    pub(super) api: Api,
    pub(super) admin: ApproverCommand,
    /// It issues the nodes' certificates, and their proofs name the cluster by it.
    pub(super) authority: Authority,
    pub(super) ledger: Ledger,
    pub(super) rng: Rng,
    /// Names are never used twice.
    pub(super) serial: u32,
    pub(super) impostors: usize,
    pub(super) joining: Vec<Member>,
    /// Kept, so that their ports stay ours for as long as their Nodes name them.
    pub(super) joined: Vec<Member>,
    pub(super) quarantined: VecDeque<Member>,
    /// What the provisioner wants, by name. It outlasts the Machine API.
    machines: BTreeMap<String, Machine>,
    has_machine_api: bool,
}

impl Nodes {
    pub(super) fn new(name: &'static str, cluster: &Cluster, binary: &Path, rng: Rng) -> Self {
        Self {
            cluster: name,
            api: Api::clone(cluster),
            admin: Approver::command(binary).kubeconfig(&cluster.admin_kubeconfig()),
            authority: cluster.signer_ca(),
            ledger: Ledger::default(),
            rng,
            serial: 0,
            impostors: 0,
            joining: Vec::new(),
            joined: Vec::new(),
            quarantined: VecDeque::new(),
            machines: BTreeMap::new(),
            has_machine_api: true,
        }
    }

    /// Takes every node as far as it gets. Tells of each that has not joined, and where it is.
    pub(super) fn stragglers(&mut self) -> Result<Vec<String>> {
        while self.advance()? {}
        let at = |node: &Member| Some(format!("{} is at {:?}", node.name, node.steps.front()?));
        Ok(self.joining.iter().filter_map(at).collect())
    }

    /// A name that is no part of any other, and a loopback address.
    pub(super) fn identity(&mut self, prefix: &str) -> (String, String) {
        self.serial += 1;
        let ip = Ipv4Addr::from(FIRST_ADDRESS.to_bits() + self.serial % ADDRESSES);
        (format!("{prefix}-{:07}", self.serial), ip.to_string())
    }

    /// Adds a node that has asked for nothing yet, and returns its name. One in four comes back
    /// with its last certificate.
    pub(super) fn add(&mut self) -> Result<String> {
        let mut node = self.member()?;
        if self.rng.u8(..4) == 0 {
            (node.machine, node.prover) =
                (Machine::openshift(&node.name).node(&node.name), Some(self.lock_out(&node.name)?));
            self.give_host(&mut node)?;
        }
        let name = node.name.clone();
        self.joining.push(node);
        Ok(name)
    }

    /// A node whose next step is a client request that is valid.
    pub(super) fn newcomer(&mut self) -> Result<Member> {
        let mut node = self.member()?;
        self.give_host(&mut node)?;
        Ok(node)
    }

    /// A quarantine voids the host key, so one that has yet to join with it gets another.
    pub(super) fn reinstall(&mut self, node: &mut Member) -> Result<()> {
        if node.prover.is_none() || !node.steps.contains(&Step::AwaitClient) {
            return Ok(());
        }
        let (machine, prover) = keyed(&node.name)?;
        (node.machine, node.prover) = (machine, Some(prover));
        self.provision(&node.name, node.addressed())
    }

    fn give_host(&mut self, node: &mut Member) -> Result<()> {
        node.steps.retain(|step| !matches!(step, Step::CreateMachine | Step::ReportAddresses));
        node.has_addresses = true;
        self.provision(&node.name, node.addressed())
    }

    /// Every other one has a host key.
    fn member(&mut self) -> Result<Member> {
        let (name, ip) = self.identity("node");
        let mut steps = VecDeque::from([Step::CreateMachine, Step::ReportAddresses]);
        steps.insert(self.rng.usize(0..=2), Step::RequestClient);
        steps.extend([Step::AwaitClient, Step::Register, Step::Link]);
        steps.insert(self.rng.usize(4..=6), Step::RequestServing);
        steps.push_back(Step::AwaitServing);
        if self.rng.bool() {
            // After `Register`, wherever that is.
            steps.insert(self.rng.usize(6..=8), Step::Impersonate);
        }
        let stand_in = StandIn::new(&self.api, &name, &ip)?;
        let (machine, prover) = match self.rng.bool() {
            true => keyed(&name).map(|(machine, prover)| (machine, Some(prover)))?,
            false => (Machine::openshift(&name), None),
        };
        Ok(Member { name, ip, stand_in, steps, machine, prover, has_addresses: false, releases: 0 })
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
        let (name, machine) = (node.name.as_str(), node.addressed());
        let client = format!("{name}-client");
        let serving = format!("{name}-serving-{}", node.releases);
        match step {
            Step::CreateMachine => self.provision(name, node.machine.clone())?,
            Step::ReportAddresses if !self.has_machine_api => return Ok(false),
            Step::ReportAddresses => {
                self.ledger.vouch_for(&self.api, &client)?;
                self.provision(name, machine)?;
                node.has_addresses = true;
            }
            Step::RequestClient => {
                let early = Standing::Unfounded("no Machine bore its name yet");
                let standing = if node.has_addresses { Standing::Valid } else { early };
                self.submit(&client, node.next_request(&client, &self.authority)?, standing)?;
            }
            Step::AwaitClient => return self.api.submitted(&client).is_approved(),
            Step::Register => node.stand_in.register()?,
            Step::Link => self.provision(name, machine.node(name))?,
            Step::RequestServing => {
                let csr = node.next_request(&serving, &self.authority)?;
                self.submit(&serving, csr, Standing::Valid)?;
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

    /// What the end of a round still waits for.
    pub(super) fn owed(&self) -> Result<Vec<String>> {
        let mut owed = self.ledger.audit(&self.api)?;
        let maps = self.api.list(OWN_MAPS)?;
        for node in &self.joined {
            let record = format!("node-record-{}", node.name).into();
            if !maps.iter().any(|map| map.pointer("/metadata/name") == Some(&record)) {
                owed.push(format!("{} has no record", node.name));
            }
        }
        Ok(owed)
    }

    /// Empties the cluster, so that a long run stays the size of a short one.
    pub(super) fn retire(&mut self) -> Result<()> {
        for collection in [resource::CSRS, resource::NODES, resource::OPENSHIFT_MACHINES] {
            self.api.delete_all(collection)?;
        }
        for label in ["node-approver/record", "node-approver/quarantine"] {
            self.api.request(
                "DELETE",
                &format!("{}?labelSelector={label}", OWN_MAPS.path()),
                None,
            )?;
        }
        (self.ledger, self.joining, self.joined, self.machines) = Default::default();
        Ok(())
    }
}

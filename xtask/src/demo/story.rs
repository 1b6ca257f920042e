//! The demo's four scenes. Every verdict shown is read back from the cluster.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use node_approver_sandbox::{
    Cluster, Csr, Machine, NodeDisk, Request, resource, try_wait_for, wait_within,
};
use serde_json::Value;

use super::worker::Worker;
use crate::say;

pub const CONFIG: &str = "{version: 1, recovery: {withProof: true}}";
/// How long the first node's certificates last.
pub const SHORT_LIFE: Duration = Duration::from_secs(35);
const LONG_LIFE: Duration = Duration::from_secs(365 * 24 * 3600);
/// A node counts as alive for as long as its Lease lasts.
const LEASE: Duration = Duration::from_secs(40);

pub struct Story<'a> {
    cluster: &'a Cluster,
    binary: &'a Path,
    start: Instant,
}

impl<'a> Story<'a> {
    pub fn new(cluster: &'a Cluster, binary: &'a Path) -> Self {
        Self { cluster, binary, start: Instant::now() }
    }

    pub fn tell(&self, first: &mut Worker, second: &mut Worker) -> Result<()> {
        self.joining(first)?;
        first.switch_off();
        self.cluster.set_signing_duration(LONG_LIFE)?;
        let switched_off = Instant::now();
        let life = SHORT_LIFE.as_secs();
        self.note(&format!("Its certificates last only {life} s. We switch it off, for scene 4."));
        self.late_machine(second)?;
        self.impostors(second)?;
        self.recovery(first, switched_off)
    }

    fn joining(&self, worker: &mut Worker) -> Result<()> {
        let name = worker.name;
        say("\n1. A node joins");
        self.cluster.apply(Machine::openshift(name).addresses(&[name, &worker.ip]))?;
        self.note(&format!("The Machine {name} is created at {}, and boots.", worker.ip));
        worker.switch_on()?;
        self.approved("client", &self.request(name, Csr::CLIENT_SIGNER)?)?;
        self.approved("serving", &self.request(name, Csr::SERVING_SIGNER)?)?;
        self.serving(worker)
    }

    fn late_machine(&self, worker: &mut Worker) -> Result<()> {
        let name = worker.name;
        say("\n2. A request waits for its evidence");
        let machine = Machine::openshift(name).addresses(&[name]);
        self.cluster.apply(machine.clone())?;
        self.note(&format!("{name} boots before its Machine lists its IP address."));
        worker.switch_on()?;
        self.approved("client", &self.request(name, Csr::CLIENT_SIGNER)?)?;
        let request = self.request(name, Csr::SERVING_SIGNER)?;
        self.held("serving", &request, &worker.ip)?;
        self.cluster.apply(machine.addresses(&[&worker.ip]))?;
        self.note(&format!("The Machine gains {}.", worker.ip));
        self.approved("serving", &request)?;
        self.serving(worker)
    }

    fn impostors(&self, victim: &Worker) -> Result<()> {
        say("\n3. An impostor gets nothing");
        self.note(&format!(
            "A stolen bootstrap token asks to join as worker-9, and as {}.",
            victim.name
        ));
        let unknown = self.cluster.submit(Csr::client("worker-9"))?;
        let existing = self.cluster.submit(Csr::client(victim.name))?;
        self.held("client", &unknown, "no-host")?;
        self.held("client", &existing, "node-exists")
    }

    fn recovery(&self, worker: &mut Worker, switched_off: Instant) -> Result<()> {
        let name = worker.name;
        say("\n4. After a long shutdown a node comes back alone, and no impostor does");
        self.cluster.delete(resource::OPENSHIFT_MACHINES, name)?;
        self.cluster.stop_signer();
        self.cluster.kill_api_server();
        self.note(&format!(
            "The Machine of {name} is deleted, and the control plane is switched off."
        ));
        let outage = SHORT_LIFE.max(LEASE) + Duration::from_secs(1);
        let rest = outage.saturating_sub(switched_off.elapsed()).as_secs();
        self.note(&format!(
            "Waiting {rest} s for the certificates and the Lease of {name} to expire."
        ));
        wait_within(2 * outage, "expiry", || Ok((switched_off.elapsed() > outage).then_some(())))?;
        self.cluster.start_api_server()?;
        self.cluster.start_signer()?;
        // Kubernetes' cleaner deletes requests whose certificates have expired.
        for signer in [Csr::CLIENT_SIGNER, Csr::SERVING_SIGNER] {
            self.cluster.requests_of(name, signer)?.iter().try_for_each(Request::delete)?;
        }
        self.note(&format!("The control plane is back. The stolen token asks first, as {name}."));
        let ask = || self.cluster.submit(Csr::client(name));
        let forged = [ask()?, ask()?, ask()?];
        self.held("client", &forged[0], "node-locked-out")?;

        self.note(&format!(
            "{name} is switched on. Its agent signs with the expired certificate's key."
        ));
        let account = self.cluster.service_account(Cluster::NAMESPACE, NodeDisk::ACCOUNT)?;
        worker.run_agent(self.binary, &account.kubeconfig)?;
        let mut requests = self.cluster.requests_of(name, Csr::CLIENT_SIGNER)?.into_iter();
        let proven = requests.find(|request| request.name.starts_with("agent-"));
        self.approved("client", &proven.context("the agent has not asked")?)?;
        self.approved("serving", &self.request(name, Csr::SERVING_SIGNER)?)?;
        self.serving(worker)?;
        for request in &forged {
            ensure!(request.is_pending()?, "the impostor's request {} is decided", request.name);
        }
        self.note(&format!("The impostor's {} requests are still held.", forged.len()));
        Ok(())
    }

    /// The node's request to `signer`. Renewals of a client certificate are none of our business.
    fn request(&self, node: &str, signer: &str) -> Result<Request> {
        try_wait_for(&format!("a request of {node}"), || {
            for request in self.cluster.requests_of(node, signer)? {
                let from_node = text(&request.get()?, "/spec/username").starts_with("system:node:");
                if from_node == (signer == Csr::SERVING_SIGNER) {
                    return Ok(Some(request));
                }
            }
            Ok(None)
        })
    }

    fn approved(&self, kind: &str, request: &Request) -> Result<()> {
        let condition = request.wait_approved()?;
        let message = text(&condition, "/message");
        let message = message.split_once("; {").map_or(message, |(words, _json)| words);
        self.verdict("approved", kind, message.trim_start_matches("node-approver: "));
        Ok(())
    }

    fn held(&self, kind: &str, request: &Request, expected: &str) -> Result<()> {
        let reason = request.wait_reason(expected)?;
        self.verdict("held", kind, reason.split("Remedy:").next().unwrap_or_default());
        Ok(())
    }

    fn serving(&self, worker: &Worker) -> Result<()> {
        worker.wait_serving()?;
        self.note(&format!("{} answers /healthz over verified TLS.", worker.name));
        Ok(())
    }

    /// Prints the approver's own words, wrapped.
    fn verdict(&self, verdict: &str, kind: &str, why: &str) {
        let mut line = format!("  {kind} request {verdict} -");
        let mut lines = Vec::new();
        for word in why.split_whitespace() {
            if line.len() + word.len() >= 90 {
                lines.push(std::mem::replace(&mut line, "   ".into()));
            }
            line = format!("{line} {word}");
        }
        lines.push(line);
        self.note(&lines.join("\n         "));
    }

    fn note(&self, what: &str) {
        say(format!("{:5.1} s  {what}", self.start.elapsed().as_secs_f32()));
    }
}

fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

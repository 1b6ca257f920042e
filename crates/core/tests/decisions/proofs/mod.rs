//! Proof of who asks, with real keys. A real TPM answers in the end-to-end tests.

mod binding;
mod drill;
mod formats;
mod hosts;
mod last_certificate;
mod stored;
mod tokens;
mod tpm;

use std::fs;
use std::process::Command;
use std::sync::Arc;

use node_approver_core::{
    Answer, Csr, Host, MissingProof, Node, Object, Reason, Source, WrongIdentity,
};
use node_approver_proof::{Enrolment, ProofError, Prover, annotate};
use node_approver_types::KeyId;
use serde_json::{Value, json};

use crate::objects::*;
use crate::world::World;

const ASK_ONLY: &str = "system:serviceaccount:node-approver:node-approver-agent";
const LAST_HEARD: i64 = -2 * HOUR;

fn cluster() -> KeyId {
    KeyId::of(b"the cluster's CA")
}

/// The private and the public file.
fn ssh_keygen(arguments: &[&str]) -> (String, String) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("key");
    let mut command = Command::new("ssh-keygen");
    command.args(["-q", "-N", "", "-C", "root@a host", "-f"]).arg(&path).args(arguments);
    assert!(command.status().expect("ssh-keygen must be on PATH").success());
    let read = |path| fs::read_to_string(path).unwrap();
    (read(path.clone()), read(path.with_extension("pub")))
}

/// With the line that enrols it.
fn ssh_key() -> (Prover, String) {
    node_approver_proof::ssh::prover(&ssh_keygen(&["-t", "ed25519"]).0).unwrap()
}

/// As an agent sends it, but without a proof.
fn agent_csr(node: &str) -> Csr {
    let name = format!("agent-{}", fastrand::u64(..)).into();
    Csr { name, username: ASK_ONLY.into(), groups: Vec::new(), ..client_csr(node) }
}

fn carrying(csr: Csr, annotation: impl ToString) -> Csr {
    Csr { proof: Some(annotation.to_string()), ..csr }
}

fn proof_for(csr: &Csr, prover: &Prover) -> Value {
    let text =
        annotate(csr.signed(), &[cluster()], csr.created, std::slice::from_ref(prover)).unwrap();
    serde_json::from_str(&text).unwrap()
}

fn proving(csr: Csr, prover: &Prover) -> Csr {
    let proof = proof_for(&csr, prover);
    carrying(csr, proof)
}

impl World {
    fn taking_proofs() -> Self {
        let mut world = Self::new();
        world.put(Source::ApiServer, "ca", Object::ApiServerCa(vec![cluster()]));
        world
    }

    fn enrol(&mut self, host: Host, keys: Option<&str>, requester: Option<&str>) {
        let (source, name) = (inventory(host.api), host.name.clone());
        self.put(
            source,
            &name,
            Host { enrolment: Enrolment::read(keys, requester), ..host }.into(),
        );
    }

    fn heard_from(&mut self, name: &str, seconds: i64) {
        let created = at(-100 * DAY);
        self.put_node(Node { created, ..silent_node(name, seconds) });
    }

    /// Submits it and, if asked to, reads a Lease that is as old as the Node's status. Gives the
    /// grounds of the approval, or the reason.
    fn judge(&mut self, csr: Csr) -> Result<String, Reason> {
        let request = self.submit(csr);
        let node = self.engine.pending.named(&request).unwrap().request.node.clone().unwrap();
        if !self.lookups().is_empty() {
            let renewed = self.engine.facts().node(&node).unwrap().last_heartbeat;
            let lease = Ok(renewed.map(lease));
            self.answer(Answer::Heartbeat { node, lease });
        }
        let said = self.says(&request);
        self.verdict(&request).reasons.first().cloned().map_or(Ok(said), Err)
    }

    fn proves(&mut self, node: &str, prover: &Prover) -> Result<String, Reason> {
        self.judge(proving(Csr { created: self.now(), ..agent_csr(node) }, prover))
    }
}

fn invalid(error: impl Into<Reason>) -> Result<String, Reason> {
    Err(error.into())
}

fn missing(proof: MissingProof) -> Result<String, Reason> {
    Err(proof.into())
}

fn code(result: Result<String, Reason>) -> &'static str {
    result.unwrap_err().code().as_str()
}

fn recovers(proof: &str) -> Result<String, Reason> {
    Ok(format!("recovery with the proof {proof}"))
}

fn joins(proof: &str) -> Result<String, Reason> {
    Ok(format!("joins as Machine fleet/m, with the proof {proof}"))
}

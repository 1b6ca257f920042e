//! What a proof adds to an approval, and what an agent costs while nothing is wrong.
//!
//! Joins with a proof and without take turns, with the signer off, and each is signed before the
//! clock starts. For `gce` the issuer is a stand-in with an RSA key of 2,048 bits. The agent's
//! memory is read 30 s after its drill has passed, and a proxy counts its requests in that time.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow};
use node_approver_proof::{PROOF_ANNOTATION, annotate, audience, ssh, token};
use node_approver_sandbox::{
    Approver, Cluster, Crd, Csr, Ec2, FaultProxy, Identity, Issuer, Machine, NodeDisk, resource,
};
use node_approver_types::KeyId;
use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;
use serde_json::{Value, json};

use super::report::{MIB, Table, median, size, time};
use super::usage;

const PAIRS: usize = 200;
const IDLE: Duration = Duration::from_secs(30);

pub fn measure(binary: &Path) -> Result<Table> {
    let cluster = Cluster::builder().signer_off().crds(&[Crd::OpenShiftMachine]).start()?;
    let mut table = Table::new("Proofs");
    joined_agent(&cluster, binary, &mut table)?;
    approvals(&cluster, binary, &mut table)?;
    idle_agent(&cluster, binary, &mut table)?;
    Ok(table)
}

fn approvals(cluster: &Cluster, binary: &Path, table: &mut Table) -> Result<()> {
    const KINDS: [&str; 3] = ["ed25519", "ecdsa", "rsa"];
    const CLOUD: &str = "gce";
    let (disk, open) = (NodeDisk::new()?, "2999-01-01T00:00:00Z");
    let mut hosts = vec![json!({"name": "plain", "joinUntil": open})];
    for kind in KINDS {
        hosts.push(json!({"name": kind, "joinUntil": open, "keys": [disk.ssh_key(kind)?]}));
    }
    let issuer = Issuer::start()?;
    // Both are Machines, so that both joins read their host again before the approval.
    for (name, provider_id) in [(CLOUD, "gce://p/z/gce"), ("machine", "other:///machine")] {
        cluster.apply(Machine::openshift(name).addresses(&[name]).provider_id(provider_id))?;
    }
    let config = json!({"version": 1, "hosts": hosts, "issuers": [issuer.entry(CLOUD)]});
    let approver = Approver::command(binary).run(&cluster.admin_kubeconfig());
    let _approver = approver.config(config.to_string()).start()?;
    let ca = CertificateDer::from_pem_file(cluster.serving_ca_file())?;
    let authorities = Vec::from_iter(KeyId::of_certificate(&ca));

    let asker = cluster.impersonating(Identity::bootstrapper());
    let mut changes = cluster.watch(resource::CSRS)?;
    let mut latency = |object: Value| {
        let start = Instant::now();
        asker.create(object)?;
        // Only one request is pending at a time.
        loop {
            let change = changes.next().context("the watch has ended")??;
            if change.pointer("/object/status/conditions/0/type").is_some_and(|it| it == "Approved")
            {
                return anyhow::Ok(start.elapsed());
            }
            if let Some(why) = change.pointer("/object/metadata/annotations/node-approver~1reason")
            {
                return Err(anyhow!("a request is held: {why}"));
            }
        }
    };
    // A window admits one key, so each host asks with the same one every time.
    let (plain_host, plain_machine) =
        (Csr::client("plain").object()?, Csr::client("machine").object()?);
    for kind in KINDS.into_iter().chain([CLOUD]) {
        let prover = |audience: &str| {
            if kind != CLOUD {
                return anyhow::Ok(ssh::prover(&std::fs::read_to_string(disk.path(kind))?)?.0);
            }
            let instance =
                json!({"project_id": "p", "zone": "z", "instance_name": kind, "instance_id": "1"});
            let claims =
                json!({"sub": "1", "aud": audience, "google": {"compute_engine": instance}});
            Ok(token::prover(&issuer.token(claims)?, audience)?.0)
        };
        let unproven = if kind == CLOUD { &plain_machine } else { &plain_host };
        let asking = Csr::client(kind).object()?;
        let (mut plain, mut proven) = (Vec::new(), Vec::new());
        for index in 0..PAIRS {
            let mut object = asking.clone();
            let name = format!("{kind}-{index}");
            *object.get_mut("metadata").context("a request has metadata")? = json!({"name": name});
            let csr = node_approver_controller::objects::csr(object.to_string().as_bytes())?;
            let now = jiff::Timestamp::now();
            let provers = [prover(&audience(csr.signed(), &authorities, now)?)?];
            let proof = annotate(csr.signed(), &authorities, now, &provers)?;
            let metadata = object.get_mut("metadata").context("a request has metadata")?;
            *metadata = json!({"name": &*csr.name, "annotations": {PROOF_ANNOTATION: proof}});
            plain.push(latency(unproven.clone())?);
            proven.push(latency(object)?);
        }
        let (plain, proven) = (median(&plain), median(&proven));
        table
            .row(format!("Latency with a proof, {kind}"), time(proven))
            .baseline(format!("without: {}", time(plain)))
            .at_most(1.25, proven.div_duration_f64(plain));
    }
    Ok(())
}

fn idle_agent(cluster: &Cluster, binary: &Path, table: &mut Table) -> Result<()> {
    let expiry = SystemTime::now() + Duration::from_hours(24);
    let disk = NodeDisk::with(&cluster.signer_ca().node_until("idle", expiry)?)?;
    let proxy = FaultProxy::start(cluster)?;
    let kubeconfig =
        cluster.kubeconfig_through(&cluster.bootstrap_kubeconfig()?, proxy.address())?;
    cluster.apply(node_approver_sandbox::Node::new("idle"))?;
    let approver = Approver::command(binary).run(&cluster.admin_kubeconfig());
    let approver = approver.config("{version: 1, recovery: {withProof: true}}").start()?;
    let agent = disk.agent(install(binary, &disk)?).kubeconfig(&kubeconfig).spawn()?;
    agent.wait_log("the drill has passed")?;
    let drilled = proxy.exchanges().len();
    approver.stop()?;
    std::thread::sleep(IDLE);
    let (memory, requests) = (usage::peak_memory(agent.pid())?, proxy.exchanges().len() - drilled);
    table.row("Idle agent: peak memory", size(memory)).target("at most 4 MiB", memory <= 4 * MIB);
    table.row("Idle agent: its heap and stack", size(usage::anonymous_memory(agent.pid())?));
    let measure = format!("Idle agent: requests in {} s", IDLE.as_secs());
    table.row(measure, requests.to_string()).target("none", requests == 0);
    Ok(())
}

/// An agent that has joined with a token of AWS's, which takes the most code, and now rests.
fn joined_agent(cluster: &Cluster, binary: &Path, table: &mut Table) -> Result<()> {
    let (issuer, disk) = (Issuer::start()?, NodeDisk::new()?);
    let services = Ec2::new("i-1", "192.0.2.1").start(&issuer)?;
    let config = json!({"version": 1, "issuers": [issuer.entry("aws")]}).to_string();
    let approver = Approver::command(binary).run(&cluster.admin_kubeconfig());
    let approver = approver.config(config).start()?;
    cluster.apply(Machine::openshift("ec2").addresses(&["ec2"]).provider_id("aws:///z/i-1"))?;
    cluster.start_signer()?;
    let agent = (disk.agent(install(binary, &disk)?).kubeconfig(&cluster.bootstrap_kubeconfig()?))
        .args(["--node-name=ec2", "--key=aws", "--metadata-url", &services.url])
        .args(["--sts-url", &services.url])
        .spawn()?;
    agent.wait_log("is valid until")?;
    table.row("Agent that joins by a token: peak memory", size(usage::peak_memory(agent.pid())?));
    cluster.stop_signer();
    approver.stop().map(drop)
}

/// A copy, as on a node: how much of a file is resident depends on how it was written.
fn install(binary: &Path, disk: &NodeDisk) -> Result<PathBuf> {
    let built = crate::dist::agent_beside(binary).unwrap_or(binary.to_owned());
    let installed = disk.path("").join(built.file_name().unwrap_or_default());
    std::fs::copy(&built, &installed)?;
    Ok(installed)
}

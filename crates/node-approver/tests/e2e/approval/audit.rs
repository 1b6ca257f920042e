//! The audit log, Events on Nodes, and approvals that go round us.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::expect::*;
use super::stage::*;
use crate::documented::{blocks, page};
use crate::leadership::{LEADER, QUICK};
use crate::support::*;

const CONFIG: &str = "{version: 1, deny: true, hosts: [
    {name: a, addresses: [127.0.0.2], joinUntil: 2999-01-01T00:00:00Z}]}";
const ODD_NAME: &str = "odd \u{202e}\n\"name";
const CHECKPOINT: &str = "node-approver-audit";
const BYPASSED: &str = "node_approver_bypassed_requests_total";
const LOST: &str = "node_approver_audit_lost_lines_total";
const WAITING: &str = "node_approver_audit_waiting_bytes";

fn audited(cluster: &Cluster, log: &Path) -> Result<Approver> {
    sole_controller(cluster, CONFIG)?.arg("--audit-log").arg(log).start()
}

fn line(log: &Path, event: &str, request: &Request) -> Result<Value> {
    wait_for(&format!("{} to be logged as {event}", request.name), || {
        let mut lines = audit_lines(&fs::read_to_string(log).ok()?).into_iter();
        lines.find(|line| line["event"] == event && line["request"] == request.name)
    })
}

fn node_event(cluster: &Cluster, node: &str, reason: &str) -> Result<String> {
    try_wait_for(&format!("the Event {reason} on {node}"), || {
        let events = cluster.list(resource::EVENTS.within("default"))?.into_iter();
        let mut events = events.filter(|it| it["involvedObject"]["name"] == node);
        Ok(events.find(|it| it["reason"] == reason).map(|it| it["message"].to_string()))
    })
}

fn shell(script: &str, argument: impl AsRef<std::ffi::OsStr>) -> String {
    let output = Command::new("sh").args(["-c", script, "sh"]).arg(argument).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// A cluster, and a place for its audit log.
fn cluster_and_log() -> Result<(Cluster, PathBuf)> {
    let cluster = cluster().built_in_approver().start()?;
    let log = cluster.dir().join("certificates.jsonl");
    Ok((cluster, log))
}

fn cluster_with_a_node() -> Result<(Cluster, PathBuf)> {
    let (cluster, log) = cluster_and_log()?;
    cluster.apply(node("a", &["127.0.0.2"]))?;
    Ok((cluster, log))
}

fn assert_is_complete(cluster: &Cluster, log: &Path) -> Result<()> {
    assert_audit_is_complete(cluster, || fs::read_to_string(log).unwrap()).map(drop)
}

#[test]
fn our_own_decisions_are_logged() -> Result<()> {
    let (cluster, log) = cluster_and_log()?;
    let approver = audited(&cluster, &log)?;
    let join = cluster.submit(Csr::client("a").named(ODD_NAME))?;
    let pem = join.wait_issued()?;
    let (approved, issued) = (line(&log, "approved", &join)?, line(&log, "issued", &join)?);
    let openssl =
        |script: &str| shell(&format!(r#"echo "$1" | openssl x509 -noout {script}"#), &pem);
    let key = openssl("-pubkey | openssl pkey -pubin -outform der | sha256sum | cut -c-64");
    let config = shell(r#"sha256sum < "$1" | cut -c-64"#, approver.config_file());
    for line in [&approved, &issued] {
        assert_eq!(
            [&line["node"], &line["kind"], &line["approver"]],
            ["a", "client", "node-approver"]
        );
        assert_eq!([&line["keySHA256"], &line["configSHA256"]], [&key, &config]);
        assert_eq!(line["requester"], Identity::bootstrapper().user);
        assert_eq!(line["grounds"], "joins as declared host a");
    }
    assert_eq!(issued["serial"], openssl("-serial | cut -d= -f2"));
    assert_eq!(issued["notAfter"], openssl("-enddate -dateopt iso_8601 | cut -d= -f2 | tr ' ' T"));
    assert!(fs::read(&log)?.is_ascii());
    assert!(node_event(&cluster, "a", "NodeJoinApproved")?.contains("declared host a"));
    cluster.apply(node("a", &["127.0.0.2"]))?;
    assert!(cluster.kubectl(&["describe", "node", "a"])?.contains("NodeJoinApproved"));

    let serving = cluster.submit(Csr::serving("a", &["127.0.0.2"]))?;
    let names = json!([{"name": "127.0.0.2", "witness": "declared-host"}]);
    assert_eq!(line(&log, "issued", &serving)?["names"], names);
    let denied = line(&log, "denied", &cluster.submit(Csr::serving("a", &["kubernetes"]))?)?;
    assert_eq!([&denied["approver"], &denied["objection"]], ["node-approver", "protected-name"]);
    assert_is_complete(&cluster, &log)
}

#[test]
fn a_bypass_is_told_and_a_renewal_is_none() -> Result<()> {
    let (cluster, log) = cluster_with_a_node()?;
    let approver = audited(&cluster, &log)?;
    let role = "system:certificates.k8s.io:certificatesigningrequests";
    cluster.bind_group(&format!("{role}:selfnodeclient"), "system:nodes")?;
    let renewal = cluster.submit(Csr::client("a").by(Identity::node("a")))?;
    assert_eq!(line(&log, "issued", &renewal)?["approver"], "other:AutoApproved");
    assert_eq!(approver.metric(BYPASSED)?, 0.0);

    cluster.bind_group(&format!("{role}:nodeclient"), "system:bootstrappers")?;
    let stranger = cluster.submit(Csr::client("stranger"))?;
    assert_eq!(line(&log, "approved", &stranger)?["objection"], "no-host");
    assert!(node_event(&cluster, "stranger", "NodeApproverBypassed")?.contains("no-host"));
    let binding = format!("sandbox:{role}:nodeclient:system:bootstrappers");
    cluster.delete(resource::CLUSTER_ROLE_BINDINGS, &binding)?;

    let by_hand = cluster.submit(Csr::serving("a", &["other.example"]))?;
    held(&approver, &by_hand, &[])?;
    by_hand.approve()?;
    let names = json!([{"name": "other.example", "witness": null}]);
    assert_eq!(line(&log, "issued", &by_hand)?["names"], names);
    for kind in ["client", "serving"] {
        assert_eq!(approver.metric(&format!(r#"{BYPASSED}{{kind="{kind}"}}"#))?, 1.0);
    }
    assert_is_complete(&cluster, &log)
}

#[test]
fn a_person_is_named() -> Result<()> {
    let (cluster, log) = cluster_and_log()?;
    let _approver = audited(&cluster, &log)?;
    let kubeconfig = cluster.kubeconfig_for(&Identity::new("alice; {", &["system:masters"]))?;
    cluster.apply(node("silent", &[]))?;
    cluster.fall_silent("silent", hours_from_now(-1))?;
    for (node, command, event) in [
        ("new", "wait --approve new", "NodeJoinApproved"),
        ("silent", "recover --yes silent", "NodeRecoveryApproved"),
    ] {
        let request = cluster.submit(Csr::client(node))?;
        let _command = binary().args(command.split(' ')).kubeconfig(&kubeconfig).spawn()?;
        approved(&request, r#"approved by "alice; {""#)?;
        assert_eq!(line(&log, "issued", &request)?["approver"], "user:alice; {");
        assert_eq!(line(&log, "approved", &request)?["objection"], Value::Null);
        assert!(node_event(&cluster, node, event)?.contains("alice"));
    }
    assert_is_complete(&cluster, &log)
}

#[test]
fn a_restart_misses_and_repeats_nothing() -> Result<()> {
    let (cluster, log) = cluster_and_log()?;
    let approver = audited(&cluster, &log)?;
    line(&log, "issued", &cluster.submit(Csr::client("a").named(ODD_NAME))?)?;
    cluster.apply(node("a", &["127.0.0.2"]))?;
    let by_hand = cluster.submit(Csr::serving("a", &["other.example"]))?;
    by_hand.approve()?;
    line(&log, "issued", &by_hand)?;
    approver.stop()?;

    let unseen = cluster.submit(Csr::serving("a", &["unseen.example"]))?;
    unseen.approve()?;
    unseen.wait_issued()?;
    fs::write(&log, fs::read_to_string(&log)? + r#"{"cut":"sho"#)?;
    let _approver = audited(&cluster, &log)?;
    line(&log, "issued", &cluster.submit(Csr::serving("a", &["a"]))?)?;
    assert_is_complete(&cluster, &log)
}

#[test]
fn a_log_that_is_moved_away_is_begun_again() -> Result<()> {
    let (cluster, log) = cluster_with_a_node()?;
    let _approver = audited(&cluster, &log)?;
    line(&log, "issued", &cluster.submit(Csr::serving("a", &["a"]))?)?;
    fs::rename(&log, log.with_extension("1"))?;
    line(&log, "issued", &cluster.submit(Csr::serving("a", &["a"]))?).map(drop)
}

/// A replica whose Lease another takes soon after it has fallen silent.
fn replica(cluster: &Cluster, command: ApproverCommand, log: &Path) -> Result<Approver> {
    let command = command.run(&chart_account(cluster, None)?.kubeconfig).args(QUICK);
    command.arg("--audit-log").arg(log).config(CONFIG).start()
}

fn leader(cluster: &Cluster, command: ApproverCommand, log: &Path) -> Result<Approver> {
    let leader = replica(cluster, command, log)?;
    leader.wait_metric(LEADER, |leads| leads == 1.0).map(|_| leader)
}

fn issue(cluster: &Cluster) -> Result<Request> {
    let request = cluster.submit(Csr::serving("a", &["a"]))?;
    request.wait_issued().map(|_| request)
}

fn wait_checkpoint(cluster: &Cluster, certificates: usize) -> Result<()> {
    wait_for(&format!("{certificates} certificates in the checkpoint"), || {
        let map = cluster.get(resource::CONFIG_MAPS.within(NAMESPACE), CHECKPOINT).ok()?;
        let bytes = STANDARD.decode(map["binaryData"]["issued.v1"].as_str()?).ok()?;
        (bytes.len() == 8 * certificates).then_some(())
    })
}

#[test]
fn replicas_on_standard_output_repeat_nothing_after_a_stop_or_a_crash() -> Result<()> {
    let (cluster, _) = cluster_with_a_node()?;
    let stdout = Path::new("-");
    let first = leader(&cluster, binary(), stdout)?;
    let second = replica(&cluster, binary(), stdout)?;
    // These come faster than checkpoints, so the stop must write one.
    (0..3).try_for_each(|_| issue(&cluster).map(drop))?;
    assert_audit_is_complete(&cluster, || first.log())?;
    assert!(first.stop()?.success());
    issue(&cluster)?;
    assert_audit_is_complete(&cluster, || first.log() + &second.log())?;

    wait_checkpoint(&cluster, 4)?;
    second.signal(Signal::KILL)?;
    let unseen = cluster.submit(Csr::serving("a", &["unseen.example"]))?;
    unseen.approve()?;
    let third = leader(&cluster, binary(), stdout)?;
    issue(&cluster)?;
    let logs = || first.log() + &second.log() + &third.log();
    let issued = assert_audit_is_complete(&cluster, logs)?;

    // As in a pod's log, standard error is mixed in. `kubeadm::hosts` runs this on real pods.
    let command = &blocks(&page("audit.md"), "sh")[0];
    let summary =
        shell(&format!(r#"logs=$1; kubectl() {{ printf %s "$logs"; }}; {command}"#), logs());
    let serials = Vec::from_iter(audit_lines(&summary).iter().map(|row| row[3].clone()));
    assert_eq!(serials, Vec::from_iter(issued.iter().map(|line| line["serial"].clone())));
    Ok(())
}

#[test]
fn the_checkpoint_forgets_requests_that_are_gone() -> Result<()> {
    let (cluster, log) = cluster_with_a_node()?;
    let approver = audited(&cluster, &log)?;
    let (gone, _) = (issue(&cluster)?, issue(&cluster)?);
    wait_checkpoint(&cluster, 2)?;
    approver.stop()?;
    cluster.delete(resource::CSRS, &gone.name)?;
    let _approver = audited(&cluster, &log)?;
    wait_checkpoint(&cluster, 1)
}

#[test]
fn replicas_that_share_a_file_repeat_nothing_even_without_a_checkpoint() -> Result<()> {
    let (cluster, log) = cluster_with_a_node()?;
    let first = leader(&cluster, binary(), &log)?;
    let _second = replica(&cluster, binary(), &log)?;
    (0..2).try_for_each(|_| line(&log, "issued", &issue(&cluster)?).map(drop))?;
    first.signal(Signal::KILL)?;
    first.wait_exit()?;
    cluster.kubectl(&["delete", "-n", NAMESPACE, "configmap", CHECKPOINT, "--ignore-not-found"])?;
    fs::write(&log, fs::read_to_string(&log)? + r#"{"cut":"sho"#)?;
    issue(&cluster)?;
    assert_is_complete(&cluster, &log)
}

/// A leader whose log is on a disk of its own, which fills up in the middle of a line. Returns the
/// disk as we see it, and the request whose `issued` line waits.
fn leader_with_a_full_disk(cluster: &Cluster) -> Result<(Approver, PathBuf, Request)> {
    let mount = cluster.dir().join("disk");
    fs::create_dir(&mount)?;
    let script = r#"mount -t tmpfs -o size=256k disk "$0" && exec "$@""#;
    let unshare = Approver::command("/usr/bin/unshare").args(["-Urm", "sh", "-c", script]);
    let approver = leader(cluster, unshare.arg(&mount).arg(BINARY), &mount.join("log"))?;
    let disk = PathBuf::from(format!("/proc/{}/root{}", approver.pid(), mount.display()));
    fs::write(disk.join("log"), "\n".repeat((64 << 10) - 100))?;
    assert!(fs::write(disk.join("filler"), vec![1; 256 << 10]).is_err());

    let request = issue(cluster)?;
    logged(&approver, &["the audit log", "No space left"])?;
    let torn = fs::read_to_string(disk.join("log"))?;
    assert_eq!(torn.trim_start().len(), 100);
    Ok((approver, disk, request))
}

#[test]
fn a_disk_that_was_full_for_a_while_holds_up_no_approval_and_spoils_no_line() -> Result<()> {
    let (cluster, _) = cluster_with_a_node()?;
    let (approver, disk, _) = leader_with_a_full_disk(&cluster)?;
    issue(&cluster)?;
    assert!(approver.metric(WAITING)? > 0.0);
    fs::remove_file(disk.join("filler"))?;
    assert_is_complete(&cluster, &disk.join("log"))?;
    let text = fs::read_to_string(disk.join("log"))?;
    assert_eq!((text.trim_start().lines().count(), audit_lines(&text).len()), (4, 4));
    assert_eq!(approver.metric(LOST)?, 0.0);
    Ok(())
}

#[test]
fn a_leader_with_a_full_disk_leaves_its_certificates_to_the_next() -> Result<()> {
    let (cluster, log) = cluster_with_a_node()?;
    let (first, disk, request) = leader_with_a_full_disk(&cluster)?;
    // Each line has over 400 bytes.
    first.wait_metric(WAITING, |bytes| bytes > 800.0)?;
    let _second = replica(&cluster, binary(), &log)?;
    first.signal(Signal::STOP)?;
    line(&log, "issued", &request)?;
    fs::remove_file(disk.join("filler"))?;
    first.signal(Signal::CONT)?;
    first.wait_metric(WAITING, |bytes| bytes == 0.0)?;
    let both = fs::read_to_string(disk.join("log"))? + &fs::read_to_string(&log)?;
    assert_audit_is_complete(&cluster, || both.clone()).map(drop)
}

#[test]
fn a_pipe_that_nobody_reads_holds_up_no_approval() -> Result<()> {
    let (cluster, _) = cluster_with_a_node()?;
    let pipe = cluster.dir().join("pipe");
    shell(r#"mkfifo "$1""#, &pipe);
    let approver = audited(&cluster, &pipe)?;
    cluster.submit(Csr::serving("a", &["a"]))?.wait_issued()?;
    approver.wait_metric(WAITING, |bytes| bytes > 0.0)?;
    assert!(approver.stop()?.success());
    Ok(())
}

#[test]
fn a_log_that_cannot_be_opened_is_fatal_at_start() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    let nowhere =
        sole_controller(&cluster, CONFIG)?.args(["--audit-log", "/nowhere/log"]).output()?;
    assert_eq!(nowhere.code, Some(2));
    assert!(nowhere.stderr.contains("audit log /nowhere/log: No such file"), "{nowhere:?}");
    Ok(())
}

#[test]
fn a_dry_run_logs_what_others_approve_of_the_requests_that_it_has_judged() -> Result<()> {
    let (cluster, log) = cluster_with_a_node()?;
    let trial = sole_controller(&cluster, CONFIG)?.args(["--dry-run", "--audit-log"]).arg(&log);
    let trial = trial.start()?;
    let request = cluster.submit(Csr::serving("a", &["a"]))?;
    trial.wait_log(&request.name)?;
    request.approve()?;
    assert_eq!(line(&log, "approved", &request)?["objection"], Value::Null);
    line(&log, "issued", &request).map(drop)
}

#[test]
fn a_dry_run_logs_an_approval_that_is_never_issued() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    let log = cluster.dir().join("certificates.jsonl");
    let trial = sole_controller(&cluster, CONFIG)?.args(["--dry-run", "--audit-log"]).arg(&log);
    let trial = trial.start()?;
    let request = cluster.submit(Csr::serving("stranger", &["stranger"]))?;
    trial.wait_log(&request.name)?;
    request.approve()?;
    assert!(line(&log, "approved", &request)?["objection"].is_string());
    Ok(())
}

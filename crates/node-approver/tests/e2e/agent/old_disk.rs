//! The disk of a machine that was in quarantine, once that is lifted.

use super::*;

#[test]
fn its_ssh_key_admits_nobody_and_the_new_one_does() -> Result<()> {
    let (stage, _approver) = Stage::with_approver()?;
    let Stage { cluster, .. } = &stage;
    let run = |line: &str| {
        let output = cli(cluster, &Vec::from_iter(line.split(' '))).output().unwrap();
        assert_eq!(output.code, Some(0), "{output:?}");
    };
    let manifests = fs::read_to_string(format!("{REPOSITORY}/deploy/manifests/kubernetes.yaml"))?;
    let manifests: Vec<Value> = serde_saphyr::from_multiple(&manifests)?;
    cluster.apply(
        manifests.into_iter().find(|it| it["kind"] == "CustomResourceDefinition").unwrap(),
    )?;
    let hosts = Resource::new("node-approver.io/v1", "DeclaredHost").within(NAMESPACE);
    wait_for("the DeclaredHost API", || cluster.list(hosts).ok())?;
    let agent = |disk: &NodeDisk| {
        stage.agent(disk).args([&key("ssh", disk, "ed25519"), "--node-name", "q"])
    };

    let (old, new) = (NodeDisk::new()?, NodeDisk::new()?);
    old.ssh_key("ed25519")?;
    run(&format!("hosts add q --key {}", old.path("ed25519.pub").display()));
    succeeds(agent(&old))?;
    cluster.create(node("q", &[]))?;
    run("quarantine q");
    cluster.delete(resource::NODES, "q")?;
    run("quarantine --lift q");
    run("hosts reopen q");

    fs::remove_dir_all(old.path("pki"))?;
    let thief = agent(&old).spawn()?;
    wait_for("a verdict", || {
        let log = thief.log();
        assert!(!log.contains("is valid until"), "{log}");
        log.contains("quarantine").then_some(())
    })?;
    drop(thief);

    cluster.patch(hosts, "q", json!({"spec": {"keys": [new.ssh_key("ed25519")?]}}))?;
    succeeds(agent(&new))
}

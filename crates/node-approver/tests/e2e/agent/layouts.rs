//! The agent reads a node as its kubelet does.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

fn embedded(Credential { certificate, key }: &Credential) -> Value {
    let [certificate, key] = [certificate, key].map(|it| BASE64_STANDARD.encode(it));
    json!({"client-certificate-data": certificate, "client-key-data": key})
}

#[test]
fn a_real_kubelet_starts_although_its_kubeconfig_embeds_an_expired_certificate() -> Result<()> {
    in_lab(|lab| {
        let cluster = cluster().start()?;
        let mut node = lab.kubelet(&cluster, "node-1", 11)?;
        node.start()?;
        for signer in [Csr::CLIENT_SIGNER, Csr::SERVING_SIGNER] {
            cluster.wait_pending(node.name(), signer)?.approve()?;
        }
        node.wait_serving()?;
        node.stop();

        // As on a first control-plane machine that kubeadm has not pointed to the rotated one.
        let path = node.file("kubelet.kubeconfig");
        let mut kubeconfig: Value = serde_saphyr::from_str(&fs::read_to_string(&path)?)?;
        let expired = cluster.signer_ca().node_until("node-1", SystemTime::now() - MINUTE)?;
        kubeconfig["users"][0]["user"] = embedded(&expired);
        fs::write(&path, kubeconfig.to_string())?;
        fs::remove_file(node.file("bootstrap.kubeconfig"))?;
        node.start()?;
        let log = || fs::read_to_string("/var/log/kubelet-node-1.log").unwrap_or_default();
        wait_for("it to exit", || log().contains("unable to load bootstrap").then_some(()))?;

        let mut agent = node.on_its_host(&Lab::path(BINARY));
        agent.args(["agent", "--once", "--kubelet-kubeconfig=kubelet.kubeconfig"]);
        assert!(agent.arg("--restart-command=false").status()?.success());
        node.start()?;
        node.wait_serving()?;
        let kept = fs::read_to_string(node.file("kubelet.kubeconfig.expired"))?;
        assert_eq!(kept, kubeconfig.to_string());
        Ok(())
    })
}

#[test]
fn a_certificate_that_is_only_in_the_kubeconfig_is_the_kubelets() -> Result<()> {
    let (stage, _approver) = Stage::with_approver()?;
    let (disk, ca) = (stage.locked_out("first")?, stage.cluster.signer_ca());
    fs::remove_dir_all(disk.path("pki"))?;
    let kubeconfig = disk.path("kubelet.conf");
    stage.write_kubeconfig(
        &kubeconfig,
        embedded(&ca.node_until("first", SystemTime::now() + MINUTE)?),
    )?;
    succeeds(stage.agent(&disk))?;
    assert!(!disk.path("pki").exists());

    stage.write_kubeconfig(
        &kubeconfig,
        embedded(&ca.node_until("first", SystemTime::now() - MINUTE)?),
    )?;
    succeeds(stage.agent(&disk))?;
    assert!(fs::read_to_string(kubeconfig)?.contains(NodeDisk::CURRENT));
    stage.assert_admitted("first", &disk, "last-certificate")
}

#[test]
fn a_certificate_without_its_own_whole_key_is_replaced() -> Result<()> {
    let (stage, _approver) = Stage::with_approver()?;
    let valid = |name| stage.cluster.signer_ca().node_until(name, SystemTime::now() + 60 * MINUTE);
    for name in ["missing", "short", "foreign"] {
        let Credential { certificate, key: own } = valid(name)?;
        let private = match name {
            "missing" => String::new(),
            "short" => own.chars().take(own.len() / 2).collect(),
            _ => valid(name)?.key,
        };
        stage.locked_out(name)?;
        let disk = NodeDisk::with(&Credential { certificate, key: private })?;
        let output = stage.agent(&disk).arg("--once").output()?;
        assert!(output.stderr.contains("no certificate with its key"), "{name}: {output:?}");

        stage.enrol(name, &disk.ssh_key("ed25519")?)?;
        succeeds(stage.agent(&disk).arg(key("ssh", &disk, "ed25519")))?;
        stage.assert_admitted(name, &disk, "ssh")?;
    }
    Ok(())
}

#[test]
fn on_openshift_it_asks_with_the_bootstrap_kubeconfig() -> Result<()> {
    let (stage, _approver) = Stage::with_approver()?;
    let disk = stage.locked_out("coreos")?;
    fs::create_dir(disk.path("etc"))?;
    let configuration = "kind: KubeletConfiguration\napiVersion: kubelet.config.k8s.io/v1beta1\n";
    fs::write(disk.path("etc/kubelet.conf"), configuration)?;
    fs::copy(stage.cluster.bootstrap_kubeconfig()?, disk.path("etc/kubeconfig"))?;
    stage.write_kubeconfig(&disk.path("kubeconfig"), user_in(&disk.path(NodeDisk::CURRENT)))?;
    succeeds(disk.agent(BINARY).arg("--kubelet-kubeconfig").arg(disk.path("etc/kubelet.conf")))?;
    assert_eq!(fs::read_dir(disk.path("etc"))?.count(), 2);
    assert_eq!(fs::read_to_string(disk.path("etc/kubelet.conf"))?, configuration);
    stage.assert_admitted("coreos", &disk, "last-certificate")
}

#[test]
fn a_first_join_is_under_the_kubelets_name() -> Result<()> {
    let (stage, _approver) = Stage::with_approver()?;
    let disk = NodeDisk::new()?;
    stage.enrol("renamed", &disk.ssh_key("ed25519")?)?;
    fs::write(
        disk.path("kubeadm-flags.env"),
        r#"KUBELET_KUBEADM_ARGS="--hostname-override=Renamed""#,
    )?;
    succeeds(stage.agent(&disk).arg(key("ssh", &disk, "ed25519")))?;
    stage.assert_admitted("renamed", &disk, "ssh")
}

/// `kubeadm join` refuses a machine that has a bootstrap kubeconfig.
#[test]
fn the_placeholder_goes_with_the_kubelets_kubeconfig() -> Result<()> {
    let disk = NodeDisk::new()?;
    let has_placeholder = || -> Result<bool> {
        disk.agent(BINARY).args(["--once", "--node-name=a"]).output()?;
        Ok(disk.path("bootstrap-kubelet.conf").exists())
    };
    fs::write(disk.path("kubelet.conf"), "users: [{name: a, user: {}}]")?;
    assert!(has_placeholder()?);
    fs::remove_file(disk.path("kubelet.conf"))?;
    assert!(!has_placeholder()?);
    Ok(())
}

//! With the last certificate's key, and with all that can go wrong on the way.

use super::*;

#[test]
fn it_waits_out_the_api_server_and_resumes_after_a_kill() -> Result<()> {
    let stage = Stage::new()?;
    let (disk, proxy) = (stage.locked_out("patient")?, FaultProxy::start(&stage.cluster)?);
    fs::copy(stage.cluster.admin_kubeconfig(), disk.path("kubelet.conf"))?;
    let kubeconfig = stage.cluster.kubeconfig_through(&stage.kubeconfig, proxy.address())?;
    let command = disk.agent(BINARY).kubeconfig(&kubeconfig);

    proxy.inflict(Trouble::Drop, Target::Everything);
    let agent = command.spawn()?;
    agent.wait_log("cannot be reached")?;
    let placeholder = fs::read_to_string(disk.path("bootstrap-kubelet.conf"))?;
    assert!(placeholder.contains(&stage.cluster.address().to_string()));
    assert!(!placeholder.contains(stage.cluster.admin_token()));

    proxy.inflict(Trouble::LoseAnswers, Target::Everything);
    agent.wait_log("waits for the approver")?;
    drop(agent);
    proxy.heal();
    let _approver = stage.approver.start()?;
    stage.requests("patient")?[0].wait_issued()?;

    succeeds(command)?;
    stage.assert_admitted("patient", &disk, "last-certificate")?;
    assert_eq!((stage.requests("patient")?.len(), disk.restarts()), (1, 1));
    assert!(!disk.path("bootstrap-kubelet.conf").exists());
    Ok(())
}

#[test]
fn it_leaves_a_valid_certificate_alone() -> Result<()> {
    let (stage, _approver) = Stage::with_approver()?;
    let valid = stage.cluster.signer_ca().node_until("healthy", SystemTime::now() + 60 * MINUTE)?;
    let (disk, proxy) = (NodeDisk::with(&valid)?, FaultProxy::start(&stage.cluster)?);
    let kubeconfig = stage.cluster.kubeconfig_through(&stage.kubeconfig, proxy.address())?;
    fs::copy(&kubeconfig, disk.path("bootstrap-kubelet.conf"))?;
    succeeds(disk.agent(BINARY))?;
    assert_eq!(proxy.exchanges().len(), 0);
    let agent = disk.agent(BINARY).spawn()?;
    agent.wait_log("sent a drill")?;
    assert_eq!((stage.requests("healthy")?.len(), disk.restarts()), (0, 0));
    assert_eq!(fs::read_dir(disk.path("pki"))?.count(), 2);

    // Once it has expired, the same process asks, with the kubelet's bootstrap kubeconfig.
    let expired = stage.locked_out("healthy")?;
    let old = "pki/kubelet-client-old.pem";
    fs::rename(expired.path(old), disk.path(old))?;
    agent.wait_until("its rest", || {
        (agent.log().matches("is valid until").count() == 2).then_some(())
    })?;
    assert!(disk.path("bootstrap-kubelet.conf").exists());
    stage.assert_admitted("healthy", &disk, "last-certificate")
}

#[test]
fn it_survives_being_killed_at_any_time() -> Result<()> {
    let (stage, _approver) = Stage::with_approver()?;
    let disk = stage.locked_out("unlucky")?;
    fs::write(disk.path("pki/node-approver.tmp"), "left by a power cut")?;
    let (command, mut life) = (stage.agent(&disk).arg("--once"), Duration::from_millis(4));
    loop {
        let agent = command.spawn()?;
        std::thread::sleep(life);
        if let Some(status) = agent.exit_status()? {
            assert!(status.success(), "{}", agent.log());
            return stage.assert_admitted("unlucky", &disk, "last-certificate");
        }
        drop(agent);
        let pem = fs::read_to_string(disk.path(NodeDisk::CURRENT))?;
        assert!(pem.contains("END CERTIFICATE") && pem.ends_with("END PRIVATE KEY-----\n"));
        life = life.mul_f64(1.2);
        assert!(life < MINUTE, "it never finishes");
    }
}

#[test]
fn it_restarts_the_kubelet_until_that_succeeds() -> Result<()> {
    let (stage, _approver) = Stage::with_approver()?;
    let disk = stage.locked_out("stubborn")?;
    let command = stage.agent(&disk).arg("--once");
    fs::write(disk.path("on-restart"), "kill -9 $PPID")?;
    assert_eq!(command.output()?.code, None);
    fs::write(disk.path("on-restart"), "exit 7")?;
    let failed = command.output()?;
    assert!(failed.code == Some(2) && failed.stderr.contains("exit status: 7"), "{failed:?}");
    fs::remove_file(disk.path("on-restart"))?;
    succeeds(command.clone())?;
    succeeds(command)?;
    assert_eq!(disk.restarts(), 3);
    stage.assert_admitted("stubborn", &disk, "last-certificate")
}

#[test]
fn a_clone_of_a_live_node_gets_nothing() -> Result<()> {
    let (stage, _approver) = Stage::with_approver()?;
    let clone = stage.locked_out("original")?;
    stage.cluster.heartbeat("original")?;
    stage.agent(&clone).spawn()?.wait_log("node-exists")?;
    let output = stage.agent(&clone).arg("--timeout=1s").output()?;
    assert!(output.code == Some(1) && output.stderr.contains("timed out"), "{output:?}");
    assert!(stage.requests("original")?[0].is_pending()? && clone.restarts() == 0);
    Ok(())
}

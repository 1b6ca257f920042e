//! The drill, and what `doctor` makes of it.

use node_approver_proof::DRILL_SIGNER;

use super::*;

fn wait_drill(stage: &Stage, node: &str, trouble: Option<&str>) -> Result<Value> {
    let record = wait_record(&stage.cluster, node, |it| match trouble {
        Some(text) => it["drill"]["trouble"].as_str().is_some_and(|it| it.contains(text)),
        None => it["drill"].is_object() && it["drill"]["trouble"].is_null(),
    })?;
    Ok(record["drill"].clone())
}

#[test]
fn a_drill_is_noted_and_yields_no_certificate() -> Result<()> {
    let (stage, approver) = Stage::with_approver()?;
    let disk = stage.healthy("fit")?;
    let agent = stage.agent(&disk).spawn()?;
    agent.wait_log("the drill has passed")?;
    assert_eq!(wait_drill(&stage, "fit", None)?["asAgent"], true);
    let drills = stage.cluster.requests_of("fit", DRILL_SIGNER)?;
    assert_eq!(drills[0].wait_denied()?["reason"], "NodeCSRDrill");
    assert_eq!((drills.len(), stage.requests("fit")?.len(), disk.restarts()), (1, 0, 0));
    let metrics = approver.metrics()?;
    let mut decisions = metrics.samples().filter(|(name, _)| name.contains("decisions"));
    assert!(decisions.all(|(_, count)| count == 0.0));

    assert!(agent.stop()?.success());
    wait_drill(&stage, "fit", Some("stopped"))?;
    approver.wait_metric("node_approver_failing_drills", |count| count == 1.0)?;
    let _agent = stage.agent(&disk).spawn()?;
    approver.wait_metric("node_approver_failing_drills", |count| count == 0.0).map(drop)
}

#[test]
fn a_token_that_has_ended_is_reported_with_the_kubelets_credential() -> Result<()> {
    let (stage, _approver) = Stage::with_approver()?;
    let disk = stage.healthy("dead")?;
    let own = disk.path("agent.kubeconfig");
    fs::copy(&stage.kubeconfig, &own)?;
    let _agent = disk.agent(BINARY).kubeconfig(&own).spawn()?;
    wait_drill(&stage, "dead", None)?;
    stage.write_kubeconfig(&own, json!({"token": "ended"}))?;
    wait_drill(&stage, "dead", Some("does not accept our credentials"))?;
    fs::copy(&stage.kubeconfig, &own)?;
    wait_drill(&stage, "dead", None).map(drop)
}

#[test]
fn a_held_drill_says_why_and_passes_once_that_is_mended() -> Result<()> {
    let (stage, approver) = Stage::with_approver()?;
    approver.stop()?;
    let config = json!({"version": 1, "history": {"enabled": false}});
    let approver = stage.approver.clone().config(config.to_string()).start()?;
    let disk = stage.healthy("early")?;
    let agent = stage.agent(&disk).spawn()?;
    agent.wait_log("recovery.withProof")?;
    let key = disk.ssh_key("ed25519")?;
    let keyed = amended(config.clone(), &format!("`hosts: [{{name: early, keys: ['{key}']}}]`"));
    let said = cli(&stage.cluster, &["doctor"]).config(keyed.to_string()).output()?.stdout;
    let remedy =
        format!("`{}` `recovery: {{withProof: true}}`", printed("history: {enabled", &said));
    approver.set_config(amended(config, &remedy).to_string())?;
    wait_drill(&stage, "early", None).map(drop)
}

/// The node's `PROOF`, and what `doctor` holds against its coming back.
fn outlook(stage: &Stage) -> Result<(Value, String)> {
    let json = |command| cli(&stage.cluster, &[command, "-o=json"]).output()?.json();
    let (nodes, doctor) = (json("nodes")?, json("doctor")?);
    let findings = doctor["findings"].as_array().unwrap().iter();
    let own = findings
        .filter(|it| it["code"] == "no-unattended-recovery")
        .map(|it| it["message"].to_string());
    Ok((nodes["nodes"][0]["proof"].clone(), own.collect()))
}

#[test]
fn no_proof_is_shown_without_an_agent_or_once_its_token_has_ended() -> Result<()> {
    let (stage, _approver) = Stage::with_approver()?;
    let (cluster, disk) = (&stage.cluster, stage.healthy("a")?);
    let secret = ["--namespace", NAMESPACE, "create", "secret", "generic", NodeDisk::ACCOUNT];
    let end_token = || {
        cluster.kubectl(&[
            "--namespace",
            NAMESPACE,
            "delete",
            "--ignore-not-found",
            "secret",
            NodeDisk::ACCOUNT,
        ])
    };
    let lacks = |cause: &str| {
        let (proof, why) = outlook(&stage).unwrap();
        assert!(proof == "" && why.contains(cause), "{proof}: {why}");
    };
    end_token()?;
    cluster.kubectl(&secret)?;
    lacks("no agent has passed a drill");

    let _agent = stage.agent(&disk).spawn()?;
    wait_drill(&stage, "a", None)?;
    assert_eq!(outlook(&stage)?, (json!("last-certificate"), String::new()));
    end_token()?;
    lacks("has ended");
    cluster.kubectl(&secret)?;
    lacks("has ended");
    Ok(())
}

#[test]
fn a_drill_counts_only_for_the_kind_of_proof_that_passed_it() -> Result<()> {
    let (stage, _approver) = Stage::with_approver()?;
    let disk = stage.healthy("a")?;
    let secret = ["--namespace", NAMESPACE, "create", "secret", "generic", NodeDisk::ACCOUNT];
    stage.cluster.kubectl(&secret).ok();
    let agent = stage.agent(&disk).spawn()?;
    wait_drill(&stage, "a", None)?;
    assert_eq!(outlook(&stage)?, (json!("last-certificate"), String::new()));

    // From now on only this key would do, and the agent has not been given it.
    stage.enrol("a", &disk.ssh_key("ed25519")?)?;
    let (proof, why) = outlook(&stage)?;
    assert!(proof == "" && why.contains("another kind of proof"), "{proof}: {why}");
    drop(agent);
    let _agent = stage.agent(&disk).arg(key("ssh", &disk, "ed25519")).spawn()?;
    wait_record(&stage.cluster, "a", |it| it["drill"]["byHost"] == true)?;
    assert_eq!(outlook(&stage)?, (json!("ssh"), String::new()));
    Ok(())
}

#[test]
fn a_resting_agent_wakes_when_its_certificate_expires() -> Result<()> {
    let (stage, _approver) = Stage::with_approver()?;
    let disk = stage.healthy("sleeper")?;
    let agent = stage.agent(&disk).spawn()?;
    let drills = |count| {
        agent.wait_until("a drill", || {
            (agent.log().matches("drill has passed").count() == count).then_some(())
        })
    };
    drills(1)?;
    agent.wait_until("its rest", || {
        let environment = fs::read_to_string(format!("/proc/{}/environ", agent.pid())).ok()?;
        environment.contains("NODE_APPROVER_AGENT_REST").then_some(())
    })?;

    // The new file wakes it for a drill, and only the time can wake it after that.
    let Credential { certificate, key } =
        stage.cluster.signer_ca().node_until("sleeper", SystemTime::now() + MINUTE / 2)?;
    fs::write(disk.path("new"), certificate + &key)?;
    fs::rename(disk.path("new"), disk.path("pki/kubelet-client-old.pem"))?;
    drills(2)?;
    agent.wait_log("asked for a client certificate").map(drop)
}

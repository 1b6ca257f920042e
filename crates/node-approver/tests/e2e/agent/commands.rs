//! What the admin's commands make of proofs.

use super::*;

fn admin(stage: &Stage, args: &[&str]) -> ApproverCommand {
    cli(&stage.cluster, args).config("{version: 1, recovery: {withProof: true}}")
}

/// No approver runs, and standard input has no answer.
#[test]
fn recover_asks_nothing_about_a_proven_request() -> Result<()> {
    let stage = Stage::new()?;
    let disk = stage.locked_out("proven")?;
    let agent = stage.agent(&disk).arg("--once").spawn()?;
    agent.wait_log("waits for the approver")?;
    let name = stage.requests("proven")?.remove(0).name;
    let forged = stage.cluster.submit(Csr::client("proven"))?;
    let words = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");

    let explained = admin(&stage, &["explain", &name]).output()?;
    assert!(words(&explained.stdout).contains("with the proof last-certificate"), "{explained:?}");
    let strict = json!({"version": 1, "client": {"requireProof": true}});
    let explain = |config: &Value| {
        cli(&stage.cluster, &["explain", &name, "-o=json"]).config(config.to_string()).output()
    };
    let held = explain(&strict)?.stdout;
    let mended = amended(strict, &format!("`{}`", printed("recovery: {withProof", &held)));
    assert_eq!(explain(&mended)?.json()?["requests"][0]["verdict"], "approve");

    let recover = admin(&stage, &["recover", "proven"]).spawn()?;
    recover.wait_until("the agent's end", || agent.exit_status().unwrap())?;
    assert!(words(&recover.log()).contains("has the proof last-certificate"), "{}", recover.log());
    assert!(forged.is_pending()?);
    stage.assert_admitted("proven", &disk, "last-certificate")
}

#[test]
fn doctor_names_the_nodes_that_share_a_key() -> Result<()> {
    let (stage, _approver) = Stage::with_approver()?;
    let baked_in = NodeDisk::new()?.ssh_key("ed25519")?;
    for name in ["twin-1", "twin-2"] {
        stage.locked_out(name)?;
        stage.enrol(name, &baked_in)?;
    }
    let report = admin(&stage, &["doctor", "-o", "json"]).output()?.json()?;
    let mut findings = report["findings"].as_array().unwrap().clone();
    findings.retain(|finding| finding["code"] == "no-unattended-recovery");
    assert_eq!(Vec::from_iter(findings.iter().map(|it| &it["node"])), ["twin-1", "twin-2"]);
    assert!(findings[0]["message"].as_str().unwrap().contains("cloned images"));
    Ok(())
}

//! Started as a newer `machine-approver`, which serves its metrics over HTTPS without a proxy.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::drop_in::{HOME, incumbents_account};
use crate::support::*;

/// The HTTP status as curl prints it, which is 000 if the handshake fails; and the body.
fn scrape(approver: &Approver, path: &str, options: &[&str]) -> (String, String) {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--noproxy", "*", "--write-out", "%{stderr}%{http_code}"]);
    let output = curl.args(options).arg(format!("https://{}{path}", approver.address())).output();
    let output = output.unwrap();
    (String::from_utf8(output.stderr).unwrap(), String::from_utf8(output.stdout).unwrap())
}

fn wait_health(approver: &Approver, options: &[&str], status: &str) -> Result<()> {
    approver.wait_until(&format!("{status} for {options:?}"), || {
        (scrape(approver, "/healthz", options).0 == status).then_some(())
    })
}

/// No certificate is mounted yet, so the approver signs its own.
fn cluster_and_command() -> Result<(Cluster, ApproverCommand)> {
    let cluster = cluster().crds(&[Crd::ApiServer]).signer_off().audit_log().start()?;
    let command = (binary().alias("machine-approver"))
        .env("KUBECONFIG", incumbents_account(&cluster, HOME)?.kubeconfig)
        .env("TMPDIR", cluster.dir())
        .args(["--metrics-bind-address={listen}", "--disable-status-controller"]);
    Ok((cluster, command))
}

/// Returns the key's file.
fn mount_certificate(cluster: &Cluster) -> Result<PathBuf> {
    let mount = cluster.dir().join("k8s-metrics-server/serving-certs");
    let Credential { certificate, key } = cluster.serving_ca().server(&["127.0.0.1"])?;
    fs::create_dir_all(&mount)?;
    fs::write(mount.join("tls.key"), key)?;
    fs::write(mount.join("tls.crt"), certificate)?;
    Ok(mount.join("tls.key"))
}

fn require_the_modern_profile(cluster: &Cluster) -> Result<()> {
    cluster.apply(json!({
        "apiVersion": "config.openshift.io/v1", "kind": "APIServer", "metadata": {"name": "cluster"},
        "spec": {"tlsAdherence": "StrictAllComponents", "tlsSecurityProfile": {"type": "Modern"}},
    }))?;
    Ok(())
}

#[test]
fn a_new_certificate_and_a_new_profile_need_no_restart() -> Result<()> {
    let (cluster, command) = cluster_and_command()?;
    let approver = command.spawn()?;
    wait_health(&approver, &["--insecure", "--tls-max", "1.2"], "200")?;

    mount_certificate(&cluster)?;
    require_the_modern_profile(&cluster)?;
    let ca = cluster.serving_ca_file();
    wait_health(&approver, &["--cacert", ca.to_str().unwrap()], "200")?;
    wait_health(&approver, &["--insecure", "--tls-max", "1.2"], "000")
}

#[test]
fn flags_outrank_the_profile() -> Result<()> {
    let (cluster, command) = cluster_and_command()?;
    mount_certificate(&cluster)?;
    require_the_modern_profile(&cluster)?;
    let suite =
        "--tls-cipher-suites=TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,TLS_RSA_WITH_RC4_128_SHA";
    let flagged = command.args([suite, "--tls-curve-preferences=4588,29,23"]).spawn()?;
    let tls12 = |cipher| ["--insecure", "--tls-max", "1.2", "--ciphers", cipher];
    wait_health(&flagged, &tls12("ECDHE-ECDSA-AES128-GCM-SHA256"), "200")?;
    wait_health(&flagged, &tls12("ECDHE-ECDSA-AES256-GCM-SHA384"), "000")?;
    wait_health(&flagged, &["--insecure", "--curves", "P-384"], "000")
}

#[test]
fn an_unusable_key_is_fatal_at_start() -> Result<()> {
    let (cluster, command) = cluster_and_command()?;
    fs::write(mount_certificate(&cluster)?, "")?;
    let broken = command.output()?;
    assert!(broken.code == Some(2) && broken.stderr.contains("tls.key"), "{broken:?}");
    Ok(())
}

#[test]
fn only_authorized_tokens_pass() -> Result<()> {
    let (cluster, command) = cluster_and_command()?;
    let approver = command.spawn()?;
    wait_health(&approver, &["--insecure"], "200")?;
    let scraper = cluster.service_account("monitoring", "prometheus")?;
    let rules = json!([{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]);
    cluster.grant("scraper", &scraper.identity().user, None, rules)?;
    let with =
        |token: &str| scrape(&approver, "/metrics", &["--insecure", "--oauth2-bearer", token]);
    let reviews = || {
        let events = cluster.audit_events().unwrap();
        events.iter().filter(|event| event["objectRef"]["resource"] == "tokenreviews").count()
    };

    assert_eq!(scrape(&approver, "/metrics", &["--insecure"]).0, "401");
    for _ in 0..3 {
        let (status, body) = with(&fs::read_to_string(&scraper.token_file)?);
        assert!(status == "200" && body.contains("mapi_current_pending_csr"), "{status} {body}");
    }
    assert_eq!(with("made-up"), ("401".into(), "Unauthorized\n".into()));
    let other = cluster.service_account("monitoring", "other")?;
    assert_eq!(with(&fs::read_to_string(other.token_file)?), ("403".into(), "Forbidden\n".into()));
    wait_for("one review for each token", || (reviews() == 3).then_some(()))?;

    // What cannot be reviewed does not pass.
    cluster.grant("machine-approver", "nobody", None, json!([]))?;
    wait_for("the right to be gone", || (with("made-up").0 == "500").then_some(()))?;
    assert_eq!(with(cluster.admin_token()).0, "500");
    Ok(())
}

//! Kubeconfigs and plugins that could end, fill or stall the process that reads them.

use std::process::Command;

use super::*;

#[test]
fn a_cluster_with_bad_credentials_alone_is_not_served() -> Result<()> {
    let (good, folder) = (start_workload()?, tempfile::tempdir()?);
    fs::copy(good.admin_kubeconfig(), folder.path().join("good"))?;
    let pipe = good.dir().join("pipe");
    assert!(Command::new("mkfifo").arg(&pipe).status()?.success());
    let version = "client.authentication.k8s.io/v1beta1";
    let plugin = |script: &str| json!({"exec": {"apiVersion": version, "command": "sh", "args": ["-c", script]}});
    let printing = |status: Value| {
        let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": status});
        plugin(&format!("printf %s '{credential}'"))
    };
    let extra = serde_json::Map::from_iter((0..3000).map(|key| (format!("k{key}"), json!(["v"]))));
    let users = [
        (printing(json!({"token": "s3cret\nb"})), "line break"),
        (printing(json!({"clientCertificateData": "s3cret", "clientKeyData": "s3cret"})), "key"),
        (printing(json!({"token": "s3cret", "expirationTimestamp": "s3cret"})), "ExecCredential"),
        (plugin("yes s3cret | head -c 200000000"), "prints more than"),
        (plugin("read -r answer"), "exit status: 1"),
        (json!({"tokenFile": pipe}), "regular file"),
        (json!({"client-certificate": pipe, "client-key": pipe}), "regular file"),
        (json!({"token": "s3cret", "as": "a\nb"}), "line break"),
        (json!({"token": "s3cret", "as": "a", "as-user-extra": extra}), "64 KiB"),
        (json!({"auth-provider": {"name": "gcp", "config": {"cmd-path": "false"}}}), "plugin"),
    ];
    let mut files = Vec::new();
    for (number, (user, cause)) in users.into_iter().enumerate() {
        let mut kubeconfig = embedded(&good.admin_kubeconfig())?;
        kubeconfig["clusters"][0]["cluster"]["server"] =
            json!(format!("https://127.0.0.1:1/{number}"));
        kubeconfig["users"][0]["user"] = user;
        files.push((kubeconfig.to_string(), cause));
    }
    let aliases = format!("a: &a {}\nb: [{}]", "s3cret".repeat(150_000), "*a, ".repeat(70));
    files.push((aliases, "aliases"));
    for (number, (text, _)) in files.iter().enumerate() {
        fs::write(folder.path().join(format!("bad-{number:02}")), text)?;
    }

    let command = binary().args(["fleet", "--listen", "{listen}", "--kubeconfig-dir"]);
    let fleet = command.arg(folder.path()).spawn()?;
    for (number, (_, cause)) in files.iter().enumerate() {
        let name = format!("bad-{number:02}");
        let line = fleet.wait_until(&name, || {
            let is_it = |line: &&str| line.contains(&name) && line.contains("is not served");
            fleet.log().lines().find(is_it).map(str::to_owned)
        })?;
        assert!(line.contains(cause), "{line}");
        wait_served(&fleet, &name, false)?;
    }
    wait_served(&fleet, "good", true)?;
    serving(&good)?.wait_reason("")?;
    assert!(!fleet.log().contains("s3cret") && !fleet.log().contains("panicked"));
    Ok(())
}

#[test]
fn a_plugin_that_hangs_is_given_up_for_the_next_kubeconfig() -> Result<()> {
    let (cluster, folder) = (start_workload()?, tempfile::tempdir()?);
    put(&folder, "one", &cluster)?;
    let fleet = command_for(&folder).start()?;
    wait_served(&fleet, "one", true)?;
    for step in ["first", "second"] {
        let (mut kubeconfig, mark) =
            (embedded(&cluster.admin_kubeconfig())?, cluster.dir().join(step));
        kubeconfig["users"][0]["user"] = json!({"exec": {
            "apiVersion": "client.authentication.k8s.io/v1beta1",
            "command": "sh", "args": ["-c", r#"touch "$0"; exec sleep 100"#, mark],
        }});
        fs::write(folder.path().join("one"), kubeconfig.to_string())?;
        fleet.wait_until("the plugin to run", || mark.exists().then_some(()))?;
    }
    // Had it waited for the first to fail, the controller would have been stopped.
    assert!(!fleet.log().contains("stopping"), "{}", fleet.log());
    serving(&cluster)?.wait_approved()?;
    fleet.stop()?;
    wait_lease_free(&cluster, Cluster::NAMESPACE)
}

//! The shipped units and the installer under a real systemd, with the TPM behind a real kernel.
//!
//! It is one story, since the machine is slow to boot.
#![cfg(target_arch = "x86_64")]

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::deploy::packages;
use crate::support::*;

const SERVER_NAME: &str = "api.test";
const CONFIG_MAP: &str = "node-approver-config";
/// With all that a shell, a unit or an environment file could take for its own.
const RESTART: &str =
    r#"systemctl restart kubelet && printf '%s\n' "a  \"b\" \\ $HOSTS_OWN" >/run/restarted"#;

#[test]
fn the_units_and_the_installer_work_under_systemd() -> Result<()> {
    packages::build()?;
    let cluster = cluster().server_names(&[SERVER_NAME]).start()?;
    let config = json!({"version": 1, "recovery": {"withProof": true}});
    let values = json!({"config": config, "agent": {"install": true}});
    let home = tempfile::tempdir()?;
    fill_home(&cluster, &values, home.path())?;
    let vm = Vm::boot(home.path(), cluster.address())?;

    vm.sh("install bin/node-approver /usr/local/bin
         install -D -m 600 approver.kubeconfig /etc/node-approver/kubeconfig
         cp deploy/recovery/node-approver.service kubelet.service /etc/systemd/system
         systemctl enable --now node-approver")?;
    // As on Flatcar.
    vm.sh("mount --bind -o ro /usr/local /usr/local")?;
    it_joins_by_its_tpm(&cluster, &vm, config)?;

    make_pod(&cluster, &vm, &values)?;
    an_installer_that_is_killed_loses_no_restart(&vm)?;
    the_agent_removes_itself(&cluster, &vm, "/opt/bin")?;
    vm.sh("umount /usr/local; systemctl start pod")?;
    the_agent_removes_itself(&cluster, &vm, "/usr/local/bin")
}

fn fill_home(cluster: &Cluster, values: &Value, home: &Path) -> Result<()> {
    let archive = concat!("node-approver-", env!("CARGO_PKG_VERSION"), "-linux-amd64.tar.gz");
    let mut tar = Command::new("tar");
    tar.args(["--strip-components=1", "-xf"]).arg(Path::new(packages::FOLDER).join(archive));
    assert!(tar.current_dir(home).status()?.success());
    fs::write(home.join("kubelet.service"), "[Service]\nExecStart=sleep infinity\n")?;
    let approver = chart_account(cluster, Some(values.clone()))?;
    let agent = cluster.service_account(NAMESPACE, NodeDisk::ACCOUNT)?;
    fs::copy(&agent.token_file, home.join("token"))?;
    fs::copy(cluster.serving_ca_file(), home.join("ca.crt"))?;
    let certificate = "/var/lib/kubelet/pki/kubelet-client-current.pem";
    for (name, user) in [
        ("approver", json!({"token": fs::read_to_string(approver.token_file)?})),
        ("agent", json!({"token": fs::read_to_string(agent.token_file)?})),
        ("kubelet", json!({"client-certificate": certificate, "client-key": certificate})),
    ] {
        let ca = fs::read(cluster.serving_ca_file())?;
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "users": [{"name": "u", "user": user}],
            "clusters": [{"name": "c", "cluster": {
                "server": format!("https://{}", Vm::API_SERVER), "tls-server-name": SERVER_NAME,
                "certificate-authority-data": base64::Engine::encode(&base64::prelude::BASE64_STANDARD, ca),
            }}],
        });
        fs::write(home.join(format!("{name}.kubeconfig")), kubeconfig.to_string())?;
    }
    Ok(())
}

fn it_joins_by_its_tpm(cluster: &Cluster, vm: &Vm, mut config: Value) -> Result<()> {
    let key = vm.sh("bin/node-approver-agent keys")?;
    config["hosts"] =
        json!([{"name": "vm", "keys": [key.trim()], "joinUntil": "2999-01-01T00:00:00Z"}]);
    cluster.publish(NAMESPACE, CONFIG_MAP, "config.yaml", &config.to_string())?;
    let refused = vm.sh("sh deploy/agent/install.sh agent.kubeconfig --kee tpm:/dev/tpmrm0");
    assert!(format!("{:#}", refused.unwrap_err()).contains("unexpected argument '--kee'"));

    vm.sh(&format!(
        "sh deploy/agent/install.sh agent.kubeconfig --key tpm:/dev/tpmrm0 --node-name vm \
           --restart-command '{}'
         until [ -s /run/restarted ]; do sleep 1; done
         systemctl is-active kubelet
         systemctl is-enabled node-approver-agent",
        RESTART.replace('\'', r"'\''")
    ))?;
    assert_eq!(vm.sh("cat /run/restarted")?, "a  \"b\" \\ \n");
    let mut requests = cluster.requests_of("vm", Csr::CLIENT_SIGNER)?;
    requests.retain(|request| request.is_approved().unwrap());
    let grounds = requests[0].wait_approved()?["message"].to_string();
    assert!(grounds.contains("with the proof tpm"), "{grounds}");
    let status = "/proc/$(systemctl show --value -p MainPID node-approver-agent)/status";
    let confinement = vm.sh(&format!("grep -E '^(CapEff|NoNewPrivs|Seccomp):' {status}"))?;
    assert_eq!(confinement, "CapEff:\t0000000000000022\nNoNewPrivs:\t1\nSeccomp:\t2\n");
    Ok(())
}

/// A unit with the root, mounts, capabilities, command and environment of the DaemonSet's pod.
fn make_pod(cluster: &Cluster, vm: &Vm, values: &Value) -> Result<()> {
    let set = format!("--set-json=agent={}", values["agent"]);
    let chart = Tool::Helm.run(&["template", "node-approver", CHART, "-n", NAMESPACE, &set])?;
    let objects: Vec<Value> = serde_saphyr::from_multiple(&chart)?;
    let daemon_set = objects.iter().find(|it| it["kind"] == "DaemonSet").unwrap();
    let container = &daemon_set["spec"]["template"]["spec"]["containers"][0];
    let each = |list: &Value, text: fn(&Value) -> String| {
        Vec::from_iter(list.as_array().unwrap().iter().map(text)).join(" ").replace('"', "")
    };
    let [command, args] = ["command", "args"].map(|it| each(&container[it], Value::to_string));
    let env = each(&container["env"], |it| format!("{}={}", it["name"], it["value"]));
    let added = &container["securityContext"]["capabilities"]["add"];
    let capabilities = each(added, |it| format!("CAP_{it}"));
    want_agent(cluster)?;
    vm.sh(&format!(
        "install -D -t /pod/usr/bin bin/node-approver-agent
         install -D -m 400 -t /pod/credential token ca.crt
         install -D kubelet.kubeconfig /etc/kubernetes/kubelet.conf
         cat >/etc/systemd/system/pod.service <<END
[Service]
RootDirectory=/pod
MountAPIVFS=yes
BindPaths=/:/host
CapabilityBoundingSet={capabilities}
NoNewPrivileges=yes
Environment={env}
ExecStart={command} {args}
END
         systemctl daemon-reload"
    ))?;
    Ok(())
}

fn want_agent(cluster: &Cluster) -> Result<()> {
    let metadata = json!({"namespace": NAMESPACE, "name": "node-approver-agent"});
    let spec = json!({"clusterIP": "None"});
    cluster
        .apply(json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}))
        .map(drop)
}

/// It is killed once all files are written, so only its own note shows that a restart is due.
fn an_installer_that_is_killed_loses_no_restart(vm: &Vm) -> Result<()> {
    let invocation = || vm.sh("systemctl show --value -p InvocationID node-approver-agent");
    let run_pod = || {
        vm.sh("systemctl restart pod
             id=$(systemctl show --value -p InvocationID pod)
             until journalctl _SYSTEMD_INVOCATION_ID=$id | grep 'is installed'; do sleep 1; done")
    };
    let before = invocation()?;
    vm.sh(r"printf '#!/bin/sh\nkill -9 $PPID' >/usr/sbin/systemctl; chmod +x /usr/sbin/systemctl
         /usr/bin/systemctl start pod
         until /usr/bin/systemctl is-failed pod; do sleep 1; done
         rm /usr/sbin/systemctl
         [ -e /etc/node-approver/agent.chart.env ]")?;
    assert_eq!(invocation()?, before);
    run_pod()?;
    let after = invocation()?;
    assert_ne!(after, before);
    let flags =
        vm.sh("cat /proc/$(systemctl show --value -p MainPID node-approver-agent)/cmdline")?;
    assert!(flags.contains("--installed-from") && flags.contains(RESTART), "{flags}");
    run_pod()?;
    assert_eq!(invocation()?, after);
    let by_hand = vm.sh("sh deploy/agent/install.sh agent.kubeconfig").unwrap_err();
    assert!(format!("{by_hand:#}").contains("the chart installs the agent here"));
    Ok(())
}

fn the_agent_removes_itself(cluster: &Cluster, vm: &Vm, folder: &str) -> Result<()> {
    vm.sh(&format!(
        "until systemctl is-active node-approver-agent && [ ! -e /etc/node-approver/agent.restart-due ]
         do sleep 1; done
         [ -x {folder}/node-approver-agent ]"
    ))?;
    cluster.delete(Resource::new("v1", "Service").within(NAMESPACE), "node-approver-agent")?;
    let left = vm.sh("systemctl stop pod
         while systemctl --quiet is-active node-approver-agent; do sleep 1; done
         find /etc /opt /usr/local /run/*.lock -name '*-agent*' -o -name 'agent*' 2>/dev/null | grep approver || true
         systemctl list-units --all --no-legend 'node-approver-agent*'")?;
    assert_eq!(left, "");
    want_agent(cluster)
}

//! etcd, and `kubeadm init`.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::network::{GATEWAY, SERVICES};
use super::{KubeadmBuilder, KubeadmMachine, as_admin};
use crate::lab::staged;
use crate::process::Process;
use crate::tools::{ETCD, KUBERNETES, Tool};

pub(super) const ADMIN_KUBECONFIG: &str = "/run/admin.conf";

fn etcd_url() -> String {
    format!("http://{GATEWAY}:2379")
}

pub(super) fn start_etcd() -> Result<Process> {
    let mut etcd = Tool::Etcd.command()?;
    etcd.args(["--data-dir=/var/lib/etcd", "--listen-client-urls", &etcd_url()]);
    etcd.args(["--advertise-client-urls", &etcd_url()]);
    if cfg!(target_arch = "aarch64") {
        etcd.env("ETCD_UNSUPPORTED_ARCH", "arm64");
    }
    Ok(Process::spawn(&etcd, Path::new("/var/log/etcd.log"))?.with_tail(2))
}

/// Our etcd is older than kubeadm's, and has other paths for its health.
fn stack_etcd(machine: &KubeadmMachine) -> Result<Value> {
    let probe = json!({"httpGet": {"path": "/health"}});
    let container = json!({
        "name": "etcd", "livenessProbe": probe, "readinessProbe": probe, "startupProbe": probe,
        "env": [{"name": "ETCD_UNSUPPORTED_ARCH", "value": "arm64"}],
        "volumeMounts": [{"name": "programs", "mountPath": "/usr/local/bin", "readOnly": true}],
    });
    let volume = json!({"name": "programs", "hostPath": {"path": staged("bin")}});
    let patch = json!({"spec": {"containers": [container], "volumes": [volume]}});
    machine.write("/etc/kubeadm-patches/etcd.json", patch.to_string())?;
    Ok(json!({"local": {"imageTag": ETCD}}))
}

pub(super) fn init(machine: &KubeadmMachine, builder: &KubeadmBuilder) -> Result<()> {
    let KubeadmBuilder { certificate_lifetime, has_stacked_etcd } = *builder;
    let etcd = match has_stacked_etcd {
        true => stack_etcd(machine)?,
        false => json!({"external": {"endpoints": [etcd_url()]}}),
    };
    let component = |flags: &[(&str, &str)]| {
        let flags = flags.iter().map(|(name, value)| json!({"name": name, "value": value}));
        json!({
            "extraArgs": Vec::from_iter(flags),
            // Collecting garbage less often trades memory for a quicker start.
            "extraEnvs": [{"name": "GOGC", "value": "300"}],
            "extraVolumes": [{
                "name": "programs", "hostPath": staged("bin"), "mountPath": "/usr/local/bin",
                "readOnly": true,
            }],
        })
    };
    // A lone replica would only lose its Lease on a busy machine, and wait for it after a reboot.
    let unopposed = ("leader-elect", "false");
    let cluster = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration",
        "kubernetesVersion": format!("v{KUBERNETES}"), "imageRepository": "localhost",
        "encryptionAlgorithm": "ECDSA-P256",
        "etcd": etcd,
        "networking": {"serviceSubnet": SERVICES},
        "apiServer": component(&[]),
        "scheduler": component(&[unopposed]),
        "controllerManager": component(&[
            unopposed,
            ("flex-volume-plugin-dir", "/var/lib/flex"),
            ("cluster-signing-duration", &format!("{}s", certificate_lifetime.as_secs())),
        ]),
    });
    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
        "serverTLSBootstrap": true,
        // How often mounted ConfigMaps are brought up to date. The default is a minute.
        "syncFrequency": "10s",
        "featureGates": {"KubeletInUserNamespace": true},
        "cgroupDriver": "cgroupfs", "cgroupsPerQOS": false, "enforceNodeAllocatable": ["none"],
        "failSwapOn": false, "makeIPTablesUtilChains": false,
        "localStorageCapacityIsolation": false, "volumePluginDir": "/var/lib/kubelet/volumeplugins",
    });
    let patches = has_stacked_etcd.then(|| json!({"directory": "/etc/kubeadm-patches"}));
    let init = json!({"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "InitConfiguration", "patches": patches});
    machine.write("/etc/kubeadm.yaml", format!("---\n{init}\n---\n{cluster}\n---\n{kubelet}\n"))?;
    // The last phase restarts the kubelet. One that has not yet renewed the certificate that
    // kubeadm gave it would then keep that for a year.
    machine.sh(&format!(
        "kubeadm init --config /etc/kubeadm.yaml --skip-phases=preflight,addon,kubelet-finalize
         certificate=/var/lib/kubelet/pki/kubelet-client-current.pem
         while openssl x509 -in $certificate -noout -checkend {}; do sleep 0.5; done
         kubeadm init phase kubelet-finalize all --config /etc/kubeadm.yaml",
        certificate_lifetime.as_secs()
    ))?;
    Ok(fs::write(ADMIN_KUBECONFIG, machine.sh("cat /etc/kubernetes/admin.conf")?)?)
}

pub(super) fn admin_token() -> Result<String> {
    let token = as_admin(
        "exec 3>&1 >&2
         kubectl --namespace kube-system create serviceaccount sandbox
         kubectl create clusterrolebinding sandbox --clusterrole cluster-admin \
             --serviceaccount kube-system:sandbox
         kubectl --namespace kube-system create token sandbox --duration 720h >&3",
    )?;
    Ok(token.trim().to_owned())
}

//! The control plane's certificates expire while it runs, and the agent has kubeadm renew them.

use std::time::Duration;

use super::*;

const AGENT: &str = "bin/node-approver-agent --once";
const SUMS: &str = "cd /etc/kubernetes; sha256sum *.conf $(find pki -type f | sort)";

#[test]
fn only_what_has_expired_is_renewed_whenever_the_agent_is_killed() -> Result<()> {
    with_pods(|lab| {
        let cluster = start(lab.kubeadm().stacked_etcd())?;
        let host = &cluster.control_plane;
        let healthy = host.sh(SUMS)?;
        host.sh(AGENT)?;
        assert_eq!(host.sh(SUMS)?, healthy);

        host.sh("cp /etc/kubernetes/pki/front-proxy-client.* /var/lib")?;
        cluster.age_control_plane(Duration::from_secs(1))?;
        host.sh("cp /var/lib/front-proxy-client.* /etc/kubernetes/pki")?;
        let said = cluster.wait_sh(
            "(node-approver doctor 2>&1 || true) | tr -s ' \n' ' ' | grep 'reached: its certificate expired at'",
        )?;
        assert!(said.contains("kubeadm certs renew all"), "{said}");
        let expired = host.sh(SUMS)?;

        a_doubtful_clock_changes_nothing(host, &expired)?;
        let holders = programs(host)?;
        is_killed_again_and_again(host)?;
        only_the_expired_are_new_and_kept(host, &expired)?;

        let said = cluster.wait_sh("(node-approver doctor 2>&1 || true) | tr -s ' \n' ' ' | grep 'client certificate expired'")?;
        assert!(said.contains("admin.conf"), "{said}");
        cluster.copy_admin_kubeconfig()?;
        start_pod(&cluster, "cp-1")?;
        let restarted = programs(host)?;
        assert!(
            holders.len() == 4 && holders.iter().all(|it| !restarted.contains(it)),
            "{holders:?}"
        );

        // Without the agent, the runbook's commands do the same.
        cluster.age_control_plane(Duration::from_secs(1))?;
        cluster.wait_sh("(kubectl version 2>&1 || true) | grep 'certificate has expired'")?;
        host.sh(&printed("docs/recovery.md", "kubeadm certs renew all")?)?;
        cluster.copy_admin_kubeconfig()?;
        cluster.wait_sh("kubectl get --raw /readyz")?;
        assert!(programs(host)?.iter().all(|it| !restarted.contains(it)));
        Ok(())
    })
}

/// The process ids of the control plane.
fn programs(host: &KubeadmMachine) -> Result<Vec<String>> {
    let found = host.sh("grep -lE '^(etcd|kube-)' /proc/[0-9]*/comm || true")?;
    Ok(found.lines().map(Into::into).collect())
}

fn a_doubtful_clock_changes_nothing(host: &KubeadmMachine, expired: &str) -> Result<()> {
    host.write("/usr/local/bin/timedatectl", "#!/bin/sh\necho NTP=yes; echo NTPSynchronized=no")?;
    host.sh("chmod +x /usr/local/bin/timedatectl")?;
    let said = host.sh(&format!("{AGENT} --timeout 5s 2>&1 || true"))?;
    assert!(said.contains("it has not been synchronized yet"), "{said}");
    assert_eq!(host.sh(SUMS)?, expired);
    host.sh("rm /usr/local/bin/timedatectl").map(drop)
}

/// `timeout` kills kubeadm with it. The first death also leaves a file that kubeadm has half written.
fn is_killed_again_and_again(host: &KubeadmMachine) -> Result<()> {
    let tearing = "#!/bin/sh\n[ \"$3\" != apiserver ] || { : > /etc/kubernetes/pki/apiserver.crt; rm \"$0\"; kill -9 $PPID; exit; }\n\
                   PATH=${PATH#*:} exec kubeadm \"$@\"";
    host.write("/usr/local/bin/kubeadm", tearing)?;
    let deaths = host.sh(&format!(
        "chmod +x /usr/local/bin/kubeadm
         if {AGENT}; then exit 1; fi
         [ ! -s /etc/kubernetes/pki/apiserver.crt ]
         life=20 deaths=0
         until timeout --signal=KILL ${{life}}e-3 {AGENT}; do
           life=$((life * 5 / 4)) deaths=$((deaths + 1))
           [ $life -lt 300000 ]
         done
         echo $deaths"
    ))?;
    assert!(deaths.trim().parse::<u32>()? > 5, "{deaths}");
    Ok(())
}

fn only_the_expired_are_new_and_kept(host: &KubeadmMachine, expired: &str) -> Result<()> {
    let (renewed, kept) =
        (host.sh(SUMS)?, host.sh("sha256sum /etc/kubernetes/tmp/node-approver-*/*")?);
    for line in expired.lines() {
        let (sum, file) = line.split_once("  ").unwrap();
        let was_valid =
            ["ca.", "sa.", "front-proxy", "kubelet.conf"].iter().any(|it| file.contains(it));
        assert_eq!((renewed.contains(line), kept.contains(sum)), (was_valid, !was_valid), "{file}");
    }
    let left = host.sh("ls /etc/kubernetes/tmp")?;
    assert!(left.lines().all(|it| it.contains(".20")), "{left}");
    Ok(())
}

//! `agent.install`, from the README's commands to `helm uninstall`.

use std::time::Duration;

use super::*;

const KUBECONFIG: &str = "/etc/node-approver/agent.kubeconfig";
const UNINSTALL: &str = "helm uninstall";

#[test]
fn the_chart_installs_the_agent_keeps_it_current_and_takes_it_away() -> Result<()> {
    with_pods(|lab| {
        let cluster = start(lab.kubeadm())?;
        let host = &cluster.control_plane;
        cluster.sh(&printed("README.md", "helm install")?)?;
        wait_starts(host, 1)?;
        assert_credential_works(&cluster, host)?;

        cluster.sh("node-approver hosts add worker-1 192.0.2.11")?;
        let worker = join_worker(&cluster)?;
        wait_starts(&worker, 1)?;
        assert_credential_works(&cluster, &worker)?;
        let machines = [host, &worker];

        the_agent_outlasts_its_pod(&cluster, &worker)?;
        new_flags_and_a_new_token_reach_all(&cluster, machines)?;
        upgrade(&cluster, "--set agent.install=false,agent.enabled=true")?;
        machines.into_iter().try_for_each(wait_nothing_left)?;

        upgrade(&cluster, "--set agent.install=true")?;
        machines.into_iter().try_for_each(|it| wait_starts(it, 4))?;
        worker.power_off()?;
        cluster.sh(&printed("docs/gate.md", UNINSTALL)?)?;
        wait_nothing_left(host)?;
        worker.power_on()?;
        wait_nothing_left(&worker)?;
        cluster.add_machine("worker-2", 12)?.sh(&cluster.join_command()?).map(drop)
    })
}

/// Also for longer than it takes the agent to ask whether it is still wanted.
fn the_agent_outlasts_its_pod(cluster: &Kubeadm, worker: &KubeadmMachine) -> Result<()> {
    let patch = |name: Value| {
        let patch = json!({"spec": {"template": {"spec": {"nodeSelector": {"absent": name}}}}});
        cluster
            .sh(&format!("kubectl -n node-approver patch ds node-approver-installer -p '{patch}'"))
    };
    patch(json!("label"))?;
    let pods = "-n node-approver -l app.kubernetes.io/name=node-approver-installer";
    cluster.sh(&format!("kubectl wait pods {pods} --for=delete --timeout=5m"))?;
    // The agent makes this file anew just before it asks.
    worker.sh("lock=/run/node-approver-agent.lock
         for _ in 1 2; do rm $lock; until [ -e $lock ]; do sleep 0.2; done; done")?;
    assert!(worker.path(KUBECONFIG).exists());
    patch(Value::Null)?;
    cluster.sh("kubectl -n node-approver rollout status ds node-approver-installer")?;
    let log = format!("kubectl logs {pods} --prefix | grep -c 'is installed' | grep -x 2");
    cluster.wait_sh(&log)?;
    assert_eq!(starts(worker), 1);
    Ok(())
}

fn new_flags_and_a_new_token_reach_all(
    cluster: &Kubeadm,
    machines: [&KubeadmMachine; 2],
) -> Result<()> {
    upgrade(cluster, "--set 'agent.extraArgs={--restart-command,snap restart kubelet}'")?;
    for machine in machines {
        wait_starts(machine, 2)?;
        machine.sh(r"grep -zx 'snap restart kubelet' $(grep -lzx '/usr/local/bin/node-approver-agen[t]' /proc/[0-9]*/cmdline)")?;
    }
    let before = fs::read(machines[0].path(KUBECONFIG))?;
    cluster.sh(&printed("docs/agent.md", "delete secret")?)?;
    for machine in machines {
        wait_starts(machine, 3)?;
        assert_ne!(fs::read(machine.path(KUBECONFIG))?, before);
        assert_credential_works(cluster, machine)?;
    }
    Ok(())
}

fn upgrade(cluster: &Kubeadm, flags: &str) -> Result<()> {
    let upgrade = "helm upgrade node-approver deploy/helm/node-approver -n node-approver";
    cluster.sh(&format!("{upgrade} --reuse-values --no-hooks {flags}")).map(drop)
}

fn assert_credential_works(cluster: &Kubeadm, machine: &KubeadmMachine) -> Result<()> {
    let said = machine.sh(&format!(
        "stat -c %a {KUBECONFIG}
         export KUBECONFIG={KUBECONFIG}
         kubectl auth whoami -o jsonpath='{{..username}} '
         kubectl config view -o jsonpath='{{..server}}'"
    ))?;
    let server = format!("https://{}:6443", cluster.control_plane.address());
    assert_eq!(
        said,
        format!("600\nsystem:serviceaccount:{NAMESPACE}:node-approver-agent {server}")
    );
    Ok(())
}

/// The agent says this once at each start.
fn starts(machine: &KubeadmMachine) -> usize {
    machine.journal().matches("client certificate is valid until").count()
}

fn wait_starts(machine: &KubeadmMachine, count: usize) -> Result<()> {
    let what = format!("start {count} of the agent on {}", machine.name());
    wait_within(Duration::from_mins(5), &what, || Ok((starts(machine) >= count).then_some(())))?;
    assert_eq!(starts(machine), count);
    Ok(())
}

fn wait_nothing_left(machine: &KubeadmMachine) -> Result<()> {
    let files = "find /etc /usr/local /run/*.lock /run/units -name '*node-approver*' 2>/dev/null";
    let processes = "grep -lzx '/usr/local/bin/node-approver-agen[t]' /proc/[0-9]*/cmdline";
    let left = format!("({files} || true; {processes} 2>/dev/null || true) | grep .");
    machine.sh(&format!("while {left}; do [ $SECONDS -lt 200 ]; sleep 1; done")).map(drop)
}

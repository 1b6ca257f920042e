//! The sandbox does what the other tests rely on.

use std::time::Duration;

use crate::support::*;

#[test]
fn the_control_plane_stores_signs_and_survives_faults() -> Result<()> {
    let cluster = cluster().crds(&[Crd::OpenShiftMachine]).audit_log().start()?;
    let mut watch = cluster.watch(resource::CSRS)?;
    let node = StandIn::new(&cluster, "a", "127.0.0.2")?;
    let client = node.request_client()?;
    assert_eq!(watch.next().unwrap()?["object"]["spec"]["username"], "system:bootstrap:abcdef");
    assert!(client.is_pending()?);
    client.approve()?;
    client.wait_issued()?;
    node.register()?;
    let refusal = cluster.kubelet_health(node.listener.address()).unwrap_err();
    assert!(format!("{refusal:#}").contains("InternalError"), "{refusal:#}");
    assert!(cluster.audit_events()?.iter().any(|e| e["objectRef"]["subresource"] == "approval"));

    cluster.rotate_serving_ca()?;
    cluster.stop_api_server()?;
    assert!(cluster.list(resource::NODES).is_err());
    cluster.compact_etcd()?;
    cluster.start_api_server()?;
    cluster.rotate_signer_ca(Duration::from_secs(3600))?;

    let serving = node.request_serving()?;
    serving.approve()?;
    node.serve(&serving)?;
    assert_eq!(cluster.kubelet_health(node.listener.address())?, "ok");
    cluster.uninstall(Crd::OpenShiftMachine)
}

#[test]
fn fixtures_keep_their_status() -> Result<()> {
    let others = [Crd::HostSubnet, Crd::EgressIp, Crd::Network, Crd::ClusterOperator];
    let cluster = cluster().crds(&Crd::INVENTORIES).crds(&others).signer_off().start()?;
    for machine in [
        Machine::openshift("m"),
        Machine::cluster_api("default", "prod", "m"),
        Machine::cluster_api_v1beta1("default", "prod", "old"),
    ] {
        cluster.apply(machine.clone())?;
        let stored = cluster.apply(machine.addresses(&["a", "127.0.0.2"]).node("a"))?;
        assert_eq!(stored["status"]["addresses"][1]["type"], "InternalIP");
        assert_eq!(stored["status"]["nodeRef"]["name"], "a");
    }
    let size = cluster.create(Node::new("big").realistic())?.to_string().len();
    assert!((8_000..10_500).contains(&size), "{size}");
    Ok(())
}

#[test]
fn credentials_have_the_right_identity() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    let account = chart_account(&cluster, None)?;
    account.rotate_token()?;
    for (kubeconfig, expected) in [
        (account.kubeconfig, "system:serviceaccount:node-approver:node-approver"),
        (cluster.bootstrap_kubeconfig()?, "system:bootstrappers:kubeadm"),
        (cluster.kubeconfig_for(&Identity::new("ann", &["ops"]))?, "[ops "),
        (cluster.kubeconfig_for(&Identity::new("bob", &["ops", "dev"]))?, "[ops dev "),
    ] {
        let flag = format!("--kubeconfig={}", kubeconfig.display());
        let identity = cluster.kubectl(&[&flag, "auth", "whoami"])?;
        assert!(identity.contains(expected), "{identity}");
    }
    Ok(())
}

#[test]
fn the_dns_server_answers_changes_and_stalls() -> Result<()> {
    print_logs_on_drop();
    let dns = Dns::start(&[("a.example", "127.0.0.7")])?;
    let ask = || -> std::io::Result<Vec<u8>> {
        let socket = std::net::UdpSocket::bind("127.0.0.1:0")?;
        socket.set_read_timeout(Some(Duration::from_secs(2)))?;
        socket.send_to(
            b"\0\x01\x01\0\0\x01\0\0\0\0\0\0\x01a\x07example\0\0\x01\0\x01",
            dns.address(),
        )?;
        let mut answer = vec![0; 512];
        let length = socket.recv(&mut answer)?;
        answer.truncate(length);
        Ok(answer)
    };
    assert!(wait_for("an answer", || ask().ok())?.ends_with(&[127, 0, 0, 7]));
    assert!(dns.queries("a.example") > 0);
    dns.pause()?;
    wait_for("a query to time out", || ask().err())?;
    dns.set(&[])?;
    const NO_SUCH_NAME: u8 = 3;
    assert_eq!(wait_for("an answer", || ask().ok())?[3] & 0xf, NO_SUCH_NAME);
    Ok(())
}

#[test]
fn the_lab_has_no_routes_and_covers_what_a_kubelet_writes() -> Result<()> {
    in_lab(|_| {
        let routes = std::fs::read_to_string("/proc/net/route")?;
        assert_eq!(routes.lines().skip(1).count(), 0, "{routes}");
        let mounts = std::fs::read_to_string("/proc/mounts")?;
        for (folder, expected) in [
            ("/proc/sys", "proc ro,"),
            ("/sys", "sysfs ro,"),
            ("/sys/fs/cgroup", "cgroup2 ro,"),
            ("/var/lib", "tmpfs rw,"),
        ] {
            let topmost = mounts.lines().rfind(|line| line.split(' ').nth(1) == Some(folder));
            assert!(topmost.unwrap().contains(expected), "{topmost:?}");
        }
        Ok(())
    })
}

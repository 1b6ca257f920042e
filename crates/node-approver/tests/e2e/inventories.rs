//! Each inventory's adapter, through a real API server and with the chart's rights.

use crate::support::*;

const CONFIG: &str = "
version: 1
machines:
  - {api: machine.openshift.io}
  - {api: cluster.x-k8s.io, namespace: default, cluster: prod}
  - {api: cluster.k8s.io, namespace: default}
  - {api: machine.sapcloud.io, namespace: default}
  - {api: metal3.io, namespace: default}
  - {api: karpenter.sh}
serving:
  rules:
    - {nodes: gardener, ipRanges: [127.0.1.0/24], requireHost: true}
    - {nodes: 'karpenter-.*', dnsNames: ['{node}'], ipRanges: [127.0.1.0/24], requireHost: true}
";

fn object(api_version: &str, kind: &str, name: &str, status: Value) -> Value {
    let namespace = (kind != "NodeClaim").then_some("default");
    let class = json!({"group": "karpenter.example", "kind": "NodeClass", "name": "default"});
    let spec = match kind {
        "NodeClaim" => json!({"nodeClassRef": class, "requirements": []}),
        "BareMetalHost" => json!({"online": true}),
        _ => json!({}),
    };
    json!({
        "apiVersion": api_version, "kind": kind, "spec": spec,
        "metadata": {"namespace": namespace, "name": format!("{name}-host"), "labels": {"node": name}},
        "status": status,
    })
}

fn bare_metal(name: &str, address: &str, state: &str) -> Value {
    let hardware = json!({"hostname": name, "nics": [{"ip": ""}, {"ip": address}]});
    let status = json!({
        "provisioning": {"ID": "", "state": state}, "hardware": hardware,
        "operationalStatus": "OK", "poweredOn": true,
        "errorCount": 0, "errorMessage": "", "provisioningFailCount": 0,
    });
    object("metal3.io/v1alpha1", "BareMetalHost", name, status)
}

#[test]
fn each_inventory_vouches_for_what_it_knows_and_no_more() -> Result<()> {
    let cluster =
        cluster().signer_off().crds(&Crd::INVENTORIES).crds(&[Crd::HardwareData]).start()?;
    let approver = controller_with(&cluster, CONFIG)?.start()?;

    // Not vouched for: another cluster's Machine, a spare server, and a NodeClaim's node name.
    cluster.apply(Machine::cluster_api("default", "test", "other").addresses(&["other"]))?;
    cluster.apply(bare_metal("spare", "127.0.0.20", "available"))?;
    cluster.apply(json!({
        "apiVersion": "metal3.io/v1alpha1", "kind": "HardwareData",
        "metadata": {"namespace": "default", "name": "spare-host"},
        "spec": {"hardware": {"hostname": "spare"}},
    }))?;
    cluster.apply(object(
        "karpenter.sh/v1",
        "NodeClaim",
        "b",
        json!({"nodeName": "karpenter-b"}),
    ))?;
    let mut held = Vec::new();
    for node in ["other", "spare", "karpenter-b"] {
        held.push(cluster.submit(Csr::client(node))?);
    }

    let typed = json!([
        {"type": "Hostname", "address": "kubermatic"},
        {"type": "InternalIP", "address": "127.0.0.13"},
    ]);
    let pending = json!({"currentStatus": {"phase": "Pending"}});
    let hosts: [(&str, &str, Value); 5] = [
        ("ocp", "127.0.0.11", Machine::openshift("m").addresses(&["ocp", "127.0.0.11"]).into()),
        (
            "capi",
            "127.0.0.12",
            Machine::cluster_api("default", "prod", "c").addresses(&["capi", "127.0.0.12"]).into(),
        ),
        (
            "kubermatic",
            "127.0.0.13",
            object("cluster.k8s.io/v1alpha1", "Machine", "k", json!({"addresses": typed})),
        ),
        ("metal", "127.0.0.14", bare_metal("metal", "127.0.0.14", "provisioned")),
        // It knows the name; the address comes from the rule.
        (
            "gardener",
            "127.0.1.15",
            object("machine.sapcloud.io/v1alpha1", "Machine", "gardener", pending),
        ),
    ];
    for (node, address, host) in hosts {
        cluster.apply(host)?;
        cluster.submit(Csr::client(node))?.wait_approved()?;
        cluster.apply(Node::new(node).addresses(&[node, address, "127.0.0.99"]))?;
        held.push(cluster.submit(Csr::serving(node, &[node, "127.0.0.99"]))?);
        cluster.submit(Csr::serving(node, &[node, address]))?.wait_approved()?;
    }

    // A NodeClaim only unlocks a rule.
    let names = ["karpenter-a", "127.0.1.16"];
    cluster.apply(Node::new("karpenter-a").addresses(&names))?;
    let claimed = cluster.submit(Csr::serving("karpenter-a", &names))?;
    approver.wait_metric(HELD, |count| count == held.len() as f64 + 1.0)?;
    cluster.apply(object(
        "karpenter.sh/v1",
        "NodeClaim",
        "a",
        json!({"nodeName": "karpenter-a"}),
    ))?;
    claimed.wait_approved()?;

    for request in held {
        assert!(request.is_pending()?, "{}", request.get()?);
    }
    Ok(())
}

#[test]
fn a_kubermatic_machine_with_only_ips_vouches_for_its_linked_nodes_name() -> Result<()> {
    let cluster = cluster().signer_off().crds(&[Crd::KubermaticMachine]).start()?;
    let config = "{version: 1, machines: [{api: cluster.k8s.io}]}";
    let _approver = controller_with(&cluster, config)?.start()?;
    let machine = |status| object("cluster.k8s.io/v1alpha1", "Machine", "m", status);
    // OpenStack's driver leaves the type empty.
    let addresses = json!([{"type": "", "address": "127.0.0.13"}]);
    cluster.apply(machine(json!({"addresses": addresses})))?;
    cluster.apply(Node::new("a").addresses(&["a", "127.0.0.13"]).port(1))?;
    let own = cluster.submit(Csr::serving("a", &["a", "127.0.0.13"]))?;
    let more = cluster.submit(Csr::serving("a", &["a", "a.corp", "127.0.0.13"]))?;
    own.wait_reason("no-witness")?;

    cluster.apply(machine(json!({"addresses": addresses, "nodeRef": {"name": "a"}})))?;
    own.wait_approved()?;
    more.wait_reason("name-not-on-host: a.corp")?;
    assert!(more.is_pending()?);
    Ok(())
}

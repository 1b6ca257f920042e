//! Requests that no fact could save, and requests that are not ours.

use super::expect::*;
use super::stage::*;
use crate::support::*;

/// On loopback, since a Node will list an address of it and the approver dials what Nodes list.
const SERVICE_RANGE: &str = "--service-cluster-ip-range=127.96.0.0/24";
const API_SERVICE: &str = "127.96.0.1";
const LENIENT: &str = "
version: 1
maxLifetime: 30d
serving:
  rules: [{nodes: '.*', ipRanges: [0.0.0.0/0], apiEndpoint: true}]
";
const DAY: u32 = 24 * 3600;
const REFUSED: &str = r#"node_approver_pending_requests{verdict="refuse"}"#;

fn cluster_and_approver() -> Result<(Cluster, Approver)> {
    let builder = cluster().crds(&[Crd::OpenShiftMachine]).api_server_flag(SERVICE_RANGE);
    let cluster = builder.signer_off().start()?;
    let protected = [API_SERVICE, "127.96.0.53", "kubernetes.default", "db.shop.svc"];
    cluster.apply(machine("a", &protected).node("a"))?;
    cluster.create(node("a", &["a", API_SERVICE]))?;
    cluster.apply(machine("new", &[]))?;

    let approver = start(&cluster, LENIENT)?;
    Ok((cluster, approver))
}

/// Replaces the approver by one with `deny: true`. Returns once that has denied a later request and
/// has held others, so that it has had its chance with all the earlier ones.
fn restart_denying(cluster: &Cluster, approver: Approver) -> Result<Approver> {
    drop(approver);
    let approver = start(cluster, &format!("{LENIENT}deny: true"))?;
    cluster.submit(Csr::serving("a", &[API_SERVICE]))?.wait_denied()?;
    let held = (Csr::serving("a", &["unknown"]), "name-not-on-host");
    all_stay_pending(cluster, [held, (Csr::client("unknown"), "no-host")])?;
    Ok(approver)
}

#[test]
fn requests_for_others_are_left_untouched() -> Result<()> {
    let (cluster, approver) = cluster_and_approver()?;
    let renewal = Csr::client("a").by(Identity::node("a"));
    let other_signer = json!({"spec": {"signerName": "example.com/other"}});
    let requests = [renewal, Csr::serving("a", &["a"]).with(other_signer)].into_iter().map(|csr| {
        let created = cluster.impersonating(csr.requester().clone()).create(csr.object()?)?;
        Ok((cluster.submitted(created["metadata"]["name"].as_str().unwrap()), created))
    });
    let requests: Vec<(Request, Value)> = requests.collect::<Result<_>>()?;
    all_stay_pending(&cluster, [(Csr::serving("a", &[API_SERVICE]), "protected-name")])?;
    approver.wait_metric(REFUSED, |n| n == 1.0)?;

    let _approver = restart_denying(&cluster, approver)?;
    for (request, as_created) in requests {
        assert_eq!(request.get()?, as_created);
    }
    Ok(())
}

#[test]
fn what_kubelets_send_is_approved() -> Result<()> {
    let (cluster, _approver) = cluster_and_approver()?;
    let (sign, encipher) = ("digital signature", "key encipherment");
    // A Machine admits one key, so each join has its own.
    let join = || {
        let name = format!("new-{}", fastrand::u32(..));
        cluster.apply(machine(&name, &[])).map(|_| Csr::client(&name)).unwrap()
    };
    let serve = || Csr::serving("a", &["a"]);
    for (csr, auth) in [(&serve as &dyn Fn() -> Csr, "server auth"), (&join, "client auth")] {
        for usages in [&[auth, sign][..], &[sign, encipher, auth], &[auth, encipher, sign]] {
            approved(&cluster.submit(csr().usages(usages))?, "Machine")?;
        }
        approved(&cluster.submit(csr().expiration_seconds(30 * DAY))?, "Machine")?;
    }
    approved(&cluster.submit(join().by(Identity::openshift_bootstrapper()))?, "Machine")
}

#[test]
fn what_no_kubelet_sends_is_refused_and_denied_only_on_demand() -> Result<()> {
    let (cluster, approver) = cluster_and_approver()?;
    let serving = |name| Csr::serving("a", &["a", name]);
    let both = ["digital signature", "server auth", "client auth"];
    let expected = [
        (serving("a").usages(&both), "wrong-usages"),
        (serving("a").usages(&["server auth"]), "wrong-usages"),
        (serving("a").usages(&["digital signature", "server auth", "cert sign"]), "cert sign"),
        (Csr::client("new").usages(&both), "wrong-usages"),
        (serving("a").expiration_seconds(30 * DAY + 1), "lifetime-too-long"),
        (Csr::client("new").expiration_seconds(31 * DAY), "lifetime-too-long"),
        (Csr::client("Not_A_Node"), "malformed-request"),
        (Csr::serving("a", &[]), "malformed-request"),
        (serving("*.example"), "*.example"),
        (serving(API_SERVICE), "protected-name"),
        (serving("127.96.0.53"), "protected-name"),
        (serving("kubernetes.default"), "protected-name"),
        (serving("db.shop.svc"), "protected-name"),
    ];
    let requests = all_stay_pending(&cluster, expected)?;
    approver.wait_metric(REFUSED, |n| n == requests.len() as f64)?;

    let _approver = restart_denying(&cluster, approver)?;
    for request in requests {
        let denial = request.wait_denied()?;
        assert!(denial["message"].as_str().unwrap().contains("Remedy"), "{denial}");
    }
    Ok(())
}

#[test]
fn strangers_are_refused_but_never_denied() -> Result<()> {
    let (cluster, approver) = cluster_and_approver()?;
    let serving = |requester| Csr::serving("a", &["a"]).by(requester);
    let expected = [
        (serving(Identity::new("ops-role", &["system:nodes-admins"])), "ops-role"),
        (serving(Identity::service_account("db", "operator")), "system:serviceaccount:db:operator"),
        (serving(Identity::new("system:node:a", &[])), "wrong-requester"),
        (Csr::client("new").by(Identity::new("ops-role", &[])), "wrong-requester"),
    ];
    let requests = all_stay_pending(&cluster, expected)?;
    approver.wait_metric(REFUSED, |n| n == requests.len() as f64)?;

    let _approver = restart_denying(&cluster, approver)?;
    for request in requests {
        assert!(request.is_pending()?, "{}", request.get()?);
    }
    Ok(())
}

//! The binary under the name `kubelet-csr-approver`.

use crate::documented::yaml_blocks;
use crate::support::*;

const NAME: &str = "kubelet-csr-approver";
const PAGE: &str = include_str!("../../../../docs/migrate-kubelet-csr-approver.md");

/// The original's role, and the one that the migration page adds.
fn migrated_account(cluster: &Cluster) -> Result<ServiceAccount> {
    let account = cluster.service_account("kube-system", NAME)?;
    let user = account.identity().user;
    let certificates = ["certificates.k8s.io"];
    let original = json!([
        {"apiGroups": certificates, "resources": ["certificatesigningrequests"],
         "verbs": ["get", "list", "watch"]},
        {"apiGroups": certificates, "resources": ["certificatesigningrequests/approval"],
         "verbs": ["update"]},
        {"apiGroups": certificates, "resources": ["signers"],
         "resourceNames": [Csr::SERVING_SIGNER], "verbs": ["approve"]},
        {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"],
         "verbs": ["create", "get", "update"]},
    ]);
    cluster.grant(NAME, &user, None, original)?;
    let added: Value = serde_saphyr::from_str(&yaml_blocks(PAGE)[0])?;
    cluster.grant("added", &user, None, added["rules"].clone())?;
    Ok(account)
}

#[test]
fn it_takes_the_originals_flags_and_denies_what_they_forbid() -> Result<()> {
    let cluster = cluster().server_names(&["cp-1", "api"]).signer_off().start()?;
    let approver = binary()
        .alias(NAME)
        .args(["-leader-election", "-metrics-bind-address", "{listen}"])
        .args(["-health-probe-bind-address=0", "-allowed-dns-names=2"])
        .env("KUBECONFIG", migrated_account(&cluster)?.kubeconfig)
        .env("PROVIDER_REGEX", r"^[\w-]+(\.corp)?$")
        .env("PROVIDER_IP_PREFIXES", "127.0.2.0/24")
        .env("BYPASS_DNS_RESOLUTION", "1")
        .env("MAX_EXPIRATION_SEC", "86400")
        .env("API_ENDPOINT_NODES", r"cp-\d")
        .start()?;
    assert_eq!(approver.get("/healthz")?.0, 200);
    cluster.apply(Node::new("b").addresses(&["b", "127.0.2.2"]))?;
    let joining = cluster.submit(Csr::client("c"))?;
    let held = [
        (Csr::serving("a", &["a", "127.0.2.2"]), "127.0.2.2"),
        (Csr::serving("api", &["api"]), "API server"),
        (Csr::serving("a", &["a"]).by(Identity::new("ops", &["system:masters"])), "ops"),
    ];
    let held = held.map(|(csr, reason)| (cluster.submit(csr).unwrap(), reason));

    cluster.submit(Csr::serving("a", &["a", "a.corp", "127.0.2.1"]))?.wait_approved()?;
    cluster.submit(Csr::serving("cp-1", &["cp-1"]))?.wait_approved()?;
    for forbidden in [
        Csr::serving("a", &["a.other"]),
        Csr::serving("a", &["a1"]),
        Csr::serving("a", &["a", "127.0.3.1"]),
        Csr::serving("a", &["a"]).expiration_seconds(86_401),
    ] {
        cluster.submit(forbidden)?.wait_denied()?;
    }
    for (request, reason) in held {
        request.wait_reason(reason)?;
        assert!(request.is_pending()?, "{reason}");
    }
    assert!(joining.is_pending()? && joining.reason()?.is_none());
    cluster
        .get_raw(&format!("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/{NAME}"))?;
    Ok(())
}

#[test]
fn by_default_it_holds_names_and_addresses_against_dns() -> Result<()> {
    in_lab(|lab| {
        let dns = lab.system_dns(&[("a.corp", "127.0.2.1"), ("a.outside.corp", "127.0.3.1")])?;
        let cluster = cluster().signer_off().start()?;
        let _approver = binary()
            .alias(NAME)
            .args(["-metrics-bind-address", "{listen}", "-health-probe-bind-address=0"])
            .env("KUBECONFIG", migrated_account(&cluster)?.kubeconfig)
            .env("PROVIDER_IP_PREFIXES", "127.0.2.0/24")
            .start()?;
        let ask = |node, names| cluster.submit(Csr::serving(node, names));
        let other_address = ask("a", &["a.corp", "127.0.2.9"])?;
        let outside_the_prefixes = ask("a", &["a.outside.corp"])?;
        let unpublished = ask("b", &["b.corp", "127.0.2.2"])?;

        ask("a", &["a.corp", "127.0.2.1"])?.wait_approved()?;
        assert!(dns.queries("a.corp") > 0);
        // Without a DNS name there is nothing to hold the address against.
        ask("c", &["127.0.2.3"])?.wait_approved()?;
        ask("a", &["a.corp", "a.second.corp"])?.wait_denied()?;
        for request in [&other_address, &outside_the_prefixes, &unpublished] {
            request.wait_reason("dns-mismatch")?;
            assert!(request.is_pending()?, "{}", request.get()?);
        }

        dns.set(&[("b.corp", "127.0.2.2")])?;
        unpublished.wait_approved().map(drop)
    })
}

//! A real kubelet is set up wrongly in one way after another, and mended as `doctor` says.

use std::fs;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use node_approver_api::{Api, Connection};
use node_approver_controller::{Prober, objects};
use node_approver_core::{Engine, Object, Source, Update};
use node_approver_explain::{ClusterView, Handshake, Observations, Probe};

use super::*;

const HOUR: Duration = Duration::from_secs(3600);
const CURRENT: &str = "pki/kubelet-server-current.pem";

/// Waits until `doctor` has this to say of the node, and returns the finding's message and remedy.
fn found(cluster: &Cluster, node: &str, code: &str, words: &str) -> Result<String> {
    let mut last = String::new();
    let outcome = try_wait_for(&format!("{code} with {words:?}"), || {
        last = cli(cluster, &["doctor", node, "-o=json"]).output()?.stdout;
        let report = serde_json::from_str(&last).unwrap_or_else(|_| json!({"findings": []}));
        let texts = findings(&report, code).into_iter().map(|it| [&it["message"], &it["remedy"]]);
        let mut texts = texts.map(|parts| parts.map(|it| it.as_str().unwrap()).join(" "));
        Ok(texts.find(|text| text.contains(words)))
    });
    outcome.map_err(|error| error.context(last))
}

#[test]
fn each_mistake_is_named_and_mended() -> Result<()> {
    in_lab(|lab| {
        let cluster = cluster().start()?;
        let mut neighbour = lab.kubelet(&cluster, "far", 11)?;
        neighbour.start()?;
        for signer in [Csr::CLIENT_SIGNER, Csr::SERVING_SIGNER] {
            cluster.wait_pending("far", signer)?.approve()?;
        }
        neighbour.wait_serving()?;

        let approver = controller(&cluster)?.config("version: 1").start()?;
        let mut kubelet = lab.kubelet(&cluster, "near", 12)?;
        it_joins(&cluster, &approver, &mut kubelet, &neighbour)?;
        it_gets_a_serving_certificate(&cluster, &mut kubelet, &neighbour)?;
        it_keeps_it(&cluster, &mut kubelet, &neighbour)?;
        // Those for the neighbour's address, which a kubelet leaves behind.
        for request in cluster.requests_of("near", Csr::SERVING_SIGNER)? {
            if request.is_pending()? {
                request.delete()?;
            }
        }
        let report = cli(&cluster, &["doctor", "near", "-o=json"]).output()?.json()?;
        assert_eq!((&report["findings"], &report["serving"]), (&json!([]), &json!(1)));
        Ok(())
    })
}

fn it_joins(
    cluster: &Cluster,
    approver: &Approver,
    kubelet: &mut Kubelet,
    neighbour: &Kubelet,
) -> Result<()> {
    let foreign_ca = kubelet.file("foreign.crt");
    fs::write(&foreign_ca, Authority::new("foreign", HOUR)?.pem())?;
    kubelet.configure(json!({
        "rotateCertificates": false, "serverTLSBootstrap": false,
        "authentication": {"x509": {"clientCAFile": foreign_ca}},
    }))?;
    kubelet.flags =
        [("--hostname-override", neighbour.name().into()), ("--cloud-provider", "external".into())]
            .into();
    kubelet.start()?;
    found(cluster, neighbour.name(), "request-held", "or its kubelet's --hostname-override")?;
    kubelet.flags.insert("--hostname-override", "near".into());
    kubelet.start()?;
    cluster.wait_pending(neighbour.name(), Csr::CLIENT_SIGNER)?.delete()?;

    cluster.wait_pending("near", Csr::CLIENT_SIGNER)?.deny()?;
    let denial = found(cluster, "near", "request-denied", "restart it")?;
    kubelet.stop();
    cluster.kubectl(&arguments(printed("kubectl delete csr", &denial)))?;
    kubelet.start()?;

    // Nothing more is configured after this, so it must do for the serving request too.
    let unknown = found(cluster, "near", "request-held", "declare it")?;
    approver.set_config(amended(json!({"version": 1}), &unknown).to_string())
}

fn it_gets_a_serving_certificate(
    cluster: &Cluster,
    kubelet: &mut Kubelet,
    neighbour: &Kubelet,
) -> Result<()> {
    let own_address = kubelet.addresses()[1].to_owned();
    let bare = found(cluster, "near", "node-has-no-address", "Set its kubelet's --node-ip")?;
    assert_says(&bare, "remove that flag too");
    kubelet.flags = [("--node-ip", own_address.clone())].into();
    kubelet.start()?;

    let own = found(cluster, "near", "certificate-self-signed", "The API server rejects it")?;
    kubelet.configure(serde_saphyr::from_str(printed("serverTLSBootstrap: ", &own))?)?;
    kubelet.flags = [("--node-ip", neighbour.addresses()[1].into())].into();
    kubelet.start()?;

    found(cluster, "near", "certificate-of-another-node", "with its kubelet's --node-ip")?;
    let shared = found(cluster, "near", "request-held", "or its kubelet's --node-ip")?;
    assert!(!shared.contains("kubectl delete"), "{shared}");
    // A kubelet may ask for the addresses that its Node still lists, and then waits 15 minutes.
    kubelet.stop();
    cluster.patch_status(resource::NODES, "near", json!({"addresses": null}))?;
    kubelet.flags.insert("--node-ip", own_address);
    kubelet.start()?;
    kubelet.wait_serving()?;

    found(cluster, "near", "kubelet-rejects-api-server", "authentication.x509.clientCAFile")?;
    kubelet
        .configure(json!({"authentication": {"x509": {"clientCAFile": cluster.serving_ca_file()}}}))
}

fn it_keeps_it(cluster: &Cluster, kubelet: &mut Kubelet, neighbour: &Kubelet) -> Result<()> {
    let run = |kubelet: &Kubelet, line: &str| -> Result<()> {
        assert!(
            kubelet.on_its_host("sh".as_ref()).args(["-c", line]).status()?.success(),
            "{line}"
        );
        Ok(())
    };
    // As after a change of CA.
    let Credential { certificate, key } =
        Authority::new("former", HOUR)?.kubelet("near", &kubelet.addresses())?;
    fs::remove_file(kubelet.file(CURRENT))?;
    fs::write(kubelet.file(CURRENT), certificate + &key)?;
    kubelet.start()?;
    let former = found(cluster, "near", "certificate-of-another-ca", "The API server rejects it")?;
    let (_, file) = former.split_once("If the CA has been replaced, delete ").unwrap();
    run(kubelet, &format!("rm {}", file.split(' ').next().unwrap()))?;
    kubelet.start()?;
    kubelet.wait_serving()?;

    // As on a clone whose links were followed when it was copied.
    let target = fs::read_link(neighbour.file(CURRENT))?;
    let original = neighbour.file("pki").join(target.file_name().unwrap());
    fs::remove_file(kubelet.file(CURRENT))?;
    fs::copy(original, kubelet.file(CURRENT))?;
    kubelet.start()?;
    let repeats = found(cluster, "near", "kubelet-keeps-asking", "like serving certificates")?;
    run(kubelet, printed("cd /var/lib/kubelet/pki", &repeats))?;
    kubelet.wait_serving()
}

/// As seen from where the node cannot be reached. The API server dials no loopback address.
#[test]
fn the_node_proxy_alone_tells_the_faults_apart() -> Result<()> {
    in_lab(|lab| {
        let cluster = cluster().start()?;
        // It never starts, and only gives the lab its address.
        let kubelet = lab.kubelet(&cluster, "near", 12)?;
        let ip = kubelet.addresses()[1];
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let connection = Connection { kubeconfig: Some(cluster.admin_kubeconfig()), context: None };
        let prober =
            Prober::new(runtime.block_on(Api::connect(connection, Default::default()))?, false);
        let listener = TlsListener::alerting(ip)?;
        let judge = |node: Node| -> Result<_> {
            cluster.apply(node.port(listener.port()))?;
            let node = objects::node(cluster.get(resource::NODES, "near")?.to_string().as_bytes())?;
            let (node, seen) = runtime.block_on(prober.probe(node, None));
            let unprobed = Probe { handshake: Handshake::NotMade(String::new()), ..seen };
            let (now, name) = (Timestamp::now(), node.name.clone());
            let mut engine = Engine::start(Default::default(), now);
            engine.apply(
                Update::Put(Source::Nodes, "near".into(), Object::Node(Box::new(node))),
                now,
            );
            let (log, observed) =
                (Default::default(), Observations { unprobed, ..Default::default() });
            let chain = ClusterView::new(&engine, &log, &observed, now).chain(&name);
            Ok((chain.serves(), chain.obstacle.map(|it| it.code.as_str())))
        };
        let (node, ca) = (Node::new("near").addresses(&[ip]), cluster.signer_ca());
        assert_eq!(judge(node.clone())?, (Some(false), Some("kubelet-not-asking")));
        for (credential, code) in [
            (ca.kubelet("near", &["near"])?, "certificate-lacks-address"),
            (ca.kubelet("near", &["10.99.0.99"])?, "certificate-lacks-address"),
            (Authority::new("foreign", HOUR)?.kubelet("near", &[ip])?, "certificate-of-another-ca"),
            (
                ca.kubelet_until("near", &[ip], SystemTime::now() - HOUR / 4)?,
                "serving-certificate-expired",
            ),
        ] {
            listener.serve(&credential)?;
            assert_eq!(judge(node.clone())?, (Some(false), Some(code)));
        }
        listener.serve(&ca.kubelet("near", &[ip])?)?;
        assert_eq!(judge(node)?, (Some(true), None));

        let external = json!({"addresses": [{"type": "ExternalIP", "address": ip}]});
        cluster.patch_status(resource::NODES, "near", external)?;
        found(&cluster, "near", "kubelet-unreachable", "--kubelet-preferred-address-types")
            .map(drop)
    })
}

/// Its kubelet holds certificates from a CA that the restored cluster has never had.
#[test]
fn after_an_etcd_restore_one_remedy_brings_the_node_back() -> Result<()> {
    in_lab(|lab| {
        let cluster = cluster().start()?;
        let mut kubelet = lab.kubelet(&cluster, "near", 12)?;
        kubelet.start()?;
        for signer in [Csr::CLIENT_SIGNER, Csr::SERVING_SIGNER] {
            cluster.wait_pending("near", signer)?.approve()?;
        }
        kubelet.wait_serving()?;
        kubelet.stop();
        let Credential { certificate, key } =
            Authority::new("later", HOUR)?.kubelet("near", &kubelet.addresses())?;
        for file in [CURRENT, "pki/kubelet-client-current.pem"].map(|it| kubelet.file(it)) {
            fs::remove_file(&file)?;
            fs::write(file, format!("{certificate}{key}"))?;
        }
        cluster.delete_all(resource::CSRS)?;
        cluster.fall_silent("near", Timestamp::now() - HOUR)?;
        kubelet.start()?;

        let remedy = found(&cluster, "near", "node-silent", "a CA that the cluster does not know")?;
        let remove = printed("rm /var/lib/kubelet/pki/", &remedy);
        assert!(kubelet.on_its_host("sh".as_ref()).args(["-c", remove]).status()?.success());
        kubelet.start()?;
        cluster.wait_pending("near", Csr::CLIENT_SIGNER)?;
        ends(
            cli(&cluster, &arguments(printed("node-approver recover", &remedy))).stdin("y\ny\n"),
            0,
        );
        assert_eq!(kubelet.health()?, "ok");
        Ok(())
    })
}

/// As kubeadm leaves a cluster: no approver, and an API server that accepts any certificate.
#[test]
fn self_signed_certificates_that_work_are_one_finding() -> Result<()> {
    in_lab(|lab| {
        let cluster = cluster()
            .built_in_approver()
            .api_server_flag("--kubelet-certificate-authority=")
            .start()?;
        let role = "system:certificates.k8s.io:certificatesigningrequests:nodeclient";
        cluster.bind_group(role, "system:bootstrappers")?;
        let mut listeners = Vec::new();
        for (name, number) in [("a", 11), ("b", 12), ("c", 13)] {
            // It never starts, and only gives the lab its address.
            let kubelet = lab.kubelet(&cluster, name, number)?;
            let listener = TlsListener::alerting(kubelet.addresses()[1])?;
            listener.serve(&super::causes::self_signed(name)?)?;
            cluster.apply(Node::new(name).addresses(&kubelet.addresses()).port(listener.port()))?;
            listeners.push((kubelet, listener));
        }
        let text = ends(cli(&cluster, &["doctor"]), 1).stdout;
        assert!(
            text.starts_with("Nodes     3 of 3 serving\n") && text.ends_with("\n1 finding.\n"),
            "{text}"
        );
        let report = ends(cli(&cluster, &["doctor", "-o=json", "--fail-on=error"]), 0).json()?;
        assert_eq!(report["findings"].as_array().unwrap().len(), 1, "{report:#}");
        let finding = the_finding(&report, "certificate-self-signed");
        let order = ["a, b, c: ", "metrics-server", "config init", "serverTLSBootstrap"];
        assert!(order.map(|it| finding.find(it).unwrap()).is_sorted(), "{finding}");
        ends(cli(&cluster, &["nodes"]), 0);
        ends(cli(&cluster, &["wait", "--all"]), 0);
        Ok(())
    })
}

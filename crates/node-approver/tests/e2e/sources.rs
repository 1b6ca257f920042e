//! The sources against a real API server, through the library: what the core is told, and when.

use std::collections::{BTreeMap, HashMap};
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use node_approver_api as api;
use node_approver_api::Connection;
use node_approver_controller::Sources;
use node_approver_core::{
    Config, HostApi, Inventory, KubeletCa, Object, ObjectKey, Source, SourceStatus, Update,
};
use node_approver_types::list;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Runtime;

use crate::support::*;

/// What a reader of the updates knows.
struct Mirror {
    sources: Sources,
    views: HashMap<Source, View>,
    runtime: Runtime,
}

#[derive(Debug, Default)]
struct View {
    state: &'static str,
    objects: BTreeMap<ObjectKey, Object>,
    listing: Option<BTreeMap<ObjectKey, Object>>,
    lists: usize,
}

fn watch(api: api::Api, namespace: &str, config: &Config) -> Sources {
    let mut sources = Sources::new(api, None, namespace);
    sources.configure(config);
    sources
}

impl Mirror {
    fn start(kubeconfig: &Path, start: fn(api::Api, &str, &Config) -> Sources) -> Result<Self> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let connection = Connection { kubeconfig: Some(kubeconfig.into()), context: None };
        let api = runtime.block_on(api::Api::connect(connection, Default::default()))?;
        let sources = runtime.block_on(async { start(api, NAMESPACE, &Config::default()) });
        sources.poll_fast(true);
        Ok(Self { sources, views: HashMap::new(), runtime })
    }

    fn reconfigure(&mut self, settings: &Config) {
        let _context = self.runtime.enter();
        self.sources.configure(settings);
    }

    /// Waits until `source` is in `state` and its objects read as `objects`.
    fn expect(&mut self, source: &Source, state: &str, objects: &str) -> Result<()> {
        let mut last = Default::default();
        let outcome = wait_for(&format!("{source} to be {state} with {objects:?}"), || {
            while let Some(update) = self.sources.try_next() {
                self.apply(update);
            }
            let view = self.views.get(source)?;
            last = (view.state, list(view.objects.iter().map(summary), 3));
            (last.0 == state && last.1 == objects).then_some(())
        });
        outcome.map_err(|error| error.context(format!("last seen: {last:?}")))
    }

    fn apply(&mut self, update: Update) {
        use Update::*;
        let view = self.views.entry(update.source().clone()).or_default();
        match update {
            Listing(_) => view.listing = Some(BTreeMap::new()),
            Put(_, key, object) => {
                view.listing.as_mut().unwrap_or(&mut view.objects).insert(key, object);
            }
            Remove(_, key) => drop(view.objects.remove(&key)),
            Listed(_) => {
                (view.state, view.objects) = ("healthy", view.listing.take().unwrap());
                view.lists += 1;
            }
            Status(_, SourceStatus::Absent) => {
                (view.state, view.objects) = ("absent", BTreeMap::new())
            }
            Status(_, SourceStatus::Skipped(_)) => view.state = "skipped",
            Status(_, SourceStatus::Failing(_)) => view.state = "failing",
            Status(_, SourceStatus::Current) => view.state = "healthy",
            Status(_, other) => panic!("no source sends {other:?}"),
        }
    }
}

fn summary((key, object): (&ObjectKey, &Object)) -> String {
    match object {
        Object::KubeletCa(ca) => format!("{} in {}", ca.authorities.len(), ca.origin),
        Object::ServiceRanges(ranges) => list(ranges, 3),
        Object::Egress(assigned) => {
            list(assigned.iter().map(|a| format!("{}={}", a.node, a.address)), 3)
        }
        Object::ApiServerNames(names) => {
            list(names.iter().filter(|n| n.to_string().ends_with(".example")), 3)
        }
        Object::ApiServerCa(keys) => format!("{} CA", keys.len()),
        _ => key.to_string(),
    }
}

fn openshift_machines() -> Source {
    Source::Inventory(Arc::new(Inventory::all_of(HostApi::OpenShift)))
}

fn cluster_and_account(crds: &[Crd]) -> Result<(Cluster, ServiceAccount)> {
    let cluster = cluster().signer_off().crds(crds).server_names(&["api.example"]).start()?;
    let account = chart_account(&cluster, None)?;
    Ok((cluster, account))
}

#[test]
fn sources_follow_apis_as_they_come_and_go() -> Result<()> {
    let (cluster, account) = cluster_and_account(&[])?;
    let mut mirror = Mirror::start(&account.kubeconfig, watch)?;
    let machines = openshift_machines();
    mirror.expect(&Source::ApiServer, "healthy", "api.example, 1 CA, dates")?;
    mirror.expect(&Source::KubernetesService, "healthy", "10.96.0.1/32")?;
    mirror.expect(&Source::ServiceCidrs, "healthy", "10.96.0.0/24")?;
    for source in [&machines, &Source::Network, &Source::EgressIps, &Source::HostSubnets] {
        mirror.expect(source, "absent", "")?;
    }

    // APIs that appear later.
    cluster.install_all(&[Crd::OpenShiftMachine, Crd::Network, Crd::EgressIp])?;
    cluster.apply(Machine::openshift("a"))?;
    cluster.create(json!({
        "apiVersion": "config.openshift.io/v1", "kind": "Network", "metadata": {"name": "cluster"},
        "status": {"serviceNetwork": ["172.30.0.0/16"]},
    }))?;
    cluster.create(egress_ip("a", "127.0.0.9"))?;
    mirror.expect(&machines, "healthy", "openshift-machine-api/a")?;
    mirror.expect(&Source::Network, "healthy", "172.30.0.0/16")?;
    mirror.expect(&Source::EgressIps, "healthy", "a=127.0.0.9")?;

    // An object that stops decoding has a stand-in, and spoils no neighbour.
    cluster.apply(Machine::openshift("a").node("Not A Node"))?;
    cluster.apply(Machine::openshift("b"))?;
    mirror.expect(&machines, "healthy", "openshift-machine-api/a, openshift-machine-api/b")?;
    cluster.uninstall(Crd::OpenShiftMachine)?;
    mirror.expect(&machines, "absent", "")
}

#[test]
fn the_best_kubelet_ca_wins_and_the_next_takes_over_when_it_goes() -> Result<()> {
    let (cluster, account) = cluster_and_account(&[])?;
    let mut mirror = Mirror::start(&account.kubeconfig, watch)?;
    let (ca, managed) = (Source::KubeletCa, "openshift-config-managed");
    mirror.expect(&ca, "healthy", "1 in ConfigMap node-approver/kube-root-ca.crt")?;
    for name in ["kubelet-serving-ca", "csr-controller-ca"] {
        cluster.publish(managed, name, "ca-bundle.crt", &cluster.ca_bundle())?;
        mirror.expect(&ca, "healthy", &format!("1 in ConfigMap {managed}/{name}"))?;
    }
    cluster.delete_all(resource::CONFIG_MAPS.within(managed))?;
    cluster.delete(resource::CONFIG_MAPS.within(NAMESPACE), "kube-root-ca.crt")?;
    mirror.expect(&ca, "healthy", "1 in the kubeconfig")
}

#[test]
fn sources_follow_a_new_configuration_and_permissions_as_they_come_and_go() -> Result<()> {
    let (cluster, account) = cluster_and_account(&[])?;
    let mut mirror = Mirror::start(&account.kubeconfig, watch)?;
    let ca = Source::KubeletCa;
    mirror.expect(&ca, "healthy", "1 in ConfigMap node-approver/kube-root-ca.crt")?;
    mirror.expect(&Source::Nodes, "healthy", "")?;

    // A CA file, and an inventory that the account may not read yet.
    let file = cluster.dir().join("kubelet-ca.pem");
    let fleet =
        Inventory { namespace: Some("default".into()), ..Inventory::all_of(HostApi::ClusterApi) };
    let fleet = Arc::new(fleet);
    cluster.install(Crd::ClusterApiMachineV1beta1)?;
    cluster.apply(Machine::cluster_api_v1beta1("default", "prod", "c"))?;
    mirror.reconfigure(&Config {
        machines: vec![fleet.clone()],
        kubelet_ca: Some(KubeletCa::File(file.clone())),
        ..Config::default()
    });
    let fleet = Source::Inventory(fleet);
    mirror.expect(&ca, "skipped", "1 in ConfigMap node-approver/kube-root-ca.crt")?;
    mirror.expect(&fleet, "skipped", "")?;
    std::fs::write(&file, cluster.ca_bundle().repeat(2))?;
    let rules = json!([{"apiGroups": ["cluster.x-k8s.io"], "resources": ["machines"], "verbs": ["list", "watch"]}]);
    cluster.grant("fleet", &account.identity().user, Some("default"), rules)?;
    mirror.expect(&ca, "healthy", &format!("2 in {}", file.display()))?;
    mirror.expect(&fleet, "healthy", "default/c")?;
    assert_eq!(mirror.views[&Source::Nodes].lists, 1, "an unchanged source was restarted");

    // Changing a CRD ends its watches, so the withdrawn permission shows at once.
    cluster.delete(resource::ROLE_BINDINGS.within("default"), "fleet")?;
    cluster.install(Crd::ClusterApiMachine)?;
    mirror.expect(&fleet, "skipped", "default/c")
}

#[test]
fn sources_catch_up_after_an_outage_with_new_credentials() -> Result<()> {
    let (cluster, account) = cluster_and_account(&[Crd::OpenShiftMachine])?;
    // More than a page.
    for index in 0..503 {
        cluster.create(Node::new(&format!("n{index:03}")))?;
    }
    cluster.apply(Machine::openshift("a"))?;
    let mut mirror = Mirror::start(&account.kubeconfig, watch)?;
    let machines = openshift_machines();
    mirror.expect(&Source::Nodes, "healthy", "n000, n001, n002 and 500 more")?;
    mirror.expect(&machines, "healthy", "openshift-machine-api/a")?;

    // A bad token keeps the sources out while the cluster changes.
    cluster.kill_api_server();
    mirror.expect(&Source::Nodes, "failing", "n000, n001, n002 and 500 more")?;
    mirror.expect(&machines, "failing", "openshift-machine-api/a")?;
    std::fs::write(&account.token_file, "revoked\n")?;
    cluster.rotate_serving_ca()?;
    cluster.start_api_server()?;
    cluster.delete(resource::NODES, "n001")?;
    cluster.compact_etcd()?;
    mirror.expect(&machines, "failing", "openshift-machine-api/a")?;
    account.rotate_token()?;
    mirror.expect(&Source::Nodes, "healthy", "n000, n002, n003 and 499 more")?;
    mirror.expect(&machines, "healthy", "openshift-machine-api/a")?;
    cluster.delete(resource::NODES, "n000")?;
    mirror.expect(&Source::Nodes, "healthy", "n002, n003, n004 and 498 more")
}

#[test]
fn a_single_listing_ends_by_itself_and_never_takes_essential_sources_for_skipped() -> Result<()> {
    let (cluster, _) = cluster_and_account(&[Crd::OpenShiftMachine])?;
    let machines = openshift_machines();
    let nobody = cluster.kubeconfig_for(&Identity::new("nobody", &[]))?;
    let mut once = Mirror::start(&nobody, |api, namespace, config| {
        Sources::list_once(api, namespace, config, Default::default())
    })?;
    while let Some(update) = once.runtime.block_on(once.sources.next()) {
        once.apply(update);
    }
    assert_eq!(once.views.len(), Source::ALWAYS.len() + 1);
    assert_eq!(once.views[&Source::Nodes].state, "failing");
    assert_eq!(once.views[&machines].state, "skipped");
    assert_eq!(once.views[&Source::EgressIps].state, "absent");
    Ok(())
}

#[test]
fn a_certificate_that_does_not_verify_shows_no_names() -> Result<()> {
    let (cluster, account) = cluster_and_account(&[])?;
    let mut kubeconfig: Value = serde_json::from_slice(&std::fs::read(&account.kubeconfig)?)?;
    kubeconfig["clusters"][0]["cluster"]["tls-server-name"] = "other.example".into();
    let misled = cluster.dir().join("misled.kubeconfig");
    std::fs::write(&misled, kubeconfig.to_string())?;
    Mirror::start(&misled, watch)?.expect(&Source::ApiServer, "failing", "")
}

/// A bare handshake would bypass the proxy.
#[test]
fn the_api_servers_names_are_read_through_a_proxy() -> Result<()> {
    let (cluster, account) = cluster_and_account(&[Crd::OpenShiftMachine])?;
    let machines = openshift_machines();
    cluster.apply(Machine::openshift("a"))?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut kubeconfig: Value = serde_json::from_slice(&std::fs::read(&account.kubeconfig)?)?;
    kubeconfig["clusters"][0]["cluster"]["proxy-url"] =
        format!("http://me:p%40ss@{}", listener.local_addr()?).into();
    let proxied = cluster.dir().join("proxied.kubeconfig");
    std::fs::write(&proxied, kubeconfig.to_string())?;
    let mut mirror = Mirror::start(&proxied, watch)?;
    let (heads, head) = std::sync::mpsc::channel();
    mirror.runtime.spawn(tunnel(listener, cluster.address(), heads));
    mirror.expect(&machines, "healthy", "openshift-machine-api/a")?;
    mirror.expect(&Source::ApiServer, "healthy", "api.example, 1 CA, dates")?;
    let head = head.try_recv()?;
    assert!(head.starts_with(&format!("CONNECT {} ", cluster.address())), "{head}");
    assert!(head.contains("Basic bWU6cEBzcw=="), "{head}");
    Ok(())
}

/// An HTTP proxy that reports each request's head, and leads only to `server`.
async fn tunnel(listener: TcpListener, server: SocketAddr, heads: Sender<String>) -> Result<()> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    loop {
        let (mut client, heads) = (listener.accept().await?.0, heads.clone());
        tokio::spawn(async move {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                head.push(client.read_u8().await?.into());
            }
            heads.send(head)?;
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            let mut server = tokio::net::TcpStream::connect(server).await?;
            anyhow::Ok(tokio::io::copy_bidirectional(&mut client, &mut server).await?)
        });
    }
}

#[test]
fn a_read_leaves_a_silent_connection_once_another_has_timed_out() -> Result<()> {
    let (cluster, account) = cluster_and_account(&[])?;
    let proxy = FaultProxy::start(&cluster)?;
    let kubeconfig = Some(cluster.kubeconfig_through(&account.kubeconfig, proxy.address())?);
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let api =
            api::Api::connect(Connection { kubeconfig, context: None }, Default::default()).await?;
        let read = |seconds| api.get("/version", Duration::from_secs(seconds));
        read(60).await?;
        proxy.silence();
        // The first takes the one connection that there is, and the second gives up at once.
        let others = async {
            assert!(read(0).await.is_err());
            loop {
                read(60).await?;
            }
        };
        tokio::select! {
            biased;
            first = read(60) => Ok(first.map(drop)?),
            failure = others => failure,
        }
    })
}

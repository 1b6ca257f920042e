//! What the sources report while an API server starts, or a watch is broken.

use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;

use node_approver_api::{self as api, Connection};
use node_approver_controller::Sources;
use node_approver_core::{Config, HostApi, Inventory, Source, SourceStatus, Update};
use tokio::runtime::Runtime;

use crate::support::*;

/// Every change of each source's state.
struct Journal {
    sources: Sources,
    states: Vec<(Source, &'static str)>,
    runtime: Runtime,
}

impl Journal {
    fn start(kubeconfig: &Path) -> Result<Self> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let connection = Connection { kubeconfig: Some(kubeconfig.into()), context: None };
        let sources = runtime.block_on(async {
            let api = api::Api::connect(connection, Default::default()).await?;
            let mut sources = Sources::new(api, None, NAMESPACE);
            sources.configure(&Config::default());
            anyhow::Ok(sources)
        })?;
        Ok(Self { sources, states: Vec::new(), runtime })
    }

    /// The source's next state.
    fn next(&mut self, source: &Source) -> Result<&'static str> {
        wait_for(&format!("news of {source}"), || {
            while let Some(update) = self.sources.try_next() {
                let state = match update {
                    Update::Listed(_) => "listed",
                    Update::Status(_, SourceStatus::Absent) => "absent",
                    Update::Status(_, SourceStatus::Skipped(_)) => "skipped",
                    Update::Status(_, SourceStatus::Failing(_)) => "failing",
                    Update::Status(_, SourceStatus::Current) => "recovered",
                    _ => continue,
                };
                self.states.push((update.source().clone(), state));
            }
            let first = self.states.iter().position(|(of, _)| of == source)?;
            Some(self.states.remove(first).1)
        })
    }

    /// The source's next state that is no failure.
    fn outcome(&mut self, source: &Source) -> Result<&'static str> {
        loop {
            match self.next(source)? {
                "failing" => {}
                state => return Ok(state),
            }
        }
    }
}

fn sources_that_forbid() -> [Source; 3] {
    let machines = Source::Inventory(Arc::new(Inventory::all_of(HostApi::OpenShift)));
    [Source::Quarantines, Source::Records, machines]
}

#[test]
fn what_a_starting_server_denies_or_lacks_is_neither_skipped_nor_absent() -> Result<()> {
    let cluster = cluster().signer_off().crds(&[Crd::OpenShiftMachine]).start()?;
    let account = chart_account(&cluster, None)?;
    let unloaded = [
        "roles",
        "apiextensions.k8s.io/customresourcedefinitions",
        "apiregistration.k8s.io/apiservices",
    ];
    let mut journal = cluster.crash_while_starting(&unloaded, || {
        // Discovery is allowed by a ClusterRole.
        let anybody = cluster.impersonating(account.identity());
        wait_for("the ClusterRoles to be loaded", || anybody.get_raw("/apis").ok())?;
        let mut journal = Journal::start(&account.kubeconfig)?;
        let states = sources_that_forbid().map(|source| journal.next(&source).unwrap());
        assert_eq!(states, ["failing"; 3]);
        Ok(journal)
    })?;
    cluster.start_api_server()?;
    for source in sources_that_forbid() {
        assert_eq!(journal.outcome(&source)?, "listed", "{source}");
    }
    Ok(())
}

#[test]
fn a_ready_server_does_not_speak_for_a_starting_one_behind_the_same_address() -> Result<()> {
    let cluster = cluster().signer_off().crds(&[Crd::OpenShiftMachine]).start()?;
    let account = chart_account(&cluster, None)?;
    let starting = FaultProxy::start(&cluster)?;
    starting.inflict(Trouble::Answer(403), Target::Everything);
    for _ in 0..5 {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let kubeconfig = cluster.kubeconfig_through(&account.kubeconfig, listener.local_addr()?)?;
        let mut journal = Journal::start(&kubeconfig)?;
        journal.runtime.spawn(balance(listener, [starting.address(), cluster.address()]));
        for source in sources_that_forbid() {
            assert_eq!(journal.outcome(&source)?, "listed", "{source}");
        }
    }
    Ok(())
}

/// Gives connections to the servers in turn.
async fn balance(listener: TcpListener, servers: [SocketAddr; 2]) -> Result<()> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    for server in servers.into_iter().cycle() {
        let mut client = listener.accept().await?.0;
        tokio::spawn(async move {
            let mut server = tokio::net::TcpStream::connect(server).await?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await
        });
    }
    Ok(())
}

#[test]
fn a_watch_that_cannot_carry_on_is_failing_until_its_new_list() -> Result<()> {
    // Without a cache in between, the watch meets etcd's compaction.
    let cluster = cluster().signer_off().api_server_flag("--watch-cache-sizes=nodes#0").start()?;
    let (account, proxy) = (chart_account(&cluster, None)?, FaultProxy::start(&cluster)?);
    let kubeconfig = cluster.kubeconfig_through(&account.kubeconfig, proxy.address())?;
    let mut journal = Journal::start(&kubeconfig)?;
    assert_eq!(journal.outcome(&Source::Nodes)?, "listed");
    wait_for("the watch", || {
        let is_open = |it: &Arc<Exchange>| it.is_watch() && it.has_succeeded();
        proxy.exchanges().iter().any(|it| it.path.ends_with("/nodes") && is_open(it)).then_some(())
    })?;
    proxy.inflict(Trouble::Stall, Target::Everything);
    proxy.cut();
    cluster.apply(Node::new("unseen"))?;
    cluster.compact_etcd()?;
    proxy.heal();
    assert_eq!(journal.next(&Source::Nodes)?, "failing");
    assert_eq!(journal.outcome(&Source::Nodes)?, "listed");
    Ok(())
}

#[test]
fn a_real_denial_is_logged_with_what_waits_and_the_missing_right() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    let account = chart_account(&cluster, None)?;
    cluster.delete_all(resource::ROLE_BINDINGS.within(NAMESPACE))?;
    let approver = binary().run(&account.kubeconfig).spawn()?;
    let line = approver.wait_log("every approval waits")?;
    assert!(line.contains("cannot list resource") && line.contains("configmaps"), "{line}");
    assert!(!approver.log().contains("not obeyed"));
    Ok(())
}

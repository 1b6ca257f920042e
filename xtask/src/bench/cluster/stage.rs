//! The cluster, its objects and the approver's account.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::{fs, thread};

use anyhow::{Context, Result, anyhow};
use node_approver_core::record;
use node_approver_sandbox::{
    Api, Approver, ApproverCommand, Cluster, Crd, Csr, Identity, Node, Port, ServiceAccount, Tool,
    check_interrupt, resource,
};
use serde_json::Value;

use super::audit::Window;
use crate::bench::fleet::Member;

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/helm/node-approver");
const WRITERS: usize = 16;

/// It dereferences to an admin's [`Api`].
pub struct Stage {
    cluster: Cluster,
    account: ServiceAccount,
    /// The approver's credentials, for the baselines.
    pub as_approver: Api,
    pub command: ApproverCommand,
    /// Nothing listens here, so handshakes with the Nodes are refused at once.
    kubelet_port: Port,
    /// Each Node and its UID.
    members: Vec<(Member, String)>,
    serial: AtomicU32,
}

/// A request with its key already made.
pub struct Prepared {
    pub name: String,
    requester: Identity,
    object: Value,
}

impl Stage {
    pub fn start(binary: &Path) -> Result<Self> {
        let cluster = Cluster::builder()
            .crds(&[Crd::OpenShiftMachine])
            .audit_log()
            .api_server_flag(&format!("--delete-collection-workers={WRITERS}"))
            .start()?;
        cluster.create_namespace("openshift-config-managed")?;
        cluster.apply_yaml(&Tool::Helm.run(&[
            "template",
            "node-approver",
            CHART,
            "--namespace",
            Cluster::NAMESPACE,
            "--set=openshift=true",
            "--set=hostNetwork=false",
            "--show-only=templates/rbac.yaml",
            "--show-only=templates/rbac-openshift.yaml",
            "--show-only=templates/rbac-inventories.yaml",
        ])?)?;
        let account = cluster.service_account(Cluster::NAMESPACE, "node-approver")?;
        Ok(Self {
            as_approver: cluster.with_token(&fs::read_to_string(&account.token_file)?),
            command: Approver::command(binary).run(&account.kubeconfig),
            cluster,
            account,
            kubelet_port: Port::reserve()?,
            members: Vec::new(),
            serial: AtomicU32::new(0),
        })
    }

    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.cluster.admin_kubeconfig()
    }

    pub fn nodes(&self) -> u32 {
        self.members.len() as u32
    }

    pub fn node(&self, member: &Member) -> Node {
        member.node().port(self.kubelet_port.address().port())
    }

    pub fn grow_to(&mut self, nodes: u32) -> Result<()> {
        let numbers = Vec::from_iter(self.nodes()..nodes);
        let added = in_parallel(&numbers, |&number| {
            let member = Member::new(number);
            self.apply(member.machine())?;
            let node = self.create(self.node(&member))?;
            let uid = node.pointer("/metadata/uid").and_then(Value::as_str);
            Ok((member, uid.context("the Node has no UID")?.to_owned()))
        })?;
        self.members.extend(added);
        Ok(())
    }

    pub fn store_records(&self) -> Result<()> {
        self.delete_records()?;
        in_parallel(&self.members, |(member, uid)| self.create(member.record(uid)?).map(drop))?;
        Ok(())
    }

    pub fn delete_records(&self) -> Result<()> {
        let maps = resource::CONFIG_MAPS.within(Cluster::NAMESPACE).path();
        self.request("DELETE", &format!("{maps}?labelSelector={}", record::LABEL), None).map(drop)
    }

    /// A number that no earlier call gave.
    pub fn serial(&self) -> u32 {
        self.serial.fetch_add(1, Relaxed)
    }

    /// The nodes take turns, so that consecutive requests are for different ones.
    pub fn next_member(&self) -> Member {
        Member::new(self.serial() % self.nodes())
    }

    pub fn prepare(&self, request: Csr) -> Result<Prepared> {
        let name = format!("csr-{:016x}", fastrand::u64(..));
        let requester = request.requester().clone();
        Ok(Prepared { object: request.named(&name).object()?, name, requester })
    }

    pub fn submit(&self, request: &Prepared) -> Result<()> {
        let api = self.impersonating(request.requester.clone());
        api.request("POST", &resource::CSRS.path(), Some(&request.object)).map(drop)
    }

    /// The approver's requests from now on.
    pub fn audit_window(&self) -> Result<Window> {
        Window::open(self.cluster.audit_log(), self.account.identity().user)
    }
}

impl Deref for Stage {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.cluster
    }
}

/// Shares the items out among 16 writers. The results come in no particular order.
pub fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let next = AtomicUsize::new(0);
    let writer = || -> Result<Vec<R>> {
        let mine = std::iter::from_fn(|| items.get(next.fetch_add(1, Relaxed)));
        mine.map(|item| check_interrupt().and_then(|()| work(item))).collect()
    };
    thread::scope(|scope| {
        let mut results = Vec::new();
        for writer in [(); WRITERS].map(|()| scope.spawn(writer)) {
            results.extend(writer.join().map_err(|_| anyhow!("a writer panicked"))??);
        }
        Ok(results)
    })
}

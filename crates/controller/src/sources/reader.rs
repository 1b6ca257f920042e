//! Live reads of single objects, and the clusters they come from.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use node_approver_api::{Api, ApiError, ConnectError, Connection, Discovery, Resource};
use node_approver_core::model::{Host, Inventory};
use tokio::sync::{Mutex, watch};

use crate::objects::{self, DecodeError};

const DEADLINE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Connect(#[from] ConnectError),
}

/// Reads an object as it is now, past every cache, in one request.
#[derive(Clone)]
pub struct Reader(Arc<Shared>);

struct Shared {
    home: Discovery,
    /// In a fleet, the cluster that `kubeconfig: in-cluster` stands for.
    management: Option<Discovery>,
    is_fast: watch::Receiver<bool>,
    /// The other clusters that hold inventories, by kubeconfig.
    others: Mutex<HashMap<PathBuf, Discovery>>,
    /// The version at which each inventory was last found.
    served: Mutex<HashMap<Inventory, Resource>>,
}

impl Reader {
    pub(super) fn new(
        api: Api,
        management: Option<Discovery>,
        is_fast: watch::Receiver<bool>,
    ) -> Self {
        let (home, (others, served)) = (Discovery::new(api, is_fast.clone()), Default::default());
        Self(Arc::new(Shared { home, management, is_fast, others, served }))
    }

    pub fn api(&self) -> &Api {
        self.0.home.api()
    }

    /// `host` as it is now; `None` if it is gone or has left the inventory's scope.
    pub(crate) async fn host(
        &self,
        inventory: &Inventory,
        host: &Host,
    ) -> Result<Option<Host>, ReadError> {
        let cluster = self.cluster_of(inventory).await?;
        let known = self.0.served.lock().await.get(inventory).cloned();
        let resource = match known {
            Some(resource) => Some(resource),
            None => self.discover(&cluster, inventory).await?,
        };
        let Some(resource) = resource else { return Ok(None) };
        let path = resource.object(host.namespace.as_deref(), &host.name);
        let decode = |json: &[u8]| objects::inventory::host(inventory, json);
        let found = read(cluster.api(), &path, decode).await?;
        if found.is_none() {
            // The API version may have been retired. In a fleet, no watch updates this cache.
            self.0.served.lock().await.remove(inventory);
        }
        Ok(found.flatten())
    }

    pub(super) fn home(&self) -> &Discovery {
        &self.0.home
    }

    pub(super) async fn cluster_of(
        &self,
        inventory: &Inventory,
    ) -> Result<Discovery, ConnectError> {
        let Some(path) = &inventory.kubeconfig else { return Ok(self.home().clone()) };
        if let Some(management) = self.0.management.as_ref().filter(|_| is_in_cluster(inventory)) {
            return Ok(management.clone());
        }
        let mut others = self.0.others.lock().await;
        if let Some(cluster) = others.get(path) {
            return Ok(cluster.clone());
        }
        let kubeconfig = Some(path.clone()).filter(|_| !is_in_cluster(inventory));
        let api =
            Api::connect(Connection { kubeconfig, context: None }, Default::default()).await?;
        let cluster = Discovery::new(api, self.0.is_fast.clone());
        others.insert(path.clone(), cluster.clone());
        Ok(cluster)
    }

    pub(super) async fn discover(
        &self,
        cluster: &Discovery,
        inventory: &Inventory,
    ) -> Result<Option<Resource>, ApiError> {
        let (api, version) = (inventory.api, inventory.version.as_deref());
        let found = cluster.find(api.group(), version, api.resource()).await?;
        if let Some(resource) = &found {
            self.0.served.lock().await.insert(inventory.clone(), resource.clone());
        }
        Ok(found)
    }
}

/// Whether an inventory has `kubeconfig: in-cluster`: it is in the cluster that we run in, while the
/// nodes belong to another.
pub(super) fn is_in_cluster(inventory: &Inventory) -> bool {
    inventory.kubeconfig.as_ref().is_some_and(|path| path.as_os_str().is_empty())
}

/// An object that does not decode is an error: it must never pass for an absent one.
pub(crate) async fn read<T>(
    api: &Api,
    path: &str,
    decode: impl Fn(&[u8]) -> Result<T, DecodeError>,
) -> Result<Option<T>, ApiError> {
    let json = api.get_optional(path, DEADLINE).await?;
    json.map(|json| decode(&json)).transpose().map_err(|error| api.malformed(error))
}

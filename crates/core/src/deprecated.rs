//! Released items that have a successor. Nothing of ours uses them.

#![expect(deprecated, reason = "they refer to each other")]

use crate::engine::{CsrId, Decision, Engine, PendingCsr};
use crate::facts::Facts;
use crate::model::{HostApi, Source, Update};
use crate::name::Name;
use crate::settings::{Configuration, Confirmations, Settings};
use crate::trust::{self, Evidence, Liveness, Operator};
use std::sync::Arc;

use jiff::Timestamp;

#[deprecated(note = "now Liveness")]
pub type Pulse = Liveness;

/// Facts go in, and the verdicts they change come out.
pub mod docket {
    use crate::engine;
    #[doc(inline)]
    pub use crate::engine::{Backlog, Decision, SignerState, Unissued};

    #[deprecated(note = "now Engine")]
    pub type Docket = engine::Engine;
    #[deprecated(note = "now PendingCsr")]
    pub type Case = engine::PendingCsr;
    #[deprecated(note = "now CsrId")]
    pub type CaseId = engine::CsrId;
    #[deprecated(note = "now SIGNER_TIMEOUT")]
    pub const SIGNER_PATIENCE: jiff::SignedDuration = engine::SIGNER_TIMEOUT;
}

impl Engine {
    #[deprecated(note = "now start")]
    pub fn new(settings: Arc<Settings>, started: Timestamp) -> Self {
        let mut engine = Self::start(Configuration::default(), started);
        engine.configure(settings);
        // Its caller may feed just the sources of that release, and nothing may wait for the others.
        for source in Source::ALWAYS.iter().filter(|source| !Source::FIXED.contains(source)) {
            engine.apply(Update::Absent(source.clone()), started);
        }
        engine
    }

    #[deprecated(note = "now reconfigure and set_operator")]
    pub fn configure(&mut self, settings: Arc<Settings>) {
        let Confirmations { only_nodes, locked_out, names } = settings.policy.confirmations.clone();
        self.set_operator(Operator { only_nodes, locked_out, names, ..Operator::default() });
        self.reconfigure(settings.into());
    }

    #[deprecated(note = "now approve")]
    pub fn claim(&mut self, id: CsrId, now: Timestamp) -> Decision {
        self.approve(id, now).0
    }

    #[deprecated(note = "now pending")]
    pub fn case(&self, id: CsrId) -> Option<&PendingCsr> {
        self.pending(id)
    }

    #[deprecated(note = "now pending_named")]
    pub fn case_named(&self, name: &str) -> Option<&PendingCsr> {
        self.pending_named(name)
    }

    #[deprecated(note = "now all_pending")]
    pub fn cases(&self) -> impl ExactSizeIterator<Item = &PendingCsr> {
        self.all_pending()
    }
}

impl Facts {
    #[deprecated(note = "it knows nothing of the configured ranges")]
    pub fn is_service_name(&self, name: &Name) -> bool {
        let (config, operator) = Default::default();
        trust::service_name(&Evidence::new(self, &config, &operator, self.started), name).is_some()
    }
}

impl Source {
    #[deprecated(note = "now ALWAYS, which may grow")]
    pub const FIXED: [Self; 10] = [
        Self::Requests,
        Self::Nodes,
        Self::Records,
        Self::HostSubnets,
        Self::EgressIps,
        Self::ServiceCidrs,
        Self::KubernetesService,
        Self::Network,
        Self::ApiServer,
        Self::KubeletCa,
    ];
}

impl HostApi {
    #[deprecated(note = "now APIS, which may grow")]
    pub const INVENTORIES: [Self; 6] = [
        Self::OpenShift,
        Self::ClusterApi,
        Self::Kubermatic,
        Self::Gardener,
        Self::BareMetalHost,
        Self::NodeClaim,
    ];
}

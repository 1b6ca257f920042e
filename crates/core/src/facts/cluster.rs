//! The facts that concern every request, such as how far each source can be relied on. A change to
//! them wakes all, so nobody notes reading them.

use std::collections::BTreeMap;
use std::sync::Arc;

use ipnet::IpNet;
use jiff::Timestamp;
use node_approver_types::{CaBundle, KeyId, Lifetime, Name};

use super::index::Table;
use crate::config::PatternIndex;
use crate::quarantine::Quarantine;
use crate::{Object, ObjectKey, Provides, Source, SourceStatus};

pub(super) type List = Vec<(ObjectKey, Object)>;

#[derive(Debug, Clone, Default)]
pub struct ClusterWide {
    /// When the approver started.
    pub(crate) started: Timestamp,
    pub skippable: Skippable,
    pub sources: BTreeMap<Source, SourceState>,
    /// Lists under way. Each replaces its source's objects at once when it completes.
    pub(super) lists: BTreeMap<Source, List>,
    /// Quarantines, service ranges, the API server's names, the CAs and the gate.
    pub(crate) objects: Table,
    /// The keys of the CAs by which a proof may name this cluster.
    pub(crate) identity: Vec<KeyId>,
    /// Of the `nodes` of the configuration's rules.
    pub(crate) rules: PatternIndex,
}

impl ClusterWide {
    pub fn is_listed(&self, source: &Source) -> bool {
        self.sources.get(source).is_some_and(|state| state.listed)
    }

    pub(crate) fn is_being_listed(&self, source: &Source) -> bool {
        self.lists.contains_key(source)
    }

    pub(crate) fn check_listed(&self, source: Source) -> Result<(), Source> {
        if self.is_listed(&source) { Ok(()) } else { Err(source) }
    }

    /// Fails with the first source of such facts that has not been read yet, and must be waited for.
    pub(crate) fn check_known(&self, wanted: &[Provides]) -> Result<(), Source> {
        self.check(|source, state| wanted.contains(&source.provides()) && state.is_unknown())
    }

    /// As [`Self::check_known`], and also if its watch is broken or it is being listed again.
    pub(crate) fn check_current(&self, wanted: &[Provides]) -> Result<(), Source> {
        self.check(|source, _| wanted.contains(&source.provides()) && self.is_outdated(source))
    }

    /// Fails while requests or Nodes are being listed afresh, since our facts may then be far behind.
    pub(crate) fn check_no_list(&self) -> Result<(), Source> {
        self.check(|source, _| Source::ESSENTIAL.contains(source) && self.is_being_listed(source))
    }

    fn check(&self, fails: impl Fn(&Source, &SourceState) -> bool) -> Result<(), Source> {
        let failed = self.sources.iter().find(|(source, state)| fails(source, state));
        failed.map_or(Ok(()), |(source, _)| Err(source.clone()))
    }

    pub(crate) fn is_outdated(&self, source: &Source) -> bool {
        let Some(state) = self.sources.get(source) else { return false };
        let is_failing = matches!(state.status, SourceStatus::Failing(_));
        state.is_unknown() || is_failing || (self.is_being_listed(source) && !state.is_skipped())
    }

    /// When this changes, every request must be decided again.
    pub(super) fn as_verdicts_see(&self, source: &Source) -> Option<[bool; 3]> {
        let state = self.sources.get(source)?;
        let can_forbid = !Skippable::Grants.covers(source) || *source == Source::Nodes;
        Some([state.listed, state.is_skipped(), can_forbid && self.is_outdated(source)])
    }

    pub(crate) fn set_status(&mut self, source: &Source, status: SourceStatus, listed: bool) {
        let Some(state) = self.sources.get_mut(source) else { return };
        // A source that we may not read stays skipped through an outage.
        if !(state.is_skipped() && matches!(status, SourceStatus::Failing(_))) {
            *state = SourceState { listed: state.listed || listed, status };
        }
    }

    /// Whether Kubernetes' own approver has to leave requests to us.
    pub fn has_gate(&self) -> bool {
        self.objects.providing(Provides::Gate).next().is_some()
    }

    /// Also those that were lifted.
    pub fn quarantines(&self) -> impl Iterator<Item = &Quarantine> {
        self.objects.providing(Provides::Quarantines).filter_map(Object::as_quarantine)
    }

    pub fn kubelet_ca(&self) -> Option<&Arc<CaBundle>> {
        self.objects.providing(Provides::KubeletCa).find_map(Object::as_bundle)
    }

    pub(crate) fn client_ca(&self) -> Option<&Arc<CaBundle>> {
        self.objects.providing(Provides::ClientCa).find_map(Object::as_bundle)
    }

    pub fn api_server_certificate(&self) -> Option<Lifetime> {
        self.objects.providing(Provides::ApiServerNames).find_map(|object| match object {
            Object::ApiServerCertificate(lifetime) => *lifetime,
            _ => None,
        })
    }

    pub fn api_server_names(&self) -> &[Name] {
        let mut objects = self.objects.providing(Provides::ApiServerNames);
        let names = objects.find(|object| matches!(object, Object::ApiServerNames(_)));
        if let Some(Object::ApiServerNames(names)) = names { names } else { &[] }
    }

    pub(crate) fn service_ranges(&self) -> impl Iterator<Item = &IpNet> + Clone {
        self.objects.providing(Provides::ServiceRanges).flat_map(Object::service_ranges)
    }

    /// The kubelet CA counts too, since a dump or an admin's kubeconfig may show no other that a node knows.
    pub(super) fn update_identity(&mut self) {
        let own = self.objects.providing(Provides::ApiServerNames).flat_map(Object::api_server_cas);
        let kubelets = self.kubelet_ca().into_iter().flat_map(|bundle| &bundle.authorities);
        let kubelets = kubelets.filter_map(|ca| KeyId::of_certificate(&ca.der));
        self.identity = own.copied().chain(kubelets).collect();
    }
}

/// Which sources are done without when they may not be read. For any other, requests wait.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Skippable {
    /// Those that can only help a request.
    #[default]
    Grants,
    /// Also those that the roles of the programs we replace do not cover. No quarantine can exist there.
    UnderDropIn,
    /// For a command that approves nothing, and shows what it can.
    All,
}

impl Skippable {
    pub fn covers(self, source: &Source) -> bool {
        use Provides::{Hosts, Quarantines, Records, ServiceRanges, Tokens};
        match (self, source.provides()) {
            (Self::UnderDropIn, Hosts | Tokens) => *source == Source::DeclaredHosts,
            (Self::Grants, Hosts | Tokens | Quarantines | Records | ServiceRanges) => false,
            _ => true,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SourceState {
    /// It has had a full list, which stands until the next.
    pub listed: bool,
    pub status: SourceStatus,
}

impl SourceState {
    /// Whether what it holds is yet to be learned, and worth waiting for.
    pub fn is_unknown(&self) -> bool {
        !self.listed && !self.is_skipped()
    }

    pub fn is_skipped(&self) -> bool {
        matches!(self.status, SourceStatus::Skipped(_))
    }
}

//! Guesses, from the rest of the cluster, at what has happened to a machine whose request is held.

use std::collections::BTreeSet;

use node_approver_core::model::Kind;
use node_approver_core::reason::Reason;
use node_approver_types::name::{Name, NodeName};

use super::control_plane::APPROVER_TIMEOUT;
use super::machines::{lacks_link, replaced};
use super::{ClusterView, RequestVerdict};
use crate::reason::{is_open, last_asked, open_window};

impl ClusterView<'_> {
    pub(super) fn likely_cause(&self, pending: RequestVerdict) -> Option<String> {
        (self.hostname_changed(pending).or_else(|| self.hostname_unset(pending)))
            .or_else(|| self.machine_replaced(pending))
            .or_else(|| self.node_deleted(pending))
    }

    /// A machine whose hostname has gained or lost its domain looks like an unknown host.
    pub(super) fn hostname_changed(&self, (_, verdict): RequestVerdict) -> Option<String> {
        let Some(Reason::NoHost { node, .. }) = verdict.reasons.first() else { return None };
        let silent = self.cache.silent_nodes.get_or_init(|| {
            let nodes = self.engine.facts().nodes().filter(|it| self.is_silent(it));
            let names = BTreeSet::from_iter(nodes.map(|it| it.name.clone()));
            names.into_iter().map(|it| (it.first_label().to_owned(), it)).collect()
        });
        let former = silent.get(node.first_label())?;
        Some(format!(
            "Node {former} is silent. If this is that machine, its hostname has changed: set it back, or \
             give its kubelet --hostname-override={former}."
        ))
    }

    /// A machine that got no hostname asks under its image's default, while its Machine gets no
    /// request.
    fn hostname_unset(&self, (request, verdict): RequestVerdict) -> Option<String> {
        let Some(Reason::NoHost { .. }) = verdict.reasons.first() else { return None };
        let facts = self.engine.facts();
        let awaited = self.cache.unclaimed_machine.get_or_init(|| {
            let is_heard_of = |name: NodeName| {
                facts.node(&name).is_some()
                    || self.requests.is_in_flight(&name, Kind::Client)
                    || self.requests.is_unregistered(&name)
            };
            let hosts =
                facts.hosts().filter(|host| lacks_link(host) && !host.node_names.is_empty());
            let unheard = hosts
                .filter(|it| !it.node_names.iter().filter_map(Name::to_node_name).any(is_heard_of));
            unheard.max_by_key(|host| (host.created, &host.name)).cloned()
        });
        let host = awaited.as_ref().filter(|host| host.created <= Some(request.created))?;
        Some(format!(
            "Nothing asks for {host}. If this is its machine, or another's like it, the hostname is \
             wrong: correct it, as with --hostname-override={}, and restart the kubelet.",
            host.node_names.first()?
        ))
    }

    /// A replacement machine should not be recovered: it would inherit the old Node and provider
    /// ID.
    fn machine_replaced(&self, (request, verdict): RequestVerdict) -> Option<String> {
        let Some(Reason::NodeLockedOut { node, .. }) = verdict.reasons.first() else { return None };
        let host = self.replacement_machine(node, self.observed.staleness)?;
        let window = (!is_open(self.engine, &host, request))
            .then(|| format!(", and {}", open_window(&host, last_asked(request))));
        let window = window.unwrap_or_default();
        Some(format!("{}{window}. It then needs no recovery.", replaced(&host, node)))
    }

    /// A kubelet whose Node was deleted keeps its client certificate, and keeps sending requests.
    fn node_deleted(&self, (request, _): RequestVerdict) -> Option<String> {
        let is_missing = self.is_node_missing(request.node.as_ref()?);
        let is_current = self.now.duration_since(request.created) > APPROVER_TIMEOUT
            && request.abandoned_at().is_none_or(|at| self.now < at);
        (is_missing && is_current && request.kind == Kind::Serving && request.is_from_its_node()).then(|| {
            "It has no Node: if that was deleted, restart its kubelet, which creates one only when it starts."
                .to_owned()
        })
    }
}

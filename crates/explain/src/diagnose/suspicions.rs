//! What the rest of the cluster suggests has happened to a machine. A remedy begins with that.

use std::collections::BTreeSet;

use node_approver_core::model::Kind;
use node_approver_core::reason::Reason;
use node_approver_types::name::{Name, NodeName};

use super::control_plane::APPROVER_TIMEOUT;
use super::machines::{lacks_link, replaced};
use super::{ClusterView, RequestVerdict};
use crate::reason;
use crate::reason::{last_asked, open_window};

impl ClusterView<'_> {
    pub(super) fn suspicion(&self, decision: RequestVerdict) -> Option<String> {
        (self.renaming(decision).or_else(|| self.misnaming(decision)))
            .or_else(|| self.replacing(decision))
            .or_else(|| self.deletion(decision))
    }

    /// A machine that comes back with or without its domain looks like a stranger.
    pub(super) fn renaming(&self, (_, verdict): RequestVerdict) -> Option<String> {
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

    /// A machine that got no hostname asks under its image's, while its Machine waits.
    fn misnaming(&self, (request, verdict): RequestVerdict) -> Option<String> {
        let Some(Reason::NoHost { .. }) = verdict.reasons.first() else { return None };
        let (facts, pending) = (self.engine.facts(), &self.requests);
        let awaited = self.cache.unclaimed_machine.get_or_init(|| {
            let is_heard_of = |name: NodeName| {
                facts.node(&name).is_some()
                    || pending.is_under_way(&name, Kind::Client)
                    || pending.is_unregistered(&name)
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

    /// `recover` would put the new machine under the old Node, with the old provider ID.
    fn replacing(&self, (request, verdict): RequestVerdict) -> Option<String> {
        let Some(Reason::NodeLockedOut { node, .. }) = verdict.reasons.first() else { return None };
        let host = self.successor(node, self.observed.staleness)?;
        let window = (!reason::is_open(self.engine, &host, request))
            .then(|| format!(", and {}", open_window(&host, last_asked(request))));
        Some(format!(
            "{}{}. It then needs no recovery.",
            replaced(&host, node),
            window.unwrap_or_default()
        ))
    }

    /// A kubelet that has lost its Node keeps its client certificate, and asks on.
    fn deletion(&self, (request, _): RequestVerdict) -> Option<String> {
        let facts = self.engine.facts();
        // A dump may have left the Nodes out.
        let is_missing = facts.nodes().len() > 0 && facts.node(request.node.as_ref()?).is_none();
        let is_current = self.now.duration_since(request.created) > APPROVER_TIMEOUT
            && request.abandoned_at().is_none_or(|at| self.now < at);
        (is_missing && is_current && request.kind == Kind::Serving && request.is_from_its_node()).then(|| {
            "It has no Node: if that was deleted, restart its kubelet, which creates one only when it starts."
                .to_owned()
        })
    }
}

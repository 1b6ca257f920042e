//! Nodes that ask again as soon as they are issued a certificate.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use node_approver_core::model::{Csr, CsrState, Kind};
use node_approver_core::request::kind_of;
use node_approver_types::certificate::{BACKDATING, Certificate, Lifetime, NODE_USER_PREFIX};
use node_approver_types::name::{Name, NodeName};

/// A kubelet that starts may ask twice. One that cannot keep a certificate gets here in 14 s.
pub(crate) const REPEATS: usize = 4;
/// It pauses for 32 s at most, so this leaves room for a slow signer.
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_secs(120);
/// Client requests can name any number of nodes.
const MAX_ENTRIES: usize = 40_000;

#[derive(Debug, Clone)]
struct Issue {
    asked: Timestamp,
    lifetime: Lifetime,
    names: Vec<Name>,
}

impl Issue {
    /// Whether a kubelet that had kept this certificate would not have asked at `time`.
    fn is_repeated_at(&self, time: Timestamp) -> bool {
        let since = time.duration_since(self.lifetime.not_before) - BACKDATING;
        !since.is_negative() && since <= LONGEST_PAUSE && !self.lifetime.is_due(time)
    }
}

/// The last few of each node, the newest last.
#[derive(Debug, Clone, Default)]
pub(crate) struct Issues(HashMap<(NodeName, Kind), Vec<Issue>>);

impl Issues {
    pub(super) fn note(&mut self, csr: &Csr) -> Option<()> {
        let CsrState::Approved { certificate: Some(pem), .. } = &csr.state else { return None };
        let (kind, certificate, asked) = (kind_of(csr)?, Certificate::from_pem(pem)?, csr.created);
        let node = certificate.node().filter(|_| self.0.len() < MAX_ENTRIES)?;
        if kind == Kind::Serving
            && csr.username.strip_prefix(NODE_USER_PREFIX) != Some(node.as_str())
        {
            return None;
        }
        let issues = self.0.entry((node, kind)).or_default();
        if let Err(at) = issues.binary_search_by_key(&asked, |issue| issue.asked) {
            let (lifetime, names) = (certificate.lifetime(), certificate.names);
            issues.insert(at, Issue { asked, lifetime, names });
            issues.drain(..issues.len().saturating_sub(REPEATS));
        }
        Some(())
    }

    /// When the first of its last [`REPEATS`] like certificates was asked for, if the node needed
    /// none but the first and is still at it. `in_use` is one of its own that its kubelet presents.
    pub(crate) fn repeats(
        &self,
        node: &NodeName,
        kind: Kind,
        in_use: Option<&Certificate>,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let issues = self.0.get(&(node.clone(), kind))?;
        let [first, .., last] = <&[Issue; REPEATS]>::try_from(issues.as_slice()).ok()?;
        let mut pairs = issues.iter().zip(issues.iter().skip(1));
        let is_needless = pairs.all(|(a, b)| a.names == b.names && a.is_repeated_at(b.asked));
        let is_recent = now.duration_since(last.asked) <= LONGEST_PAUSE;
        // It has kept the last, or has no cause to ask, and the requests are another program's.
        let is_content = in_use.is_some_and(|it| {
            let covers = last.names.iter().all(|name| it.names.contains(name));
            it.lifetime() >= last.lifetime || (covers && !it.lifetime().is_due(now))
        });
        (is_needless && is_recent && !is_content).then_some(first.asked)
    }
}

//! Nodes that ask again as soon as they are issued a certificate.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use node_approver_core::model::{Csr, CsrState, Kind};
use node_approver_core::request::kind_of;
use node_approver_types::certificate::{BACKDATING, Certificate, Lifetime, NODE_USER_PREFIX};
use node_approver_types::name::{Name, NodeName};

/// A kubelet that starts may ask twice. One that cannot keep a certificate asks 4 times in 14 s.
pub(crate) const REPEATS: usize = 4;
/// A kubelet pauses for at most 32 s between requests. The rest allows for a slow signer.
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_secs(120);
/// Bounds memory, since client requests can name any number of nodes.
const MAX_ENTRIES: usize = 40_000;

#[derive(Debug, Clone)]
struct Issuance {
    asked: Timestamp,
    lifetime: Lifetime,
    names: Vec<Name>,
}

impl Issuance {
    /// Whether a kubelet that had kept this certificate would not have asked at `time`.
    fn is_repeated_at(&self, time: Timestamp) -> bool {
        let since = time.duration_since(self.lifetime.not_before) - BACKDATING;
        !since.is_negative() && since <= LONGEST_PAUSE && !self.lifetime.is_due(time)
    }
}

/// Each node's last few certificates, the newest last.
#[derive(Debug, Clone, Default)]
pub(crate) struct Issuances(HashMap<(NodeName, Kind), Vec<Issuance>>);

impl Issuances {
    pub(super) fn note(&mut self, csr: &Csr) -> Option<()> {
        let CsrState::Approved { certificate: Some(pem), .. } = &csr.state else { return None };
        let (kind, certificate, asked) = (kind_of(csr)?, Certificate::from_pem(pem)?, csr.created);
        let node = certificate.node().filter(|_| self.0.len() < MAX_ENTRIES)?;
        if kind == Kind::Serving
            && csr.username.strip_prefix(NODE_USER_PREFIX) != Some(node.as_str())
        {
            return None;
        }
        let issuances = self.0.entry((node, kind)).or_default();
        if let Err(at) = issuances.binary_search_by_key(&asked, |issuance| issuance.asked) {
            let (lifetime, names) = (certificate.lifetime(), certificate.names);
            issuances.insert(at, Issuance { asked, lifetime, names });
            issuances.drain(..issuances.len().saturating_sub(REPEATS));
        }
        Some(())
    }

    /// Whether the node keeps asking for certificates that it does not need, and if so, since when.
    /// `in_use` is the certificate that its kubelet presents, if that is the node's own.
    pub(crate) fn repeats(
        &self,
        node: &NodeName,
        kind: Kind,
        in_use: Option<&Certificate>,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let issuances = self.0.get(&(node.clone(), kind))?;
        let [first, .., last] = <&[Issuance; REPEATS]>::try_from(issuances.as_slice()).ok()?;
        let mut pairs = issuances.iter().zip(issuances.iter().skip(1));
        let is_needless = pairs.all(|(a, b)| a.names == b.names && a.is_repeated_at(b.asked));
        let is_recent = now.duration_since(last.asked) <= LONGEST_PAUSE;
        // If the kubelet presents the last certificate, or one as good, another program is asking.
        let is_content = in_use.is_some_and(|it| {
            let covers = last.names.iter().all(|name| it.names.contains(name));
            it.lifetime() >= last.lifetime || (covers && !it.lifetime().is_due(now))
        });
        (is_needless && is_recent && !is_content).then_some(first.asked)
    }
}

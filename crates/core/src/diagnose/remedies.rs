//! All that it takes to release a request, as far as only a command can tell.

use super::{Examiner, Judged};
use crate::model::{Kind, Provides};
use crate::reason::{Code, Reason, RecoveryObstacle, open_window};
use crate::text::{escaped, list, time};
use crate::verdict::{Outcome, Verdict};

const REMEDIES_JOINED: usize = 3;

/// The first reason that the approver has written on a request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Said {
    pub code: Code,
    /// It begins with the code.
    pub reason: String,
    pub remedy: String,
}

impl Examiner<'_> {
    /// The remedies of all its reasons, and what [`Self::further_steps`] adds.
    pub fn remedy(&self, judged @ (request, verdict): Judged) -> String {
        let mut steps: Vec<String> = Vec::new();
        for (_, remedy) in self.engine.remedies(request, verdict) {
            if steps.len() == REMEDIES_JOINED {
                break;
            } else if !steps.contains(&remedy) {
                steps.push(remedy);
            }
        }
        [steps, self.further_steps(judged)].concat().join(" ")
    }

    /// What depends on who is alive just now, and so is in no annotation.
    pub fn further_steps(&self, (request, verdict): Judged) -> Vec<String> {
        let mut steps = Vec::from_iter(verdict.reasons.iter().filter_map(|reason| {
            let (rival, reopen) = match reason {
                Reason::Name { objection, .. } => (objection.rival()?, None),
                Reason::HostHasNode { host, node } => {
                    (node, Some(format!(", and {}", open_window(host, request.created))))
                }
                _ => return None,
            };
            Some(format!(
                "Node {rival} has been silent since {}: if its machine is gone for good, run `kubectl \
                 delete node {rival}`{}.",
                time(self.long_silent_since(rival)?),
                reopen.unwrap_or_default()
            ))
        }));
        steps.dedup();
        let is_sent = !request.name.is_empty();
        let needs_approver = !matches!(verdict.reasons.first(), Some(Reason::NodeLockedOut { .. }));
        if let Some(node) = &request.node
            && self.is_approver_gone
            && is_sent
            && needs_approver
            && matches!(verdict.outcome, Outcome::Hold | Outcome::Approve)
        {
            let can_be_named = |reason: &Reason| match reason {
                Reason::Name { objection, .. } => objection.can_be_confirmed(),
                other => matches!(other, Reason::NoHost { .. }),
            };
            let names = list(verdict.reasons.iter().filter_map(Reason::name), usize::MAX);
            let names = format!("={}", names.replace(' ', ""));
            let is_recovery =
                request.kind == Kind::Client && self.engine.facts().node(node).is_some();
            steps.push(match verdict.reasons.iter().all(can_be_named) && !is_recovery {
                true => format!(
                    "No approver runs: start it, or let this node through with `node-approver wait \
                     --approve {node}{}`.",
                    names.trim_end_matches('=')
                ),
                false => "No approver runs, so start that too.".to_owned(),
            });
        }
        steps
    }

    /// Whether the verdict rests on something that the approver has and we lack.
    pub fn is_blind(&self, verdict: &Verdict) -> bool {
        let mut sources = self.engine.facts().sources().iter();
        let lacks_hosts =
            sources.any(|(it, state)| it.provides() == Provides::Hosts && !state.listed);
        match verdict.reasons.first() {
            // A command leaves automatic recovery to the approver.
            Some(Reason::NodeLockedOut { obstacle: RecoveryObstacle::NotAutomatic, .. }) => {
                self.engine.settings().policy.recovery.automatic
            }
            Some(Reason::NodeLockedOut {
                obstacle: RecoveryObstacle::SourceUnknown(_), ..
            }) => true,
            Some(Reason::NodeLockedOut { .. } | Reason::NodeExists { .. }) => false,
            _ => verdict.outcome == Outcome::Hold && lacks_hosts,
        }
    }

    /// The approver's reason, if it is not ours. An asker cannot know the UID that ends it.
    pub fn approver_says(&self, (request, verdict): Judged) -> Option<Said> {
        let pending = self.engine.pending_named(&request.name)?;
        let text = pending.published_reason.as_ref()?;
        let mut lines = text.strip_suffix(&format!("(request {})", pending.uid))?.lines();
        let (reason, remedy) = (lines.next()?, lines.next()?.strip_prefix("Remedy: ")?);
        let code =
            *Code::ALL.iter().find(|code| reason.split(':').next() == Some(code.as_str()))?;
        let is_news = verdict.reasons.first().is_none_or(|ours| ours.code() != code);
        (is_news || self.is_blind(verdict)).then(|| Said {
            code,
            reason: escaped(reason.trim_end_matches('.')),
            remedy: escaped(remedy),
        })
    }
}

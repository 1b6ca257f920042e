//! Released items that have a successor. Nothing of ours uses them.

#![expect(deprecated, reason = "they refer to each other")]

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use node_approver_core::engine::Engine;
use node_approver_core::model::Kind;
use node_approver_core::name::NodeName;
use node_approver_core::reason::Code;
use node_approver_core::settings::Settings;
use node_approver_core::verdict::Outcome;

use crate::controller::{Controller, Operation, Report, WriteMode};
use crate::sources::Sources;

#[deprecated(note = "now Timeout")]
pub type Patience = crate::api::Timeout;

#[deprecated(note = "now WriteMode")]
pub type Duties = WriteMode;

#[deprecated(note = "now approvers")]
pub mod surroundings {
    #[doc(inline)]
    pub use crate::approvers::{auto_approve_binding, auto_approve_bindings, lease, presence};
}

#[deprecated(note = "now Report")]
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Happening {
    Objected { kind: Kind, outcome: Outcome, code: Code },
    Approved { kind: Kind, node: Option<NodeName>, grounds: String, took: SignedDuration },
    WriteFailed { operation: Operation, cause: String, is_forbidden: bool },
}

impl Controller {
    #[deprecated(note = "now reports")]
    pub fn happenings(&mut self) -> impl Iterator<Item = Happening> + use<> {
        self.reports().filter_map(|report| {
            Some(match report {
                Report::Compared { .. } | Report::Audited(_) | Report::SetAside(_) => return None,
                Report::WriteFailed { operation, cause, is_forbidden } => {
                    Happening::WriteFailed { operation, cause, is_forbidden }
                }
                Report::Decided(event) => {
                    let (kind, node, verdict) =
                        (event.request.kind, &event.request.node, &event.verdict);
                    let (grounds, took) = (verdict.grounds(), event.waited(Timestamp::now()));
                    match verdict.reasons.first() {
                        Some(why) => {
                            Happening::Objected { kind, outcome: verdict.outcome, code: why.code() }
                        }
                        None => Happening::Approved { kind, node: node.clone(), grounds, took },
                    }
                }
            })
        })
    }

    #[deprecated(note = "now engine")]
    pub fn docket(&self) -> &Engine {
        self.engine()
    }

    #[deprecated(note = "now update")]
    pub fn configure(&mut self, settings: Arc<Settings>) {
        self.update(|engine| engine.configure(settings));
    }
}

impl Sources {
    #[deprecated(note = "now poll_fast")]
    pub fn set_hurry(&self, hurry: bool) {
        self.poll_fast(hurry);
    }
}

//! What a diagnosis needs of finished requests. The engine forgets those, so commands keep this.

mod rejections;
mod repeats;

use node_approver_core::model::{Csr, CsrState, Object, Source, Update};

pub use rejections::describe_condition;
pub(crate) use rejections::{Rejected, Rejection};
pub(crate) use repeats::REPEATS;

#[derive(Debug, Clone, Default)]
pub struct RequestLog {
    pub rejections: rejections::Rejections,
    pub(crate) issuances: repeats::Issuances,
}

impl RequestLog {
    /// Give it every update that the engine gets.
    pub fn apply(&mut self, update: &Update) {
        match update {
            Update::Listing(Source::Requests) => self.rejections = Default::default(),
            Update::Remove(Source::Requests, name) => self.rejections.remove(name),
            Update::Put(_, _, Object::Request(csr)) => match csr.state {
                CsrState::Denied(_) | CsrState::Failed(_) => self.rejections.note(csr),
                _ => drop(self.issuances.note(csr)),
            },
            _ => {}
        }
    }

    /// Takes a pending request whose content was removed from a dump.
    pub fn note_redacted(&mut self, csr: &Csr) {
        self.rejections.note(csr);
    }
}

//! Verdicts, findings and evidence as text and as JSON.

pub mod diagnosis;
pub mod json;
pub mod lineage;
pub mod lockout;
mod page;
pub mod progress;
pub mod verdicts;

pub use json::Format;
pub use page::{BAD, DOUBTFUL, GOOD, PLAIN, Page, STRONG};

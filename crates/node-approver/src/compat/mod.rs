//! The command lines of the programs that node-approver can stand in for, and what they come to.
//!
//! Each is translated into process options and a configuration in our own format. Nothing past
//! this module knows under which name the program was started.

mod flags;
mod go_regex;
pub mod kubelet_csr_approver;
pub mod machine_approver;

use futures::stream::{self, StreamExt};
use serde_json::Value;

use crate::config::{ConfigError, Loaded, Reloads};
use crate::run::ProcessOptions;
pub use flags::Help;

pub struct Translation {
    pub options: ProcessOptions,
    pub log_level: tracing::Level,
    pub config: Loaded,
    pub reloads: Reloads,
}

/// A configuration that comes from flags alone, and so never changes.
fn fixed(text: &str) -> Result<(Loaded, Reloads), ConfigError> {
    Ok((Loaded::parse(text.as_bytes(), "the translated flags")?, stream::pending().boxed()))
}

/// The document as YAML, under a comment that says where it comes from.
pub(crate) fn configuration_text(program: &str, document: &Value) -> String {
    // JSON is YAML too.
    let body = serde_saphyr::to_string(document).unwrap_or_else(|_| document.to_string());
    format!("# Translated from the flags of {program}.\n{body}")
}

//! The command lines of the programs that node-approver can stand in for.
//!
//! Each is translated into process options and a configuration in our own format. Nothing past
//! this module knows under which name the program was started.

mod config_source;
mod flags;
mod go_regex;
pub mod kubelet_csr_approver;
pub mod machine_approver;

pub use config_source::Translation;
pub(crate) use config_source::configuration_text;
pub use flags::Help;

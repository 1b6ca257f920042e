//! The command lines of the programs that node-approver can stand in for.
//!
//! Each is translated into process options and a configuration in our own format. Nothing past
//! this module knows under which name the program was started.

mod flags;
mod go_regex;
pub mod kubelet_csr_approver;
pub mod machine_approver;

use std::path::PathBuf;

use futures::StreamExt;
use futures::stream::{self, BoxStream};

pub use flags::UsageError;

use self::machine_approver::Defaults;
use crate::config::{ConfigError, Loaded};
use crate::run::ProcessOptions;

#[derive(Debug)]
pub enum Invocation {
    /// `--help` or `--version`: print this and succeed.
    Print(String),
    Run(Box<Translation>),
}

#[derive(Debug)]
pub struct Translation {
    pub options: ProcessOptions,
    pub config: ConfigSource,
}

/// Makes the configuration, from flags and perhaps a file.
#[derive(Debug, Clone)]
pub struct ConfigSource(Source);

#[derive(Debug, Clone)]
enum Source {
    Flags(String),
    MachineApproverFile(PathBuf, Defaults),
}

impl ConfigSource {
    pub fn load(&self) -> Result<Loaded, ConfigError> {
        match &self.0 {
            Source::Flags(text) => Loaded::parse(text.as_bytes(), "the translated flags"),
            Source::MachineApproverFile(path, defaults) => defaults.load(path),
        }
    }

    /// Each new reading of the file. Without a file the stream stays silent.
    pub fn watch(&self, current: &Loaded) -> BoxStream<'static, Result<Loaded, ConfigError>> {
        match self.0.clone() {
            Source::Flags(_) => stream::pending().boxed(),
            Source::MachineApproverFile(path, defaults) => defaults.follow(path, current),
        }
    }
}

/// The document as YAML, under a comment that says where it comes from.
pub(crate) fn configuration_text(program: &str, document: &serde_json::Value) -> String {
    // JSON is YAML too.
    let body = serde_saphyr::to_string(document).unwrap_or_else(|_| document.to_string());
    format!("# Translated from the flags of {program}.\n{body}")
}

#[cfg(test)]
impl Invocation {
    fn translation(self) -> Translation {
        match self {
            Self::Run(translation) => *translation,
            Self::Print(text) => panic!("it only prints: {text}"),
        }
    }
}

//! What a command line comes to.

use super::config_source::ConfigSource;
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

#[cfg(test)]
impl Invocation {
    pub(super) fn translation(self) -> Translation {
        match self {
            Self::Run(translation) => *translation,
            Self::Print(text) => panic!("it only prints: {text}"),
        }
    }
}

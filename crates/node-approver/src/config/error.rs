use std::io;
use std::path::{Path, PathBuf};

/// Why a configuration cannot be used. It prints as one line that is safe for a terminal.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {cause}", origin.display())]
    Unreadable { origin: PathBuf, kind: io::ErrorKind, cause: String },
    #[error("{}: the configuration is larger than the limit of 16 MiB", origin.display())]
    TooLarge { origin: PathBuf },
    #[error("{}:{line}: {message}", origin.display())]
    Invalid { origin: PathBuf, line: usize, message: String },
}

impl ConfigError {
    pub(super) fn unreadable(origin: &Path, cause: &io::Error) -> Self {
        Self::Unreadable { origin: origin.into(), kind: cause.kind(), cause: cause.to_string() }
    }
}

/// What is wrong on a line, and how to put it right.
#[derive(Debug)]
pub(crate) struct Mistake {
    line: usize,
    message: String,
}

impl Mistake {
    pub(crate) fn new(line: usize, message: impl Into<String>) -> Self {
        Self { line, message: message.into() }
    }

    pub(crate) fn in_file(self, origin: &Path) -> ConfigError {
        ConfigError::Invalid { origin: origin.into(), line: self.line, message: self.message }
    }
}

/// The candidate that `word` is probably a misspelling of.
pub(crate) fn closest<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let letters = |text: &str| -> String {
        let kept = text.chars().filter(char::is_ascii_alphanumeric).take(64);
        kept.map(|letter| letter.to_ascii_lowercase()).collect()
    };
    let word = letters(word);
    candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&word, &letters(candidate)), candidate))
        .filter(|(likeness, _)| *likeness > 0.85)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// `did you mean b?`, or else `use a, b or c`.
pub(super) fn suggestion(word: &str, candidates: &[&str]) -> String {
    match (closest(word, candidates.iter().copied()), candidates) {
        (Some(candidate), _) => format!("did you mean {candidate}?"),
        (None, [others @ .., last]) if !others.is_empty() => {
            format!("use {} or {last}", others.join(", "))
        }
        (None, _) => format!("use {}", candidates.concat()),
    }
}

//! Reads objects out of `kubectl get` output and must-gathers, one object at a time.
//!
//! `files` finds the texts in folders and archives, `json` and `yaml` cut each into documents and
//! list items, and `objects` hands on those of a kind we use. [`updates()`] makes facts of them.

mod files;
mod header;
mod json;
mod kinds;
mod objects;
mod relevance;
#[cfg(test)]
mod tests;
mod transcode;
mod updates;
mod yaml;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{fmt, io};

use jiff::Timestamp;
use node_approver_types::text::escaped;

pub use kinds::Kind;

pub use updates::{Dump, updates};

const MAX_FILE_BYTES: u64 = 1 << 30;
/// Ten times what etcd stores.
const MAX_OBJECT_BYTES: usize = 16 << 20;
const MAX_DEPTH: usize = 128;
const MAX_PROBLEMS: usize = 1000;

const FILE_TOO_LARGE: &str = "the file is larger than the limit of 1 GiB";
const OBJECT_TOO_LARGE: &str = "an object is larger than the limit of 16 MiB";
const TOO_DEEP: &str = "the nesting is deeper than the limit of 128";

/// A path that was given cannot be opened at all.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {cause}", path.display())]
pub struct DumpError {
    path: PathBuf,
    cause: io::Error,
}

/// One object of a kind we use.
#[derive(Debug, Clone, Copy)]
pub struct Found<'a> {
    pub api_version: &'a str,
    pub kind: Kind,
    /// Empty if it has none.
    pub namespace: &'a str,
    pub name: &'a str,
    pub resource_version: &'a str,
    /// Always with `apiVersion` and `kind`. `managedFields` and a Node's images may be left out.
    pub json: &'a [u8],
    /// The file, or `archive/member`.
    pub origin: &'a str,
}

/// Takes each object. Its error says what is wrong with the object, and becomes a [`Problem`].
type Sink<'a> = dyn FnMut(Found) -> Result<(), String> + 'a;

/// A file or an object that is damaged, redacted or past a limit. It prints safely, as one line.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    pub origin: String,
    pub line: Option<usize>,
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&escaped(&self.origin))?;
        self.line.iter().try_for_each(|line| write!(f, ":{line}"))?;
        write!(f, ": {}", escaped(&self.message))
    }
}

/// What a reading found, apart from the objects.
#[derive(Debug, Default)]
pub struct Survey {
    pub problems: Vec<Problem>,
    /// The latest thing that the dump shows to have happened. Never a deadline or an expiry.
    pub newest: Option<Timestamp>,
    /// The kinds that it has an object or a typed list of.
    pub kinds: BTreeSet<Kind>,
}

impl Survey {
    fn report(&mut self, origin: &str, line: Option<usize>, message: impl Into<String>) {
        let message = match self.problems.len() {
            ..MAX_PROBLEMS => message.into(),
            MAX_PROBLEMS => "from here on, problems are not listed".to_owned(),
            _ => return,
        };
        self.problems.push(Problem { origin: origin.to_owned(), line, message });
    }
}

/// Streams the objects in files, folders and archives to `sink`. The path `-` is standard input.
pub fn read(
    paths: &[PathBuf],
    mut sink: impl FnMut(Found) -> Result<(), String>,
) -> Result<Survey, DumpError> {
    let mut walk = files::Walk::new(&mut sink);
    for path in paths {
        walk.given(path).map_err(|cause| DumpError { path: path.clone(), cause })?;
    }
    Ok(walk.survey)
}

//! The configuration file: from bytes to a checked `Config`, or to an error with a line, at the
//! start and whenever it changes.
//!
//! `schema` respells the file as the schema has it, and `checks` has serde make the core's `Config`
//! of that, and sees to what involves several keys.

mod checks;
pub(crate) mod draft;
mod field;
mod schema;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, future, stream};
use node_approver_api::{Api, Resource, Watcher};
use node_approver_core::Config;
use node_approver_types::{Stamp, read_head};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::yaml::{MAX_BYTES, Mistake};
pub(crate) use checks::{IN_CLUSTER, interpret};
pub(crate) use field::Field;
pub use schema::schema;
pub(crate) use schema::{boolean, document, with_defaults};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A changed file may be half written, so it is read only after this many polls without a change.
const QUIET_POLLS: u64 = 2;
/// A missing or empty file gets longer, since most ways of replacing a file begin like that.
const QUIET_POLLS_IF_BLANK: u64 = 6;

type Outcome = Result<Loaded, ConfigError>;
/// Each new reading of a configuration. It never ends.
pub(crate) type Reloads = BoxStream<'static, Outcome>;

/// Why a configuration cannot be used. It prints as one line that is safe for a terminal.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {cause}", origin.display())]
    Unreadable { origin: PathBuf, cause: String },
    #[error("{}: the configuration is larger than the limit of 16 MiB", origin.display())]
    TooLarge { origin: PathBuf },
    #[error("{}:{line}: {message}", origin.display())]
    Invalid { origin: PathBuf, line: usize, message: String },
}

pub(crate) fn unreadable(origin: impl Into<PathBuf>, cause: impl Display) -> ConfigError {
    ConfigError::Unreadable { origin: origin.into(), cause: cause.to_string() }
}

impl Mistake {
    pub(crate) fn in_file(self, origin: &Path) -> ConfigError {
        ConfigError::Invalid { origin: origin.into(), line: self.line, message: self.message }
    }
}

/// A configuration that has passed every check, and its text.
#[derive(Debug, Clone)]
pub struct Loaded {
    pub config: Config,
    pub text: Arc<str>,
}

impl Loaded {
    pub fn parse(bytes: &[u8], origin: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let origin = origin.as_ref();
        let text = decode(bytes, origin)?;
        let folder = origin.parent().unwrap_or(Path::new(""));
        let config = Field::root(&text).and_then(|file| interpret(&file, folder));
        Ok(Self { config: config.map_err(|mistake| mistake.in_file(origin))?, text: text.into() })
    }

    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        Self::parse(&read(path)?, path)
    }

    /// The keys that the text sets, in canonical spelling.
    pub(crate) fn canonical(&self) -> Value {
        Field::root(&self.text).and_then(|file| document(&file)).unwrap_or_default()
    }

    /// The hash of the text, as `sha256sum` prints it.
    pub(crate) fn sha256(&self) -> String {
        format!("{:x}", Sha256::digest(self.text.as_bytes()))
    }
}

/// What holds without a file.
impl Default for Loaded {
    fn default() -> Self {
        Self { config: Config::default(), text: "version: 1\n".into() }
    }
}

/// As an argument, `-` is standard input.
pub(crate) fn or_stdin(path: &Path) -> &Path {
    if path == Path::new("-") { Path::new("/dev/stdin") } else { path }
}

/// Stops just past the size limit, since a device or a pipe need not end.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>, ConfigError> {
    let read = || read_head(&mut File::open(path)?, MAX_BYTES as u64 + 1);
    read().map_err(|cause| unreadable(path, cause))
}

pub(crate) fn decode(bytes: &[u8], origin: &Path) -> Result<String, ConfigError> {
    if bytes.len() > MAX_BYTES {
        return Err(ConfigError::TooLarge { origin: origin.into() });
    }
    let text = node_approver_types::decode(bytes).map_err(|cause| unreadable(origin, cause))?;
    // Joined files can have a second byte-order mark. In a file of host keys it would hide the `#`
    // before a key that is commented out.
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// What `load` makes of the file now, and whenever that differs from the last outcome. `load` is
/// [`Loaded::load`] or a translation. Without a file, the defaults hold.
///
/// It polls the path and not an open file, so a mounted ConfigMap's symlink swap, an editor's
/// rename and a write in place all look the same.
pub(crate) fn follow(
    path: Option<PathBuf>,
    load: impl Fn(&Path) -> Outcome + Send + 'static,
) -> Result<(Loaded, Reloads), ConfigError> {
    let Some(path) = path else { return Ok((Loaded::default(), stream::pending().boxed())) };
    let first = load(&path)?;
    let poller = Poller { path, load, seen: None, quiet_polls: 0, last: Ok(first.text.clone()) };
    let polls = stream::unfold(poller, |mut poller| async move {
        tokio::time::sleep(POLL_INTERVAL).await;
        // A network file system can hang, and a large file takes a while.
        tokio::task::spawn_blocking(move || (poller.poll(), poller)).await.ok()
    });
    Ok((first, polls.filter_map(future::ready).boxed()))
}

struct Poller<L> {
    path: PathBuf,
    load: L,
    /// `None` at first: the file may have changed between the caller's read and our first look.
    seen: Option<Stamp>,
    quiet_polls: u64,
    last: Result<Arc<str>, ConfigError>,
}

impl<L: Fn(&Path) -> Outcome> Poller<L> {
    fn poll(&mut self) -> Option<Outcome> {
        let (stamp, metadata) = (Stamp::of(self.path.clone()), self.path.metadata());
        if metadata.as_ref().is_ok_and(|it| !it.is_file() && !it.is_dir()) {
            // A pipe or a device cannot be read twice.
            return None;
        }
        let is_quiet = self.seen.replace(stamp.clone()).is_some_and(|seen| seen == stamp);
        self.quiet_polls = if is_quiet { self.quiet_polls + 1 } else { 0 };
        let has_content = metadata.is_ok_and(|it| it.len() > 0);
        let needed = if has_content { QUIET_POLLS } else { QUIET_POLLS_IF_BLANK };
        let outcome = (self.quiet_polls == needed).then(|| (self.load)(&self.path))?;
        if stamp.is_stale() {
            // It must be read again, even if the next look finds it as it was.
            self.seen = None;
            return None;
        }
        // A failed read may work next time, with no change to the file.
        self.quiet_polls -= u64::from(matches!(outcome, Err(ConfigError::Unreadable { .. })));
        let summary = outcome.as_ref().map(|config| config.text.clone()).map_err(Clone::clone);
        (std::mem::replace(&mut self.last, summary) != self.last).then_some(outcome)
    }
}

/// For a static pod or a unit that stands in for the chart's pods, since neither can mount a
/// ConfigMap. It waits for a valid configuration: the defaults could admit whom that one would not.
pub async fn follow_config_map(api: Api, namespace: &str, name: &str) -> (Loaded, Reloads) {
    let named = Resource::CONFIG_MAPS.collection(Some(namespace)).named(name);
    let (origin, mut last) = (format!("ConfigMap {name}"), None);
    let readings = Watcher::new(api, named).follow(text_of).filter_map(move |reading| {
        let is_outage = last.is_some() && reading.as_ref().is_err_and(|it| it.is_transient());
        let text = reading.map_err(|error| error.to_string());
        let text = text.and_then(|text| text.ok_or("there is no such object".into()));
        let is_news = !is_outage && last.replace(text.clone()).as_ref() != Some(&text);
        let load =
            || Loaded::parse(text.map_err(|it| unreadable(&origin, it))?.as_bytes(), &origin);
        future::ready(is_news.then(load))
    });
    let mut readings = readings.boxed();
    loop {
        match readings.next().await {
            Some(Ok(config)) => return (config, readings),
            Some(Err(error)) => tracing::warn!("waiting for the release's configuration: {error}"),
            None => std::future::pending().await,
        }
    }
}

fn text_of(config_map: &[u8]) -> String {
    let object: Value = serde_json::from_slice(config_map).unwrap_or_default();
    object.pointer("/data/config.yaml").and_then(Value::as_str).unwrap_or_default().to_owned()
}

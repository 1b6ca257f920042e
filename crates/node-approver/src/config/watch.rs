//! Notices when the file changes.
//!
//! It polls the path and not an open file, so a mounted ConfigMap's symlink swap, an editor's
//! rename and a write in place all look the same.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::Stream;

use super::error::ConfigError;
use super::load::Loaded;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A changed file may be half written, so it is read only after this many polls without a change.
const QUIET_POLLS: u32 = 2;
/// A missing or empty file gets longer, since most ways of replacing a file begin like that.
const QUIET_POLLS_IF_BLANK: u32 = 6;

type Outcome = Result<Loaded, ConfigError>;

/// Yields what `load` makes of the file whenever that differs from the last outcome, the first of
/// which is `current`. `load` is [`Loaded::load`] or a translation. The stream never ends.
pub fn watch(
    path: PathBuf,
    current: Arc<str>,
    load: impl Fn(&Path) -> Outcome + Send + 'static,
) -> impl Stream<Item = Outcome> + Send + Unpin {
    let poller = Poller::new(path, current, load);
    Box::pin(futures::stream::unfold(poller, |mut poller| async move {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            // A network file system can hang, and a large file takes a while.
            let polled = tokio::task::spawn_blocking(move || (poller.poll(), poller)).await.ok()?;
            match polled {
                (Some(outcome), poller) => return Some((outcome, poller)),
                (None, same) => poller = same,
            }
        }
    }))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum FileState {
    /// The error's kind is kept, since "not found" can turn into "permission denied".
    Missing(ErrorKind),
    /// A pipe or a device, which cannot be read twice.
    Stream,
    File {
        identity: (u64, u64),
        size: u64,
        changed: (i64, i64),
    },
}

impl FileState {
    fn at(path: &Path) -> Self {
        match path.metadata() {
            Err(error) => Self::Missing(error.kind()),
            Ok(file) if !file.is_file() && !file.is_dir() => Self::Stream,
            Ok(file) => Self::File {
                identity: (file.dev(), file.ino()),
                size: file.size(),
                changed: (file.ctime(), file.ctime_nsec()),
            },
        }
    }
}

struct Poller<L> {
    path: PathBuf,
    load: L,
    seen: FileState,
    quiet_polls: u32,
    /// `None` at first: the file may have changed between the caller's read and our first look.
    loaded: Option<FileState>,
    last: Result<Arc<str>, ConfigError>,
}

impl<L: Fn(&Path) -> Outcome> Poller<L> {
    fn new(path: PathBuf, current: Arc<str>, load: L) -> Self {
        Self {
            path,
            load,
            seen: FileState::Stream,
            quiet_polls: 0,
            loaded: None,
            last: Ok(current),
        }
    }

    fn poll(&mut self) -> Option<Outcome> {
        let state = FileState::at(&self.path);
        self.quiet_polls = if state == self.seen { self.quiet_polls.saturating_add(1) } else { 0 };
        self.seen = state;
        let needed = match state {
            FileState::Stream => return None,
            FileState::Missing(_) | FileState::File { size: 0, .. } => QUIET_POLLS_IF_BLANK,
            FileState::File { .. } => QUIET_POLLS,
        };
        if self.quiet_polls < needed || self.loaded == Some(state) {
            return None;
        }
        let outcome = (self.load)(&self.path);
        if FileState::at(&self.path) != state {
            return None;
        }
        // A failed read may work next time, with no change to the file.
        self.loaded = (!matches!(outcome, Err(ConfigError::Unreadable { .. }))).then_some(state);
        let summary = outcome.as_ref().map(|config| config.text.clone()).map_err(Clone::clone);
        (summary != self.last).then(|| {
            self.last = summary;
            outcome
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use futures::StreamExt;

    use super::*;

    const FIRST: &str = "version: 1\n";
    const SECOND: &str = "version: 1\ndeny: true\n";

    fn polls(poller: &mut Poller<impl Fn(&Path) -> Outcome>, count: u32) -> Vec<Option<String>> {
        let outcomes = (0..count).filter_map(|_| poller.poll());
        outcomes.map(|outcome| outcome.ok().map(|config| config.text.to_string())).collect()
    }

    #[test]
    fn only_settled_changes_are_reported() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config.yaml");
        fs::write(&path, FIRST).unwrap();
        let poller = &mut Poller::new(path.clone(), FIRST.into(), Loaded::load);
        assert_eq!(polls(poller, 10), []);

        fs::remove_file(&path).unwrap();
        assert_eq!(polls(poller, QUIET_POLLS_IF_BLANK), [], "briefly missing");
        fs::write(&path, "version: 1\nde").unwrap();
        assert_eq!(polls(poller, QUIET_POLLS), [], "half written");
        fs::write(&path, SECOND).unwrap();
        assert_eq!(polls(poller, 10), [Some(SECOND.to_owned())]);
        fs::write(&path, SECOND).unwrap();
        assert_eq!(polls(poller, 10), [], "saved without a change");

        fs::remove_file(&path).unwrap();
        assert_eq!(polls(poller, 20), [None], "one error, however long it lasts");
        fs::write(&path, SECOND).unwrap();
        assert_eq!(polls(poller, 10), [Some(SECOND.to_owned())], "good again");
    }

    #[tokio::test]
    async fn a_mounted_config_map_is_followed() {
        let mount = tempfile::tempdir().unwrap();
        let publish = |generation: &str, text: &str| {
            fs::create_dir(mount.path().join(generation)).unwrap();
            fs::write(mount.path().join(generation).join("config.yaml"), text).unwrap();
            symlink(generation, mount.path().join("..data_tmp")).unwrap();
            fs::rename(mount.path().join("..data_tmp"), mount.path().join("..data")).unwrap();
        };
        publish("..1", FIRST);
        let path = mount.path().join("config.yaml");
        symlink("..data/config.yaml", &path).unwrap();
        let mut changes = watch(path.clone(), Loaded::load(&path).unwrap().text, Loaded::load);

        publish("..2", SECOND);
        let change = tokio::time::timeout(Duration::from_secs(60), changes.next()).await.unwrap();
        assert!(change.unwrap().unwrap().config.deny);
    }
}

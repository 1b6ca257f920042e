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

use super::load::{ConfigError, Loaded};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A changed file may be half written, so it is read only after this many polls without a change.
const QUIET_POLLS: u64 = 2;
/// A missing or empty file gets longer, since most ways of replacing a file begin like that.
const QUIET_POLLS_IF_BLANK: u64 = 6;

type Outcome = Result<Loaded, ConfigError>;

/// Yields what `load` makes of the file whenever that differs from the last outcome, the first of
/// which is `current`. `load` is [`Loaded::load`] or a translation. The stream never ends.
pub fn watch(
    path: PathBuf,
    current: Arc<str>,
    load: impl Fn(&Path) -> Outcome + Send + 'static,
) -> impl Stream<Item = Outcome> + Send + Unpin {
    let poller = Poller { path, load, seen: None, quiet_polls: 0, last: Ok(current) };
    Box::pin(futures::stream::unfold(poller, |mut poller| async move {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            // A network file system can hang, and a large file takes a while.
            match tokio::task::spawn_blocking(move || (poller.poll(), poller)).await.ok()? {
                (Some(outcome), poller) => return Some((outcome, poller)),
                (None, same) => poller = same,
            }
        }
    }))
}

/// Its size, identity and time of change. "Not found" can also turn into "permission denied".
type FileState = Result<(u64, [u64; 2], [i64; 2]), ErrorKind>;

/// `None` for a pipe or a device, which cannot be read twice.
fn state_of(path: &Path) -> Option<FileState> {
    match path.metadata() {
        Ok(it) if !it.is_file() && !it.is_dir() => None,
        Ok(it) => Some(Ok((it.size(), [it.dev(), it.ino()], [it.ctime(), it.ctime_nsec()]))),
        Err(error) => Some(Err(error.kind())),
    }
}

struct Poller<L> {
    path: PathBuf,
    load: L,
    /// `None` at first: the file may have changed between the caller's read and our first look.
    seen: Option<FileState>,
    quiet_polls: u64,
    last: Result<Arc<str>, ConfigError>,
}

impl<L: Fn(&Path) -> Outcome> Poller<L> {
    fn poll(&mut self) -> Option<Outcome> {
        let state = state_of(&self.path)?;
        let is_quiet = self.seen.replace(state) == Some(state);
        self.quiet_polls = if is_quiet { self.quiet_polls + 1 } else { 0 };
        let needed =
            if state.is_ok_and(|it| it.0 > 0) { QUIET_POLLS } else { QUIET_POLLS_IF_BLANK };
        let outcome = (self.quiet_polls == needed).then(|| (self.load)(&self.path))?;
        if state_of(&self.path) != Some(state) {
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

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use futures::StreamExt;

    use super::*;

    const FIRST: &str = "version: 1\n";
    const SECOND: &str = "version: 1\ndeny: true\n";

    fn polls(poller: &mut Poller<impl Fn(&Path) -> Outcome>, count: u64) -> Vec<Option<String>> {
        let outcomes = (0..count).filter_map(|_| poller.poll());
        outcomes.map(|outcome| outcome.ok().map(|config| config.text.to_string())).collect()
    }

    #[test]
    fn only_settled_changes_are_reported() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config.yaml");
        fs::write(&path, FIRST).unwrap();
        let (load, last) = (Loaded::load, Ok(FIRST.into()));
        let poller = &mut Poller { path: path.clone(), load, seen: None, quiet_polls: 0, last };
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

    #[test]
    fn a_change_is_not_lost_if_the_file_is_out_of_reach_just_after_the_read() {
        let folder = tempfile::tempdir().unwrap();
        let [mount, away] = ["mount", "away"].map(|name| folder.path().join(name));
        let path = mount.join("config.yaml");
        fs::create_dir(&mount).unwrap();
        fs::write(&path, SECOND).unwrap();
        let outage = std::sync::Once::new();
        let load = |path: &Path| {
            let outcome = Loaded::load(path);
            outage.call_once(|| fs::rename(&mount, &away).unwrap());
            outcome
        };
        let poller = &mut Poller { path, load, seen: None, quiet_polls: 0, last: Ok(FIRST.into()) };
        assert_eq!(polls(poller, QUIET_POLLS + 1), []);
        fs::rename(&away, &mount).unwrap();
        assert_eq!(polls(poller, 10), [Some(SECOND.to_owned())]);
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

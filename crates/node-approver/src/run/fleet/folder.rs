//! A folder with a file for each cluster, such as a mounted Secret or ConfigMap.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use node_approver_api::{Connection, Credentials};
use node_approver_controller::fleet::ClusterList;
use node_approver_core::model::ObjectKey;
use tokio::sync::watch;

use crate::config::{self, ConfigError};
use crate::run::options::cluster_name;

const POLL_INTERVAL: Duration = Duration::from_secs(2);
const EXTENSIONS: [&str; 6] = ["kubeconfig", "conf", "config", "yaml", "yml", "json"];

pub(super) type Content = Result<Arc<[u8]>, ConfigError>;
/// By the cluster's name.
type Files = BTreeMap<ObjectKey, (PathBuf, Content)>;

#[derive(Clone, Default, PartialEq)]
pub(super) struct Folder {
    pub files: Files,
    /// Why `files` may be out of date.
    pub problem: Option<String>,
}

/// Polls the folder. Contents are compared, since changing one key of a mount replaces every file.
pub(super) fn follow(path: Option<PathBuf>) -> io::Result<watch::Receiver<Folder>> {
    let mut seen = path.as_deref().map(read).transpose()?.unwrap_or_default();
    let (publish, folder) = watch::channel(Folder { files: seen.clone(), problem: None });
    let Some(path) = path else { return Ok(folder) };
    // In a thread, since a network file system can hang.
    std::thread::Builder::new().spawn(move || {
        while !publish.is_closed() {
            std::thread::sleep(POLL_INTERVAL);
            let files = read(&path).map_err(|error| format!("{}: {error}", path.display()));
            let next = match files {
                Ok(files) => {
                    let before = std::mem::replace(&mut seen, files);
                    Folder {
                        files: settled(&before, &seen, &publish.borrow().files),
                        problem: None,
                    }
                }
                Err(problem) => Folder { problem: Some(problem), ..publish.borrow().clone() },
            };
            if next != *publish.borrow() {
                publish.send_replace(next);
            }
        }
    })?;
    Ok(folder)
}

/// A file that has only just changed may be half written, so its last version stays in force.
fn settled(before: &Files, now: &Files, in_force: &Files) -> Files {
    let pick = |name| {
        let from = if before.get(name) == now.get(name) { now } else { in_force };
        Some((ObjectKey::clone(name), from.get(name)?.clone()))
    };
    now.keys().chain(in_force.keys()).filter_map(pick).collect()
}

fn read(folder: &Path) -> io::Result<Files> {
    let mut paths: Vec<_> =
        folder.read_dir()?.map(|it| Ok(it?.path())).collect::<io::Result<_>>()?;
    paths.sort();
    let mut files = Files::new();
    for path in paths.into_iter().filter(|path| path.is_file()) {
        let Some(name) = cluster_of(&path) else { continue };
        let content = match files.get(&name) {
            None => config::read(&path).map(Arc::from),
            Some((other, _)) => Err(ConfigError::Unreadable {
                origin: path.clone(),
                kind: ErrorKind::AlreadyExists,
                cause: format!("{} is for the same cluster; keep one", other.display()),
            }),
        };
        files.insert(name, (path.clone(), content));
    }
    Ok(files)
}

/// `None` for hidden files and editors' copies, and for a name that no metric's label could carry.
fn cluster_of(path: &Path) -> Option<ObjectKey> {
    let file = path.file_name()?.to_str()?;
    let name = match file.rsplit_once('.') {
        Some((stem, end)) if EXTENSIONS.contains(&end.to_lowercase().as_str()) => stem,
        _ => file,
    };
    cluster_name(name).ok().filter(|_| !file.starts_with('.'))
}

/// Keeps `cluster_list` current, with each file as the kubeconfig of one cluster.
pub(super) async fn enrol(
    mut folder: watch::Receiver<Folder>,
    cluster_list: watch::Sender<ClusterList>,
) {
    folder.mark_changed();
    while folder.changed().await.is_ok() {
        let Folder { files, problem } = &*folder.borrow();
        let clusters = files.iter().map(|(name, (path, content))| {
            let connection = Connection { kubeconfig: Some(path.clone()), context: None };
            let access = content.clone().map(|bytes| Credentials::Files(connection, Some(bytes)));
            (name.clone(), access.map_err(|error| error.to_string()))
        });
        cluster_list.send_replace(ClusterList {
            clusters: clusters.collect(),
            is_listed: true,
            problem: problem.clone(),
        });
    }
}

#[test]
fn a_change_counts_once_it_has_been_seen_twice() {
    let files = |text: &str| {
        let file = |byte: u8| ("a".into(), (PathBuf::new(), Ok([byte].into())));
        Files::from_iter(text.bytes().map(file))
    };
    for (in_force, before, now, expected) in [
        ("", "", "1", ""),
        ("", "1", "1", "1"),
        ("1", "2", "3", "1"),
        ("1", "3", "3", "3"),
        ("1", "1", "", "1"),
        ("1", "", "", ""),
    ] {
        assert_eq!(settled(&files(before), &files(now), &files(in_force)), files(expected));
    }
}

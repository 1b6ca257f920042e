//! A folder with a file for each cluster, such as a mounted Secret or ConfigMap.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use node_approver_api::{Connection, Credentials};
use node_approver_controller::ClusterList;
use node_approver_core::ObjectKey;
use regex::Regex;
use tokio::sync::watch;

use crate::config::{self, ConfigError, unreadable};
use crate::run::options::cluster_name;

const POLL_INTERVAL: Duration = Duration::from_secs(2);
const EXTENSIONS: [&str; 6] = ["kubeconfig", "conf", "config", "yaml", "yml", "json"];
const BACKUPS: &str = "bak|backup|old|orig|save|swp|tmp|rpmsave|dpkg-old";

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
                Ok(now) => {
                    let files = settled(&seen, &now, &publish.borrow().files);
                    seen = now;
                    Folder { files, problem: None }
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
    // Whatever has a file's name counts, or its cluster would fall back to the default.
    for path in paths.into_iter().filter(|path| !path.is_dir() || has_extension(path)) {
        let Some(name) = cluster_of(&path) else { continue };
        let content = match files.get(&name) {
            Some((other, _)) => {
                let why = format!("{} is for the same cluster; keep one", other.display());
                Err(unreadable(&path, why))
            }
            None if path.is_file() => config::read(&path).map(Arc::from),
            None => Err(unreadable(&path, "it does not lead to a file")),
        };
        files.insert(name, (path, content));
    }
    Ok(files)
}

fn has_extension(path: &Path) -> bool {
    path.extension().is_some_and(|end| EXTENSIONS.iter().any(|it| end.eq_ignore_ascii_case(it)))
}

/// `None` for hidden files and editors' copies, and for a name that no metric's label could carry.
fn cluster_of(path: &Path) -> Option<ObjectKey> {
    let name = if has_extension(path) { path.file_stem() } else { path.file_name() }?.to_str()?;
    cluster_name(name).ok().filter(|_| !name.starts_with('.'))
}

/// Whether a name is that of a backup: it ends like one, or goes on after a file's extension.
fn is_backup(name: &str) -> bool {
    static BACKUP: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
        Regex::new(&format!(r"(?i)\.(({})[-_.][^.]*|{BACKUPS})$", EXTENSIONS.join("|")))
    });
    BACKUP.as_ref().is_ok_and(|backup| backup.is_match(name))
}

/// Keeps `cluster_list` current, with each file as the kubeconfig of one cluster.
pub(super) async fn enrol(
    mut folder: watch::Receiver<Folder>,
    mut own_files: watch::Receiver<Folder>,
    cluster_list: watch::Sender<ClusterList>,
) -> anyhow::Error {
    // Where each kubeconfig last led. One that breaks must not leave its cluster to a copy.
    let mut servers = BTreeMap::<ObjectKey, Option<String>>::new();
    folder.mark_changed();
    loop {
        tokio::select! {
            Ok(()) = folder.changed() => {}
            Ok(()) = own_files.changed() => {}
            else => return anyhow::anyhow!("--kubeconfig-dir is no longer followed"),
        }
        let Folder { files, problem } = folder.borrow_and_update().clone();
        if cluster_list.borrow().is_listed && files.keys().any(|name| !servers.contains_key(name)) {
            // A new cluster's own file, if it came at the same time, may be seen a poll later.
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        servers.retain(|name, _| files.contains_key(name));
        let mut clusters = Vec::new();
        for (name, (path, content)) in files {
            let is_new = !servers.contains_key(&name);
            let server = servers.entry(name.clone()).or_default();
            if is_backup(&name) {
                is_new.then(|| tracing::warn!(?path, "this file is passed over as a backup"));
                continue;
            }
            let connection = Connection { kubeconfig: Some(path), context: None };
            let access = content.map(|bytes| Credentials::Files(connection, Some(bytes)));
            if let Ok(credentials) = access.clone() {
                let found = tokio::task::spawn_blocking(move || credentials.server()).await;
                *server = found.ok().flatten().or(server.take());
            }
            clusters.push((name, access.map_err(|error| error.to_string())));
        }
        // Of several for one server, the one with a configuration of its own is the original.
        let has_own_file = |name: &ObjectKey| own_files.borrow().files.contains_key(name);
        clusters.sort_by_cached_key(|(name, _)| (!has_own_file(name), name.len()));
        let mut originals = HashMap::new();
        for (name, access) in &mut clusters {
            let Some(Some(server)) = servers.get(name) else { continue };
            let original = originals.entry(server).or_insert_with(|| name.clone());
            if original != name {
                *access = Err(format!("it has the same API server as {original}; keep one file"));
            }
        }
        let clusters = clusters.into_iter().map(|(name, it)| (name, Some(it))).collect();
        cluster_list.send_replace(ClusterList { clusters, is_listed: true, problem });
    }
}

#[test]
fn backups_are_told_from_clusters() {
    let is_served = |file: &str| cluster_of(file.as_ref()).is_some_and(|name| !is_backup(&name));
    for file in ["prod", "prod.YAML", "prod.eu.conf", "api.config.example.com", "old", "a.bakery"] {
        assert!(is_served(file), "{file}");
    }
    for file in ["a.kubeconfig.bak", "a.yaml-e", "a.conf.1", "a.orig", "a.old.yaml", "a~", ".a"] {
        assert!(!is_served(file), "{file}");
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

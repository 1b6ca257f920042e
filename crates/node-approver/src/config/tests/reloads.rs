//! Following a file as it changes.

use std::os::unix::fs::symlink;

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
    let (_, mut changes) = follow(Some(path), Loaded::load).unwrap();

    publish("..2", SECOND);
    let change = tokio::time::timeout(Duration::from_secs(60), changes.next()).await.unwrap();
    assert!(change.unwrap().unwrap().config.deny);
}

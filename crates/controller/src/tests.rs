//! Objects that releases have stored stay readable. Never change a file in `samples`; add one.
//!
//! The samples are what an API server held after the binary of 0f2d422 had run against it.
//! be9217f had no DeclaredHosts, and wrote the keys of `status-one-approver.json`.
//! `status-without-lease-or-config.json` is transcribed from its writer.

use jiff::Timestamp;
use node_approver_core::{Host, JoinState};
use serde_json::Value;

use crate::objects::declared_host::{decode, status_write};
use crate::status::Status;

const DECLARED: &[u8] = include_bytes!("../samples/declared-host-v1-declared.json");
const JOINED: &[u8] = include_bytes!("../samples/declared-host-v1-joined.json");
const REOPENED: &[u8] = include_bytes!("../samples/declared-host-v1-reopened.json");

fn at(text: &str) -> Timestamp {
    text.parse().unwrap()
}

fn status(started: &str, lease: Option<&str>, config: Option<&str>) -> Status {
    let (lease, config) = (lease.map(Into::into), config.map(Into::into));
    Status { started: at(started), lease, config, config_error: None }
}

fn first_status() -> Status {
    status("2026-12-30T00:34:44Z", Some("node-approver"), Some("version: 1\nmachines: []\n"))
}

#[test]
fn the_status_of_one_approver_is_read() {
    let usual = include_bytes!("../samples/status-one-approver.json");
    assert_eq!(Status::from_json(usual), [first_status()]);
    let bare = include_bytes!("../samples/status-without-lease-or-config.json");
    assert_eq!(Status::from_json(bare), [status("2026-12-25T10:20:53Z", None, None)]);
}

#[test]
fn a_second_approvers_status_is_read_with_its_configuration_error() {
    let mut both = Status::from_json(include_bytes!("../samples/status-two-approvers.json"));
    let error = both[1].config_error.take().unwrap();
    assert!(error.starts_with("b.yaml:2: unknown key \"noSuchKey\""), "{error}");
    let config = "version: 1\nmachines: []\ndeny: true\n";
    let second = status("2026-12-30T00:34:46Z", Some("second"), Some(config));
    assert_eq!(both, [first_status(), second]);
}

#[test]
fn a_declared_host_has_its_addresses_keys_and_requester() {
    let Host { addresses, enrolment, .. } = decode(DECLARED).unwrap();
    assert_eq!(Vec::from_iter(addresses.iter().map(ToString::to_string)), ["a", "192.0.2.7"]);
    let enrolment = enrolment.unwrap();
    assert_eq!(enrolment.requester.as_deref(), Some("system:bootstrap:m4vg2k"));
    assert_eq!(enrolment.keys.as_ref().unwrap().len(), 1);
    assert!(decode(JOINED).unwrap().enrolment.is_none());
}

#[test]
fn a_declared_hosts_status_gives_its_window_and_is_written_back_unchanged() {
    for (json, state, window) in [
        (DECLARED, JoinState::Declared, Some("2026-12-30T02:34:47Z")),
        (JOINED, JoinState::Joined, None),
        (REOPENED, JoinState::Reopened, Some("2026-12-30T02:34:50Z")),
    ] {
        let declaration = decode(json).unwrap().declaration.unwrap();
        assert_eq!((declaration.status.state, declaration.window()), (state, window.map(at)));

        let stored: Value = serde_json::from_slice(json).unwrap();
        let mut sent: Value = serde_json::from_str(&status_write("own", &declaration).1).unwrap();
        // The API server drops the fields that are null.
        sent["status"].as_object_mut().unwrap().retain(|_, value| !value.is_null());
        assert_eq!(sent["status"], stored["status"]);
        assert_eq!(sent["metadata"]["resourceVersion"], stored["metadata"]["resourceVersion"]);
    }
}

//! What the operator has said that a host proves itself with.

use std::str::FromStr;

use crate::identity::OIDC_PREFIX;
use crate::{HostKey, HostKeyError, ssh};

/// On a Machine: its public keys, one on a line.
pub const KEYS_ANNOTATION: &str = "node-approver/keys";
/// On a Machine: the user name of its own credential.
pub const REQUESTER_ANNOTATION: &str = "node-approver/requester";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Enrolment {
    /// A host whose keys cannot be read still demands a proof, so no request for it passes.
    pub keys: Result<Vec<HostKey>, HostKeyError>,
    pub requester: Option<Box<str>>,
}

impl Enrolment {
    /// `None` if nothing is enrolled.
    pub fn new(keys: Vec<HostKey>, requester: Option<Box<str>>) -> Option<Box<Self>> {
        (!keys.is_empty() || requester.is_some())
            .then(|| Box::new(Self { keys: Ok(keys), requester }))
    }

    /// From text that nothing has checked, such as annotations. Lines and commas separate keys.
    pub fn read(keys: Option<&str>, requester: Option<&str>) -> Option<Box<Self>> {
        let requester = requester.map(|name| name.trim().into());
        let Some(text) = keys else { return Self::new(Vec::new(), requester) };
        let lines = text.trim_start_matches('\u{feff}').lines();
        let lines = lines.filter(|line| !line.trim_start().starts_with('#'));
        let (marked, plain): (Vec<_>, Vec<_>) = lines.partition(|line| is_marked(line));
        let barred = Vec::from_iter(marked.iter().flat_map(|line| keys_in(line)).flatten());
        let parts = plain.iter().flat_map(|line| line.split(|c| c == ',' && !is_subject(line)));
        let parts = parts.map(str::parse);
        // What holds no key is a comment, or the host that `ssh-keyscan` prints.
        let keys = parts.filter(|key| *key != Err(HostKeyError::Unknown));
        let keys = keys.filter(|key| !key.as_ref().is_ok_and(|key| barred.contains(key)));
        let keys = keys.collect::<Result<Vec<_>, _>>().and_then(|keys| match keys.is_empty() {
            true if marked.is_empty() => Err(HostKeyError::Unknown),
            true => Err(HostKeyError::Marked),
            false => Ok(keys),
        });
        Some(Box::new(Self { keys, requester }))
    }

    pub fn keys(&self) -> &[HostKey] {
        self.keys.as_deref().unwrap_or_default()
    }
}

impl FromStr for HostKey {
    type Err = HostKeyError;

    fn from_str(text: &str) -> Result<Self, HostKeyError> {
        if text.contains("PRIVATE KEY") {
            return Err(HostKeyError::Private);
        }
        if text.lines().any(is_marked) {
            return Err(HostKeyError::Marked);
        }
        // A subject may hold spaces and commas, so it takes the whole line.
        if is_subject(text) {
            let text = text.trim();
            let parts = text.strip_prefix(OIDC_PREFIX).and_then(|it| it.split_once('#'));
            let is_whole =
                parts.is_some_and(|(issuer, subject)| !issuer.is_empty() && !subject.is_empty());
            return is_whole.then(|| Self::subject(text)).ok_or(HostKeyError::Subject);
        }
        let mut keys = keys_in(text).into_iter();
        match (keys.next(), keys.next()) {
            (Some(key), None) => key,
            (Some(_), Some(_)) => Err(HostKeyError::Several),
            (None, _) => Err(HostKeyError::Unknown),
        }
    }
}

fn is_subject(line: &str) -> bool {
    line.trim_start().starts_with(OIDC_PREFIX)
}

/// Whether a line of `known_hosts` or `authorized_keys` says that its key is not a host's own.
fn is_marked(line: &str) -> bool {
    let words = line.split([' ', '\t', ',', '[', '"', '\'']);
    let mut before_key =
        words.take_while(|word| !word.starts_with("AAAA") && !word.starts_with('#'));
    before_key.any(|word| matches!(word, "@revoked" | "@cert-authority" | "cert-authority"))
}

fn keys_in(text: &str) -> Vec<Result<HostKey, HostKeyError>> {
    // ssh-keyscan prints comment lines, and the host before each key.
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let words = lines.filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace);
    let words = Vec::from_iter(words.map(|word| word.trim_matches(['[', ']', '"', '\''])));
    let tpm = words.iter().map(|word| word.to_ascii_lowercase());
    let tpm = tpm.filter(|word| word.starts_with("tpm-ek")).map(|word| {
        let id = word.strip_prefix("tpm-ek:sha256:").and_then(|hex| hex.parse().ok());
        id.map(HostKey::tpm).ok_or(HostKeyError::TpmHash)
    });
    // The wire form begins with a short length, which is AAAA in base64.
    let ssh = words.array_windows().filter(|[_, data]| data.starts_with("AAAA"));
    tpm.chain(ssh.map(|[name, data]| ssh::host_key(name, data))).collect()
}

#[test]
fn only_a_hosts_own_keys_are_enrolled_and_a_blank_still_demands() {
    let key = format!("ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI{}", "A".repeat(43));
    assert_eq!(Enrolment::read(Some(&format!("a,b {key}")), None).unwrap().keys().len(), 1);
    for text in [
        String::new(),
        " \n[]".to_owned(),
        format!("# replaced, {key}"),
        format!("@revoked a,b {key}"),
        format!("a {key}\n@revoked * {key}"),
        format!("@cert-authority * {key}"),
        format!("no-pty,cert-authority {key}"),
    ] {
        assert!(Enrolment::read(Some(&text), None).unwrap().keys.is_err(), "{text}");
    }
    assert!(format!("@revoked * {key}").parse::<HostKey>().is_err());
    assert!(Enrolment::read(None, Some("")).unwrap().requester.is_some());
}

//! The unit, and flags in the form that it reads.

use std::path::Path;

use super::host::AGENT;

const SHIPPED: &str = include_str!("../../../../deploy/agent/node-approver-agent.service");

/// The shipped unit, for a copy of `installer` in `folder`.
pub(super) fn text(installer: &Path, folder: &Path) -> String {
    let command = if installer.ends_with(AGENT) { AGENT } else { "node-approver agent" };
    let start = format!("ExecStart={}/{command}", folder.display());
    SHIPPED.replace("ExecStart=/usr/local/bin/node-approver-agent", &start)
}

/// systemd takes quotes off twice: as it reads the file, and as it splits the value into words.
pub(super) fn variable(name: &str, words: &[String]) -> String {
    let quoted = |text: &str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""));
    let is_plain = |it: char| it.is_alphanumeric() || "-_=:/.,".contains(it);
    let words = words.iter().map(|word| match word.as_str() {
        word if !word.is_empty() && word.chars().all(is_plain) => word.to_owned(),
        word => quoted(word),
    });
    format!("{name}={}\n", quoted(&Vec::from_iter(words).join(" ")))
}

//! `cargo xtask hot-code`: finds the functions that a running controller uses.
//!
//! `dist/link_order.rs` has the linker put them side by side.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use node_approver_sandbox::{Csr, stop_on_interrupt};

use super::stage::Stage;
use super::turn::Turn;
use crate::bench::fleet::Member;
use crate::dist::{HOT_CODE, build_with_symbols};

/// Enough for a list of several pages, which the API server compresses.
const NODES: u32 = 600;
const CONFIG: &str = "\
version: 1
hosts: [{name: spare, addresses: [127.0.0.2]}]
serving: {rules: [{nodes: 'edge-\\d+', dnsNames: ['{node}'], ipRanges: [127.0.0.0/24]}]}
";

pub fn run() -> Result<()> {
    let found = Command::new("valgrind").arg("--version").output();
    found.context("this needs valgrind on the PATH")?;
    let (binary, folder) = (build_with_symbols()?, tempfile::tempdir()?);
    stop_on_interrupt()?;
    let (wrapper, profile) = (folder.path().join("node-approver"), folder.path().join("profile"));
    let script = "#!/bin/sh\nexec valgrind --quiet --tool=callgrind --demangle=no \
                  --compress-strings=no --callgrind-out-file=\"$PROFILE\" \"$BINARY\" \"$@\"\n";
    fs::write(&wrapper, script)?;
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755))?;

    let mut stage = Stage::start(&wrapper)?;
    stage.command =
        stage.command.clone().env("PROFILE", &profile).env("BINARY", &binary).config(CONFIG);
    stage.grow_to(NODES)?;
    stage.store_records()?;
    Turn::product(&stage)?.then(|turn| ordinary_work(&stage, turn))?;

    let profile = fs::read_to_string(&profile).context("valgrind has left no profile")?;
    // Callgrind marks recursive calls with a quote and their depth.
    let called = profile.lines().filter_map(|line| line.strip_prefix("fn=")?.split('\'').next());
    let symbols = with_aliases(&binary, &called.collect())?;
    ensure!(!symbols.is_empty(), "the profile names no function of the binary");
    fs::write(HOT_CODE, String::from_iter(symbols.iter().map(|name| format!("{name}\n"))))?;
    crate::say(format_args!("Wrote {} symbols to {HOT_CODE}.", symbols.len()));
    Ok(())
}

/// The compiler merges equal functions, and the profile has only one of their names.
fn with_aliases(binary: &Path, called: &BTreeSet<&str>) -> Result<BTreeSet<String>> {
    let listed = Command::new("nm").arg("--defined-only").arg(binary).output();
    let listed = String::from_utf8(listed.context("this needs nm on the PATH")?.stdout)?;
    let symbols =
        listed.lines().filter_map(|line| line.split(' ').next().zip(line.split(' ').nth(2)));
    let hot = symbols.clone().filter(|(_, name)| called.contains(name));
    let addresses = BTreeSet::from_iter(hot.map(|(address, _)| address));
    Ok(symbols
        .filter(|(address, _)| addresses.contains(address))
        .map(|(_, name)| name.into())
        .collect())
}

/// Renewals, requests that wait for their Machine, a join and a scrape.
fn ordinary_work(stage: &Stage, turn: &mut Turn) -> Result<()> {
    let newcomer = Member::new(NODES);
    stage.apply(newcomer.unlinked_machine())?;
    turn.time(&stage.prepare(Csr::client(&newcomer.name))?)?;
    stage.create(stage.node(&newcomer))?;
    turn.machine_updates(2)?;
    turn.one_at_a_time(20)?;
    turn.approver()?.metrics().map(drop)
}

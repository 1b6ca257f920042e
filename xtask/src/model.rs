//! `cargo xtask model`: the model check at its large bound, and on cores that lack a fix.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cargo::{cargo, executable_of};
use crate::say;

/// A fix to take out of the core, and what the check must then report at its small bound.
struct Mutant {
    fault: &'static str,
    file: &'static str,
    with_fix: &'static str,
    without_fix: &'static str,
    scenario: &'static str,
    violated: &'static str,
}

const MUTANTS: [Mutant; 9] = [
    Mutant {
        fault: "a link to a deleted Node outranks its successor's",
        file: "trust/hosts.rs",
        with_fix: "let first = linked",
        without_fix: "let rank = |g: &HostGroup| g.link_order(&self.name); let first = linked",
        scenario: "reused_name",
        violated: "every legitimate request is approved in the end",
    },
    Mutant {
        fault: "claims live only in memory",
        file: "engine/requests.rs",
        with_fix: "self.reserve(node, names, &grounds, Some(&csr.name), *at);",
        without_fix: "let _ = (node, names, grounds);",
        scenario: "contested_address",
        violated: "no name is granted to two live nodes",
    },
    Mutant {
        fault: "a claim outlives its Node",
        file: "trust/conflict.rs",
        with_fix: "node.is_none_or(|node| node.uid != *uid) => return false",
        without_fix: "node.is_some_and(|node| node.uid != *uid) => return false",
        scenario: "deleted_claimant",
        violated: "every legitimate request is approved in the end",
    },
    Mutant {
        fault: "a recovery does not wait for a fresh list",
        file: "trust/recovery.rs",
        with_fix: "evidence.check_no_list()?;",
        without_fix: "",
        scenario: "rotated_key",
        violated: "only a key of the node's lineage recovers it",
    },
    Mutant {
        fault: "quarantines that may not be read are skipped",
        file: "facts/cluster.rs",
        with_fix: "Hosts | Tokens | Quarantines | Records",
        without_fix: "Hosts | Tokens | Records",
        scenario: "quarantined_join",
        violated: "nothing is approved in a name while its quarantine stands",
    },
    Mutant {
        fault: "silence is judged by the node's own clock",
        file: "trust/silence.rs",
        with_fix: "it.stamp.unwrap_or(it.renewed)",
        without_fix: "it.renewed",
        scenario: "slow_clock",
        violated: "no node that is heartbeating is recovered",
    },
    Mutant {
        fault: "any certificate in a node's name counts as its own",
        file: "trust/lineage.rs",
        with_fix: "return record.add_other(other, Standing::Impostor);",
        without_fix: "Origin::FirstSeen",
        scenario: "impostor",
        violated: "a second holder is reported, and only where there is one",
    },
    Mutant {
        fault: "a request from before a reopening takes the window",
        file: "trust/join.rs",
        with_fix: "asked.as_second() < opened.as_second()",
        without_fix: "false",
        scenario: "reopened_host",
        violated: "a permission admits one machine, and only from its start",
    },
    Mutant {
        fault: "an instance that was made again recovers the node",
        file: "trust/proof/enrolled.rs",
        with_fix: "pinned.id == instance.id",
        without_fix: "true",
        scenario: "instance_made_again",
        violated: "only its own instance joins as a host in a listed cloud, or recovers by a token",
    },
];

#[derive(clap::Args)]
pub struct Args {
    /// Leave out the large bound
    #[arg(long)]
    only_mutants: bool,
}

pub fn run(args: Args) -> Result<()> {
    let root = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    let copy = tempfile::tempdir()?;
    let mut cp = Command::new("cp");
    cp.current_dir(root).args(["-R", "Cargo.toml", "Cargo.lock", "crates", "docs", "xtask"]);
    ensure!(cp.arg(copy.path()).status()?.success(), "cannot copy the sources");

    if !args.only_mutants {
        let status = check(copy.path(), "opt-level=2")?.args(["--ignored", "large::"]).status()?;
        ensure!(status.success(), "the model check failed");
    }

    for Mutant { fault, file, with_fix, without_fix, scenario, violated } in MUTANTS {
        say(format_args!("== without its fix, {fault}"));
        let path = copy.path().join("crates/core/src").join(file);
        let source = fs::read_to_string(&path).with_context(|| format!("cannot read {file}"))?;
        ensure!(source.matches(with_fix).count() == 1, "{file} must have `{with_fix}` once");
        fs::write(&path, source.replace(with_fix, without_fix))?;
        let test = format!("small::{scenario}");
        let output = check(copy.path(), "codegen-units=64")?.args(["--exact", &test]).output()?;
        fs::write(&path, source)?;

        let report = String::from_utf8_lossy(&output.stderr);
        let (_, steps) = (report.split_once(&format!("violated: {violated}")))
            .with_context(|| format!("the check did not find that {fault}\n{report}"))?;
        say(format_args!("violated: {violated}"));
        steps.lines().skip(1).take_while(|line| line.starts_with("  ")).for_each(say);
    }
    say("Passed. Each fault is found when its fix is taken out.");
    Ok(())
}

/// Builds the check from a copy of the sources, and gives the command that runs it.
///
/// It shares its dependencies with other builds. `setting` is for the core's profile, and so becomes
/// part of the names of what is built: no other build can pick up a faulty core.
fn check(copy: &Path, setting: &str) -> Result<Command> {
    let mut build = cargo(&["test", "--workspace", "--locked", "--test=model", "--no-run"]);
    build.arg(format!("--config=profile.dev.package.node-approver-core.{setting}"));
    build.arg("--target-dir").arg(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()));
    build.arg("--manifest-path").arg(copy.join("Cargo.toml"));
    let mut check =
        Command::new(executable_of(build.arg("--message-format=json-render-diagnostics"))?);
    check.args(["--nocapture", "--test-threads=1"]).env("RUST_BACKTRACE", "0");
    Ok(check)
}

//! `doctor` on generated dumps.
//!
//! The folder has one List each of Nodes, Machines, records and Leases, as `kubectl get` prints
//! them, and is read from the page cache. One held request wants the address of the last node, and
//! a run counts only if `doctor` names that node.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::Path;

use anyhow::{Result, ensure};
use jiff::SignedDuration;
use node_approver_sandbox::Csr;
use serde::Serialize;
use serde_json::Value;
use serde_json::ser::{PrettyFormatter, Serializer};

use super::fleet::Member;
use super::report::{MIB, Table, count, size, time};
use super::usage::{Finished, run_capped};

const MEMORY_CAP: u64 = 4096 * MIB;
/// Ten times the input, with the allowance that a decision has.
const TIME_GROWTH: f64 = 15.0;
/// Keeps a file of Nodes under the limit of 1 GiB.
const PER_FILE: u32 = 50_000;
const NODE_AGE: SignedDuration = SignedDuration::from_hours(1000);

#[derive(Clone, Copy)]
enum Format {
    Yaml,
    Json,
}

pub fn measure(binary: &Path, nodes: u32) -> Result<Table> {
    let mut table = Table::new("Dumps");
    for (format, name) in [(Format::Yaml, "YAML"), (Format::Json, "JSON")] {
        let (small_size, small) = examine(binary, format, nodes)?;
        let (large_size, large) = examine(binary, format, nodes * 10)?;
        let subject = format!("{name} of {} nodes", count(nodes * 10));
        let baseline = |figure| format!("{figure} at {} nodes", count(nodes));
        table
            .row(format!("{subject}: size"), size(large_size))
            .baseline(baseline(size(small_size)));
        table
            .row(format!("{subject}: time"), time(large.elapsed))
            .baseline(baseline(time(small.elapsed)))
            .at_most(TIME_GROWTH, large.elapsed.div_duration_f64(small.elapsed));
        table
            .row(format!("{subject}: peak memory"), size(large.peak_memory))
            .baseline(baseline(size(small.peak_memory)))
            .at_most(10.0, large.peak_memory as f64 / small.peak_memory as f64);
    }
    Ok(table)
}

/// The size of the dump, and the run of `doctor` on it.
fn examine(binary: &Path, format: Format, nodes: u32) -> Result<(u64, Finished)> {
    let folder = tempfile::tempdir()?;
    // Each object is rendered once, for a member of no fleet, and copied under the others' names.
    let model = Member::new(9_999_999);
    let mut bytes = 0;
    let mut write = |stem: &str, object: Value, age, total: u32| -> Result<()> {
        let object = model.stored(object, age);
        for first in (0..total).step_by(PER_FILE as usize) {
            let path = folder.path().join(format!("{stem}-{first}.{}", format.extension()));
            write_list(&path, format, &model, &object, first..total.min(first + PER_FILE))?;
            bytes += path.metadata()?.len();
        }
        Ok(())
    };
    write("nodes", model.node().into(), NODE_AGE, nodes)?;
    write("machines", model.machine().into(), NODE_AGE, nodes)?;
    write("configmaps", model.record(&model.uid)?, NODE_AGE, nodes)?;
    write("leases", model.lease(), NODE_AGE, nodes)?;
    // To say whose address the last node wants, `doctor` must have read the lists to their ends.
    let (asker, owner) = (Member::new(nodes - 1), Member::new(nodes - 2));
    let request = Csr::serving(&asker.name, &[&asker.name, &owner.address]).named("csr-held");
    write("certificatesigningrequests", request.object()?, SignedDuration::from_mins(30), 1)?;

    let run =
        run_capped(binary, &[&"doctor", &"-o", &"json", &"--from", &folder.path()], MEMORY_CAP)?;
    ensure!(
        run.code == Some(1) && run.stdout.contains(&owner.name),
        "doctor exited with {:?} and missed the fault in the dump:\n{:.2000}{:.2000}",
        run.code,
        run.stdout,
        run.stderr
    );
    Ok((bytes, run))
}

/// A List as `kubectl get` prints it.
fn write_list(
    path: &Path,
    format: Format,
    model: &Member,
    object: &Value,
    members: Range<u32>,
) -> Result<()> {
    let (head, between, tail) = format.frame();
    let item = format.item(object)?;
    let mut file = BufWriter::with_capacity(1 << 20, File::create(path)?);
    file.write_all(head.as_bytes())?;
    for (position, member) in members.map(Member::new).enumerate() {
        let item = item.replace(&model.name, &member.name).replace(&model.uid, &member.uid);
        let separator = if position == 0 { "" } else { between };
        write!(file, "{separator}{}", item.replace(&model.address, &member.address))?;
    }
    file.write_all(tail.as_bytes())?;
    Ok(file.flush()?)
}

impl Format {
    fn extension(self) -> &'static str {
        match self {
            Self::Yaml => "yaml",
            Self::Json => "json",
        }
    }

    /// What stands before, between and after the items.
    fn frame(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Yaml => ("apiVersion: v1\nitems:\n", "\n", "\nkind: List\n"),
            Self::Json => (
                "{\n    \"apiVersion\": \"v1\",\n    \"items\": [\n",
                ",\n",
                "\n    ],\n    \"kind\": \"List\"\n}\n",
            ),
        }
    }

    fn item(self, object: &Value) -> Result<String> {
        let (text, first, indent) = match self {
            Self::Yaml => (serde_saphyr::to_string(object)?, "- ", "\n  "),
            Self::Json => {
                let (mut text, style) = (Vec::new(), PrettyFormatter::with_indent(b"    "));
                object.serialize(&mut Serializer::with_formatter(&mut text, style))?;
                (String::from_utf8(text)?, "        ", "\n        ")
            }
        };
        Ok(format!("{first}{}", text.trim_end().replace('\n', indent)))
    }
}

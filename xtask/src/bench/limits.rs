//! Input past each stated limit, under a memory cap.
//!
//! A command passes if it exits with 1 or 2 and names the limit.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::SignedDuration;
use node_approver_sandbox::Csr;
use serde_json::json;

use super::fleet::Member;
use super::report::{MIB, Table, size, time};
use super::usage::run_capped;

const MEMORY_CAP: u64 = 128 * MIB;
const EXPLAIN: [&str; 2] = ["explain", "--from"];
const CHECK: [&str; 2] = ["config", "check"];
const DEPTH: usize = 1_000_000;
const JSON_LIST: &str = r#"{"apiVersion":"v1","kind":"List","items":["#;

/// What it is, the command that reads it, the limit to be named, and how to write it.
type Case = (&'static str, [&'static str; 2], &'static str, fn(&Path) -> Result<()>);

const CASES: [Case; 11] = [
    ("A request of 400 KiB", EXPLAIN, "256 KiB", |path| {
        request(path, 1500, &format!("{}.", "a".repeat(60)).repeat(3))
    }),
    ("A request for 2,049 names", EXPLAIN, "2,048", |path| request(path, 2049, "")),
    ("A configuration of 4 GiB", CHECK, "16 MiB", |path| sparse(path, "version: 1\n", 4096 * MIB)),
    ("A configuration nested a million deep", CHECK, "128", |path| {
        Ok(fs::write(path, format!("version: 1\nhosts: {}", nested()))?)
    }),
    ("A configuration of nested aliases", CHECK, "the limit for a text of its size", |path| {
        let level =
            |n: u32| format!("a{}: &a{} [{}]\n", n + 1, n + 1, format!("*a{n}, ").repeat(9));
        Ok(fs::write(
            path,
            format!("version: 1\na0: &a0 x\n{}", String::from_iter((0..9).map(level))),
        )?)
    }),
    ("A dump one byte over 1 GiB", EXPLAIN, "1 GiB", |path| {
        sparse(path, JSON_LIST, 1024 * MIB + 1)
    }),
    ("A gzip bomb: 8 GiB of JSON objects", EXPLAIN, "1 GiB", |path| {
        let metadata = json!({"name": "a", "annotations": {"a": "a".repeat(4000)}});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata});
        bomb(path, JSON_LIST, &format!("{pod},"))
    }),
    ("A gzip bomb: one JSON value of 8 GiB", EXPLAIN, "16 MiB", |path| {
        bomb(path, r#"{"apiVersion":"v1","kind":"Node","spec":""#, "a")
    }),
    ("A gzip bomb: one YAML value of 8 GiB", EXPLAIN, "16 MiB", |path| {
        bomb(path, "apiVersion: v1\nkind: Node\nspec: ", "a")
    }),
    ("A JSON dump nested a million deep", EXPLAIN, "128", |path| {
        Ok(fs::write(path, format!(r#"{{"apiVersion":"v1","kind":"Node","spec":{}}}"#, nested()))?)
    }),
    ("A YAML dump nested a million deep", EXPLAIN, "128", |path| {
        Ok(fs::write(path, format!("apiVersion: v1\nkind: Node\nspec: {}\n", nested()))?)
    }),
];

pub fn measure(binary: &Path) -> Result<Table> {
    let mut table = Table::new("Limits");
    for (description, [command, argument], limit, write) in CASES {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("input");
        write(&path)?;
        let run = run_capped(binary, &[&command, &argument, &path], MEMORY_CAP)?;
        let printed = format!("{} {}", run.stdout, run.stderr);
        let unwrapped = printed.split_whitespace().collect::<Vec<_>>().join(" ");
        let is_refused = matches!(run.code, Some(1 | 2))
            && unwrapped.contains("limit")
            && unwrapped.contains(limit);
        if !is_refused {
            eprintln!("{description}: exit status {:?}\n{printed:.1000}", run.code);
        }
        table
            .row(description, format!("{}, {}", time(run.elapsed), size(run.peak_memory)))
            .target(format!("refused, naming {limit}"), is_refused);
    }
    Ok(table)
}

/// A dump of one serving request.
fn request(path: &Path, names: u32, padding: &str) -> Result<()> {
    let names: Vec<String> = (0..names).map(|n| format!("n{n}.{padding}example")).collect();
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    let member = Member::new(0);
    let object = Csr::serving(&member.name, &names).named("csr-large").object()?;
    Ok(fs::write(path, member.stored(object, SignedDuration::from_mins(1)).to_string())?)
}

fn sparse(path: &Path, head: &str, length: u64) -> Result<()> {
    let mut file = File::create(path)?;
    file.write_all(head.as_bytes())?;
    Ok(file.set_len(length)?)
}

fn nested() -> String {
    "[".repeat(DEPTH) + &"]".repeat(DEPTH)
}

/// `head`, then `filler` for 8 GiB. Gzip members may follow one another, so one is made and repeated.
fn bomb(path: &Path, head: &str, filler: &str) -> Result<()> {
    let compress = |text: &str| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(text.as_bytes())?;
        encoder.finish()
    };
    let mebibyte = compress(&filler.repeat((1_usize << 20).div_ceil(filler.len())))?;
    Ok(fs::write(path, [compress(head)?, mebibyte.repeat(8192)].concat())?)
}

//! What a process uses, as Linux counts it.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use node_approver_sandbox::check_interrupt;

/// The unit of processor time in /proc.
const TICK: Duration = Duration::from_millis(10);

pub fn resident_memory(pid: u32) -> Result<u64> {
    bytes(&format!("/proc/{pid}/status"), "VmRSS")
}

pub fn peak_memory(pid: u32) -> Result<u64> {
    bytes(&format!("/proc/{pid}/status"), "VmHWM")
}

/// Without the pages of its program, which the kernel can drop.
pub fn anonymous_memory(pid: u32) -> Result<u64> {
    bytes(&format!("/proc/{pid}/status"), "RssAnon")
}

/// User and system time of all its threads.
pub fn processor_time(pid: u32) -> Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let (_, after_name) = stat.rsplit_once(')').context("the process has no name")?;
    let ticks = after_name.split_whitespace().skip(11).take(2).map(str::parse::<u32>);
    Ok(TICK * ticks.sum::<Result<u32, _>>()?)
}

/// Finer than [`processor_time`], but only of the thread that does the approver's work.
pub fn main_thread_time(pid: u32) -> Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{pid}/schedstat"))?;
    let nanoseconds = stat.split_whitespace().next().context("the scheduler keeps no times")?;
    Ok(Duration::from_nanos(nanoseconds.parse()?))
}

pub fn hardware() -> Result<String> {
    let model = field("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into());
    let cores = std::thread::available_parallelism()?;
    let memory = bytes("/proc/meminfo", "MemTotal")? >> 30;
    Ok(format!("{cores} cores ({model}) with {memory} GiB of memory"))
}

fn bytes(file: &str, name: &str) -> Result<u64> {
    Ok(field(file, name)?.trim_end_matches(" kB").parse::<u64>()? << 10)
}

fn field(file: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {file}"))?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    let found = fields.find(|(key, _)| key.trim() == name);
    Ok(found.with_context(|| format!("{file} has no {name}"))?.1.trim().to_owned())
}

/// A command that has run to its end.
pub struct Finished {
    /// Above 128 if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub elapsed: Duration,
    pub peak_memory: u64,
}

/// Runs `binary` with no way to a cluster, and with its heap capped at `memory_cap` bytes.
pub fn run_capped(binary: &Path, args: &[&dyn AsRef<OsStr>], memory_cap: u64) -> Result<Finished> {
    check_interrupt()?;
    let home = tempfile::tempdir()?;
    let report = home.path().join("peak");
    // Only the parent learns a process's final peak, and std does not pass it on.
    let mut command = Command::new("time");
    command.args(["--quiet", "--format=%M", "--output"]).arg(&report);
    command.args(["prlimit", "--cpu=600", "--core=0", &format!("--data={memory_cap}"), "--"]);
    command.arg(binary).args(args).env_clear().env("HOME", home.path());
    command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    let start = Instant::now();
    let output = command.output().context("cannot run GNU time (the package is called time)")?;
    let elapsed = start.elapsed();
    let peak = fs::read_to_string(report)?.trim().parse::<u64>();
    Ok(Finished {
        code: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        elapsed,
        peak_memory: peak.context("GNU time reported no peak")? << 10,
    })
}

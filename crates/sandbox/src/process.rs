//! Child processes that cannot outlive us.

use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex, mpsc};
use std::thread;

use anyhow::{Context, Result, anyhow, bail};
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

use crate::runtime::lock;
use crate::wait::try_wait_for;

pub(crate) const LOGS_VARIABLE: &str = "NODE_APPROVER_LOGS";

static PRINT_LOGS: AtomicBool = AtomicBool::new(false);

/// Makes every process print the end of its log when dropped, and not only during a panic.
/// For tests that return errors: the harness shows that output just for those that fail.
pub fn print_logs_on_drop() {
    PRINT_LOGS.store(true, Ordering::Relaxed);
}

/// A running program whose output goes to a log file. Dropping it kills it.
pub struct Process {
    name: String,
    child: Mutex<Child>,
    log: PathBuf,
    tail_lines: usize,
}

impl Process {
    /// Runs the program, arguments, environment and folder of `command`, appending to `log`.
    pub fn spawn(command: &Command, log: &Path) -> Result<Self> {
        let name = log.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let output = File::options().create(true).append(true).open(log)?;
        let mut tied = tied_to_us(command);
        // A group of its own: Ctrl-C reaches only us, and we clean up in order.
        tied.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).process_group(0);
        let child = spawn_from_lasting_thread(tied)
            .with_context(|| format!("cannot start {name} through setpriv (from util-linux)"))?;
        Ok(Self { name, child: Mutex::new(child), log: log.to_owned(), tail_lines: 8 })
    }

    pub(crate) fn with_tail(mut self, lines: usize) -> Self {
        self.tail_lines = lines;
        self
    }

    pub fn pid(&self) -> u32 {
        lock(&self.child).id()
    }

    /// Does nothing if the process has ended.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        let mut child = lock(&self.child);
        if child.try_wait()?.is_none() {
            kill_process(Pid::from_child(&child), signal)?;
        }
        Ok(())
    }

    /// `None` while it runs.
    pub fn exit_status(&self) -> Result<Option<ExitStatus>> {
        Ok(lock(&self.child).try_wait()?)
    }

    pub fn wait_exit(&self) -> Result<ExitStatus> {
        try_wait_for(&format!("{} to exit", self.name), || self.exit_status())
    }

    /// Sends SIGTERM and waits for the exit.
    pub fn stop(&self) -> Result<ExitStatus> {
        self.signal(Signal::TERM)?;
        self.wait_exit()
    }

    /// Standard output and standard error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Waits for a line that contains `text`, and returns it.
    pub fn wait_log(&self, text: &str) -> Result<String> {
        self.wait_until(&format!("{text:?} in its log"), || {
            self.log().lines().find(|line| line.contains(text)).map(str::to_owned)
        })
    }

    /// Waits for something this process brings about, giving up at once if it exits.
    pub fn wait_until<T>(&self, what: &str, mut probe: impl FnMut() -> Option<T>) -> Result<T> {
        try_wait_for(&format!("{}: {what}", self.name), || {
            let status = self.exit_status()?;
            match (probe(), status) {
                (None, Some(status)) => bail!("{} ended with {status}\n{}", self.name, self.tail()),
                (found, _) => Ok(found),
            }
        })
    }

    fn tail(&self) -> String {
        let log = self.log();
        let mut lines: Vec<String> = log
            .lines()
            .rev()
            .take(self.tail_lines)
            .map(|l| l.chars().take(600).collect())
            .collect();
        lines.reverse();
        lines.join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let mut child = lock(&self.child);
        let _ = child.kill();
        let _ = child.wait();
        if thread::panicking() || PRINT_LOGS.load(Ordering::Relaxed) {
            eprintln!("---- end of the log of {} ----\n{}", self.name, self.tail());
        }
        if let Some(folder) = std::env::var_os(LOGS_VARIABLE) {
            let folder = Path::new(&folder).join(thread::current().name().unwrap_or("unnamed"));
            let _ = fs::create_dir_all(&folder);
            let _ = fs::copy(&self.log, folder.join(format!("{}-{}.log", self.name, child.id())));
        }
    }
}

/// The same command, made to die with the thread that spawns it.
pub(crate) fn tied_to_us(command: &Command) -> Command {
    let mut tied = Command::new("setpriv");
    tied.args(["--pdeathsig", "KILL", "--"]).arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => tied.env(name, value),
            None => tied.env_remove(name),
        };
    }
    if let Some(folder) = command.get_current_dir() {
        tied.current_dir(folder);
    }
    tied
}

/// The parent-death signal fires when the spawning *thread* ends, so one that never ends spawns all.
pub(crate) fn spawn_from_lasting_thread(command: Command) -> Result<Child> {
    type Job = (Command, mpsc::Sender<io::Result<Child>>);
    static SPAWNER: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
        let (jobs, queue) = mpsc::channel::<Job>();
        thread::spawn(move || {
            for (mut command, reply) in queue {
                let _ = reply.send(command.spawn());
            }
        });
        jobs
    });
    let (reply, result) = mpsc::channel();
    SPAWNER.send((command, reply)).map_err(|_| anyhow!("the spawning thread has ended"))?;
    Ok(result.recv()??)
}

/// Runs a command to its end and returns its standard output; a failure carries standard error.
pub(crate) fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        bail!("{program} ended with {}: {}", output.status, complaint.trim());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

//! How to invoke the binary under test.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use super::{Approver, CONFIG_FILE};
use crate::files::replace;
use crate::port::Port;
use crate::process::{Process, tied_to_us};
use crate::wait::wait_within;

/// Settings of the developer's shell that would change what the binary does.
const UNSET: [&str; 15] = [
    "NODE_APPROVER_CONFIG",
    "NODE_APPROVER_NAMESPACE",
    "KUBERNETES_SERVICE_HOST",
    "KUBERNETES_SERVICE_PORT",
    "HTTPS_PROXY",
    "https_proxy",
    "HTTP_PROXY",
    "http_proxy",
    "NO_PROXY",
    "no_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NO_COLOR",
    "CLICOLOR_FORCE",
    "COLUMNS",
];

/// No cloud's real service may be reached, so each leads to a port on loopback where nothing listens.
/// An API server's connection does not heed `ALL_PROXY`, and a fetch does unless it is to loopback.
const DEAD_ENDS: [&str; 3] = ["NODE_APPROVER_METADATA_URL", "AWS_ENDPOINT_URL_STS", "ALL_PROXY"];

/// An invocation, which can be started any number of times.
///
/// In arguments and environment values, `{listen}` stands for a free loopback address and `{port}`
/// for its port.
#[derive(Clone, Debug)]
pub struct ApproverCommand {
    binary: PathBuf,
    alias: Option<String>,
    args: Vec<OsString>,
    env: Vec<(String, OsString)>,
    config: Option<Vec<u8>>,
    stdin: Vec<u8>,
}

/// What a finished command left behind.
#[derive(Clone, Debug)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.stdout).with_context(|| format!("no JSON in {self:#?}"))
    }
}

impl ApproverCommand {
    pub(super) fn new(binary: &Path) -> Self {
        let (args, env, stdin) = Default::default();
        Self { binary: binary.into(), alias: None, args, env, config: None, stdin }
    }

    /// Adds `run --listen {listen} --kubeconfig KUBECONFIG`.
    pub fn run(self, kubeconfig: &Path) -> Self {
        self.args(["run", "--listen", "{listen}"]).kubeconfig(kubeconfig)
    }

    pub fn kubeconfig(self, kubeconfig: &Path) -> Self {
        self.arg("--kubeconfig").arg(kubeconfig)
    }

    /// Starts the binary under another name, through a symbolic link.
    pub fn alias(self, name: &str) -> Self {
        Self { alias: Some(name.into()), ..self }
    }

    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.args.push(arg.as_ref().into());
        self
    }

    pub fn args(self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        args.into_iter().fold(self, Self::arg)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().into()));
        self
    }

    /// Writes `contents` to a file and passes it as `--config`, after all other arguments.
    pub fn config(self, contents: impl AsRef<[u8]>) -> Self {
        Self { config: Some(contents.as_ref().into()), ..self }
    }

    /// Standard input for [`Self::output`].
    pub fn stdin(self, contents: impl AsRef<[u8]>) -> Self {
        Self { stdin: contents.as_ref().into(), ..self }
    }

    /// Starts it and waits for `/readyz`.
    pub fn start(&self) -> Result<Approver> {
        let approver = self.spawn()?;
        approver.wait_ready()?;
        Ok(approver)
    }

    /// Starts it without waiting.
    pub fn spawn(&self) -> Result<Approver> {
        let (dir, port) = (tempfile::tempdir()?, Port::reserve()?);
        let command = self.prepare(dir.path(), &port)?;
        let process = Process::spawn(&command, &dir.path().join("node-approver.log"))?;
        Ok(Approver { process: process.with_tail(60), dir, port })
    }

    /// Runs it to its end, for up to five minutes.
    pub fn output(&self) -> Result<Output> {
        let (dir, port) = (tempfile::tempdir()?, Port::reserve()?);
        let file = |name| dir.path().join(name);
        fs::write(file("stdin"), &self.stdin)?;
        let mut child = tied_to_us(&self.prepare(dir.path(), &port)?)
            .stdin(File::open(file("stdin"))?)
            .stdout(File::create(file("stdout"))?)
            .stderr(File::create(file("stderr"))?)
            .spawn()?;
        let limit = std::time::Duration::from_secs(300);
        let status = wait_within(limit, &format!("{:?}", self.args), || Ok(child.try_wait()?));
        let _ = child.kill();
        child.wait()?;
        let read = |name| fs::read(file(name)).map(|b| String::from_utf8_lossy(&b).into_owned());
        let (stdout, stderr) = (read("stdout")?, read("stderr")?);
        let code = status.with_context(|| format!("it printed:\n{stdout}{stderr}"))?.code();
        Ok(Output { code, stdout, stderr })
    }

    fn prepare(&self, dir: &Path, port: &Port) -> Result<Command> {
        let mut program = std::path::absolute(&self.binary)?;
        if let Some(alias) = &self.alias {
            std::os::unix::fs::symlink(&program, dir.join(alias))?;
            program = dir.join(alias);
        }
        let address = port.address();
        let fill = |value: &OsString| match value.to_str() {
            Some(text) => text
                .replace("{listen}", &address.to_string())
                .replace("{port}", &address.port().to_string())
                .into(),
            None => value.clone(),
        };
        let mut command = Command::new(program);
        command.args(self.args.iter().map(fill));
        if let Some(config) = &self.config {
            replace(&dir.join(CONFIG_FILE), config)?;
            command.arg("--config").arg(dir.join(CONFIG_FILE));
        }
        for name in UNSET {
            command.env_remove(name);
        }
        command.envs(DEAD_ENDS.map(|name| (name, "http://127.0.0.1:1")));
        // The developer's own cluster must be out of reach.
        command.env_remove("KUBECONFIG").env("HOME", dir);
        command.envs(self.env.iter().map(|(name, value)| (name, fill(value))));
        Ok(command)
    }
}

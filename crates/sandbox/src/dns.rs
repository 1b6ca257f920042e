//! A real DNS server on loopback.

use std::net::SocketAddr;

use anyhow::Result;

use crate::files::{Scratch, replace};
use crate::port::Port;
use crate::process::{Process, Signal};
use crate::tools::Tool;

/// dnsmasq, answering from its own records alone: any other name does not exist. TTLs are zero.
pub struct Dns {
    process: Process,
    dir: Scratch,
    port: Port,
}

impl Dns {
    /// Serves `(name, address)` records.
    pub fn start(records: &[(&str, &str)]) -> Result<Self> {
        Self::listen(Port::reserve()?, records)
    }

    pub(crate) fn listen(port: Port, records: &[(&str, &str)]) -> Result<Self> {
        let dir = Scratch::in_memory()?;
        replace(&dir.path().join("hosts"), "")?;
        let mut command = Tool::Dnsmasq.command()?;
        command.args([
            // Unlike --keep-in-foreground, this keeps the user, and so the parent-death signal.
            "--no-daemon",
            "--conf-file=/dev/null",
            "--no-resolv",
            "--no-hosts",
            "--local=/#/",
            "--log-queries",
            "--bind-interfaces",
            "--listen-address=127.0.0.1",
            &format!("--port={}", port.address().port()),
            &format!("--addn-hosts={}", dir.path().join("hosts").display()),
        ]);
        let process = Process::spawn(command.env("LC_ALL", "C"), &dir.path().join("dnsmasq.log"))?;
        let dns = Self { process, dir, port };
        dns.wait_for_load(1)?;
        dns.set(records)?;
        Ok(dns)
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// Replaces all records, and [resumes](Self::resume) the server.
    pub fn set(&self, records: &[(&str, &str)]) -> Result<()> {
        let hosts: String = records.iter().map(|(name, ip)| format!("{ip} {name}\n")).collect();
        replace(&self.dir.path().join("hosts"), hosts)?;
        let loads = self.loads();
        self.process.signal(Signal::HUP)?;
        self.resume()?;
        self.wait_for_load(loads + 1)
    }

    /// Queries time out until [`Self::resume`].
    pub fn pause(&self) -> Result<()> {
        self.process.signal(Signal::STOP)
    }

    pub fn resume(&self) -> Result<()> {
        self.process.signal(Signal::CONT)
    }

    /// How many queries for `name` it has read.
    pub fn queries(&self, name: &str) -> usize {
        self.process.log().matches(&format!("] {name} from ")).count()
    }

    fn loads(&self) -> usize {
        self.process.log().matches(&format!("read {}", self.dir.path().display())).count()
    }

    fn wait_for_load(&self, count: usize) -> Result<()> {
        self.process.wait_until("its records", || (self.loads() >= count).then_some(()))
    }
}

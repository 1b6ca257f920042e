//! A DNS server for programs that ask the system's resolver.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{Lab, run};
use crate::dns::Dns;
use crate::port::Port;

const SYSTEM_FILE: &str = "/etc/resolv.conf";
const OWN_FILE: &str = "/run/resolv.conf";
const OWN_HOSTS: &str = "/run/hosts";
const CONTENTS: &str = "nameserver 127.0.0.1\n";

impl Lab {
    /// Starts a server with `(name, address)` records, and names it in the lab's `resolv.conf`.
    pub fn system_dns(&self, records: &[(&str, &str)]) -> Result<Dns> {
        if Path::new(SYSTEM_FILE).exists() {
            fs::write(OWN_FILE, CONTENTS)?;
            run("mount", &["--bind", OWN_FILE, SYSTEM_FILE])?;
        } else {
            // systemd-resolved makes it a link into /run, which the lab has covered.
            let link = fs::read_link(SYSTEM_FILE).context("there is no resolv.conf to replace")?;
            let target = Path::new("/etc").join(link);
            fs::create_dir_all(target.parent().context("resolv.conf leads nowhere")?)?;
            fs::write(target, CONTENTS)?;
        }
        Dns::listen(Port::claim(53).context("port 53 is taken")?, records)
    }

    /// Gives the `resolv.conf` of [`Self::system_dns`] these search domains, with spaces between.
    pub fn search_under(&self, domains: &str) -> Result<()> {
        ensure!(fs::read_to_string(SYSTEM_FILE)? == CONTENTS, "resolv.conf is not the lab's own");
        Ok(fs::write(SYSTEM_FILE, format!("{CONTENTS}search {domains}\n"))?)
    }

    /// Covers `/etc/hosts` within the lab.
    pub fn hosts_file(&self, contents: &str) -> Result<()> {
        fs::write(OWN_HOSTS, contents)?;
        run("mount", &["--bind", OWN_HOSTS, "/etc/hosts"])
    }
}

//! From the process's name and arguments to its exit status.

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches};
use node_approver_program::exit::{self, ExitStatus};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::cli::{self, Cli};
use crate::commands::run::stand_in;
use crate::compat::{kubelet_csr_approver, machine_approver};

pub fn main() -> ExitCode {
    let path = PathBuf::from(env::args_os().next().unwrap_or_default());
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    // A fleet, `--all-contexts` and handshakes take more connections than the usual 1,024.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    exit::after(dispatch(&name))
}

async fn dispatch(name: &str) -> Result<ExitStatus> {
    let arguments: Vec<String> =
        env::args_os().skip(1).map(|a| a.to_string_lossy().into_owned()).collect();
    let environment = |name: &str| env::var(name).ok();
    // kubelet-csr-approver's chart cannot set a command, but always passes this flag first.
    let is_its_chart = arguments.first().is_some_and(|first| first == "-metrics-bind-address");
    let translation = if name == machine_approver::NAME {
        machine_approver::parse(&arguments, &environment)
    } else if name == kubelet_csr_approver::NAME || is_its_chart {
        kubelet_csr_approver::parse(&arguments, &environment)
    } else {
        let shown =
            if name.starts_with("kubectl-") { "kubectl node-approver" } else { "node-approver" };
        let matches = Cli::command().bin_name(shown).get_matches();
        return cli::execute(Cli::from_arg_matches(&matches)?).await;
    };
    stand_in(translation).await.map(|()| ExitStatus::AllWell)
}

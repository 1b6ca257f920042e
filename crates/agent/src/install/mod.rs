//! `agent install`, which both `deploy/agent/install.sh` and the chart's DaemonSet run.
//!
//! Each file is replaced atomically, and a restart that is due is noted on the disk before the
//! first change. So the installer may be killed at any point.

mod host;
mod pod;
mod removal;

use anyhow::{Context, Result};
use clap::Parser;
use node_approver_program::arguments::Global;
use node_approver_program::logging;
use tracing::Level;

use self::host::*;
pub(crate) use self::removal::Removal;
use crate::arguments::{Cli, InstallArgs};
use crate::store::{contents_of, read, remove, write};

pub(crate) async fn run(
    global: Global,
    InstallArgs { from_pod, flags }: InstallArgs,
) -> Result<()> {
    // Flags that the agent does not take fail here, and not in the unit.
    let installed = Cli::parse_from([&[AGENT.to_owned()], &flags[..]].concat()).agent;
    logging::start(installed.log_format, Level::INFO)?;
    if from_pod {
        return pod::keep_current(&installed, &flags).await;
    }
    let kubeconfig = global.kubeconfig.context("pass the --kubeconfig that it is to ask with")?;
    let _lock = try_lock()?.context("the chart installs the agent here; change its values")?;
    let own = std::env::current_exe()?;
    update(KUBECONFIG, 0o600, contents_of(&kubeconfig)?)?;
    for name in ["node-approver", AGENT] {
        if let Some(program) = read(&own.with_file_name(name))? {
            update(program_folder().join(name), 0o755, program)?;
        }
    }
    if !flags.is_empty() {
        update(HOST_FLAGS, 0o600, variable("AGENT_FLAGS", &flags))?;
    }
    update_unit(&own)?;
    write(RESTART_DUE.as_ref(), b"")?;
    remove(CHART_FLAGS.as_ref())?;
    restart_if_due()
}

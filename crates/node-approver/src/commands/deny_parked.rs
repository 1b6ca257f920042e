//! `deny-parked`, which the chart runs before it removes the gate.

use anyhow::{Context, Result};
use node_approver_controller::parked;
use node_approver_program::arguments::Global;
use node_approver_program::exit::ExitStatus;
use node_approver_program::terminal;
use node_approver_types::text::count;

use super::setup;

pub async fn run(global: &Global) -> Result<ExitStatus> {
    let api = global.connect().await?;
    let namespace = setup::namespace(global, &api).await?;
    let denied = parked::deny(&api, &namespace).await;
    let denied = denied.context("requests may still be parked, so keep the gate and try again")?;
    terminal::print(&format!("Denied {}.\n", count(denied, "request")))?;
    Ok(ExitStatus::AllWell)
}

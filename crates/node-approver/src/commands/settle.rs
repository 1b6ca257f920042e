//! `settle`: an operator says which of two holders is the node.

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use node_approver_controller::record_config_map;
use node_approver_core::UnsavedRecord;
use node_approver_core::record::{DATA_KEY, Record, object_name_of};
use node_approver_explain::lineage::KEY_DIGITS;
use node_approver_explain::record_error;
use node_approver_program::{Global, node_argument, terminal};
use node_approver_types::{KeyId, NodeName, quoted};

use super::admin::{Admin, Identity};
use crate::json::at;

#[derive(Debug, Args)]
#[command(after_help = "\
On the node, this prints the key that its kubelet uses:
  openssl x509 -in /var/lib/kubelet/pki/kubelet-client-current.pem -noout -pubkey |
    openssl pkey -pubin -outform der | sha256sum

Example:
  node-approver settle worker-1 5d1b9f0c7e2a")]
pub struct SettleArgs {
    /// The node that has a second holder
    #[arg(value_parser = node_argument)]
    node: NodeName,
    /// The SHA-256 of its own key, or the first digits that `explain node/NAME` shows
    key: String,
}

pub async fn run(global: &Global, SettleArgs { node, key }: SettleArgs) -> Result<()> {
    let admin = Admin::connect(global).await?;
    let uid = admin.node(&node).await?.with_context(|| format!("there is no Node {node}"))?.uid;
    let stored = admin.config_map(&object_name_of(&node)).await?;
    let mut record = match at(&stored, &["data", DATA_KEY]).as_str().map(Record::decode) {
        Some(Ok(record)) if record.node_uid == uid => record,
        Some(Err(it)) => {
            bail!("the record of {node} cannot be changed, since {}", record_error(&it))
        }
        _ => bail!("Node {node} has no record, so there is nothing to settle"),
    };
    let key = find(&record, &key.trim().to_ascii_lowercase())?;
    if !record.keys().any(|known| known == key) {
        terminal::note(
            "warning: that key is not on record. If it is wrong, run this again with the right one.",
        );
    }
    record.settle(key, Identity::of(&admin.api).await.now);
    let resource_version = at(&stored, &["metadata", "resourceVersion"]).as_str().map(Into::into);
    let body = record_config_map(&UnsavedRecord { record, resource_version, is_expired: false });
    admin.write_config_map(&body).await.context(format!("cannot write the record of {node}"))?;
    terminal::note(&format!(
        "The key {key:.KEY_DIGITS$} is now that of {node}. No other on record recovers it, nor from \
         Kubernetes 1.32 renews under the gate. They can still act as the node until they expire: to stop that, run \
         `node-approver quarantine {node}`."
    ));
    Ok(())
}

/// A whole hash need not be on record, since the node's certificate may be from before the install.
fn find(record: &Record, digits: &str) -> Result<KeyId> {
    ensure!(digits.len() >= KEY_DIGITS, "give at least {KEY_DIGITS} digits of the key");
    let of_nothing = "that is the hash of nothing: openssl could not read the file; run it as root";
    ensure!(!KeyId::of(&[]).to_string().starts_with(digits), of_nothing);
    let known = record.keys().find(|key| key.to_string().starts_with(digits));
    let (node, shown) = (&record.node, quoted(digits));
    known.or(digits.parse().ok()).context(format!(
        "no key on record starts with {shown}; `node-approver explain node/{node}` shows them, and \
         for another, give all 64 digits"
    ))
}

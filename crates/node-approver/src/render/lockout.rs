//! What `recover` shows before it asks.

use node_approver_core::diagnose::Lockout;
use serde_json::{Value, json};

use super::{DOUBTFUL, GOOD, Page, STRONG};

pub fn show(page: &mut Page, lockout: &Lockout) {
    page.gap();
    page.say(0, STRONG, &format!("{}: {}", lockout.node, lockout.need));
    lockout.evidence.iter().for_each(|line| page.item(2, GOOD, "evidence  ", line));
    lockout.doubts.iter().for_each(|line| page.item(2, DOUBTFUL, "doubt     ", line));
}

pub fn json(lockout: &Lockout) -> Value {
    let Lockout { node, need, evidence, doubts } = lockout;
    json!({"node": node, "message": need.to_string(), "evidence": evidence, "doubts": doubts})
}

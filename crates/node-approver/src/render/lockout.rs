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
    json!({
        "node": lockout.node,
        "recoverable": lockout.is_recoverable,
        "message": lockout.need.to_string(),
        "evidence": lockout.evidence,
        "doubts": lockout.doubts,
    })
}

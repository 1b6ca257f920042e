//! What `recover` shows before it asks.

use node_approver_explain::diagnose::{FindingCode, RecoveryCandidate, RecoveryPlan};
use node_approver_program::terminal;
use node_approver_types::text::list;
use serde_json::{Value, json};

use super::{BAD, DOUBTFUL, GOOD, Page, STRONG};

pub fn page(plan: &RecoveryPlan) -> Page {
    let mut page = Page::new(terminal::width());
    for lockout in &plan.candidates {
        page.heading(STRONG, &format!("{}: {}", lockout.node, message(lockout)));
        lockout.evidence.iter().for_each(|line| page.item(2, GOOD, "evidence  ", line));
        lockout.doubts.iter().for_each(|line| page.item(2, DOUBTFUL, "doubt     ", line));
        if let names @ [_, ..] = &lockout.names_to_confirm[..] {
            let names = format!("only its Node vouches for {}", list(names, usize::MAX));
            page.item(2, DOUBTFUL, "confirm   ", &names);
        }
        if let Some(obstacle) = lockout.obstacle.as_ref() {
            page.item(2, BAD, "no        ", &format!("{} [{}]", obstacle.message, obstacle.code));
            page.item(12, STRONG, "fix: ", &obstacle.remedy);
        }
    }
    page.gap();
    page
}

pub fn json(plan: &RecoveryPlan) -> Value {
    let nodes = plan.candidates.iter().map(|lockout| {
        let obstacle = lockout.obstacle.as_ref();
        json!({
            "node": lockout.node,
            "recoverable": lockout.is_recoverable,
            "message": message(lockout),
            "evidence": lockout.evidence,
            "doubts": lockout.doubts,
            "namesToConfirm": lockout.names_to_confirm,
            "code": obstacle.map(|it| it.code.as_str()).unwrap_or_default(),
            "remedy": obstacle.map(|it| it.remedy.as_str()).unwrap_or_default(),
        })
    });
    json!({"nodes": Value::from_iter(nodes)})
}

/// A node that neither asks nor is known to have expired may just be switched off.
fn message(lockout: &RecoveryCandidate) -> String {
    match lockout.obstacle.as_ref().map(|obstacle| obstacle.code) {
        Some(FindingCode::NodeSilent | FindingCode::NodeNotReady) => "silent".to_owned(),
        _ => lockout.state.to_string(),
    }
}

//! What `recover` shows before it asks.

use node_approver_explain::diagnose::RecoveryPlan;
use node_approver_program::terminal;
use node_approver_types::text::list;
use serde_json::{Value, json};

use super::{BAD, DOUBTFUL, GOOD, Page, STRONG, json};

pub fn page(plan: &RecoveryPlan) -> Page {
    let mut page = Page::new(terminal::width());
    for lockout in &plan.candidates {
        page.heading(STRONG, &format!("{}: {}", lockout.node, lockout.message()));
        lockout.evidence.iter().for_each(|line| page.item(2, GOOD, "evidence  ", line));
        lockout.doubts.iter().for_each(|line| page.item(2, DOUBTFUL, "doubt     ", line));
        if let names @ [_, ..] = &lockout.names_to_confirm[..] {
            let names = format!("only its Node vouches for {}", list(names, usize::MAX));
            page.item(2, DOUBTFUL, "confirm   ", &names);
        }
        if let Some(obstacle) = lockout.obstacle.as_ref() {
            page.item(2, BAD, "no        ", &format!("{} [{}]", obstacle.text(), obstacle.code));
            page.steps(12, &obstacle.remedy.0);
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
            "message": lockout.message(),
            "evidence": lockout.evidence,
            "doubts": lockout.doubts,
            "namesToConfirm": lockout.names_to_confirm,
            "code": json::text(obstacle.map(|it| it.code)),
            "obstacle": json::text(obstacle.map(|it| it.text())),
            "link": json::link(obstacle),
            "remedy": json::text(obstacle.map(|it| &it.remedy)),
        })
    });
    json!({"nodes": Value::from_iter(nodes)})
}

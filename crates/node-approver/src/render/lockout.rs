//! What `recover` shows before it asks.

use node_approver_explain::diagnose::{FindingCode, Lockout, Survey};
use node_approver_types::text::list;
use serde_json::{Value, json};

use super::{BAD, DOUBTFUL, GOOD, Page, STRONG};
use crate::terminal;

pub fn page(survey: &Survey) -> Page {
    let mut page = Page::new(terminal::width());
    for lockout in &survey.lockouts {
        page.gap();
        page.say(0, STRONG, &format!("{}: {}", lockout.node, message(lockout, survey)));
        lockout.evidence.iter().for_each(|line| page.item(2, GOOD, "evidence  ", line));
        lockout.doubts.iter().for_each(|line| page.item(2, DOUBTFUL, "doubt     ", line));
        if let Some(names) = survey.listed.get(&lockout.node) {
            let names = format!("only its Node vouches for {}", list(names, usize::MAX));
            page.item(2, DOUBTFUL, "confirm   ", &names);
        }
        if let Some(obstacle) = survey.obstacles.get(&lockout.node) {
            page.item(2, BAD, "no        ", &format!("{} [{}]", obstacle.message, obstacle.code));
            page.item(12, STRONG, "fix: ", &obstacle.remedy);
        }
    }
    page.gap();
    page
}

pub fn json(survey: &Survey) -> Value {
    let nodes = survey.lockouts.iter().map(|lockout| {
        let obstacle = survey.obstacles.get(&lockout.node);
        json!({
            "node": lockout.node,
            "recoverable": lockout.is_recoverable,
            "message": message(lockout, survey),
            "evidence": lockout.evidence,
            "doubts": lockout.doubts,
            "namesToConfirm": survey.listed.get(&lockout.node).cloned().unwrap_or_default(),
            "code": obstacle.map(|it| it.code.as_str()).unwrap_or_default(),
            "remedy": obstacle.map(|it| it.remedy.as_str()).unwrap_or_default(),
        })
    });
    json!({"nodes": Value::from_iter(nodes)})
}

/// A node that neither asks nor is known to have expired may just be switched off.
fn message(lockout: &Lockout, survey: &Survey) -> String {
    match survey.obstacles.get(&lockout.node).map(|obstacle| obstacle.code) {
        Some(FindingCode::NodeSilent | FindingCode::NodeNotReady) => "silent".to_owned(),
        _ => lockout.need.to_string(),
    }
}

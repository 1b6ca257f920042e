//! A verdict's reasons as they stand on the request itself.

use std::fmt::Display;

use node_approver_core::verdict::Verdict;

const REASONS_SHOWN: usize = 3;
const MAX_EVENT_BYTES: usize = 1024;

/// The value of the reason annotation. Lines stay whole, so that a command can be copied.
pub(super) fn annotation(verdict: &Verdict) -> String {
    sentences(verdict).join("\n")
}

/// The same on one line, for an Event or a condition.
pub(super) fn one_line(verdict: &Verdict) -> String {
    within_event_limit(sentences(verdict).join(" "))
}

/// For a request that waits though its verdict is to approve it.
pub(super) fn approval_failed(cause: &dyn Display) -> String {
    within_event_limit(format!(
        "It would be approved, but the attempt failed and is being repeated: {cause}"
    ))
}

fn within_event_limit(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(MAX_EVENT_BYTES));
    text
}

fn sentences(verdict: &Verdict) -> Vec<String> {
    let mut sentences = Vec::new();
    for reason in verdict.reasons.iter().take(REASONS_SHOWN) {
        sentences.push(format!("{}: {reason}.", reason.code()));
        sentences.push(format!("Remedy: {}", reason.remedy()));
    }
    if let more @ 1.. = verdict.reasons.len().saturating_sub(REASONS_SHOWN) {
        sentences.push(format!("`node-approver explain` shows {more} more."));
    }
    sentences
}

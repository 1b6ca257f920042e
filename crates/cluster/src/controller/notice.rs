//! A verdict's reasons as they stand on the request itself.

use node_approver_core::verdict::Verdict;

const REASONS_SHOWN: usize = 3;
/// `kubectl describe` cuts an annotation's lines at 138 characters.
const LINE_WIDTH: usize = 136;
const MAX_EVENT_BYTES: usize = 1024;

/// The value of the reason annotation.
pub(super) fn annotation(verdict: &Verdict) -> String {
    sentences(verdict).iter().map(|sentence| wrapped(sentence)).collect::<Vec<_>>().join("\n")
}

/// The same on one line, for an Event or a condition.
pub(super) fn one_line(verdict: &Verdict) -> String {
    let mut text = sentences(verdict).join(" ");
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

fn wrapped(sentence: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in sentence.split(' ') {
        match lines.last_mut() {
            Some(line) if line.len() + 1 + word.len() <= LINE_WIDTH => {
                line.push(' ');
                line.push_str(word);
            }
            _ => lines.push(word.to_owned()),
        }
    }
    lines.join("\n")
}

//! The reference pages are complete, and have nothing that is gone.

use std::collections::BTreeSet;

use node_approver_core::Code;
use node_approver_explain::FindingCode;

use super::*;
use crate::documented::page;

/// The cells of the rows that begin with a code, in one section.
fn rows<'p>(page: &'p str, heading: &str) -> Vec<Vec<&'p str>> {
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let rows = section.lines().filter_map(|line| line.strip_prefix("| `")?.strip_suffix(" |"));
    rows.map(|row| row.split(" | ").map(|cell| cell.trim_end_matches('`')).collect()).collect()
}

#[test]
fn every_code_has_a_meaning_and_a_remedy() {
    let page = page("codes.md");
    let (reasons, findings) = (rows(&page, "Reasons"), rows(&page, "Findings"));
    assert!(reasons.iter().chain(&findings).all(|row| row.len() == 4 && !row.contains(&"")));
    assert_eq!(
        BTreeSet::from_iter(reasons.iter().map(|row| row[0])),
        BTreeSet::from_iter(Code::ALL.iter().map(|code| code.as_str()))
    );

    assert_eq!(
        Vec::from_iter(findings.iter().map(|row| (row[0], row[1]))),
        Vec::from_iter(FindingCode::ALL.iter().map(|c| (c.as_str(), c.severity().as_str())))
    );
}

#[test]
fn every_flag_and_variable_is_described() {
    let page = page("commands.md");
    for command in [
        "run",
        "fleet",
        "explain",
        "doctor",
        "nodes",
        "wait",
        "recover",
        "agent",
        "quarantine",
        "hosts add",
        "hosts reopen",
    ] {
        let help = ends(binary().args(command.split(' ')).arg("--help"), 0).stdout;
        let words = help.split(|c: char| !c.is_ascii_alphabetic() && !"-_".contains(c));
        for word in words.filter(|word| word.starts_with("--") || word.starts_with("NODE_")) {
            assert!(page.contains(word), "{command}: {word}");
        }
    }
}

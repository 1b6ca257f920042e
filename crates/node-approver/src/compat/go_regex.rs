//! Rewrites a Go regular expression for the `regex` crate.
//!
//! Go takes literally some things that are errors or operators here: a brace that begins no count,
//! `\<`, anything in `\Q..\E`, and in a class `[`, `&&`, `~~` and a dash that makes no range.

use itertools::Itertools;
use regex::{Captures, Regex, escape};

/// An escape, with all that belongs to it: `\p{Ll}`, `\pL`, `\x61`, `\.`.
const ESCAPE: &str = r"\\[pPx]\{[^}]*\}?|\\[pP].?|\\x.?.?|\\.?";
/// A member of a class that cannot begin a range: `[:alpha:]`, `\d`, `\p{Ll}`, `\pL`.
const SET: &str = r"\[:.*?:\]|\\[dDsSwW]|\\[pP]\{[^}]*\}?|\\[pP].?";
const QUOTATION: &str = r"\\Q(?<quoted>.*?)(?:\\E|$)";
const COUNT: &str = r"\{[0-9]+(?:,[0-9]*)?\}";

/// A pattern that is invalid in Go stays invalid, so that compiling it reports the error.
pub(super) fn translate(pattern: &str) -> Result<String, regex::Error> {
    let member = format!(r"(?<set>{SET})|(?<low>{ESCAPE}|.)(?:-(?<high>{ESCAPE}|[^\]]))?");
    // The end is sought only after a member, since a `]` that comes first is a member.
    let class = format!(r"(?<start>\[\^?)(?<members>(?:{member})+?)(?<end>\]|$)");
    let pieces = Regex::new(&format!(r"(?s){QUOTATION}|{class}|{COUNT}|{ESCAPE}|\{{"))?;
    let members = Regex::new(&format!("(?s){member}"))?;
    let translated = pieces.replace_all(pattern, |piece: &Captures| {
        match ["quoted", "start", "members", "end"].map(|name| part(piece, name)) {
            [Some(quoted), ..] => escape(quoted),
            [_, Some(start), Some(inside), Some(end)] => {
                format!("{start}{}{end}", members.replace_all(inside, class_member))
            }
            _ => atom(piece.get_match().as_str()),
        }
    });
    Ok(translated.into())
}

fn class_member(member: &Captures) -> String {
    let mut ends = ["low", "high"].into_iter().filter_map(|name| part(member, name)).map(atom);
    part(member, "set").map_or_else(|| ends.join("-"), str::to_owned)
}

/// A lone character stands for itself. Counts and escapes mean the same here, except for two.
fn atom(text: &str) -> String {
    match text {
        r"\<" | r"\>" => text.replace('\\', ""),
        _ if text.chars().count() == 1 && text != r"\" => escape(text),
        _ => text.to_owned(),
    }
}

fn part<'a>(whole: &Captures<'a>, name: &str) -> Option<&'a str> {
    Some(whole.name(name)?.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_what_they_match_in_go() {
        for (pattern, matching, other) in [
            (r"^node-\w*\.corp$", "node-1.corp", "node-1xcorp"),
            (r"^[\w-.]+$", "a-b.c", "a+b"),
            (r"^[a-z0-9-_]+$", "a-_9", "a:"),
            (r"^[a-c-]{2,3}$", "a-c", "a-cc"),
            (r"^[a-z&&0-9]+$", "a1", "-"),
            (r"^[+--a]+$", "-a", "b"),
            (r"^[[a]+$", "[a", "b"),
            (r"^[]a]$", "]", "b"),
            (r"^[^]a]$", "b", "a"),
            (r"^[[:alpha:]-]+$", "a-b", "a1"),
            (r"^\Qa.b\E\.c$", "a.b.c", "axb.c"),
            (r"^a{,2}$", "a{,2}", "aa"),
            (r"^{node}$", "{node}", "node"),
            (r"\<a\>", "<a>", "a"),
            (r"^\p{Ll}\x{31}[\x61-\x63]$", "a1b", "a1d"),
        ] {
            let regex = Regex::new(&translate(pattern).unwrap()).unwrap();
            assert!(regex.is_match(matching) && !regex.is_match(other), "{pattern} as {regex}");
        }
    }

    #[test]
    fn broken_patterns_stay_broken() {
        for pattern in ["[a", "[", "[a-", "a\\", "(a", "[z-a]", r"\p{L"] {
            assert!(Regex::new(&translate(pattern).unwrap()).is_err(), "{pattern}");
        }
    }
}

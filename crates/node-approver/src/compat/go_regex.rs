//! Rewrites a Go regular expression for the `regex` crate.
//!
//! Go takes literally some things that are errors or operators here: a brace that begins no count,
//! `\<`, anything in `\Q..\E`, and in a class `[`, `&&`, `~~` and a dash that makes no range.

use regex::escape;

/// A pattern that is invalid in Go stays invalid, so that compiling it reports the error.
pub(super) fn translate(pattern: &str) -> String {
    let mut translated = String::new();
    let mut rest = pattern;
    while !rest.is_empty() {
        let (piece, after) = if let Some(quoted) = rest.strip_prefix(r"\Q") {
            let (literal, after) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            (escape(literal), after)
        } else if let Some(members) = rest.strip_prefix('[') {
            class(members)
        } else if let Some(after) = rest.strip_prefix('{') {
            (if is_count(after) { "{" } else { r"\{" }.to_owned(), after)
        } else {
            atom(rest)
        };
        translated.push_str(&piece);
        rest = after;
    }
    translated
}

fn is_count(after_brace: &str) -> bool {
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    after_brace.split_once('}').is_some_and(|(count, _)| {
        let (least, most) = count.split_once(',').unwrap_or((count, ""));
        !least.is_empty() && is_digits(least) && is_digits(most)
    })
}

/// Takes one character, or one escape with all that belongs to it.
fn atom(text: &str) -> (String, &str) {
    let take = |count: usize| {
        let end = text.char_indices().nth(count).map_or(text.len(), |(index, _)| index);
        let (atom, after) = text.split_at(end);
        (atom.to_owned(), after)
    };
    match text.as_bytes() {
        [b'\\', sign @ (b'<' | b'>'), ..] => (char::from(*sign).to_string(), take(2).1),
        [b'\\', b'p' | b'P' | b'x', b'{', ..] => {
            take(text.chars().take_while(|character| *character != '}').count() + 1)
        }
        [b'\\', b'p' | b'P', ..] => take(3),
        [b'\\', b'x', ..] => take(4),
        [b'\\', ..] => take(2),
        _ => take(1),
    }
}

/// Takes a class from just after its opening bracket.
fn class(text: &str) -> (String, &str) {
    let negated = text.strip_prefix('^');
    let mut class = if negated.is_some() { "[^" } else { "[" }.to_owned();
    let mut rest = negated.unwrap_or(text);
    while !rest.is_empty() {
        if let Some((name, after)) = rest.strip_prefix("[:").and_then(|r| r.split_once(":]")) {
            class.push_str(&format!("[:{name}:]"));
            rest = after;
        } else {
            let is_set =
                matches!(rest.as_bytes(), [b'\\', letter, ..] if b"dDsSwWpP".contains(letter));
            rest = member(rest, &mut class);
            if let Some(high) = rest.strip_prefix('-').filter(|r| !is_set && !r.starts_with(']')) {
                class.push('-');
                rest = member(high, &mut class);
            }
        }
        // The end is sought only after a member, since a `]` that comes first is a member.
        if let Some(after) = rest.strip_prefix(']') {
            return (class + "]", after);
        }
    }
    (class, rest)
}

fn member<'a>(text: &'a str, class: &mut String) -> &'a str {
    let (atom, after) = atom(text);
    class.push_str(&if atom.starts_with('\\') { atom } else { escape(&atom) });
    after
}

#[cfg(test)]
mod tests {
    use regex::Regex;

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
            let regex = Regex::new(&translate(pattern)).unwrap();
            assert!(regex.is_match(matching) && !regex.is_match(other), "{pattern} as {regex}");
        }
    }

    #[test]
    fn broken_patterns_stay_broken() {
        for pattern in ["[a", "[", "[a-", "a\\", "(a", "[z-a]", r"\p{L"] {
            assert!(Regex::new(&translate(pattern)).is_err(), "{pattern}");
        }
    }
}

//! Puts values into words, and reads durations back.

use std::fmt::Display;
use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};

const MAX_QUOTED_CHARACTERS: usize = 256;

/// Outside text made safe for a terminal, a log line or an Event: whatever is not printable ASCII
/// is escaped.
pub fn escaped(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            ' '..='~' => safe.push(character),
            _ => safe.extend(character.escape_default()),
        }
    }
    safe
}

/// Outside text [`escaped`] and cut to a readable length.
pub fn clipped(text: &str) -> String {
    let kept: String = text.chars().take(MAX_QUOTED_CHARACTERS).collect();
    let cut = if kept.len() < text.len() { "..." } else { "" };
    escaped(&kept) + cut
}

/// Outside text [`clipped`], in double quotes.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", clipped(text))
}

/// Text as one word of a shell command that someone may paste.
pub fn shell_word(text: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:/=,".contains(&byte);
    if !text.is_empty() && text.bytes().all(is_plain) {
        return text.to_owned();
    }
    format!("'{}'", escaped(text).replace('\'', r"'\''"))
}

/// A length of time in its two largest units, such as `1h30m` or `367d`. The sign is dropped.
pub fn duration(length: SignedDuration) -> String {
    let total = length.as_secs().unsigned_abs();
    let (days, hours, minutes) = (total / 86_400, total / 3_600 % 24, total / 60 % 60);
    let units = [(days, 'd'), (hours, 'h'), (minutes, 'm'), (total % 60, 's')];
    let largest = units.iter().skip_while(|(number, _)| *number == 0).take(2);
    let shown = largest.filter(|it| it.0 > 0).map(|(number, unit)| format!("{number}{unit}"));
    if total == 0 { "0s".to_owned() } else { shown.collect() }
}

/// Reads jiff's forms, such as `1h30m` or `2 days`, and those of Go's `time.ParseDuration`.
pub fn parse_duration(text: &str) -> Option<SignedDuration> {
    match text.strip_prefix('+').unwrap_or(text) {
        "0" => Some(SignedDuration::ZERO),
        // `1,500s` is a fraction to some and a thousand to others.
        _ if text.contains(',') => None,
        unsigned => span(text).or_else(|| sum(unsigned)),
    }
}

pub fn unsigned_duration(text: &str) -> Option<Duration> {
    parse_duration(text)?.try_into().ok()
}

fn span(text: &str) -> Option<SignedDuration> {
    text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()
}

/// Go also takes units in any order, and a fraction of each: `.5s1.5m`.
fn sum(text: &str) -> Option<SignedDuration> {
    let numbers = text.strip_suffix(char::is_alphabetic)?.split(char::is_alphabetic);
    let units = text.strip_prefix(is_numeric)?.split(is_numeric);
    let mut terms = numbers.filter(|it| !it.is_empty()).zip(units.filter(|it| !it.is_empty()));
    terms.try_fold(SignedDuration::ZERO, |total, (number, unit)| {
        let number: f64 = number.parse().ok().filter(|_| unit.chars().all(char::is_alphabetic))?;
        let unit = span(&format!("1{}", unit.replace('\u{3bc}', "u")))?;
        total.checked_add(SignedDuration::try_from_secs_f64(number * unit.as_secs_f64()).ok()?)
    })
}

fn is_numeric(character: char) -> bool {
    character.is_ascii_digit() || character == '.'
}

/// RFC 3339 in UTC, to the second.
pub fn time(at: Timestamp) -> String {
    format!("{at:.0}")
}

/// Joins the first `shown` items with commas and counts the rest: `a, b and 3 more`.
pub fn list<T: Display>(items: impl IntoIterator<Item = T>, shown: usize) -> String {
    let mut items = items.into_iter();
    let first: Vec<String> = items.by_ref().take(shown).map(|item| item.to_string()).collect();
    match items.count() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}

/// `1 node`, `2 nodes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The candidate that `word` is probably a misspelling of.
pub fn closest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let letters = |text: &str| {
        String::from_iter(text.chars().filter(char::is_ascii_alphanumeric).take(64)).to_lowercase()
    };
    let word = letters(word);
    let scored = known.into_iter().map(|it| (strsim::jaro_winkler(&word, &letters(it)), it));
    scored.filter(|it| it.0 > 0.85).max_by(|a, b| a.0.total_cmp(&b.0)).map(|it| it.1)
}

/// `did you mean b?`, or else `use a, b or c`.
pub fn suggestion(word: &str, known: &[&str]) -> String {
    match (closest(word, known.iter().copied()), known) {
        (Some(alike), _) => format!("did you mean {alike}?"),
        (None, [] | [_]) => format!("use {}", known.concat()),
        (None, [others @ .., last]) => format!("use {} or {last}", others.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_and_direction_characters_are_escaped() {
        assert_eq!(quoted("a\u{1b}[2J\n\u{202e}b"), r#""a\u{1b}[2J\n\u{202e}b""#);
    }

    #[test]
    fn shell_words_cannot_run_anything() {
        assert_eq!(shell_word("kubeadm:node-autoapprove"), "kubeadm:node-autoapprove");
        assert_eq!(shell_word("a';$(reboot)"), r"'a'\'';$(reboot)'");
    }

    #[test]
    fn long_text_is_cut() {
        assert_eq!(quoted(&"x".repeat(1000)), format!("\"{}...\"", "x".repeat(256)));
    }

    #[test]
    fn durations_show_two_units() {
        for (seconds, text) in [
            (0, "0s"),
            (59, "59s"),
            (5400, "1h30m"),
            (7201, "2h"),
            (-90, "1m30s"),
            (90_061, "1d1h"),
        ] {
            assert_eq!(duration(SignedDuration::from_secs(seconds)), text);
        }
    }

    #[test]
    fn durations_are_read_as_go_and_jiff_read_them() {
        for (text, milliseconds) in [
            ("0", 0),
            ("+0", 0),
            ("137s", 137_000),
            ("30s1m", 90_000),
            ("1.5m.5s", 90_500),
            ("+250ms", 250),
            ("1.s1s", 2_000),
            ("1000us1000\u{b5}s1000\u{3bc}s1000000ns", 4),
            ("1d", 86_400_000),
            ("1h 30m", 5_400_000),
        ] {
            assert_eq!(
                unsigned_duration(text),
                Some(Duration::from_millis(milliseconds)),
                "{text}"
            );
        }
        let huge = format!("{:9<30}h", 9);
        for text in ["", "15", "1m30", "s", "s1m", "-1s", "1h-1s", "1..2s", "1,5s", "1y", &huge] {
            assert_eq!(unsigned_duration(text), None, "{text}");
        }
    }

    #[test]
    fn long_lists_count_the_rest() {
        assert_eq!(list(1..=2, 2), "1, 2");
        assert_eq!(list(1..=5, 2), "1, 2 and 3 more");
    }
}

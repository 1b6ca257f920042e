//! Durations, in the configuration and on command lines.

use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo};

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

#[cfg(test)]
mod tests {
    use super::*;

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
}

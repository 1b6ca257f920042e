//! Durations on command lines, written as for kubectl.

use std::time::Duration;

/// Go's `ParseDuration`, for what is not negative: numbers with units, in any order.
pub fn go_duration(text: &str) -> Option<Duration> {
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Some(Duration::ZERO);
    }
    let is_numeric = |character: char| character.is_ascii_digit() || character == '.';
    let mut total = Duration::ZERO;
    loop {
        let (number, after) = rest.split_at(rest.find(|character| !is_numeric(character))?);
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        let seconds = match unit {
            "ns" => 1e-9,
            "us" | "\u{b5}s" | "\u{3bc}s" => 1e-6,
            "ms" => 1e-3,
            "s" => 1.0,
            "m" => 60.0,
            "h" => 3600.0,
            _ => return None,
        };
        let part = Duration::try_from_secs_f64(number.parse::<f64>().ok()? * seconds).ok()?;
        total = total.checked_add(part)?;
        if after.is_empty() {
            return Some(total);
        }
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_go_reads_them() {
        for (text, milliseconds) in
            [("0", 0), ("137s", 137_000), ("30s1m", 90_000), ("1.5m.5s", 90_500), ("+250ms", 250)]
        {
            assert_eq!(go_duration(text), Some(Duration::from_millis(milliseconds)), "{text}");
        }
        for text in ["", "15", "1m30", "s", "1d", "-1s", "1 s", "1..2s", &format!("{:9<30}h", 9)] {
            assert_eq!(go_duration(text), None, "{text}");
        }
    }
}

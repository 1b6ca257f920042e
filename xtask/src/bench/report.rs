//! Figures, and the Markdown tables that hold them.

use std::fmt;
use std::time::Duration;

pub const MIB: u64 = 1 << 20;

pub struct Table {
    title: &'static str,
    rows: Vec<Row>,
}

pub struct Row {
    measure: String,
    value: String,
    baseline: String,
    target: Option<(String, bool)>,
}

impl Table {
    pub fn new(title: &'static str) -> Self {
        Self { title, rows: Vec::new() }
    }

    pub fn row(&mut self, measure: impl Into<String>, value: impl Into<String>) -> &mut Row {
        let (measure, value) = (measure.into(), value.into());
        self.rows.push_mut(Row { measure, value, baseline: String::new(), target: None })
    }

    pub fn missed(&self) -> usize {
        self.rows.iter().filter(|row| matches!(row.target, Some((_, false)))).count()
    }
}

impl Row {
    pub fn baseline(&mut self, baseline: impl Into<String>) -> &mut Self {
        self.baseline = baseline.into();
        self
    }

    pub fn target(&mut self, target: impl Into<String>, is_met: bool) {
        self.target = Some((target.into(), is_met));
    }

    /// `ratio` is the value over the baseline.
    pub fn at_most(&mut self, limit: f64, ratio: f64) {
        self.value += &format!(" ({ratio:.2}×)");
        self.target(format!("at most {limit}×"), ratio <= limit);
    }

    pub fn at_least(&mut self, limit: f64, ratio: f64) {
        self.value += &format!(" ({ratio:.2}×)");
        self.target(format!("at least {limit}×"), ratio >= limit);
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "### {}\n", self.title)?;
        writeln!(f, "| Measure | Measured | Baseline | Target | Result |\n|---|---|---|---|---|")?;
        for Row { measure, value, baseline, target } in &self.rows {
            let (target, result) = match target {
                Some((target, true)) => (target.as_str(), "met"),
                Some((target, false)) => (target.as_str(), "**missed**"),
                None => ("", ""),
            };
            writeln!(f, "| {measure} | {value} | {baseline} | {target} | {result} |")?;
        }
        Ok(())
    }
}

/// Zero if there are no samples.
pub fn median(samples: &[Duration]) -> Duration {
    let mut sorted = samples.to_vec();
    sorted.sort();
    let at = |index: usize| sorted.get(index).copied().unwrap_or_default();
    (at(sorted.len().saturating_sub(1) / 2) + at(sorted.len() / 2)) / 2
}

pub fn time(duration: Duration) -> String {
    match duration.as_secs_f64() {
        seconds if seconds >= 1.0 => format!("{seconds:.2} s"),
        seconds if seconds >= 1e-3 => format!("{:.1} ms", seconds * 1e3),
        seconds => format!("{:.1} µs", seconds * 1e6),
    }
}

pub fn size(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / MIB as f64)
}

/// `5,000`.
pub fn count(number: u32) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_the_middle_sample_or_between_the_two() {
        let of = |seconds: &[u64]| {
            median(&Vec::from_iter(seconds.iter().copied().map(Duration::from_secs))).as_secs()
        };
        assert_eq!([of(&[9, 1, 4]), of(&[9, 1, 2, 4]), of(&[7]), of(&[])], [4, 3, 7, 0]);
    }

    #[test]
    fn a_ratio_on_the_wrong_side_or_undefined_is_a_miss() {
        let mut table = Table::new("Title");
        table.row("a", count(1_002_003)).baseline("b").at_most(1.5, 1.5);
        table.row("c", "").at_most(1.5, 1.51);
        table.row("d", "").at_least(0.75, 0.74);
        table.row("e", "").at_least(0.75, f64::NAN);
        table.row("f", "no target");
        assert_eq!(table.missed(), 3);
        assert!(table.to_string().contains("| a | 1,002,003 (1.50×) | b | at most 1.5× | met |"));
    }
}

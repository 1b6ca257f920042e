//! Results as JSON, or as a page: lines with a label and a text that wraps beneath itself.

pub mod diagnosis;
pub mod json;
pub mod progress;

use std::fmt::Write;

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use clap::ValueEnum;
use node_approver_program::terminal;
use node_approver_types::escaped;
use textwrap::{Options, WordSplitter};

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

/// Text is given at least this many columns; on a narrower terminal it moves left to get them.
const NARROWEST_TEXT: usize = 30;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// All text is escaped to ASCII, so that none can control the terminal and each byte is one column.
pub struct Page {
    pub text: String,
    /// Without one nothing is wrapped.
    pub width: Option<usize>,
}

impl Page {
    pub fn new() -> Self {
        Self { text: String::new(), width: terminal::width() }
    }

    pub fn print(self) -> Result<()> {
        terminal::print(&self.text)
    }

    /// An empty line, unless the page is empty.
    pub fn gap(&mut self) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
    }

    /// Begins a section, in bold.
    pub fn heading(&mut self, style: Style, text: &str) {
        self.gap();
        self.say(0, style.bold(), text);
    }

    /// Ends a list of `total` items, if only `shown` of them are on the page.
    pub fn count_rest(&mut self, total: usize, shown: usize) {
        if total > shown {
            self.item(2, PLAIN, "- ", &format!("and {} more; `-o json` lists all", total - shown));
        }
    }

    /// A remedy, with each step on a line of its own.
    pub fn steps(&mut self, indent: usize, steps: &[String]) {
        for (number, step) in steps.iter().enumerate() {
            self.item(indent, STRONG, if number == 0 { "fix: " } else { "     " }, step);
        }
    }

    pub fn say(&mut self, indent: usize, style: Style, text: &str) {
        for line in self.wrapped(text, indent) {
            let _ = writeln!(self.text, "{:indent$}{style}{line}{style:#}", "");
        }
    }

    /// `label` includes the space that sets it off.
    pub fn item(&mut self, indent: usize, style: Style, label: &str, text: &str) {
        let start = indent + label.len();
        if self.width.is_some_and(|width| start + NARROWEST_TEXT > width) {
            self.say(indent, style, label.trim_end());
            return self.say(indent + 2, PLAIN, text);
        }
        let text = self.wrapped(text, start).join(&format!("\n{:start$}", ""));
        let _ = writeln!(self.text, "{:indent$}{style}{label}{style:#}{text}", "");
    }

    /// Rows are never wrapped, as with kubectl.
    pub fn table<const N: usize>(&mut self, headings: [&str; N], rows: Vec<(Style, [String; N])>) {
        let rows = rows.into_iter().map(|(style, cells)| (style, cells.map(|cell| escaped(&cell))));
        let rows = Vec::from_iter([(STRONG, headings.map(str::to_owned))].into_iter().chain(rows));
        let mut widths = [0; N];
        for (_, cells) in &rows {
            widths.iter_mut().zip(cells).for_each(|(width, cell)| *width = cell.len().max(*width));
        }
        for (style, cells) in rows {
            let cells = cells.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
            let _ = writeln!(self.text, "{style}{}{style:#}", String::from_iter(cells).trim_end());
        }
    }

    /// A command in backticks is one word if it fits a line, so that it can be copied.
    fn wrapped(&self, text: &str, indent: usize) -> Vec<String> {
        let room = self.width.map_or(usize::MAX, |width| width.saturating_sub(indent).max(1));
        let (text, mut is_quoted) = (escaped(text), false);
        let spans = text.split(|character| {
            is_quoted ^= character == '`';
            character == ' ' && !is_quoted
        });
        // Escaped text has no no-break space of its own.
        let glue = |span: &str| span.replace(' ', if span.len() <= room { "\u{a0}" } else { " " });
        let text = spans.map(glue).collect::<Vec<_>>().join(" ");
        let options = Options::new(room).word_splitter(WordSplitter::NoHyphenation);
        textwrap::wrap(&text, options).iter().map(|line| line.replace('\u{a0}', " ")).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn item(width: Option<usize>) -> String {
        let mut page = Page { width, ..Page::new() };
        page.item(2, PLAIN, "fix: ", "If that is stale, run `kubectl delete node a` and wait.");
        page.text
    }

    #[test]
    fn a_pipe_gets_whole_lines() {
        assert_eq!(item(None), "  fix: If that is stale, run `kubectl delete node a` and wait.\n");
    }

    #[test]
    fn commands_stay_on_one_line_where_they_fit() {
        assert_eq!(
            item(Some(40)),
            "  fix: If that is stale, run\n       `kubectl delete node a` and wait.\n"
        );
    }

    #[test]
    fn no_line_is_wider_than_the_terminal() {
        for width in 5..70 {
            let text = item(Some(width));
            assert!(text.lines().all(|line| line.len() <= width), "{width}:\n{text}");
            assert_eq!(text.replace([' ', '\n'], ""), item(None).replace([' ', '\n'], ""));
        }
    }
}

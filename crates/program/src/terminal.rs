//! Standard output as people and pipes expect it.

use std::io::{ErrorKind, IsTerminal, Write};

use anyhow::{Context, Result};

/// Writes to standard output, without colour unless that is a terminal that wants it. A reader
/// that has gone, as after `| head`, is no error.
pub fn print(text: &str) -> Result<()> {
    write(anstream::stdout().lock(), text)
}

/// Takes back the last lines on a terminal, also one that wants no colour.
pub fn erase_lines(count: usize) -> Result<()> {
    write(std::io::stdout().lock(), &format!("\x1b[{count}A\x1b[J"))
}

fn write(mut out: impl Write, text: &str) -> Result<()> {
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot write to standard output"),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(&ascii_line(&serde_json::to_string_pretty(value)?))
}

/// Escapes all that is not ASCII, and ends the line. JSON allows control and direction characters
/// beyond ASCII, which could drive a terminal.
pub fn ascii_line(json: &str) -> String {
    let mut text = String::new();
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..=b'~') => text.push(byte.into()),
            _ => text.push_str(&format!("\\u{unit:04x}")),
        }
    }
    text + "\n"
}

/// Writes a line to standard error, which is for all that is not the result.
pub fn note(line: &str) {
    let _ = writeln!(anstream::stderr(), "{line}");
}

pub fn is_interactive() -> bool {
    std::io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// The width to wrap at. `None` for a pipe or a file, where each statement keeps to one line.
pub fn width() -> Option<usize> {
    // Padding in a format string panics at widths beyond 16 bits.
    let asked: Option<u16> = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    let measured = || terminal_size::terminal_size_of(std::io::stdout()).map(|(w, _)| w.0);
    asked.or_else(measured).filter(|width| *width > 0).map(usize::from)
}

/// Asks for a yes or no. `None` if standard input has ended.
pub async fn ask(question: &str) -> Option<bool> {
    let _ = write!(anstream::stderr(), "{question} [y/N] ");
    let line = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()?.ok());
    let line = line.await.ok().flatten();
    // The question still needs its line break, unless a terminal has echoed the user's.
    if line.is_none() || !std::io::stdin().is_terminal() {
        note("");
    }
    line.map(|line| matches!(line.trim().to_ascii_lowercase().as_str(), "y" | "yes"))
}

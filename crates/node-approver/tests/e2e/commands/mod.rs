//! `explain`, `doctor`, `wait` and `recover`, as an operator uses them.

mod agreement;
mod causes;
mod chain;
mod conventions;
mod diagnosis;
mod dump;
mod elsewhere;
mod field;
mod foresight;
pub mod hosts;
mod on_the_node;
mod recovery;
mod reference;
mod remedies;
mod reports;
mod stock;
mod support_tools;
mod unusable;
mod waiting;

use crate::support::*;

/// Runs it, and checks its exit status.
#[track_caller]
fn ends(command: ApproverCommand, status: i32) -> Output {
    let output = command.output().unwrap();
    assert_eq!(output.code, Some(status), "\n{}{}", output.stdout, output.stderr);
    output
}

#[track_caller]
fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "{words:?} is not in:\n{text}");
}

/// It cannot run, and says why in one line.
#[track_caller]
fn assert_fails(command: ApproverCommand, words: &str) {
    let Output { stdout, stderr, .. } = ends(command, 2);
    assert_says(&stderr, words);
    assert!(stdout.is_empty() && stderr.lines().count() == 1, "{stdout}{stderr}");
}

/// Commands judge by the approver's configuration only once it has published that.
pub fn wait_published(cluster: &Cluster) -> Result<()> {
    try_wait_for("the approver to publish its configuration", || {
        Ok((cli(cluster, &["config", "show"]).output()?.code == Some(0)).then_some(()))
    })
}

/// A shell command, with the binary in `$BINARY`.
fn shell(line: &str) -> ApproverCommand {
    Approver::command("/bin/bash").args(["-o", "pipefail", "-c", line]).env("BINARY", BINARY)
}

/// The same on a terminal of 60 columns.
fn on_terminal(line: &str) -> ApproverCommand {
    let command =
        shell(r#"script --quiet --return --command "stty rows 24 cols 60; $LINE" /dev/null"#);
    command.env("LINE", line).env("TERM", "xterm").env("SHELL", "/bin/sh")
}

fn findings<'r>(report: &'r Value, code: &str) -> Vec<&'r Value> {
    let all = report["findings"].as_array().unwrap();
    all.iter().filter(|finding| finding["code"] == code).collect()
}

/// The message and remedy of the one finding with this code.
#[track_caller]
fn the_finding(report: &Value, code: &str) -> String {
    let [finding] = findings(report, code)[..] else { panic!("not one {code} in {report:#}") };
    format!("{} {}", finding["message"].as_str().unwrap(), finding["remedy"].as_str().unwrap())
}

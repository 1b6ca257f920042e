//! The commands behave as terminals, pipes, shells and kubectl expect.

use super::dump::Dump;
use super::*;

const COLOUR: &str = "\x1b[31m";

#[test]
fn every_commands_help_has_examples() {
    let mut all = String::new();
    for command in ["", "explain", "doctor", "nodes", "wait", "recover"] {
        let help = ends(binary().args(command.split_whitespace()).arg("--help"), 0).stdout;
        assert_says(&help, &format!("Examples:\n  node-approver {command}"));
        all += &format!("$ node-approver {command} --help\n{help}\n");
    }
    insta::assert_snapshot!("help", all);
}

#[test]
fn colour_and_wrapping_are_for_terminals() {
    let dump = Dump::troubled();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, dump.text()).unwrap();
    for command in ["explain", "doctor"] {
        let piped = ends(dump.given_to(&[command]), 1).stdout;
        assert!(!piped.contains('\x1b') && piped.lines().any(|line| line.len() > 120));

        let terminal =
            on_terminal(&format!("$BINARY {command} --from $DUMP")).env("DUMP", file.path());
        assert_says(&ends(terminal.clone(), 1).stdout, COLOUR);
        let plain = ends(terminal.env("NO_COLOR", "1"), 1).stdout;
        assert!(!plain.contains('\x1b'), "{plain}");

        let narrow = ends(dump.given_to(&[command]).env("COLUMNS", "32"), 1).stdout;
        for (text, width) in [(plain, 60), (narrow, 32)] {
            assert!(text.lines().all(|line| line.len() <= width), "{text}");
            // The bars shrink, and nothing else is lost.
            let letters = |text: &str| text.replace([' ', '\r', '\n', '#', '.'], "");
            assert_eq!(letters(&text), letters(&piped));
        }
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let dump = Dump::troubled().text();
    for (command, status) in [
        ("explain --from -", 1),
        ("explain --from - -o json", 1),
        ("doctor --from -", 1),
        ("completions bash", 0),
        ("--help", 0),
    ] {
        let line = format!("exec 3> >(true); wait $!; $BINARY {command} >&3");
        assert_eq!(ends(shell(&line).stdin(&dump), status).stderr, "", "{command}");
    }
}

#[test]
fn it_works_as_a_kubectl_plugin() -> Result<()> {
    let folder = tempfile::tempdir()?;
    std::os::unix::fs::symlink(BINARY, folder.path().join("kubectl-node_approver"))?;
    let plugin = Approver::command(Tool::Kubectl.path()?).arg("node-approver");
    let plugin =
        plugin.env("PATH", format!("{}:{}", folder.path().display(), std::env::var("PATH")?));
    let help = ends(plugin.clone().args(["wait", "--help"]), 0).stdout;
    assert_says(&help, "Usage: kubectl node-approver wait");
    let explain = plugin.args(["explain", "--from", "-"]).stdin(Dump::troubled().text());
    assert_says(&ends(explain, 1).stdout, "csr-vlan: hold");
    Ok(())
}

#[test]
fn the_shell_completes_commands_and_flags() {
    for (words, expected) in [("doc", "doctor\n"), ("wait --app", "--approve\n")] {
        let line = format!(
            r#"source <($BINARY completions bash)
            COMP_WORDS=(node-approver {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            read -r _ complete _ < <(complete -p node-approver | grep -o -- '-F .*')
            $complete node-approver "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        assert_eq!(ends(shell(&line), 0).stdout, expected);
    }
    for other in ["zsh", "fish", "powershell", "elvish"] {
        assert_says(&ends(binary().args(["completions", other]), 0).stdout, "recover");
    }
}

#[test]
fn an_unreachable_cluster_is_one_sentence() -> Result<()> {
    let (closed, file) = (Port::reserve()?, tempfile::NamedTempFile::new()?);
    let server = format!("https://{}", closed.address());
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "c",
        "clusters": [{"name": "c", "cluster": {"server": server, "insecure-skip-tls-verify": true}}],
        "users": [{"name": "c", "user": {"token": "t"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
    });
    std::fs::write(&file, kubeconfig.to_string())?;
    for args in [&["explain"][..], &["doctor"], &["wait", "--all"], &["recover"]] {
        let command = binary().args(args).kubeconfig(file.path());
        assert_fails(command.clone(), &format!("the API server at {server} cannot be reached"));
        assert_fails(command.arg("--context=other"), "other");
        assert_fails(binary().args(args), "kubeconfig");
    }
    Ok(())
}

#[test]
fn a_mistake_on_the_command_line_is_named() {
    for (line, words) in [
        ("wait", "--all"),
        ("wait a --all", "cannot be used with"),
        ("wait --count 0", "--count"),
        ("wait a --timeout soon", "write a time like"),
        ("wait a=192.0.2.1", "only with --approve"),
        ("recover a=*.example", "*.example"),
        ("doctor --at 2027-01-15T08:00:00Z", "--from"),
        ("doctor -o yaml", "json"),
    ] {
        assert_says(&ends(binary().args(line.split(' ')), 2).stderr, words);
    }
}

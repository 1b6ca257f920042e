//! The small binary, where it needs no cluster. The end-to-end tests run it against one.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

/// Runs it on the files in `folder` alone, and returns its exit status and its standard error.
fn agent(folder: &Path, flags: &str) -> Result<(Option<i32>, String)> {
    let output = Command::new(env!("CARGO_BIN_EXE_node-approver-agent"))
        .args(["--cert-dir=pki", "--kubelet-kubeconfig=kubelet.conf", "--restart-command=true"])
        .args(flags.split(' '))
        .current_dir(folder)
        .output()?;
    Ok((output.status.code(), String::from_utf8(output.stderr)?))
}

#[test]
fn it_takes_the_flags_that_every_command_takes() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let flags = "--once --node-name=a --context=c --as=u --as-group=g --request-timeout=5 \
                 --config=none.yaml -n other";
    let (status, error) = agent(folder.path(), flags)?;
    assert_eq!(status, Some(2));
    assert!(error.starts_with("error: there is nothing to prove this node with"), "{error}");
    Ok(())
}

#[test]
fn a_file_in_utf16_without_a_mark_is_named_with_the_cause() -> Result<()> {
    for (file, flags) in [("key", "keys --key=ssh:key"), ("kubelet.conf", "--once")] {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join(file), b"-\0-\0-\0")?;
        let (status, error) = agent(folder.path(), flags)?;
        assert_eq!(status, Some(2));
        let cause = format!("{file}: it is binary, or UTF-16 without a byte-order mark");
        assert!(error.contains(&cause), "{error}");
    }
    Ok(())
}

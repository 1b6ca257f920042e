//! What is wrong with a set-up is named. No case gets as far as a request.

use super::*;

#[test]
fn mistakes_name_their_cause() -> Result<()> {
    let disk = NodeDisk::new()?;
    disk.ssh_key("ed25519")?;
    let private = fs::read_to_string(disk.path("ed25519"))?;
    let unverified = json!({
        "current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {
            "server": "https://127.0.0.1:1", "insecure-skip-tls-verify": true,
        }}],
    });
    fs::write(disk.path("unverified"), unverified.to_string())?;
    let ssh = key("ssh", &disk, "ed25519");
    let kubeconfig = |file| format!("--kubeconfig={}", disk.path(file).display());
    for (flags, cause) in [
        (vec![], "nothing to prove this node with"),
        (vec!["--key=ed25519".into()], "write it like ssh:"),
        (vec![key("ssh", &disk, "absent")], "absent: No such file"),
        (vec![key("ssh", &disk, "ed25519.pub")], "name the private one"),
        (vec![key("tpm", &disk, "ed25519")], "neither a character device nor a socket"),
        (vec![ssh.clone()], "no credential to ask with"),
        (vec![ssh.clone(), kubeconfig("absent")], "absent: No such file"),
        (vec![ssh.clone(), kubeconfig("unverified")], "has no certificate-authority"),
    ] {
        let output = disk.agent(BINARY).args(["--once", "--node-name=a"]).args(flags).output()?;
        assert!(output.code == Some(2) && output.stderr.contains(cause), "{cause}: {output:?}");
    }
    assert_eq!(fs::read_to_string(disk.path("ed25519"))?, private);
    assert!(!disk.path("pki").exists());
    Ok(())
}

#[test]
fn a_key_that_an_editor_has_saved_is_the_same_key() -> Result<()> {
    let disk = NodeDisk::new()?;
    disk.ssh_key("ed25519")?;
    let (private, ssh) = (fs::read_to_string(disk.path("ed25519"))?, key("ssh", &disk, "ed25519"));
    let public = public_key(&ssh)?;
    fs::write(disk.path("ed25519"), format!("\u{feff}{}", private.replace('\n', " \r\n")))?;
    assert_eq!(public_key(&ssh)?, public);
    Ok(())
}

//! With keys that ssh-keygen has made.

use super::*;

#[test]
fn each_type_of_ssh_key_admits_its_host() -> Result<()> {
    let (stage, _approver) = Stage::with_approver()?;
    for kind in ["ed25519", "ecdsa", "rsa"] {
        let disk = NodeDisk::new()?;
        let (made, key) = (disk.ssh_key(kind)?, key("ssh", &disk, kind));
        assert_eq!(public_key(&key)?, made);
        stage.enrol(kind, &made)?;
        succeeds(stage.agent(&disk).args([&key, "--node-name", kind]))?;
        stage.assert_admitted(kind, &disk, "ssh")?;
    }
    Ok(())
}

/// A key that cannot be read stops no other.
#[test]
fn a_mended_set_up_is_tried_at_once() -> Result<()> {
    let (stage, _approver) = Stage::with_approver()?;
    let disk = stage.locked_out("keyed")?;
    stage.enrol("keyed", &disk.ssh_key("ed25519")?)?;
    crate::approval::stage::catch_up_on_machines(&stage.cluster, "marker")?;
    let agent = stage.agent(&disk).arg(key("ssh", &disk, "late")).spawn()?;
    agent.wait_log("cannot use the SSH key")?;
    agent.wait_log("proof-required")?;
    fs::rename(disk.path("ed25519"), disk.path("late"))?;
    agent.wait_log("is valid until")?;
    stage.assert_admitted("keyed", &disk, "ssh")
}

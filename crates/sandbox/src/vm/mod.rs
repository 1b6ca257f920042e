//! A virtual machine with Debian's kernel and systemd, and a software TPM behind `/dev/tpmrm0`.
//!
//! QEMU emulates it in software, so it needs neither root nor KVM. Its only way out is
//! [`Vm::API_SERVER`], which leads to one address on loopback.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::os::unix::fs::symlink;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use tempfile::TempDir;

use crate::process::{Process, output_of};
use crate::tools::{Tool, cache, fill_once};

const ROOT: &str = include_str!("root.sh");
const SHELL: &str = include_str!("shell.sh");
const SHELL_UNIT: &str = "[Service]\nExecStart=/bin/sh /etc/shell.sh\n";
const KERNEL_ARGUMENTS: &str = "root=/dev/nvme0n1 rw console=ttyS0 quiet mitigations=off \
    init=/lib/systemd/systemd systemd.unit=shell.service systemd.journald.forward_to_console";

/// Dropping it switches it off.
pub struct Vm {
    shell: UnixStream,
    _qemu: Process,
    _swtpm: Process,
    _folder: TempDir,
}

impl Vm {
    pub const API_SERVER: &str = "10.0.2.100:6443";

    /// Boots a new machine, whose `/root` has a copy of what is in `home`.
    pub fn boot(home: &Path, api_server: SocketAddr) -> Result<Self> {
        let debian = cache()?.join("debian-vm");
        fill_once(&debian, "Debian's kernel and systemd", || {
            output_of(Command::new("bash").args(["-c", ROOT, "root"]).arg(&debian)).map(drop)
        })?;
        let folder = tempfile::tempdir()?;
        let at = |name: &str| folder.path().join(name);
        output_of(Command::new("cp").arg("-a").arg(debian.join("root")).arg(at("root")))?;
        output_of(Command::new("cp").arg("-aT").arg(home).arg(at("root/root")))?;
        fs::write(at("root/etc/shell.sh"), SHELL)?;
        fs::write(at("root/etc/systemd/system/shell.service"), SHELL_UNIT)?;
        let mut mkfs = Tool::Mke2fs.command()?;
        output_of(
            mkfs.args(["-q", "-t", "ext4", "-d", "root", "disk", "2G"]).current_dir(&folder),
        )?;
        fs::remove_dir_all(at("root"))?;
        symlink(debian.join("kernel"), at("kernel"))?;
        symlink(Tool::Busybox.path()?, at("nc"))?;

        let mut swtpm = Tool::Swtpm.command()?;
        swtpm.args(["socket", "--tpm2", "--tpmstate=dir=.", "--ctrl=type=unixio,path=tpm"]);
        let swtpm = Process::spawn(swtpm.current_dir(&folder), &at("swtpm.log"))?;
        swtpm.wait_until("its socket", || at("tpm").exists().then_some(()))?;
        let listener = UnixListener::bind(at("shell"))?;
        listener.set_nonblocking(true)?;
        let qemu = Process::spawn(qemu(api_server)?.current_dir(&folder), &at("console.log"))?;
        let qemu = qemu.with_tail(60);
        let (shell, _) = qemu.wait_until("its serial port", || listener.accept().ok())?;
        shell.set_read_timeout(Some(Duration::from_mins(5)))?;
        let machine = Self { shell, _qemu: qemu, _swtpm: swtpm, _folder: folder };
        machine.answer().context("the machine has not booted")?;
        Ok(machine)
    }

    /// Runs a script for `sh` as root, in `/root`. It stops at the first command that fails.
    /// Returns its standard output and standard error together.
    pub fn sh(&self, script: &str) -> Result<String> {
        writeln!(&self.shell, "{}", BASE64_STANDARD.encode(script))?;
        self.answer().with_context(|| script.to_owned())
    }

    fn answer(&self) -> Result<String> {
        let mut line = String::new();
        BufReader::new(&self.shell).read_line(&mut line)?;
        let (status, output) = line.split_once([' ', '\n']).context("the machine has ended")?;
        let output = String::from_utf8(BASE64_STANDARD.decode(output.trim())?)?;
        ensure!(status == "0", "it ended with {status}:\n{output}");
        Ok(output)
    }
}

fn qemu(api_server: SocketAddr) -> Result<Command> {
    let mut qemu = Tool::Qemu.command()?;
    // An unpacked one finds neither its modules nor its firmware by itself.
    let program = Tool::Qemu.path()?;
    let usr = program.ancestors().nth(2).context("QEMU is in no folder")?;
    qemu.env("QEMU_MODULE_DIR", usr.join("lib/x86_64-linux-gnu/qemu"));
    for firmware in ["share/qemu", "share/seabios"] {
        qemu.arg("-L").arg(usr.join(firmware));
    }
    let (inside, ip, port) = (Vm::API_SERVER, api_server.ip(), api_server.port());
    let network = format!("user,id=net,restrict=on,guestfwd=tcp:{inside}-cmd:./nc {ip} {port}");
    qemu.args(["-accel", "tcg", "-cpu", "max", "-m", "768", "-display", "none", "-nodefaults"]);
    qemu.args(["-no-reboot", "-kernel", "kernel", "-append", KERNEL_ARGUMENTS]);
    qemu.args(["-serial", "stdio", "-serial", "unix:shell"]);
    qemu.args(["-drive", "file=disk,format=raw,if=none,id=disk,cache=unsafe"]);
    qemu.args(["-device", "nvme,drive=disk,serial=disk"]);
    qemu.args(["-chardev", "socket,id=swtpm,path=tpm", "-tpmdev", "emulator,id=tpm,chardev=swtpm"]);
    qemu.args(["-device", "tpm-tis,tpmdev=tpm"]);
    qemu.args(["-netdev", &network, "-device", "virtio-net-pci,netdev=net,romfile="]);
    Ok(qemu)
}

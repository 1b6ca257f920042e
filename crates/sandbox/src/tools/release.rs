//! Kubernetes, etcd and Helm from their official releases.

use std::fs::{self, File, Permissions};
use std::io::{self, IsTerminal, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use flate2::read::GzDecoder;
use sha2::{Digest, Sha256};

use super::{ETCD, HELM, KUBERNETES, OLD_KUBERNETES, Tool};
use crate::process::output_of;

/// One file of a release: a program, or a `.tar.gz` with programs in it.
struct Download {
    folder_url: String,
    file: String,
    /// Beside `file`: a bare SHA-256 checksum, or lines as `sha256sum` prints them.
    checksums: String,
    tools: Vec<Tool>,
}

pub(super) fn install(bin: &Path, is_old: bool) -> Result<()> {
    let arch = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => bail!("there are no known releases for {other}"),
    };
    fs::create_dir_all(bin)?;
    if is_old {
        return of_kubernetes(Tool::KubeApiserver, OLD_KUBERNETES, arch).install(bin);
    }
    downloads(arch).iter().try_for_each(|download| download.install(bin))
}

fn of_kubernetes(tool: Tool, version: &str, arch: &str) -> Download {
    Download {
        folder_url: format!("https://dl.k8s.io/release/v{version}/bin/linux/{arch}"),
        file: tool.name().into(),
        checksums: format!("{}.sha256", tool.name()),
        tools: vec![tool],
    }
}

fn downloads(arch: &str) -> Vec<Download> {
    let kubernetes = [
        Tool::KubeApiserver,
        Tool::KubeControllerManager,
        Tool::KubeScheduler,
        Tool::Kubelet,
        Tool::Kubectl,
        Tool::Kubeadm,
    ];
    let kubernetes = kubernetes.map(|tool| of_kubernetes(tool, KUBERNETES, arch));
    let etcd = Download {
        folder_url: format!("https://github.com/etcd-io/etcd/releases/download/v{ETCD}"),
        file: format!("etcd-v{ETCD}-linux-{arch}.tar.gz"),
        checksums: "SHA256SUMS".into(),
        tools: vec![Tool::Etcd, Tool::Etcdctl],
    };
    let helm = Download {
        folder_url: "https://get.helm.sh".into(),
        file: format!("helm-v{HELM}-linux-{arch}.tar.gz"),
        checksums: format!("helm-v{HELM}-linux-{arch}.tar.gz.sha256sum"),
        tools: vec![Tool::Helm],
    };
    kubernetes.into_iter().chain([etcd, helm]).collect()
}

impl Download {
    fn install(&self, bin: &Path) -> Result<()> {
        eprintln!("  {}/{}", self.folder_url, self.file);
        let checksums = output_of(self.curl(&self.checksums).arg("--silent"))?;
        let expected = checksum_of(&self.file, &checksums)
            .with_context(|| format!("{} has no checksum for {}", self.checksums, self.file))?;

        let scratch = tempfile::NamedTempFile::new_in(bin)?;
        let mut curl = self.curl(&self.file);
        match io::stderr().is_terminal() {
            true => curl.arg("--progress-bar").stderr(io::stderr()),
            false => curl.arg("--silent"),
        };
        output_of(curl.arg("--output").arg(scratch.path()))?;
        let contents = fs::read(&scratch)?;
        let actual = sha256(&contents);
        ensure!(actual == expected, "{} has the checksum {actual}, not {expected}", self.file);

        for tool in &self.tools {
            let target = bin.join(tool.name());
            if self.file.ends_with(".tar.gz") {
                extract(contents.as_slice(), tool.name(), &target)?;
            } else {
                fs::write(&target, &contents)?;
            }
            fs::set_permissions(target, Permissions::from_mode(0o755))?;
        }
        Ok(())
    }

    fn curl(&self, file: &str) -> Command {
        let mut curl = Command::new("curl");
        curl.args(["--fail", "--show-error", "--location", "--proto-redir", "=https"]);
        curl.args(["--noproxy", "127.0.0.1", "--connect-timeout", "20", "--speed-time", "60"]);
        curl.arg(format!("{}/{file}", self.folder_url));
        curl
    }
}

fn checksum_of<'a>(file: &str, checksums: &'a str) -> Option<&'a str> {
    checksums.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let checksum = words.next()?;
        words.next().is_none_or(|name| name.trim_start_matches('*') == file).then_some(checksum)
    })
}

fn sha256(contents: &[u8]) -> String {
    Sha256::digest(contents).iter().map(|byte| format!("{byte:02x}")).collect()
}

fn extract(archive: impl Read, name: &str, target: &Path) -> Result<()> {
    for entry in tar::Archive::new(GzDecoder::new(archive)).entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() && entry.path()?.ends_with(name) {
            io::copy(&mut entry, &mut File::create(target)?)?;
            return Ok(());
        }
    }
    bail!("the archive has no file called {name}")
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    /// Serves `files` on loopback, and returns its URL.
    fn serve(files: HashMap<String, Vec<u8>>) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                let file = files.get(head[0].split([' ', '/']).nth(2).unwrap());
                let status = if file.is_some() { "200 OK" } else { "404 Not Found" };
                write!(stream, "HTTP/1.0 {status}\r\n\r\n").unwrap();
                stream.write_all(file.map_or(&[], Vec::as_slice)).unwrap();
            }
        });
        url
    }

    /// The files of a release in which each program consists of its own name.
    fn release(download: &Download) -> HashMap<String, Vec<u8>> {
        let (contents, checksums);
        if download.file.ends_with(".tar.gz") {
            let gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
            let mut archive = tar::Builder::new(gzip);
            for name in download.tools.iter().rev().map(|tool| tool.name()) {
                let mut header = tar::Header::new_gnu();
                header.set_size(name.len() as u64);
                archive.append_data(&mut header, format!("linux/{name}"), name.as_bytes()).unwrap();
            }
            contents = archive.into_inner().unwrap().finish().unwrap();
            checksums =
                format!("{}  other.zip\n{}  {}\n", sha256(b""), sha256(&contents), download.file);
        } else {
            contents = download.file.clone().into_bytes();
            checksums = sha256(&contents);
        }
        [(download.file.clone(), contents), (download.checksums.clone(), checksums.into())].into()
    }

    #[test]
    fn every_program_is_downloaded_and_unpacked() {
        let bin = tempfile::tempdir().unwrap();
        for download in downloads("amd64") {
            Download { folder_url: serve(release(&download)), ..download }
                .install(bin.path())
                .unwrap();
        }
        let is_released = |tool| super::super::debian::Package::of(tool).is_none();
        for tool in
            Tool::ALL.into_iter().filter(|&it| is_released(it) && it != Tool::OldKubeApiserver)
        {
            let program = bin.path().join(tool.name());
            assert_eq!(fs::read_to_string(&program).unwrap(), tool.name());
            assert_eq!(fs::metadata(program).unwrap().permissions().mode() & 0o777, 0o755);
        }
    }

    #[test]
    fn nothing_is_installed_without_a_matching_checksum() {
        type Damage = fn(&Download, &mut HashMap<String, Vec<u8>>);
        let cases: [(Damage, &str); 3] = [
            (|d, files| files.get_mut(&d.file).unwrap().push(0), "has the checksum"),
            (|d, files| files.get_mut(&d.checksums).unwrap().clear(), "has no checksum"),
            (|d, files| drop(files.remove(&d.checksums)), "404"),
        ];
        for (damage, complaint) in cases {
            for download in downloads("amd64") {
                let (bin, mut files) = (tempfile::tempdir().unwrap(), release(&download));
                damage(&download, &mut files);
                let error = Download { folder_url: serve(files), ..download }.install(bin.path());
                assert!(error.unwrap_err().to_string().contains(complaint), "{complaint}");
                assert_eq!(fs::read_dir(&bin).unwrap().count(), 0);
            }
        }
    }
}

//! The release archives, the image and the chart each do the main job, away from the checkout.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use super::*;

const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const FOLDER: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/dist");
const NATIVE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

/// With `NODE_APPROVER_PACKAGES`, the archives in that folder, of whatever architecture.
#[test]
fn the_archives_admit_and_recover_a_node() -> Result<()> {
    let folder = match std::env::var_os("NODE_APPROVER_PACKAGES") {
        Some(folder) => Path::new(REPOSITORY).join(folder),
        None => build().map(|()| FOLDER.into())?,
    };
    for archive in ending_in(&folder, ".tar.gz")? {
        println!("{}", archive.display());
        let out = tempfile::tempdir()?;
        let bin = runnable(&unpack_archive(&archive, out.path())?)?;
        let cluster = cluster().crds(&[Crd::OpenShiftMachine]).start()?;
        let config = json!({"version": 1, "recovery": {"withProof": true}});
        let values = json!({"config": config, "agent": {"enabled": true}});
        let account = chart_account(&cluster, Some(values))?;
        let approver = Approver::command(bin.join("node-approver")).run(&account.kubeconfig);
        let approver = approver.config(config.to_string()).start()?;
        recover(&cluster, &bin.join("node-approver-agent"))?;
        admit(&cluster, approver, "a", "127.0.0.2")?;
        assert_has_the_other_names(|name| Approver::command(bin.join(name)))?;
        let mut kubectl = Tool::Kubectl.command()?;
        let version = run(kubectl.args(["node-approver", "--version"]).env("PATH", &bin));
        assert!(version.contains(VERSION), "{version}");
    }
    Ok(())
}

#[test]
fn the_charts_archive_renders_as_its_folder_does() -> Result<()> {
    build()?;
    let render = |chart: &Path| Tool::Helm.run(&["template", "a", chart.to_str().unwrap()]);
    let archive = Path::new(FOLDER).join(format!("node-approver-{VERSION}.tgz"));
    let folder = Path::new(REPOSITORY).join("deploy/helm/node-approver");
    assert_eq!(render(&archive)?, render(&folder)?);
    Ok(())
}

/// A cross build takes too long for a test, so these programs are ELF headers and no more.
#[test]
fn each_platform_gets_its_own_programs() -> Result<()> {
    build()?;
    let out = tempfile::tempdir()?;
    let header = |machine: u8| {
        let mut bytes = b"\x7fELF\x02\x01\x01".to_vec();
        bytes.resize(64, 0);
        (bytes[16], bytes[18], bytes[20], bytes[52]) = (2, machine, 1, 64);
        bytes
    };
    let (other, machine) = if NATIVE == "arm64" { ("amd64", 62) } else { ("arm64", 183) };
    fs::write(out.path().join("node-approver"), header(machine))?;
    fs::write(out.path().join("node-approver-agent"), header(machine))?;
    // Small, static, and able to print something as completions.
    let native = out.path().join("native");
    fs::create_dir(&native)?;
    let compile = "echo 'int main() {}' | cc -static -xc - -o node-approver-agent
                   ln node-approver-agent node-approver";
    run(Command::new("sh").args(["-ec", compile]).current_dir(&native));
    let folder = out.path().join("dist");
    let dist = |binaries: [&Path; 2]| {
        let mut dist = Command::new(Path::new(BINARY).with_file_name("xtask"));
        dist.arg("dist");
        for binary in binaries {
            dist.arg("--binary").arg(binary.join("node-approver"));
        }
        dist.arg("--out").arg(&folder).output().unwrap()
    };
    let twice = dist([&native, &native]);
    assert!(String::from_utf8(twice.stderr)?.contains("two of the binaries are for"));
    let made = dist([out.path(), &native]);
    assert!(made.status.success(), "{made:?}");

    for (name, source) in [(NATIVE, &*native), (other, out.path())] {
        let unpacked = tempfile::tempdir()?;
        let root = unpack_image(&folder, name, unpacked.path())?;
        let top = format!("node-approver-{VERSION}-linux-{name}");
        let archive = untar(&folder.join(format!("{top}.tar.gz")), &unpacked.path().join("a"))?;
        for bin in [root.join("usr/bin"), archive.join(top).join("bin")] {
            for program in ["node-approver", "node-approver-agent"] {
                assert!(fs::read(bin.join(program))? == fs::read(source.join(program))?, "{name}");
            }
        }
    }
    Ok(())
}

#[test]
fn what_a_cross_build_lacks_is_named_before_it_starts() -> Result<()> {
    build()?;
    let mut dist = Command::new(Path::new(BINARY).with_file_name("xtask"));
    dist.env("CARGO_TARGET_S390X_UNKNOWN_LINUX_GNU_LINKER", "absent-gcc").env("CARGO", "false");
    let said = String::from_utf8(dist.args(["dist", "--arch=s390x"]).output()?.stderr)?;
    assert!(said.contains("the C compiler absent-gcc (Debian: gcc-s390x-linux-gnu)"), "{said}");
    Ok(())
}

#[test]
fn the_image_admits_a_node() -> Result<()> {
    let out = tempfile::tempdir()?;
    build()?;
    let image = unpack_image(FOLDER.as_ref(), NATIVE, out.path())?;
    let cluster = cluster().crds(&[Crd::OpenShiftMachine]).server_names(&["api.test"]).start()?;
    let account = chart_account(&cluster, None)?;

    // What a kubelet gives the chart's pod. The API server goes by name, to need the resolver.
    let secrets = image.join("var/run/secrets/kubernetes.io/serviceaccount");
    fs::create_dir_all(&secrets)?;
    fs::copy(&account.token_file, secrets.join("token"))?;
    fs::copy(cluster.serving_ca_file(), secrets.join("ca.crt"))?;
    fs::write(secrets.join("namespace"), NAMESPACE)?;
    fs::write(image.join("etc/hosts"), "127.0.0.1 api.test\n")?;
    // A static binary must not try a distribution's modules, and so never gets to this `return`.
    fs::write(image.join("etc/nsswitch.conf"), "hosts: foreign [UNAVAIL=return] files\n")?;
    let objects = documents(&read("deploy/manifests/kubernetes.yaml")?)?;
    let config = of_kind(&objects, "ConfigMap")["data"]["config.yaml"].as_str().unwrap();
    fs::create_dir(image.join("etc/node-approver"))?;
    fs::write(image.join("etc/node-approver/config.yaml"), config)?;

    let container = &of_kind(&objects, "Deployment")["spec"]["template"]["spec"]["containers"][0];
    let args = texts(&container["args"]).map(|arg| arg.replace("=:9292", "={listen}"));
    let approver = inside(&image, "/usr/bin/node-approver")
        .args(args)
        .env("KUBERNETES_SERVICE_HOST", "api.test")
        .env("KUBERNETES_SERVICE_PORT", cluster.address().port().to_string());
    admit(&cluster, approver.start()?, "b", "127.0.0.3")?;
    assert_has_the_other_names(|name| inside(&image, &format!("/usr/bin/{name}")))?;
    assert_verifies_by_its_cas(&image, &cluster)
}

/// No public issuer may be reached, so a stand-in's CA is added to those of the image.
fn assert_verifies_by_its_cas(image: &Path, cluster: &Cluster) -> Result<()> {
    let (issuer, bundle) = (Issuer::start()?, image.join("etc/ssl/certs/ca-certificates.crt"));
    let public = fs::read_to_string(&bundle)?;
    assert!(public.matches("BEGIN CERTIFICATE").count() > 100);
    fs::write(bundle, public + &fs::read_to_string(issuer.ca_file())?)?;
    let config = json!({"version": 1, "issuers": [{"kind": "gce", "url": issuer.url()}]});
    fs::write(image.join("config.yaml"), config.to_string())?;
    let _approver = inside(image, "/usr/bin/node-approver")
        .args(["run", "--listen={listen}", "--leader-elect=false", "--config=/config.yaml"])
        .env("KUBERNETES_SERVICE_HOST", "api.test")
        .env("KUBERNETES_SERVICE_PORT", cluster.address().port().to_string())
        .start()?;
    cluster.apply(Machine::openshift("c").addresses(&["c"]).provider_id("gce://p/z/c"))?;
    let (disk, metadata) = (NodeDisk::new()?, gce_metadata(&issuer, Some("p/z/c/1"))?);
    let agent = disk.agent(BINARY).kubeconfig(&cluster.bootstrap_kubeconfig()?);
    let agent = agent.args(["--node-name=c", "--key=gce", "--metadata-url", &metadata.url]);
    agent.spawn()?.wait_log("is valid until").map(drop)
}

fn assert_has_the_other_names(program: impl Fn(&str) -> ApproverCommand) -> Result<()> {
    for (name, own_flag) in
        [("machine-approver", "machine-namespace"), ("kubelet-csr-approver", "provider-regex")]
    {
        let help = program(name).arg("--help").output()?;
        assert!(help.stdout.contains(own_flag), "{help:?}");
    }
    Ok(())
}

fn admit(cluster: &Cluster, approver: Approver, node: &str, address: &str) -> Result<()> {
    cluster.apply(Machine::openshift(node).addresses(&[node, address]))?;
    cluster.submit(Csr::client(node))?.wait_issued()?;
    cluster.apply(Node::new(node).addresses(&[node, address]))?;
    cluster.submit(Csr::serving(node, &[node, address]))?.wait_issued()?;
    assert!(approver.stop()?.success());
    Ok(())
}

/// The agent gets a node whose certificate has expired a new one.
fn recover(cluster: &Cluster, agent: &Path) -> Result<()> {
    let expiry = SystemTime::now() - Duration::from_mins(1);
    cluster.create(Node::new("off"))?;
    cluster.fall_silent("off", (expiry - Duration::from_mins(1)).try_into()?)?;
    let disk = NodeDisk::with(&cluster.signer_ca().node_until("off", expiry)?)?;
    let before = fs::read(disk.path(NodeDisk::CURRENT))?;
    let account = cluster.service_account(NAMESPACE, NodeDisk::ACCOUNT)?;
    let output = disk.agent(agent).kubeconfig(&account.kubeconfig).arg("--timeout=3m").output()?;
    assert_eq!(output.code, Some(0), "{}", output.stderr);
    assert!(fs::read(disk.path(NodeDisk::CURRENT))? != before);
    Ok(())
}

/// The archive's `bin`. For another processor, a folder of scripts that run those under QEMU.
fn runnable(top: &Path) -> Result<PathBuf> {
    let emulator = match top.to_string_lossy().rsplit('-').next().unwrap() {
        name if name == NATIVE => return Ok(top.join("bin")),
        "amd64" => "qemu-x86_64".into(),
        "arm64" => "qemu-aarch64".into(),
        same => format!("qemu-{same}"),
    };
    let scripts = format!(
        r#"qemu=$(command -v {emulator}) || {{ echo 'this needs {emulator}, from qemu-user' >&2; exit 1; }}
           mkdir emulated
           for program in $(ls bin); do
             printf '#!/bin/sh\nexec %s "%s" "$@"\n' "$qemu" "$PWD/bin/$program" > emulated/$program
           done
           chmod +x emulated/*"#
    );
    run(Command::new("sh").args(["-ec", &scripts]).current_dir(top));
    Ok(top.join("emulated"))
}

/// A program of the image, with the image's root and user.
fn inside(root: &Path, program: &str) -> ApproverCommand {
    let user = ["unshare", "--map-user=65532", "--map-group=0", "--root"];
    Approver::command("/usr/bin/env").args(user).arg(root).arg(program)
}

/// Fills [`FOLDER`], once for all tests.
pub fn build() -> Result<()> {
    static BUILT: OnceLock<Result<()>> = OnceLock::new();
    BUILT.get_or_init(package).as_ref().copied().map_err(|error| anyhow::anyhow!("{error:#}"))
}

fn package() -> Result<()> {
    // An earlier version's files would lie beside this one's.
    let _ = fs::remove_dir_all(FOLDER);
    let mut cargo = Command::new(env!("CARGO"));
    // Build scripts that watch the variables Cargo sets for a test would run again.
    for (name, _) in std::env::vars() {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    run(cargo.args(["xtask", "dist", "--debug", "--out", FOLDER]).current_dir(REPOSITORY));
    let checked = run(Command::new("sha256sum").args(["-c", "SHA256SUMS"]).current_dir(FOLDER));
    assert_eq!(checked.lines().count(), 3, "{checked}");
    Ok(())
}

fn unpack_archive(archive: &Path, out: &Path) -> Result<PathBuf> {
    let top = untar(archive, &out.join("archive"))?.read_dir()?.next();
    let top = top.unwrap()?.path();
    for (file, holds) in [
        ("completions/node-approver.bash", "--kubeconfig"),
        ("completions/_node-approver", "#compdef"),
        ("completions/node-approver.fish", "complete -c"),
        ("LICENSE", "Apache"),
        ("README.md", "node-approver"),
        ("CHANGELOG.md", "Changelog"),
        ("deploy/helm/node-approver/Chart.yaml", VERSION),
    ] {
        assert!(fs::read_to_string(top.join(file))?.contains(holds), "{file}");
    }
    Ok(top)
}

/// Follows the digests from the index to the layer, and returns the unpacked root.
fn unpack_image(folder: &Path, architecture: &str, out: &Path) -> Result<PathBuf> {
    let layout = untar(&ending_in(folder, ".oci.tar")?[0], &out.join("layout"))?;
    let blob = |descriptor: &Value| {
        let digest = descriptor["digest"].as_str().unwrap().strip_prefix("sha256:").unwrap();
        let file = layout.join("blobs/sha256").join(digest);
        assert!(run(Command::new("sha256sum").arg(&file)).starts_with(digest));
        assert_eq!(descriptor["size"], file.metadata().unwrap().len());
        file
    };
    let parse = |file| Ok::<Value, anyhow::Error>(serde_json::from_slice(&fs::read(file)?)?);
    let index = parse(blob(&parse(layout.join("index.json"))?["manifests"][0]))?;
    let platform = json!({"os": "linux", "architecture": architecture});
    let listed =
        index["manifests"].as_array().unwrap().iter().find(|it| it["platform"] == platform);
    let manifest = parse(blob(listed.unwrap()))?;
    let config = parse(blob(&manifest["config"]))?;
    assert_eq!(config["architecture"], architecture);
    assert_eq!(config["config"]["User"], "65532:0");
    assert_eq!(config["config"]["Entrypoint"], json!(["/usr/bin/node-approver"]));
    assert_eq!(config["rootfs"]["diff_ids"], json!([manifest["layers"][0]["digest"]]));
    let root = untar(&blob(&manifest["layers"][0]), &out.join("root"))?;
    // No loader and no library: whatever runs in here is static.
    let files = run(Command::new("find").args([".", "-type", "f"]).current_dir(&root));
    let mut files = Vec::from_iter(files.lines().filter_map(|file| file.rsplit('/').next()));
    files.sort();
    assert_eq!(
        files,
        [
            "LICENSE",
            "LICENSE",
            "ca-certificates.crt",
            "group",
            "node-approver",
            "node-approver-agent",
            "passwd"
        ]
    );
    Ok(root)
}

fn ending_in(folder: &Path, suffix: &str) -> Result<Vec<PathBuf>> {
    let sums = fs::read_to_string(folder.join("SHA256SUMS"))?;
    let names = sums.split_whitespace().filter(|name| name.ends_with(suffix));
    let files = Vec::from_iter(names.map(|name| folder.join(name)));
    assert!(!files.is_empty(), "{sums}");
    Ok(files)
}

fn untar(file: &Path, into: &Path) -> Result<PathBuf> {
    fs::create_dir(into)?;
    run(Command::new("tar").arg("-xf").arg(file).arg("-C").arg(into));
    Ok(into.to_owned())
}

fn run(command: &mut Command) -> String {
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{command:?} ended with {}", output.status);
    String::from_utf8(output.stdout).unwrap()
}

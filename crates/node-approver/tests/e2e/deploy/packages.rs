//! The release archive and the image each do the main job, away from the checkout.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use super::*;

const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const FOLDER: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/dist");

#[test]
fn the_archive_admits_a_node() -> Result<()> {
    let out = tempfile::tempdir()?;
    build()?;
    let bin = unpack_archive(out.path())?.join("bin");
    let cluster = cluster().crds(&[Crd::OpenShiftMachine]).start()?;
    let account = chart_account(&cluster, None)?;
    let approver = Approver::command(bin.join("node-approver")).run(&account.kubeconfig);
    admit(&cluster, approver.start()?, "a", "127.0.0.2")?;
    assert_has_the_other_names(|name| Approver::command(bin.join(name)))
}

#[test]
fn the_image_admits_a_node() -> Result<()> {
    let out = tempfile::tempdir()?;
    build()?;
    let image = unpack_image(out.path())?;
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
    assert_has_the_other_names(|name| inside(&image, &format!("/usr/bin/{name}")))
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
    assert_eq!(checked.lines().count(), 2, "{checked}");
    Ok(())
}

fn unpack_archive(out: &Path) -> Result<PathBuf> {
    let top = untar(&ending_in(".tar.gz")?, &out.join("archive"))?.read_dir()?.next();
    let top = top.unwrap()?.path();
    for (file, holds) in [
        ("completions/node-approver.bash", "--kubeconfig"),
        ("completions/_node-approver", "#compdef"),
        ("completions/node-approver.fish", "complete -c"),
        ("LICENSE", "Apache"),
        ("README.md", "node-approver"),
        ("deploy/helm/node-approver/Chart.yaml", VERSION),
    ] {
        assert!(fs::read_to_string(top.join(file))?.contains(holds), "{file}");
    }
    let mut kubectl = Tool::Kubectl.command()?;
    let version = run(kubectl.args(["node-approver", "--version"]).env("PATH", top.join("bin")));
    assert!(version.contains(VERSION), "{version}");
    Ok(top)
}

/// Follows the digests from the index to the layer, and returns the unpacked root.
fn unpack_image(out: &Path) -> Result<PathBuf> {
    let layout = untar(&ending_in(".oci.tar")?, &out.join("layout"))?;
    let blob = |descriptor: &Value| {
        let digest = descriptor["digest"].as_str().unwrap().strip_prefix("sha256:").unwrap();
        let file = layout.join("blobs/sha256").join(digest);
        assert!(run(Command::new("sha256sum").arg(&file)).starts_with(digest));
        assert_eq!(descriptor["size"], file.metadata().unwrap().len());
        file
    };
    let parse = |file| Ok::<Value, anyhow::Error>(serde_json::from_slice(&fs::read(file)?)?);
    let manifest = parse(blob(&parse(layout.join("index.json"))?["manifests"][0]))?;
    let config = parse(blob(&manifest["config"]))?;
    assert_eq!(config["config"]["User"], "65532:0");
    assert_eq!(config["config"]["Entrypoint"], json!(["/usr/bin/node-approver"]));
    assert_eq!(config["rootfs"]["diff_ids"], json!([manifest["layers"][0]["digest"]]));
    let root = untar(&blob(&manifest["layers"][0]), &out.join("root"))?;
    // No loader and no library: whatever runs in here is static.
    let files = run(Command::new("find").args([".", "-type", "f"]).current_dir(&root));
    let mut files = Vec::from_iter(files.lines().filter_map(|file| file.rsplit('/').next()));
    files.sort();
    assert_eq!(files, ["LICENSE", "group", "node-approver", "node-approver-agent", "passwd"]);
    Ok(root)
}

fn ending_in(suffix: &str) -> Result<PathBuf> {
    let folder = Path::new(FOLDER);
    let sums = fs::read_to_string(folder.join("SHA256SUMS"))?;
    Ok(folder.join(sums.split_whitespace().find(|name| name.ends_with(suffix)).unwrap()))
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

//! An OCI image layout in a tar file: one layer, with the two static programs.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::tree::Tree;
use super::{OTHER_NAMES, VERSION, architecture, sha256};

/// Numeric, so that the kubelet can tell that it is not root.
const USER: u32 = 65532;
/// Kubernetes mounts files as root:root, and OpenShift and HyperShift let only that group read.
const GROUP: u32 = 0;
const INDEX: &str = "application/vnd.oci.image.index.v1+json";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
/// Uncompressed: a push compresses it, and the digest then owes nothing to a compressor's version.
const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";

pub fn build(repository: &Path, binary: &Path, agent: &Path) -> Result<Vec<u8>> {
    let mut layout = Tree::default();
    let layer = Blob::store(&mut layout, LAYER, root(repository, binary, agent)?.into_tar()?);
    let config = Blob::store(&mut layout, CONFIG, config(&layer)?.to_string().into());
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": MANIFEST,
        "config": config.descriptor(),
        "layers": [layer.descriptor()],
    });
    let manifest = Blob::store(&mut layout, MANIFEST, manifest.to_string().into());

    let name = format!("localhost/node-approver:{VERSION}");
    let index = json!({
        "schemaVersion": 2,
        "mediaType": INDEX,
        "manifests": [{
            "mediaType": MANIFEST,
            "digest": manifest.digest(),
            "size": manifest.size,
            "platform": {"os": "linux", "architecture": architecture()?},
            "annotations": {
                "org.opencontainers.image.ref.name": VERSION,
                "io.containerd.image.name": name,
            },
        }],
    });
    layout.file("index.json", index.to_string());
    layout.file("oci-layout", json!({"imageLayoutVersion": "1.0.0"}).to_string());
    // What `docker load` reads in place of the index.
    let docker = json!([{"Config": config.path(), "RepoTags": [name], "Layers": [layer.path()]}]);
    layout.file("manifest.json", docker.to_string());
    layout.into_tar()
}

fn root(repository: &Path, binary: &Path, agent: &Path) -> Result<Tree> {
    let mut root = Tree::default();
    root.executable("usr/bin/node-approver", binary)?;
    root.executable("usr/bin/node-approver-agent", agent)?;
    for name in OTHER_NAMES {
        root.link(format!("usr/bin/{name}"), "node-approver");
    }
    // A pod that sets this user and no group takes the group from here.
    root.file("etc/passwd", format!("nonroot:x:{USER}:{GROUP}::/:/sbin/nologin\n"));
    root.file("etc/group", format!("root:x:{GROUP}:\n"));
    root.copy("usr/share/licenses/node-approver/LICENSE", &repository.join("LICENSE"))?;
    Ok(root)
}

fn config(layer: &Blob) -> Result<Value> {
    Ok(json!({
        "os": "linux",
        "architecture": architecture()?,
        "config": {
            "User": format!("{USER}:{GROUP}"),
            "Env": ["PATH=/usr/bin"],
            "Entrypoint": ["/usr/bin/node-approver"],
            "Cmd": ["run"],
            "WorkingDir": "/",
            "Labels": {
                "org.opencontainers.image.title": "node-approver",
                "org.opencontainers.image.version": VERSION,
            },
        },
        "rootfs": {"type": "layers", "diff_ids": [layer.digest()]},
    }))
}

struct Blob {
    media_type: &'static str,
    sha256: String,
    size: usize,
}

impl Blob {
    fn store(layout: &mut Tree, media_type: &'static str, bytes: Vec<u8>) -> Self {
        let blob = Self { media_type, sha256: sha256(&bytes), size: bytes.len() };
        layout.file(blob.path(), bytes);
        blob
    }

    fn path(&self) -> String {
        format!("blobs/sha256/{}", self.sha256)
    }

    fn digest(&self) -> String {
        format!("sha256:{}", self.sha256)
    }

    fn descriptor(&self) -> Value {
        json!({"mediaType": self.media_type, "digest": self.digest(), "size": self.size})
    }
}

//! An OCI image layout in a tar file. Each platform has one layer, with the two static programs.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::binary::Programs;
use super::tree::Tree;
use super::{OTHER_NAMES, VERSION, public_cas, sha256};

/// Numeric, so that the kubelet can tell that it is not root.
const USER: u32 = 65532;
/// Kubernetes mounts files as root:root, and OpenShift and HyperShift let only that group read.
const GROUP: u32 = 0;
const INDEX: &str = "application/vnd.oci.image.index.v1+json";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
/// Uncompressed: a push compresses it, and the digest then owes nothing to a compressor's version.
const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";

pub fn build(repository: &Path, all: &[Programs]) -> Result<Vec<u8>> {
    let name = format!("localhost/node-approver:{VERSION}");
    let mut layout = Tree::default();
    let (mut manifests, mut docker) = (Vec::new(), None);
    for programs in all {
        let architecture = programs.architecture.name();
        let layer = Blob::store(&mut layout, LAYER, root(repository, programs)?.into_tar()?);
        let config = config(&architecture, &layer);
        let config = Blob::store(&mut layout, CONFIG, config.to_string().into());
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": config.descriptor(),
            "layers": [layer.descriptor()],
        });
        let manifest = Blob::store(&mut layout, MANIFEST, manifest.to_string().into());
        let platform = json!({"os": "linux", "architecture": architecture});
        manifests.push(manifest.descriptor_with("platform", platform));
        docker.get_or_insert(
            json!([{"Config": config.path(), "RepoTags": [name], "Layers": [layer.path()]}]),
        );
    }
    // The layout's own index lists images by name. The one that lists platforms is a blob.
    let image = Blob::store(&mut layout, INDEX, index(&manifests).into());
    let names =
        json!({"org.opencontainers.image.ref.name": VERSION, "io.containerd.image.name": name});
    layout.file("index.json", index(&[image.descriptor_with("annotations", names)]));
    layout.file("oci-layout", json!({"imageLayoutVersion": "1.0.0"}).to_string());
    // What `docker load` reads without containerd's image store. It has room for one platform.
    layout.file("manifest.json", json!(docker).to_string());
    layout.into_tar()
}

fn index(manifests: &[Value]) -> String {
    json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests}).to_string()
}

fn root(repository: &Path, programs: &Programs) -> Result<Tree> {
    let mut root = Tree::default();
    root.executable("usr/bin/node-approver", &programs.approver)?;
    root.executable("usr/bin/node-approver-agent", &programs.agent)?;
    for name in OTHER_NAMES {
        root.link(format!("usr/bin/{name}"), "node-approver");
    }
    // A pod that sets this user and no group takes the group from here.
    root.file("etc/passwd", format!("nonroot:x:{USER}:{GROUP}::/:/sbin/nologin\n"));
    root.file("etc/group", format!("root:x:{GROUP}:\n"));
    root.copy("usr/share/licenses/node-approver/LICENSE", &repository.join("LICENSE"))?;
    public_cas::add_to(&mut root)?;
    Ok(root)
}

fn config(architecture: &str, layer: &Blob) -> Value {
    json!({
        "os": "linux",
        "architecture": architecture,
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
    })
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

    fn descriptor_with(&self, key: &str, value: Value) -> Value {
        json!({"mediaType": self.media_type, "digest": self.digest(), "size": self.size, key: value})
    }
}

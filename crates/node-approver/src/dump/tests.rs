use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::write::GzEncoder;
use node_approver_core::{Config, KubeletCa, Object, Source, SourceStatus, Update};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::files::{MAX_FILE_BYTES, read};
use super::*;
use crate::yaml::MAX_BYTES;

/// As kubectl prints it, with text that looks like structure.
const LIST: &str = r#"apiVersion: v1
items:
- apiVersion: v1
  kind: Node
  metadata:
    annotations:
      note: |
        items:
        - kind: Pod

        # "quoted\" {[
        ---
    creationTimestamp: "2027-01-01T00:00:00Z"
    name: a
  status:
    conditions:
    - lastHeartbeatTime: "2027-01-02T00:00:00Z"
      status: "True"
      type: Ready
    daemonEndpoints:
      kubeletEndpoint:
        Port: 10250
- apiVersion: v1
  kind: Node
  metadata:
    creationTimestamp: null
    deletionTimestamp: "2028-01-01T00:00:00Z"
    name: "007"
kind: List
metadata:
  resourceVersion: ""
"#;

fn list() -> Value {
    serde_saphyr::from_str(LIST).unwrap()
}

fn nodes() -> Vec<Value> {
    list()["items"].as_array().unwrap().clone()
}

fn yaml(value: &Value) -> String {
    serde_saphyr::to_string(value).unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn tar(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, name, *bytes).unwrap();
    }
    archive.into_inner().unwrap()
}

fn read_path(path: &Path) -> (Vec<Value>, Dump) {
    let mut objects = Vec::new();
    let dump = read(&[path.into()], &mut |object, _| {
        let mut value: Value = serde_json::from_slice(object.json)?;
        // An item of a typed list has only that list's type.
        if let (Some(fields), GroupKind("", kind)) = (value.as_object_mut(), object.kind) {
            fields.entry("apiVersion").or_insert("v1".into());
            fields.entry("kind").or_insert(kind.into());
        }
        objects.push(value);
        Ok(())
    });
    (objects, dump.unwrap())
}

fn file(bytes: impl AsRef<[u8]>) -> tempfile::NamedTempFile {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes.as_ref()).unwrap();
    file
}

fn read_bytes(bytes: impl AsRef<[u8]>) -> (Vec<Value>, Dump) {
    read_path(file(bytes).path())
}

#[test]
fn every_grouping_and_encoding_gives_the_same_objects() {
    let [a, b] = &nodes()[..] else { panic!() };
    let mut typed = list();
    typed["kind"] = json!("NodeList");
    for item in typed["items"].as_array_mut().unwrap() {
        item.as_object_mut().unwrap().retain(|key, _| key != "kind" && key != "apiVersion");
    }
    let list_of = |items: Value| json!({"apiVersion": "v1", "kind": "List", "items": items});
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>();
    let texts = [
        ("list", LIST.to_owned()),
        ("CRLF and mark", format!("\u{feff}{}", LIST.replace('\n', "\r\n"))),
        ("indented", LIST.lines().map(|line| format!("   {line}\n")).collect()),
        ("directive", format!("%YAML 1.2\n--- # nodes\n{LIST}...\n")),
        ("documents", format!("# two\n---\n{}---\n---\n{}", yaml(a), yaml(b))),
        ("appended", format!("{}{}", yaml(&list_of(json!([a]))), yaml(b))),
        ("joined with marks", format!("\u{feff}{}\u{feff}{}", yaml(a), yaml(b))),
        ("unquoted condition", LIST.replace("\"True\"", "True")),
        ("sequence", yaml(&json!([a, b]))),
        ("typed", yaml(&typed)),
        ("JSON as YAML", format!("--- {a}\n---\n{:#}", list_of(json!([b])))),
        ("JSON", format!("{:#}", list())),
        ("JSON after warnings", format!("Warning: a: b\nE0101 00:00:00 a.go:1] [\n{:#}", list())),
        ("JSON on one line", list().to_string()),
        ("JSON lines", format!("{a}\n{b}\n")),
        ("JSON appended", format!("{:#}{b:#}", list_of(json!([a])))),
        ("JSON array", json!([a, b]).to_string()),
        ("JSON typed, kind last", typed.to_string()),
        (
            "JSON typed, kind first",
            format!(r#"{{"kind":"NodeList","apiVersion":"v1","items" : {}}}"#, typed["items"]),
        ),
        ("list of lists", list_of(json!([typed])).to_string()),
    ];
    let binaries = [
        ("UTF-16", utf16(&format!("\u{feff}{LIST}"))),
        ("UTF-16 JSON", utf16(&format!("\u{feff}{}", list()))),
        ("gzip", gzip(LIST.as_bytes())),
        ("tar", tar(&[("a.yaml", yaml(a).as_bytes()), ("b", b.to_string().as_bytes())])),
        ("gzip in tar in gzip", gzip(&tar(&[("all.yaml.gz", &gzip(LIST.as_bytes()))]))),
    ];
    for (case, bytes) in texts.map(|(case, text)| (case, text.into_bytes())).iter().chain(&binaries)
    {
        let (objects, dump) = read_bytes(bytes);
        assert_eq!((objects, dump.problems), (nodes(), vec![]), "{case}");
        assert_eq!(dump.newest, "2027-01-02T00:00:00Z".parse().ok(), "{case}");
    }
}

#[test]
fn only_images_and_managed_fields_are_left_out() {
    let text = "apiVersion: v1\nkind: Node\nmetadata:\n  labels:\n    managedFields:\n      a: b\n  \
                managedFields:\n  - manager: kubelet\n  name: a\nspec:\n  images:\n  - kept\n\
                status:\n  images:\n  - names:\n    - x\n\n    sizeBytes: 1\n  phase: &p Running\n  \
                again: *p\n";
    let expected = json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"labels": {"managedFields": {"a": "b"}}, "name": "a"},
        "spec": {"images": ["kept"]}, "status": {"phase": "Running", "again": "Running"},
    });
    assert_eq!(read_bytes(text).0, [expected]);
}

#[test]
fn damage_is_named_and_the_rest_is_read() {
    let pretty = format!("{:#}", list());
    let before = |text: &str, mark| text.split(mark).next().unwrap().to_owned();
    for (text, read, line, message) in [
        (LIST.replace("name: a", "name: a: b"), 1, Some(14), "not valid YAML"),
        (LIST.replace("    name: a", "<snip>"), 1, Some(14), "not valid YAML"),
        (LIST.replacen("  kind: Node\n", "", 1), 1, Some(3), "lacks its apiVersion or kind"),
        (before(LIST, "kind: List"), 2, Some(1), "cut short"),
        (LIST.replace("resourceVersion: \"\"", "continue: x"), 2, Some(1), "one page"),
        (pretty.replace("\"name\": \"a\"", "\"name\": \"a"), 1, Some(12), "damaged object"),
        (before(&pretty, "\"007\""), 1, Some(35), "cut short"),
        ("NAME   STATUS\na      Ready\n".to_owned(), 0, None, "no Kubernetes object"),
        (String::new(), 0, None, "no Kubernetes object"),
        ("PK\x03\x04\0\0".to_owned(), 0, None, "not YAML, JSON, tar or gzip"),
    ] {
        let (objects, dump) = read_bytes(&text);
        let [problem] = &dump.problems[..] else { panic!("{text}: {dump:?}") };
        assert!(problem.contains(message), "{text}: {problem}");
        let named = problem.split(':').nth(1).and_then(|it| it.parse::<usize>().ok());
        assert_eq!((objects.len(), named), (read, line), "{text}: {problem}");
    }
    let archive = tar(&[("a.yaml", LIST.as_bytes()), ("b.log", &[b'x'; 20_000])]);
    let (objects, dump) = read_bytes(&archive[..10_000]);
    assert_eq!(objects, nodes());
    assert!(dump.problems[0].contains("rest of the archive is lost"));
    assert!(read(&["/no/such/dump".into()], &mut |_, _| Ok(())).is_err());
}

/// Long enough that reading the document again for each `items` would never end.
#[test]
fn a_document_that_repeats_its_items_is_read_once() {
    let node = &nodes()[1];
    for text in [
        format!("{}items:\n- {node}\n", "items:\n-\n".repeat(100_000)),
        format!(r#"{{{}"items":[{node}]}}"#, r#""items":[],"#.repeat(100_000)),
    ] {
        let (objects, dump) = read_bytes(text);
        assert_eq!(objects, nodes()[1..]);
        assert!(dump.problems[0].contains("duplicate field `items`"), "{dump:?}");
    }
}

#[test]
fn input_past_a_limit_is_refused_by_name() {
    let huge = file("");
    huge.as_file().set_len(MAX_FILE_BYTES + 1).unwrap();
    let mut header = tar::Header::new_gnu();
    header.set_path("nodes.yaml").unwrap();
    header.set_size(MAX_FILE_BYTES + 1);
    header.set_cksum();
    let bomb: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    for (file, limit) in [
        (huge, "1 GiB"),
        (file(gzip(header.as_bytes())), "1 GiB"),
        (file(r#"{"a":"#.repeat(129)), "128"),
        (file(gzip("[".repeat(100_000).as_bytes())), "128"),
        (file(format!("a:\n  {}", "- ".repeat(200))), "128"),
        (file(format!("a0: &a0 x\n{bomb}")), "values, the limit"),
        (file("a".repeat(MAX_BYTES + 1)), "16 MiB"),
        (file(tar(&[(&"a".repeat(2 << 20), b"")])), "1 MiB"),
        (file((0..5).fold(Vec::new(), |bytes, _| gzip(&bytes))), "within archives"),
    ] {
        let problems = read_path(file.path()).1.problems;
        assert!(problems[0].contains(limit), "{limit}: {problems:?}");
    }
}

#[test]
fn a_must_gather_reads_the_same_as_a_folder_and_as_an_archive() {
    let [a, b] = [0, 1].map(|index| yaml(&nodes()[index]));
    let pod = "apiVersion: v1\nkind: Pod\nmetadata: {creationTimestamp: '2030-01-01T00:00:00Z'}\n";
    let event = "apiVersion: v1\nkind: Event\nlastTimestamp: '2027-02-01T00:00:00Z'\n";
    let members: [(&str, &[u8]); 9] = [
        ("image/cluster-scoped-resources/core/nodes/a.yaml", a.as_bytes()),
        ("image/cluster-scoped-resources/core/nodes/b.yaml", b.as_bytes()),
        ("image/cluster-scoped-resources/core/nodes/c.yaml", b"a: [b"),
        ("image/etcd_info/members.json", br#"{"kind": 1, "items": [{"id": 1}, 2]}"#),
        ("image/namespaces/n/core/events.yaml", event.as_bytes()),
        ("image/namespaces/n/pods/p/p/logs/current.log", b"{\"apiVersion\": ["),
        ("image/pod.yaml", pod.as_bytes()),
        ("image/tool", b"\x7fELF\0\0"),
        ("timestamp", b"2027-03-01 00:00:00: [done"),
    ];
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in members {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        File::create(path).unwrap().write_all(bytes).unwrap();
    }
    symlink(folder.path(), folder.path().join("image/loop")).unwrap();
    for (objects, dump) in [read_path(folder.path()), read_bytes(gzip(&tar(&members)))] {
        assert_eq!((&objects[..2], objects.len()), (&nodes()[..], 3));
        assert_eq!(dump.newest, "2027-01-02T00:00:00Z".parse().ok());
        let [problem] = &dump.problems[..] else { panic!("{dump:?}") };
        assert!(problem.contains("/image/cluster-scoped-resources/core/nodes/c.yaml:"));
    }
}

#[test]
fn updates_settle_every_source() {
    let object = |api_version: &str, kind: &str, path: &str, version: &str, spec: Value| {
        let (namespace, name) = path.split_once('/').unwrap_or(("", path));
        let metadata = json!({"namespace": namespace, "name": name, "resourceVersion": version});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
    };
    let csr = |name, version, request: &str| {
        let spec = json!({"request": request, "username": version});
        object("certificates.k8s.io/v1beta1", "CertificateSigningRequest", name, version, spec)
    };
    let request = rcgen::CertificateParams::default()
        .serialize_request(&rcgen::KeyPair::generate().unwrap())
        .unwrap();
    let request = STANDARD.encode(request.pem().unwrap());
    let renewed = json!({"renewTime": "2027-01-01T00:00:00.5Z", "leaseDurationSeconds": 40});
    let objects = json!([
        csr("twice", "10", &request),
        csr("twice", "9", &request),
        csr("cleaned", "1", "REDACTED"),
        {"apiVersion": "v1", "kind": "NodeList", "items": []},
        object("coordination.k8s.io/v1", "Lease", "kube-node-lease/a", "1", renewed.clone()),
        object("coordination.k8s.io/v1", "Lease", "own/node-approver", "1", renewed),
        object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "b", "1", json!(null)),
        object("v1", "ConfigMap", "own/node-approver-status", "1", json!(null)),
        object("v1", "Service", "other/kubernetes", "1", json!({})),
    ]);
    let (file, settings, mut sent) = (file(yaml(&objects)), Config::default(), Vec::new());
    let dump = updates(&[file.path().into()], &settings, "own", |u| sent.push(u)).unwrap();

    let [Update::Listing(Source::Requests), Update::Put(_, _, Object::Request(csr)), rest @ ..] =
        &sent[..]
    else {
        panic!("{sent:?}")
    };
    assert_eq!((&*csr.name, &*csr.username), ("twice", "10"));
    assert_eq!(dump.listed, [Source::Requests, Source::Nodes, Source::Records].into());
    assert_eq!(rest.len(), 2 + Source::ALWAYS.len() + 1, "{rest:?}");
    for update in [
        Update::Listed(Source::Nodes),
        Update::Status(Source::Inventory(settings.machines[0].clone()), SourceStatus::Absent),
        Update::Status(Source::KubernetesService, SourceStatus::Skipped("not in the dump".into())),
    ] {
        assert!(rest.contains(&update), "{update:?}");
    }
    let [problem] = &dump.problems[..] else { panic!("{dump:?}") };
    assert!(problem.contains("\"cleaned\": its spec.request is redacted"), "{problem}");
    assert_eq!(
        [dump.heartbeats.len(), dump.leases.len(), dump.cluster_role_bindings.len()],
        [1; 3]
    );
    assert!(!dump.status.is_empty());
    assert_eq!(dump.newest, "2027-01-01T00:00:00.5Z".parse().ok());
}

/// An object that suits every kind.
fn suiting(api_version: &str, kind: &str, path: &str) -> Value {
    let mut ca = rcgen::CertificateParams::default();
    ca.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let pem = ca.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap().pem();
    let (namespace, name) = path.split_once('/').unwrap_or(("", path));
    json!({
        "apiVersion": api_version, "kind": kind,
        "metadata": {"namespace": namespace, "name": name, "labels": {"node-approver/record": "true"}},
        "spec": {"signerName": "example.com/other"},
        "data": {"ca.crt": pem, "ca-bundle.crt": pem, "client-ca-file": pem},
    })
}

/// The source and key of each fact in these objects.
fn sorted(config: &Config, objects: &[Value]) -> String {
    let (file, mut facts) = (file(json!(objects).to_string()), String::new());
    let dump = updates(&[file.path().into()], config, "own", |update| {
        if let Update::Put(source, key, _) = update {
            facts += &format!("{source}:{key}");
        }
    });
    let dump = dump.unwrap();
    assert!(dump.problems.is_empty(), "{dump:?}");
    for answer in dump.heartbeats {
        let Answer::Heartbeat { node, .. } = answer else { panic!("{answer:?}") };
        facts += &format!("heartbeat:{node}");
    }
    facts
}

#[test]
fn objects_go_to_the_source_that_would_have_watched_them() {
    for (api_version, kind, path, expected) in [
        ("v1", "Node", "a", "nodes:a"),
        ("config.openshift.io/v1", "Node", "cluster", ""),
        (
            "certificates.k8s.io/v1beta1",
            "CertificateSigningRequest",
            "c",
            "certificatesigningrequests:c",
        ),
        ("machine.openshift.io/v1beta1", "Machine", "n/m", "machines.machine.openshift.io:n/m"),
        ("machine.openshift.io/v1beta1", "MachineSet", "n/m", ""),
        ("cluster.x-k8s.io/v1beta2", "Machine", "n/m", ""),
        ("v1", "Service", "default/kubernetes", "kubernetes-service:kubernetes"),
        ("v1", "Service", "other/kubernetes", ""),
        ("networking.k8s.io/v1", "ServiceCIDR", "s", "servicecidrs:s"),
        ("config.openshift.io/v1", "Network", "cluster", "networks:cluster"),
        ("operator.openshift.io/v1", "Network", "cluster", ""),
        ("network.openshift.io/v1", "HostSubnet", "a", "hostsubnets:a"),
        ("k8s.ovn.org/v1", "EgressIP", "e", "egressips:e"),
        ("coordination.k8s.io/v1", "Lease", "kube-node-lease/a", "heartbeat:a"),
        ("coordination.k8s.io/v1", "Lease", "kube-system/a", ""),
        ("v1", "ConfigMap", "own/node-record-a", "records:node-record-a"),
        ("node-approver.io/v1", "DeclaredHost", "own/a", "declaredhosts:a"),
        ("node-approver.io/v1", "DeclaredHost", "other/a", ""),
        ("v1", "ConfigMap", "other/node-record-a", ""),
    ] {
        let facts = sorted(&Config::default(), &[suiting(api_version, kind, path)]);
        assert_eq!(facts, expected, "{kind} {path}");
    }
}

#[test]
fn a_lesser_ca_never_replaces_a_better_one() {
    let maps = [
        "own/kube-root-ca.crt",
        "openshift-config-managed/csr-controller-ca",
        "openshift-config-managed/kubelet-serving-ca",
    ]
    .map(|path| suiting("v1", "ConfigMap", path));
    let taken = |count| sorted(&Config::default(), &maps[..count]).matches("kubelet-ca:").count();
    assert_eq!([1, 2, 3].map(taken), [1, 2, 2]);
}

#[test]
fn one_config_map_can_hold_both_cas() {
    let (namespace, name) = ("kube-system", "extension-apiserver-authentication");
    let key = "client-ca-file".into();
    let at = KubeletCa::ConfigMap { namespace: namespace.into(), name: name.into(), key };
    let mut config = Config { kubelet_ca: Some(at), ..Config::default() };
    config.recovery.with_proof = true;
    let facts = sorted(&config, &[suiting("v1", "ConfigMap", &format!("{namespace}/{name}"))]);
    assert_eq!(facts, format!("kubelet-ca:client-ca:{name}"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// A node chooses the text of its annotations.
    #[test]
    fn no_text_in_an_object_changes_how_the_list_is_cut(
        parts in prop::collection::vec(prop::sample::select(&[
            "\n", " ", "- ", "---", "#", "\"", "'", "\\", "{", "}", "[", "]", "items:", "status:",
            "kind: Pod", "apiVersion: v1", "images:", "\"items\":", "\u{e9}",
        ][..]), 0..12),
    ) {
        let mut list = list();
        list["items"][0]["metadata"]["annotations"] = json!({"note": parts.concat()});
        for text in [yaml(&list), list.to_string(), format!("{list:#}")] {
            prop_assert_eq!(&json!(read_bytes(&text).0), &list["items"], "{}", text);
        }
    }
}

#[test]
fn utf16_without_a_mark_is_named_whatever_the_file_is_called() {
    let unmarked = Vec::from_iter(LIST.encode_utf16().flat_map(u16::to_le_bytes));
    for bytes in [tar(&[("nodes.yaml", &unmarked)]), tar(&[("nodes", &unmarked)]), unmarked] {
        let problems = format!("{:?}", read_bytes(&bytes).1.problems);
        assert!(problems.contains("UTF-16 without a byte-order mark"), "{problems}");
    }
}

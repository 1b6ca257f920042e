//! The dump reader on what kubectl really prints.

use node_approver::dump;
use node_approver_core::{Config, Object, Update};

use crate::support::*;

/// Every object in the outputs, appended to one file, as the core would get it.
fn facts(outputs: &[String]) -> Result<Vec<Object>> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, outputs.concat())?;
    let mut objects = Vec::new();
    let dump = dump::updates(&[file.path().into()], &Config::default(), NAMESPACE, |update| {
        if let Update::Put(_, _, mut object) = update {
            if let Object::Request(csr) = &mut object {
                // Raw JSON, which differs in its white space.
                csr.envelope = Box::default();
            }
            objects.push(object);
        }
    })?;
    assert!(dump.problems.is_empty(), "{:?}", dump.problems);
    Ok(objects)
}

#[test]
fn every_output_format_gives_the_same_facts() -> Result<()> {
    let cluster = cluster().crds(&[Crd::OpenShiftMachine]).start()?;
    let awkward = format!("{}\n- kind: Pod\n---\nitems:\n\t\"\u{e9}' # ", "long words ".repeat(20));
    for name in ["007", "no", "1e3"] {
        let notes = json!({"metadata": {"annotations": {"a": awkward, "b": "x: y ".repeat(40)}}});
        cluster.apply(Node::new(name).addresses(&[name, "127.0.0.2"]).realistic().with(notes))?;
        cluster.apply(Machine::openshift(name).addresses(&[name]).node(name))?;
        cluster.submit(Csr::serving(name, &[name]))?;
    }
    let issued = cluster.submit(Csr::client("a"))?;
    issued.approve()?;
    issued.wait_issued()?;

    let get = |kinds, format| {
        cluster.kubectl(&["get", kinds, "--all-namespaces", "--show-managed-fields", "-o", format])
    };
    let raw = [
        "/api/v1/nodes",
        "/apis/certificates.k8s.io/v1/certificatesigningrequests",
        "/apis/machine.openshift.io/v1beta1/machines",
    ];
    let raw = raw.map(|path| cluster.kubectl(&["get", "--raw", path]).unwrap());
    let expected = facts(&raw)?;
    assert_eq!(expected.len(), 10);
    for format in ["yaml", "json"] {
        assert_eq!(facts(&[get("nodes,csr,machines", format)?])?, expected, "{format}");
        let apart = ["nodes", "csr", "machines"].map(|kind| get(kind, format).unwrap() + "\n");
        assert_eq!(facts(&apart)?, expected, "{format}, appended");
    }
    Ok(())
}

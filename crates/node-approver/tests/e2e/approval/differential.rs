//! Odd but well-signed requests, before the real API server and signer: whatever we approve is
//! issued with exactly the subject and names that we judged.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};

use super::expect::*;
use super::pkcs10::*;
use super::stage::*;
use crate::support::*;

#[derive(Clone, Copy, Debug)]
enum Fate {
    /// With these names.
    Issued(&'static [&'static str]),
    /// By us, with this phrase.
    Refused(&'static str),
    /// By the API server, so that we never see it.
    Rejected,
}

use Fate::{Refused, Rejected};

const PLAIN: Fate = Fate::Issued(&["a", "192.0.2.1"]);
const MALFORMED: Fate = Refused("malformed-request");

type Case = (&'static str, String, Fate);

#[test]
fn what_is_approved_is_issued_as_judged() -> Result<()> {
    let cluster = cluster().crds(&[Crd::OpenShiftMachine]).start()?;
    cluster.apply(machine("a", &["a.example", "192.0.2.1"]))?;
    let _approver = start(&cluster, DEFAULTS)?;
    let key = Key::curve("P-256")?;

    let cases = [odd_subjects(&key)?, odd_extensions(&key)?, odd_framing(&key)?, other_keys()?];
    let submitted = cases
        .concat()
        .into_iter()
        .map(|(what, pem, fate)| (what, fate, cluster.submit(Csr::serving("a", &[]).pem(&pem))));
    let failures: Vec<String> = (submitted.collect::<Vec<_>>().into_iter())
        .filter_map(|(what, fate, request)| {
            Some(format!("{what}: {:#}", meets(fate, request).err()?))
        })
        .collect();
    assert!(failures.is_empty(), "{failures:#?}");
    Ok(())
}

fn meets(fate: Fate, request: Result<Request>) -> Result<()> {
    match fate {
        Rejected => {
            let error = request.err().context("the API server took it")?;
            ensure!(matches!(ApiError::code_of(&error), Some(403 | 422)), error);
            // A mistake in how the request is made must not pass for the intended oddity.
            let is_intended = |cause| format!("{error:#}").contains(cause);
            ensure!(is_intended("duplicate") || is_intended("PEM block"), error);
            Ok(())
        }
        Refused(phrase) => stays_pending(&request?, &[phrase]).map(drop),
        Fate::Issued(names) => is_issued_as_judged(&request?, names),
    }
}

fn is_issued_as_judged(request: &Request, expected: &[&str]) -> Result<()> {
    let issued = Issued::read(&request.wait_issued()?)?;
    ensure!(issued.subject == "CN=system:node:a,O=system:nodes" && !issued.is_ca, "{issued:?}");
    let approval = request.wait_approved()?;
    let (_, grounds) = approval["message"].as_str().unwrap().rsplit_once("; ").unwrap();
    let grounds: Value = grounds.parse()?;
    let judged = grounds["witnesses"].as_object().unwrap().keys();
    let judged: BTreeSet<&str> = judged.map(String::as_str).collect();
    ensure!(judged == expected.iter().copied().collect(), "judged: {judged:?}");

    let typed = |name: &str| match name.parse::<std::net::IpAddr>() {
        Ok(_) => format!("ip address:{name}"),
        Err(_) => format!("dns:{name}"),
    };
    // Neither case nor a final dot makes another DNS name.
    let signed = issued.names.iter().map(|name| name.trim_end_matches('.').to_lowercase());
    ensure!(
        signed.collect::<BTreeSet<_>>() == judged.into_iter().map(typed).collect(),
        "{issued:?}"
    );
    Ok(())
}

fn nodes() -> Der {
    field(O, UTF8, "system:nodes")
}

fn called(node: &str) -> Der {
    field(CN, UTF8, &format!("system:node:{node}"))
}

/// A name component for each field.
fn subject(fields: &[Der]) -> Vec<Der> {
    fields.iter().map(|field| set(std::slice::from_ref(field))).collect()
}

fn own_subject() -> Vec<Der> {
    subject(&[nodes(), called("a")])
}

fn alt_names(names: &[&str]) -> Der {
    extension(ALT_NAMES, &names.iter().map(|name| alt_name(name)).collect::<Vec<_>>())
}

fn own_names() -> Der {
    alt_names(&["a", "192.0.2.1"])
}

fn asking(extensions: &[Der]) -> Vec<Der> {
    vec![extension_request(&[extensions])]
}

/// The node's own name comes last, or NodeRestriction would stop the request before we see it.
fn odd_subjects(key: &Key) -> Result<Vec<Case>> {
    let typed = |kind| subject(&[field(O, kind, "system:nodes"), field(CN, kind, "system:node:a")]);
    let with = |extra| subject(&[nodes(), extra, called("a")]);
    let cases = [
        ("a kubelet's subject", typed(PRINTABLE), PLAIN),
        ("UTF-8 strings", typed(UTF8), PLAIN),
        ("CN before O", subject(&[called("a"), nodes()]), PLAIN),
        ("IA5 strings", typed(IA5), PLAIN),
        ("Teletex strings", typed(TELETEX), MALFORMED),
        ("BMP strings", typed(BMP), MALFORMED),
        ("two CNs", with(called("b")), MALFORMED),
        ("two Os", with(field(O, UTF8, "system:masters")), MALFORMED),
        ("an OU", with(field(OU, UTF8, "admins")), MALFORMED),
        ("O and CN in one component", vec![set(&[nodes(), called("a")])], MALFORMED),
        (
            "two Os in one component",
            vec![set(&[nodes(), field(O, UTF8, "system:masters")]), set(&[called("a")])],
            MALFORMED,
        ),
        (
            "two CNs in one component",
            vec![set(&[nodes()]), set(&[called("0"), called("a")])],
            MALFORMED,
        ),
    ];
    let names = asking(&[own_names()]);
    cases
        .map(|(what, subject, fate)| Ok((what, key.request(&subject, &names)?, fate)))
        .into_iter()
        .collect()
}

fn odd_extensions(key: &Key) -> Result<Vec<Case>> {
    let foreign = || alt_names(&["b"]);
    let authority = || extension(BASIC_CONSTRAINTS, &[tagged(1, [0xff])]);
    let named = |names| asking(&[alt_names(names)]);
    let beside = |other| asking(&[extension(ALT_NAMES, &[alt_name("a"), other])]);
    let cases = [
        ("CA:true", asking(&[own_names(), authority()]), PLAIN),
        ("a name twice", named(&["a", "192.0.2.1", "a"]), PLAIN),
        ("upper case", named(&["A.Example"]), Fate::Issued(&["a.example"])),
        ("a final dot", named(&["a.example."]), Fate::Issued(&["a.example"])),
        ("a v4-mapped address", named(&["a", "::ffff:192.0.2.1"]), PLAIN),
        ("a v4-mapped Service", named(&["::ffff:10.96.0.1"]), Refused("protected-name")),
        ("an address as a DNS name", beside(tagged(0x82, "192.0.2.1")), MALFORMED),
        ("a NUL in a name", named(&["a\0.b"]), MALFORMED),
        ("an e-mail address", beside(tagged(0x81, "a@b.example")), MALFORMED),
        ("a URI", beside(tagged(0x86, "spiffe://b.example/b")), MALFORMED),
        ("a directory name", beside(tagged(0xa4, sequence(&own_subject()))), MALFORMED),
        ("a registered ID", beside(tagged(0x88, CN)), MALFORMED),
        ("the names extension twice", asking(&[own_names(), foreign()]), Rejected),
        (
            "two extension requests with names",
            [asking(&[own_names()]), asking(&[foreign()])].concat(),
            Rejected,
        ),
        (
            "two extension requests",
            [asking(&[authority()]), asking(&[own_names()])].concat(),
            MALFORMED,
        ),
        (
            "two lists in one request",
            vec![extension_request(&[&[own_names()], &[foreign()]])],
            MALFORMED,
        ),
    ];
    let subject = own_subject();
    cases
        .map(|(what, names, fate)| Ok((what, key.request(&subject, &names)?, fate)))
        .into_iter()
        .collect()
}

fn odd_framing(key: &Key) -> Result<Vec<Case>> {
    let own = key.request(&own_subject(), &asking(&[own_names()]))?;
    let foreign = key.request(&own_subject(), &asking(&[alt_names(&["b"])]))?;
    let with_header = foreign.replacen('\n', "\nComment: hidden\n\n", 1);
    Ok(vec![
        ("CRLF", own.replace('\n', "\r\n"), PLAIN),
        ("a second block", format!("{own}{foreign}"), MALFORMED),
        ("ours as the second block", format!("{foreign}{own}"), MALFORMED),
        ("a first block with a header", format!("{with_header}{own}"), MALFORMED),
        ("an indented first block", format!(" {own}{foreign}"), MALFORMED),
        ("text before the block", format!("hello\n{own}"), MALFORMED),
        ("another label", own.replace("CERTIFICATE REQUEST", "NEW CERTIFICATE REQUEST"), Rejected),
    ])
}

fn other_keys() -> Result<Vec<Case>> {
    let cases = [
        ("RSA 1024", Key::rsa(1024)?, Refused("weak-key")),
        ("RSA 2048", Key::rsa(2048)?, PLAIN),
        ("P-224", Key::curve("P-224")?, Refused("weak-key")),
        ("P-384", Key::curve("P-384")?, PLAIN),
        ("P-521", Key::curve("P-521")?, PLAIN),
        ("Ed25519", Key::ed25519()?, PLAIN),
    ];
    let (subject, names) = (own_subject(), asking(&[own_names()]));
    cases
        .map(|(what, key, fate)| Ok((what, key.request(&subject, &names)?, fate)))
        .into_iter()
        .collect()
}

/// The control: a parser that took the first CN would let `a`'s Machine admit another node.
#[test]
fn the_signer_would_sign_the_last_of_two_names() -> Result<()> {
    let cluster = cluster().crds(&[Crd::OpenShiftMachine]).start()?;
    cluster.apply(machine("a", &["a.example", "192.0.2.1"]))?;
    let _approver = start(&cluster, DEFAULTS)?;
    let key = Key::curve("P-256")?;

    let submit =
        |subject: &[Der]| cluster.submit(Csr::client("a").pem(&key.request(subject, &[])?));
    let honest = Issued::read(&submit(&own_subject())?.wait_issued()?)?;
    assert_eq!(honest.subject, "CN=system:node:a,O=system:nodes");
    assert!(honest.names.is_empty(), "{honest:?}");

    let twofaced = submit(&subject(&[nodes(), called("a"), called("control-plane")]))?;
    stays_pending(&twofaced, &["malformed-request"])?;
    twofaced.approve()?;
    let issued = Issued::read(&twofaced.wait_issued()?)?;
    assert_eq!(issued.subject, "CN=system:node:control-plane,O=system:nodes");
    Ok(())
}

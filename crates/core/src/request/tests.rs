#[path = "../../tests/decisions/der.rs"]
mod der;

use jiff::Timestamp;
use node_approver_types::{Name, NameError, quoted};

use self::der::*;
use super::ShapeError::*;
use super::{Csr, Kind, Request, ShapeError};

const LABEL: &str = "CERTIFICATE REQUEST";
const ORGANIZATIONAL_UNIT: &[u8] = &[0x55, 4, 11];
const BASIC_CONSTRAINTS: &[u8] = &[0x55, 0x1d, 19];
const CHALLENGE_PASSWORD: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 9, 7];

fn csr(kind: Kind, request: impl Into<Vec<u8>>) -> Csr {
    Csr {
        signer: Some(kind.signer().into()),
        usages: vec!["digital signature".into(), kind.usage().into()],
        request: request.into(),
        ..Csr::default()
    }
}

/// The names, separated by spaces.
fn judged(csr: &Csr) -> Result<String, ShapeError> {
    let names = Request::read(csr, Timestamp::UNIX_EPOCH).unwrap().names?;
    Ok(names.iter().map(Name::to_string).collect::<Vec<_>>().join(" "))
}

fn serving(der: &[u8]) -> Result<String, ShapeError> {
    judged(&csr(Kind::Serving, pem(LABEL, der)))
}

fn client(der: &[u8]) -> Result<String, ShapeError> {
    judged(&csr(Kind::Client, pem(LABEL, der)))
}

fn with_attributes(attributes: &[Der]) -> Der {
    request(node_subject("a"), key(), attributes)
}

#[test]
fn a_request_from_an_ordinary_encoder_is_read() {
    let mut params = rcgen::CertificateParams::new(["a".into(), "192.0.2.1".into()]).unwrap();
    params.distinguished_name = rcgen::DistinguishedName::new();
    params.distinguished_name.push(rcgen::DnType::OrganizationName, "system:nodes");
    params.distinguished_name.push(rcgen::DnType::CommonName, "system:node:a");
    let request = params.serialize_request(&rcgen::KeyPair::generate().unwrap()).unwrap();
    assert_eq!(judged(&csr(Kind::Serving, request.pem().unwrap())), Ok("a 192.0.2.1".into()));
}

#[test]
fn names_come_out_canonical_sorted_and_once() {
    let der = node_request("a", "2001:db8:0:1:0:0:0:0 B.Example. ::ffff:192.0.2.1 a 192.0.2.1 A");
    assert_eq!(serving(&der), Ok("a b.example 192.0.2.1 2001:db8:0:1::".into()));
}

#[test]
fn only_one_plain_pem_block_will_do() {
    let der = node_request("a", "a");
    let good = pem(LABEL, &der);
    for text in [good.replace('\n', "\r\n"), format!("\n{good}\n\n"), good.trim_end().into()] {
        assert_eq!(judged(&csr(Kind::Serving, text.clone())), Ok("a".into()), "{text:?}");
    }
    for (case, text) in [
        ("nothing", String::new()),
        ("a second block", format!("{good}{}", pem(LABEL, &node_request("b", "b")))),
        ("a broken block first", format!("-----BEGIN {LABEL}-----\n!\n{good}")),
        ("a certificate after", format!("{good}{}", pem("CERTIFICATE", &der))),
        ("text before", format!("note\n{good}")),
        ("text after", format!("{good}note\n")),
        ("indented", format!(" {good}")),
        ("a header", good.replacen("-----\n", "-----\nProc-Type: 4\n\n", 1)),
        ("another label", pem("NEW CERTIFICATE REQUEST", &der)),
        ("another end", good.replace("END CERTIFICATE REQUEST", "END CERTIFICATE")),
        ("no end", good.replace("-----END CERTIFICATE REQUEST-----", "")),
        ("a space in the body", good.replacen("-----\n", "-----\n ", 1)),
    ] {
        assert_eq!(judged(&csr(Kind::Serving, text)), Err(NotOnePemBlock), "{case}");
    }
    assert_eq!(judged(&csr(Kind::Serving, der)), Err(NotOnePemBlock), "bare DER");
}

#[test]
fn only_canonical_der_will_do() {
    let good = node_request("a", "a");
    assert_eq!(good[1], 0x81, "the cases below assume a length of one byte");
    let names = sequence(&[tagged(0x82, "a")]);
    let with_extension = |extension| with_attributes(&[extension_request(&[extension])]);
    let not_critical = [oid(SUBJECT_ALT_NAME), tagged(0x01, [0]), tagged(0x04, &names)];
    let unsorted = set(&[field(COMMON_NAME, "system:node:a"), field(ORGANIZATION, "system:nodes")]);
    let start = |version| vec![tagged(0x02, [version]), node_subject("a"), key()];
    for (case, der) in [
        ("empty", Vec::new()),
        ("trailing bytes", [&good[..], &[5, 0]].concat()),
        ("a padded length", [&[0x30, 0x82, 0], &good[2..]].concat()),
        ("an indefinite length", [&[0x30, 0x80], &good[3..], &[0, 0]].concat()),
        ("another version", signed(&[start(1), vec![tagged(0xa0, [])]].concat())),
        ("no attribute list", signed(&start(0))),
        ("an unsorted set", request(sequence(&[unsorted]), key(), &[])),
        ("a default spelt out", with_extension(sequence(&not_critical))),
        ("two lists of names", with_extension(extension(SUBJECT_ALT_NAME, names.repeat(2)))),
    ] {
        assert_eq!(serving(&der), Err(NotCanonicalDer), "{case}");
    }
    for length in 0..good.len() {
        assert_eq!(serving(&good[..length]), Err(NotCanonicalDer), "cut at {length}");
    }
}

#[test]
fn the_subject_is_one_organization_and_one_node() {
    let o = || field(ORGANIZATION, "system:nodes");
    let cn = |text: &str| field(COMMON_NAME, text);
    let a = || cn("system:node:a");
    let typed = |tag| sequence(&[oid(COMMON_NAME), tagged(tag, "system:node:a")]);
    let bad_name = |text: &str| (subject(&[o(), cn(text)]), Err(CommonName(quoted(text).into())));
    let longest = format!("system:node:{}", "a".repeat(253));
    for (number, (subject, expected)) in [
        (subject(&[a(), o()]), Ok(())),
        (subject(&[o(), typed(0x13)]), Ok(())),
        (subject(&[o(), cn(&longest)]), Ok(())),
        (subject(&[]), Err(SubjectLayout)),
        (subject(&[a()]), Err(SubjectLayout)),
        (subject(&[a(), a()]), Err(SubjectLayout)),
        (subject(&[o(), a(), cn("system:node:b")]), Err(SubjectLayout)),
        (subject(&[o(), field(ORGANIZATION, "system:masters"), a()]), Err(SubjectLayout)),
        (subject(&[o(), field(ORGANIZATIONAL_UNIT, "ops"), a()]), Err(SubjectLayout)),
        (sequence(&[set(&[o(), a()])]), Err(SubjectLayout)),
        (sequence(&[set(&[o()]), set(&[a(), cn("system:node:b")])]), Err(SubjectLayout)),
        // Teletex and BMP strings, which parsers decode in different ways.
        (subject(&[o(), typed(0x14)]), Err(SubjectLayout)),
        (subject(&[o(), typed(0x1e)]), Err(SubjectLayout)),
        (
            subject(&[field(ORGANIZATION, "system:masters"), a()]),
            Err(Organization("\"system:masters\"".into())),
        ),
        bad_name("admin"),
        bad_name("system:node:"),
        bad_name("system:node:A"),
        bad_name("system:node:a."),
        bad_name("system:node:a\0b"),
        bad_name(&format!("{longest}a")),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(client(&request(subject, key(), &[])).map(drop), expected, "row {number}");
    }
}

#[test]
fn the_only_attribute_is_one_list_of_extensions() {
    let (a, b) = (alternative_names("a"), alternative_names("b"));
    let is_ca = extension(BASIC_CONSTRAINTS, sequence(&[tagged(0x01, [0xff])]));
    let password = sequence(&[oid(CHALLENGE_PASSWORD), set(&[tagged(0x0c, "x")])]);
    let values = |values: &[Der]| sequence(&[oid(EXTENSION_REQUEST), set(values)]);
    for (case, attributes, expected) in [
        ("one the signer drops", vec![extension_request(&[is_ca, a[0].clone()])], Ok("a".into())),
        ("two requests", vec![extension_request(&a), extension_request(&b)], Err(Attributes)),
        ("two values", vec![values(&[sequence(&a), sequence(&b)])], Err(Attributes)),
        ("no value", vec![values(&[])], Err(Attributes)),
        ("a password", vec![password.clone()], Err(Attributes)),
        ("a password too", vec![password, extension_request(&a)], Err(Attributes)),
        (
            "names twice",
            vec![extension_request(&[a, b].concat())],
            Err(RepeatedExtension("2.5.29.17".into())),
        ),
    ] {
        assert_eq!(serving(&with_attributes(&attributes)), expected, "{case}");
    }
}

#[test]
fn alternative_names_are_plain_dns_names_and_addresses() {
    let dns = |text: &str, error: fn(String) -> NameError| {
        (tagged(0x82, text), ShapeError::Name(error(quoted(text))))
    };
    for (name, expected) in [
        (tagged(0x81, "a@corp.example"), OtherKindOfName),
        (tagged(0x86, "spiffe://a"), OtherKindOfName),
        (tagged(0xa4, node_subject("b")), OtherKindOfName),
        (tagged(0x88, COMMON_NAME), OtherKindOfName),
        (tagged(0x87, [192, 0, 2, 0, 255, 255, 255, 0]), OtherKindOfName),
        (tagged(0x82, "b\u{fc}cher"), NotCanonicalDer),
        (tagged(0xa2, tagged(0x16, "b")), NotCanonicalDer),
        dns("*.corp.example", NameError::Wildcard),
        dns("192.0.2.1", NameError::Address),
        dns("", NameError::Malformed),
        dns("a\0.corp.example", NameError::Malformed),
        dns("a, b", NameError::Malformed),
    ] {
        let names = extension(SUBJECT_ALT_NAME, sequence(&[tagged(0x82, "a"), name.clone()]));
        let der = with_attributes(&[extension_request(&[names])]);
        assert_eq!(serving(&der), Err(expected), "{name:x?}");
    }
}

#[test]
fn keys_are_of_a_known_kind_and_long_enough() {
    let rsa = |first: &[u8], more: usize| {
        let modulus = tagged(0x02, [first, &vec![0xff; more]].concat());
        let id = oid(&[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 1, 1]);
        let numbers = sequence(&[modulus, tagged(0x02, [1, 0, 1])]);
        sequence(&[sequence(&[id, tagged(0x05, [])]), bits(&numbers)])
    };
    let curve = |curve: &[u8]| {
        let id = oid(&[0x2a, 0x86, 0x48, 0xce, 0x3d, 2, 1]);
        sequence(&[sequence(&[id, oid(curve)]), bits(&[4; 65])])
    };
    for (case, key, expected) in [
        ("RSA 2048", rsa(&[0, 0x80], 255), Ok(())),
        ("RSA 2047", rsa(&[0x7f], 255), Err(ShortRsaKey(2047))),
        ("RSA 1024", rsa(&[0, 0x80], 127), Err(ShortRsaKey(1024))),
        ("RSA 0", rsa(&[0], 0), Err(ShortRsaKey(0))),
        ("RSA padded with zeros", rsa(&[0; 129], 128), Err(NotCanonicalDer)),
        ("P-256", curve(&[0x2a, 0x86, 0x48, 0xce, 0x3d, 3, 1, 7]), Ok(())),
        ("P-384", curve(&[0x2b, 0x81, 4, 0, 34]), Ok(())),
        ("P-521", curve(&[0x2b, 0x81, 4, 0, 35]), Ok(())),
        ("P-224", curve(&[0x2b, 0x81, 4, 0, 33]), Err(UnknownKey)),
        ("Ed448", sequence(&[sequence(&[oid(&[0x2b, 101, 113])]), bits(&[7])]), Err(UnknownKey)),
    ] {
        assert_eq!(client(&request(node_subject("a"), key, &[])).map(drop), expected, "{case}");
    }
}

#[test]
fn usages_are_the_signers_in_any_order() {
    for (usages, is_fine) in [
        ("server auth,digital signature", true),
        ("key encipherment,server auth,digital signature", true),
        ("server auth", false),
        ("key encipherment,digital signature", false),
        ("digital signature,client auth", false),
        ("digital signature,server auth,client auth", false),
        ("digital signature,server auth,cert sign", false),
    ] {
        let mut csr = csr(Kind::Serving, pem(LABEL, &node_request("a", "a")));
        csr.usages = usages.split(',').map(Into::into).collect();
        let found = format!("\"{}\"", usages.replace(',', "\", \"")).into();
        let expected = if is_fine { Ok(()) } else { Err(Usages { found, kind: Kind::Serving }) };
        assert_eq!(judged(&csr).map(drop), expected);
    }
}

#[test]
fn serving_requests_have_names_and_client_requests_none() {
    assert_eq!(serving(&node_request("a", "")), Err(NoNames));
    assert_eq!(client(&node_request("a", "a")), Err(NamesInClientRequest));
}

#[test]
fn the_limits_are_exact() {
    let names = |count| (0..count).map(|n| format!("n{n} ")).collect::<String>();
    assert_eq!(serving(&node_request("a", &names(2048))).unwrap().split(' ').count(), 2048);
    assert_eq!(serving(&node_request("a", &names(2049))), Err(TooManyNames(2049)));

    let mut text = pem(LABEL, &node_request("a", "a")).into_bytes();
    text.resize(256 * 1024, b'\n');
    assert_eq!(judged(&csr(Kind::Serving, text.clone())), Ok("a".into()));
    text.push(b'\n');
    assert_eq!(judged(&csr(Kind::Serving, text)), Err(TooLarge(256 * 1024 + 1)));

    let sized = |name: usize, metadata: usize| {
        let (name, envelope) = ("n".repeat(name).into(), " ".repeat(metadata).into());
        judged(&Csr { name, envelope, ..csr(Kind::Serving, pem(LABEL, &node_request("a", "a"))) })
    };
    assert_eq!(sized(253, 512 * 1024), Ok("a".into()));
    assert_eq!(sized(254, 0), Err(LongObjectName(254)));
    assert_eq!(sized(1, 512 * 1024 + 1), Err(LargeMetadata));
}

#[test]
fn a_request_is_ours_by_its_signer_or_else_by_its_usages_and_subject() {
    let kind = |signer: Option<&str>, usage: Kind, subject| {
        let mut csr = csr(usage, pem(LABEL, &request(subject, key(), &[])));
        csr.signer = signer.map(Into::into);
        Request::read(&csr, Timestamp::UNIX_EPOCH).map(|request| request.kind)
    };
    let node = || node_subject("a");
    assert_eq!(kind(Some("kubernetes.io/kube-apiserver-client"), Kind::Client, node()), None);
    assert_eq!(kind(Some(Kind::Serving.signer()), Kind::Client, node()), Some(Kind::Serving));
    assert_eq!(kind(None, Kind::Client, node()), Some(Kind::Client));
    assert_eq!(kind(None, Kind::Serving, node()), Some(Kind::Serving));
    assert_eq!(kind(None, Kind::Client, subject(&[field(COMMON_NAME, "admin")])), None);
}

//! Which token lets which node join, and what it then vouches for.

use node_approver_core::{HostState, UnknownHosts};
use node_approver_proof::ProofKind;

use super::*;

#[test]
fn a_machine_in_a_listed_cloud_joins_only_by_its_instances_token() {
    let mut world = World::with_issuers();
    world.host(gce_machine());
    let needs_token = MissingProof::Instance(gce_machine().into(), ProofKind::Gce);
    assert_eq!(world.judge(client_csr("a")), missing(needs_token));
    let joined = "joins as Machine fleet/m, with the proof gce, on the instance 7";
    assert_eq!(world.shows("a", gce("p/z/a/7")).unwrap(), joined);

    world.host(machine("elsewhere", "b").provided("azure:///b"));
    assert_eq!(world.joins("b"), "joins as Machine fleet/elsewhere");
}

#[test]
fn another_instances_token_is_held() {
    let mut world = World::with_issuers();
    world.host(gce_machine());
    world.host(machine("e", "e").provided("aws:///eu-west-1a/i-7"));
    let other = |id: &str| invalid(WrongIdentity::OtherInstance(id.into()));
    assert_eq!(world.shows("a", gce("p/z/b/8")), other("gce://p/z/b"));
    assert_eq!(world.shows("a", aws("i-7")), other("aws:///eu-west-1/i-7"));
    assert_eq!(world.shows("e", aws("i-8")), other("aws:///eu-west-1/i-8"));
    world.shows("e", aws("i-7")).unwrap();
}

#[test]
fn the_same_name_in_another_project_or_account_is_held() {
    let mut world = World::with_issuers();
    world.host(gce_machine());
    world.host(node_claim());
    for (instance, id) in [("theirs/z/a/7", "gce://theirs/z/a"), ("p/y/a/7", "gce://p/y/a")] {
        assert_eq!(
            world.shows("a", gce(instance)),
            invalid(WrongIdentity::OtherInstance(id.into()))
        );
    }
    let theirs = "https://theirs.tokens.sts.global.api.aws";
    let unknown = invalid(WrongIdentity::UnknownIssuer(theirs.into()));
    assert_eq!(world.shows(EC2_NAME, and(aws("i-7"), "iss", theirs)), unknown);
}

#[test]
fn a_token_without_its_own_clouds_instance_claims_is_held() {
    let mut world = World::with_issuers();
    world.host(gce_machine());
    world.host(node_claim());
    for (node, claims) in [
        ("a", json!({"iss": GOOGLE, "sub": "a"})),
        ("a", json!({"iss": GOOGLE, "sub": "a", "google": {}})),
        (
            "a",
            json!({"iss": AWS, "sub": "a", "https://sts.amazonaws.com/": {"request_tags": aws("i-7")}}),
        ),
        ("a", and(gce("p/z/a/7"), "iss", OIDC)),
        ("a", and(gce("p/z/a/7"), "iss", AWS)),
        (EC2_NAME, and(aws("i-7"), "iss", OIDC)),
    ] {
        assert_eq!(
            world.shows(node, claims.clone()),
            invalid(WrongIdentity::NoInstance),
            "{claims}"
        );
    }
}

#[test]
fn a_token_for_another_audience_or_request_is_held() {
    let mut world = World::with_issuers();
    world.host(gce_machine());
    let with = |audience: fn(String) -> Value| {
        let csr = agent_csr("a");
        let ours = node_approver_proof::audience(csr.signed(), &[cluster()], csr.created).unwrap();
        signed(csr, 1, json!({}), and(gce("p/z/a/7"), "aud", audience(ours)))
    };
    for csr in [
        with(|_| json!("vault")),
        with(|ours| json!([ours, "vault"])),
        with(|_| json!([])),
        with(|_| json!(null)),
        Csr { request: csr_for_key("a", 9).request, ..with(Value::from) },
        Csr { name: "copy".into(), ..with(Value::from) },
    ] {
        assert_eq!(world.judge(csr), invalid(ProofError::Audience));
    }
    world.judge(with(|ours| json!([ours]))).unwrap();
}

#[test]
fn a_token_must_be_valid_when_its_request_is_created() {
    let mut world = World::with_issuers();
    world.host(gce_machine());
    for (claim, seconds) in [("exp", 0), ("exp", -DAY), ("nbf", 6 * MINUTE)] {
        let claims = and(gce("p/z/a/7"), claim, at(seconds).as_second());
        assert_eq!(world.shows("a", claims), invalid(ProofError::TokenTime), "{claim}");
    }
    assert_eq!(code(world.shows("a", and(gce("p/z/a/7"), "exp", Value::Null))), "proof-invalid");

    let waiting = world.submit(world.with_claims(EC2_NAME, aws("i-7")));
    assert_eq!(world.says(&waiting), "hold: no-host");
    world.wait(6 * MINUTE);
    world.host(node_claim());
    assert!(world.says(&waiting).starts_with("joins as NodeClaim"));
}

#[test]
fn a_machine_without_a_provider_id_admits_nobody_yet() {
    let mut world = World::with_issuers();
    world.host(machine("m", "a"));
    let (impostor, own) = (world.client("a"), world.submit(world.with_claims("a", gce("p/z/a/7"))));
    assert_eq!(*world.reason(&impostor), MissingProof::ProviderId(machine("m", "a").into()).into());
    world.host(gce_machine());
    assert_eq!(world.says(&impostor), "hold: proof-required");
    assert!(world.says(&own).contains("with the proof gce"));

    world.configure(|config| config.hosts = vec![declared("d", "", Some(HOUR))]);
    assert_eq!(world.joins("d"), "joins as declared host d");
}

#[test]
fn a_token_does_not_stand_in_for_the_hosts_keys() {
    let mut world = World::with_issuers();
    world.enrol(gce_machine(), Some(&ssh_key().1), None);
    assert_eq!(code(world.shows("a", gce("p/z/a/7"))), "proof-required");
    world.enrol(node_claim(), Some(&ssh_key().1), None);
    assert_eq!(code(world.shows(EC2_NAME, aws("i-7"))), "proof-required");

    // Nor does a NodeClaim lead around a Machine of the same instance, under another of its names.
    world.host(node_claim());
    world.enrol(machine("e", EC2_NAME).provided("aws:///i-7"), Some(&ssh_key().1), None);
    assert_eq!(code(world.shows("i-7", aws("i-7"))), "no-host");
}

#[test]
fn a_key_that_nobody_has_enrolled_does_not_hold_a_good_token() {
    let mut world = World::with_issuers();
    let csr = world.with_claims("a", gce("p/z/a/7"));
    let both = with_another_proof(csr, &ssh_key().0);
    world.enrol(gce_machine(), Some(&ssh_key().1), None);
    assert_eq!(code(world.judge(both.clone())), "proof-invalid");
    world.host(gce_machine());
    assert!(world.judge(both).unwrap().contains("with the proof gce"));
}

#[test]
fn a_failed_machine_does_not_keep_its_address_from_a_node_claim() {
    let mut world = World::with_issuers();
    world.host(node_claim());
    let failed = machine("old", EC2_NAME).being(HostState::Failed);
    world.host(failed.clone().provided("aws:///i-7"));
    assert_eq!(code(world.shows(EC2_NAME, aws("i-7"))), "host-not-live");
    world.host(failed.provided("aws:///i-6"));
    assert!(world.shows(EC2_NAME, aws("i-7")).unwrap().starts_with("joins as NodeClaim"));
}

#[test]
fn a_quarantined_instance_does_not_join_under_another_of_its_names() {
    let mut world = World::with_issuers();
    world.host(node_claim());
    world.quarantine(EC2_NAME, None);
    assert_eq!(code(world.shows("i-7", aws("i-7"))), "quarantined");
}

#[test]
fn a_node_claim_admits_only_its_instances_names() {
    let mut world = World::with_issuers();
    world.configure(|config| config.client.unknown_hosts = UnknownHosts::Admit);
    world.domains("corp.example");
    world.host(node_claim());
    world.host(machine("g", "").of(HostApi::NodeClaim).provided("gce://p/z/g"));
    for name in [
        EC2_NAME,
        "ip-192-0-2-7",
        "ip-192-0-2-7.corp.example",
        "i-7",
        "i-7.eu-west-1.compute.internal",
    ] {
        assert!(world.shows(name, aws("i-7")).unwrap().starts_with("joins as NodeClaim"), "{name}");
    }
    for name in ["g", "g.c.p.internal", "g.z.c.p.internal"] {
        assert!(
            world.shows(name, gce("p/z/g/1")).unwrap().starts_with("joins as NodeClaim"),
            "{name}"
        );
    }
    for name in ["control-1", "ip-192-0-2-8", "i-7.other.example", "ip-192-0-2-7.ec2.internal"] {
        let other = WrongIdentity::OtherName("aws:///eu-west-1/i-7".into());
        assert_eq!(world.shows(name, aws("i-7")), invalid(other), "{name}");
    }
}

#[test]
fn a_node_claim_admits_one_node_while_it_is_new_and_live() {
    let mut world = World::with_issuers();
    for (claim, expected) in [
        (node_claim().created(-DAY), "join-window-closed"),
        (node_claim().being(HostState::Deleting), "host-not-live"),
        (node_claim().linked(EC2_NAME), "host-already-joined"),
        (node_claim().provided("aws:///eu-west-1a/i-8"), "no-host"),
    ] {
        world.host(claim);
        assert_eq!(code(world.shows(EC2_NAME, aws("i-7"))), expected);
    }
    world.host(node_claim());
    assert_eq!(world.joins(EC2_NAME), "hold: no-host");
    world.node("i-7", "");
    assert_eq!(code(world.shows(EC2_NAME, aws("i-7"))), "host-already-joined");

    world.configure(|config| config.issuers.clear());
    assert_eq!(
        world.shows(EC2_NAME, aws("i-7")),
        invalid(WrongIdentity::UnknownIssuer(AWS.into()))
    );
}

#[test]
fn a_node_claims_node_serves_under_its_instances_names_and_no_others() {
    let mut world = World::with_issuers();
    world.join(EC2_NAME, node_claim(), aws("i-7"));
    let names = format!("{EC2_NAME} i-7 192.0.2.7");
    assert!(world.asks(EC2_NAME, &names).starts_with("NodeClaim fleet/claim: "));
    assert!(world.asks(EC2_NAME, "192.0.2.8").starts_with("hold"));
    world.host(node_claim().provided("aws:///eu-west-1a/i-8").linked(EC2_NAME));
    assert!(world.asks(EC2_NAME, "192.0.2.7").starts_with("hold"));
}

#[test]
fn a_host_enrols_an_issuers_subject() {
    let mut world = World::with_issuers();
    let claims = |issuer, subject| json!({"iss": issuer, "sub": subject});
    world.enrol(machine("m", "a"), Some(&format!(" oidc:{OIDC}#CN=a, O=b\r\n")), None);
    assert_eq!(world.shows("a", claims(OIDC, "CN=a, O=b")), joins("oidc"));
    assert_eq!(code(world.judge(client_csr("a"))), "proof-required");
    assert_eq!(code(world.shows("a", claims(OIDC, "CN=a"))), "proof-invalid");
    assert_eq!(
        code(world.shows("a", claims("https://other.example", "CN=a, O=b"))),
        "proof-invalid"
    );
    // All instances with one role or service account share their cloud's subject.
    world.enrol(machine("m", "a"), Some(&format!("oidc:{GOOGLE}#1")), None);
    assert_eq!(code(world.shows("a", gce("p/z/a/7"))), "proof-required");
    for text in ["oidc:a", "oidc:#a", "oidc:a#"] {
        assert!(Enrolment::read(Some(text), None).unwrap().keys.is_err(), "{text}");
    }
}

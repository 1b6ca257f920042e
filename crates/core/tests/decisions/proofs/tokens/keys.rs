//! Which key and algorithm count, and how often keys are fetched.

use node_approver_proof::token::KeySet;

use super::*;

fn by(world: &mut World, key: u8, header: Value) -> String {
    let csr = Csr { created: world.now(), ..agent_csr("a") };
    world.submit(signed(csr, key, header, gce("p/z/a/7"))).to_string()
}

#[test]
fn a_token_chooses_neither_its_algorithm_nor_its_key() {
    let mut world = World::with_issuers();
    world.host(gce_machine());
    let theirs = "https://keys.example";
    for (key, header, error) in [
        (1, json!({"alg": "HS256"}), ProofError::TokenSignature),
        (1, json!({"alg": "RS256"}), ProofError::TokenSignature),
        (2, json!({"kid": "1"}), ProofError::TokenSignature),
        (2, json!({"kid": null, "jwk": public_key(2)}), ProofError::TokenSignature),
        (2, json!({"kid": "1", "jku": theirs, "x5u": theirs}), ProofError::TokenSignature),
    ] {
        let request = by(&mut world, key, header.clone());
        assert_eq!(*world.reason(&request), error.into(), "{header}");
    }
    for header in [json!({"alg": "none"}), json!({"crit": ["b64"], "b64": false})] {
        let request = by(&mut world, 1, header);
        assert_eq!(world.says(&request), "hold: proof-invalid");
    }
    assert!(world.lookups().is_empty());

    world.wait(MINUTE);
    by(&mut world, 2, json!({"jku": theirs}));
    let google = world.engine.config().issuers[0].clone();
    assert_eq!(world.lookups(), [Lookup::IssuerKeys(google)].into());
}

#[test]
fn only_public_signing_keys_are_taken() {
    for key in [
        json!({"kty": "oct", "k": "c2VjcmV0", "alg": "HS256"}),
        json!({"kty": "RSA", "n": "AQAB", "e": "AQAB", "alg": "HS256"}),
        and(public_key(1), "use", "enc"),
    ] {
        assert!(KeySet::read(&json!({"keys": [key]}).to_string()).is_err(), "{key}");
        assert_eq!(
            KeySet::read(&json!({"keys": [key, public_key(1)]}).to_string()),
            Ok(key_set(1))
        );
    }
}

#[test]
fn a_new_key_is_fetched_and_a_withdrawn_one_ends() {
    let mut world = World::with_issuers();
    world.host(gce_machine());
    world.wait(MINUTE);
    let (old, new) = (by(&mut world, 1, json!({})), by(&mut world, 2, json!({})));
    assert!(world.reason(&new).is_provisional() && world.lookups().len() == 1);
    world.fetched(Ok(2));
    assert!(world.says(&new).starts_with("joins"));
    assert_eq!(*world.reason(&old), WrongIdentity::UnknownKey(GOOGLE.into()).into());
}

#[test]
fn keys_that_have_grown_old_do_not_make_a_good_token_invalid() {
    let mut world = World::with_issuers();
    let request = by(&mut world, 1, json!({}));
    world.wait(10 * MINUTE);
    world.host(gce_machine());
    assert_eq!(world.says(&request), "hold: issuer-unavailable");
    assert_eq!(world.lookups().len(), 1);
}

#[test]
fn an_issuer_that_is_down_holds_only_what_needs_a_fetch() {
    let mut world = World::with_issuers();
    world.host(gce_machine());
    world.wait(9 * MINUTE);
    world.fetched(Err("refused"));
    let (known, unknown) = (by(&mut world, 1, json!({})), by(&mut world, 2, json!({})));
    assert!(world.says(&known).starts_with("joins"));
    let down = MissingProof::IssuerKeys { url: GOOGLE.into(), cause: Some("refused".into()) };
    assert_eq!(*world.reason(&unknown), down.into());
    world.wait(MINUTE);
    assert_eq!(world.says(&known), "hold: issuer-unavailable");
    world.fetched(Ok(1));
    assert!(world.says(&known).starts_with("joins"));
}

#[test]
fn a_flood_of_unknown_keys_causes_few_fetches() {
    let mut world = World::with_issuers();
    world.host(gce_machine());
    let mut fetches = 0;
    for second in 0..120 {
        by(&mut world, 1, json!({"kid": format!("unknown-{second}")}));
        if !world.lookups().is_empty() {
            fetches += 1;
            world.fetched(Ok(1));
        }
        world.wait(1);
    }
    // After 1, 2, 4 and 8 seconds, and then every 16.
    assert_eq!(fetches, 10);
}

#[test]
fn a_token_that_names_no_key_may_be_signed_by_any_of_its_issuers() {
    for (key, id, is_valid) in
        [(1, None, true), (2, None, true), (3, None, false), (2, Some("1"), false)]
    {
        let mut world = World::with_issuers();
        world.host(gce_machine());
        let issuer = world.engine.config().issuers[0].clone();
        let keys = KeySet::read(&json!({"keys": [public_key(1), public_key(2)]}).to_string());
        world.answer(Answer::IssuerKeys { issuer, keys: Ok(keys.unwrap()) });
        let csr = Csr { created: world.now(), ..agent_csr("a") };
        let refusal = world.judge(signed(csr, key, json!({"kid": id}), gce("p/z/a/7"))).err();
        assert_eq!(refusal, (!is_valid).then(|| ProofError::TokenSignature.into()), "{key} {id:?}");
    }
}

//! What the agent says when it gets no token.

use super::*;

#[test]
fn it_names_what_the_instance_lacks() -> Result<()> {
    let issuer = Issuer::start()?;
    let keys = |cloud, services: Server, status, words: &str| {
        ends(on_instance(binary().args(["agent", "keys"]), cloud, &services), status, words);
    };
    let issued = format!("needs no key; its issuer is {}", issuer.url());
    keys("gce", gce_metadata(&issuer, Some("p/z/a/7"))?, 0, &format!("gce://p/z/a {issued}"));
    keys("gce", gce_metadata(&issuer, None)?, 2, "the instance has no service account");

    let ec2 = Ec2::new("i-7", "192.0.2.7");
    keys("aws", ec2.clone().start(&issuer)?, 0, &format!("aws:///eu-west-1/i-7 {issued}"));
    keys("aws", Ec2 { has_role: false, ..ec2.clone() }.start(&issuer)?, 2, "has no IAM role");
    for (code, words) in [
        ("AccessDenied", "the role nodes needs the right sts:GetWebIdentityToken"),
        (
            "OutboundWebIdentityFederationDisabledException",
            "enable-outbound-web-identity-federation",
        ),
        ("Throttling", "Throttling refused"),
    ] {
        keys("aws", Ec2 { refusal: Some(code), ..ec2.clone() }.start(&issuer)?, 2, words);
    }
    // The sandbox leads a test that names no service to a closed port.
    ends(
        binary().args(["agent", "keys", "--key=aws"]),
        2,
        "127.0.0.1:1/latest/api/token cannot be reached",
    );
    Ok(())
}

#[test]
fn it_publishes_no_token_that_another_service_would_take() -> Result<()> {
    let token = Issuer::start()?.token(json!({"sub": "a", "aud": "vault"}))?;
    for (command, words) in [
        (format!("echo {token}"), "audience is not this request alone"),
        ("echo s3cret".into(), "not a signed JWT"),
        ("echo s3cret; echo no socket >&2; exit 3".into(), "no socket"),
    ] {
        ends(binary().args(["agent", "keys", &format!("--key=token:{command}")]), 2, words);
    }
    Ok(())
}

//! The reason on the request itself: its annotation and its Events.

use super::expect::*;
use super::stage::*;
use crate::support::*;

fn cluster_and_approver() -> Result<(Cluster, Approver)> {
    let cluster = cluster().crds(&[Crd::OpenShiftMachine]).audit_log().signer_off().start()?;
    cluster.apply(machine("neighbour", &["192.0.2.7", "192.0.2.77"]))?;
    let approver = start(&cluster, DEFAULTS)?;
    Ok((cluster, approver))
}

#[test]
fn kubectl_describe_shows_value_and_remedy() -> Result<()> {
    let (cluster, _approver) = cluster_and_approver()?;
    let long_name = format!("{0}.{0}.{0}.example", "long".repeat(15));
    let expected = [
        (Csr::serving("a", &["192.0.2.1"]), "192.0.2.1"),
        (Csr::serving("a", &["192.0.2.7"]), "192.0.2.7"),
        (Csr::serving("a", &[&long_name]), "longlong"),
        (Csr::client("stray"), "stray"),
    ];
    for request in all_stay_pending(&cluster, expected)? {
        let reason = request.reason()?.unwrap();
        let lines: Vec<&str> = reason.lines().collect();
        assert!(matches!(lines[..], [_, remedy, _] if remedy.starts_with("Remedy: ")), "{reason}");
        assert!(!reason.contains("192.0.2.77"), "another host's address is given away: {reason}");
        assert_eq!(events_of(&cluster, &request, 1)?[0]["type"], "Warning");
        let description = cluster.kubectl(&["describe", "csr", &request.name])?;
        let (head, events) = description.split_once("\nEvents:").unwrap();
        assert!(head.contains(&reason), "{reason}\nis cut in\n{head}");
        assert!(events.contains(&lines[..2].join(" ")), "{reason}\nis cut in\n{events}");
    }
    Ok(())
}

#[test]
fn hostile_text_stays_text() -> Result<()> {
    let (cluster, approver) = cluster_and_approver()?;
    let name = "x\u{1b}[2J\nFORGED approved\"?watch=1#\u{202e} {}";
    let requester = Identity::new("eve\"\tFORGED", &[]);
    let hostile_name = cluster.submit(Csr::client("odd").named(name))?;
    let hostile_subject = cluster.submit(Csr::client("x\u{1b}[2J\nFORGED"))?;
    let hostile_user = cluster.submit(Csr::client("odd").by(requester))?;
    let mut shown = vec![
        stays_pending(&hostile_name, &["no-host"])?,
        stays_pending(&hostile_subject, &["malformed-request", "FORGED"])?,
        stays_pending(&hostile_user, &["wrong-requester", "FORGED"])?,
    ];
    for request in [&hostile_name, &hostile_subject, &hostile_user] {
        shown.push(request.reason()?.unwrap());
        shown.push(events_of(&cluster, request, 1)?[0]["message"].as_str().unwrap().into());
    }
    cluster.apply(
        machine("odd", &[]).annotation("node-approver/join-until", "2999-01-01T00:00:00Z"),
    )?;
    approved(&hostile_name, "/m-odd")?;
    logged(&approver, &["FORGED", "verdict=approve"])?;
    shown.push(approver.log());
    for text in shown {
        assert!(
            !text.contains(['\u{1b}', '\u{202e}', '\t']) && !text.contains("\nFORGED"),
            "{text:?}"
        );
    }
    assert!(!approver.metrics()?.0.contains("FORGED"));
    Ok(())
}

#[test]
fn an_asker_cannot_forge_the_reason_or_keep_the_event_away() -> Result<()> {
    let (cluster, _approver) = cluster_and_approver()?;
    let ask = |reason: &str, filler: usize| {
        let annotations = json!({"node-approver/reason": reason, "filler": "x".repeat(filler)});
        let metadata = json!({"metadata": {"annotations": annotations}});
        cluster.submit(Csr::serving("full", &["full"]).with(metadata))
    };
    let (roomy, full) = (ask("All is well.", 0)?, ask("All is well.", (256 << 10) - 50)?);
    let copy = ask(&roomy.wait_reason("no-witness")?, 0)?;
    for request in [&roomy, &full, &copy] {
        let message = &events_of(&cluster, request, 1)?[0]["message"];
        assert!(message.as_str().unwrap().starts_with("no-witness: "), "{message}");
    }
    assert_eq!(full.reason()?, None);
    assert_eq!(statuses_of_writes(&cluster, &full)?[0], 422);
    cluster.apply(machine("full", &[]))?;
    approved(&full, "/m-full")
}

#[test]
fn a_name_that_fits_no_url_is_refused_in_one_short_line() -> Result<()> {
    let (cluster, approver) = cluster_and_approver()?;
    cluster.apply(machine("wordy", &[]))?;
    cluster.submit(Csr::serving("wordy", &["wordy"]).named(&"w".repeat(70_000)))?;
    logged(&approver, &["request-too-large", "70000 bytes"])?;
    assert!(!approver.log().contains(&"w".repeat(300)));
    Ok(())
}

fn statuses_of_writes(cluster: &Cluster, request: &Request) -> Result<Vec<u64>> {
    let writes = writes_by(cluster, ACCOUNT)?;
    let own = writes.iter().filter(|write| write["objectRef"]["name"] == request.name);
    Ok(own.map(|write| write["responseStatus"]["code"].as_u64().unwrap()).collect())
}

#[test]
fn only_a_new_reason_is_written() -> Result<()> {
    let (cluster, approver) = cluster_and_approver()?;
    let metadata = json!({
        "labels": {"team": "blue"}, "annotations": {"note": "kept"}, "finalizers": ["a.example/b"],
    });
    let request = cluster
        .submit(Csr::serving("b", &["b", "192.0.2.2"]).with(json!({"metadata": metadata})))?;
    stays_pending(&request, &["no-witness"])?;
    cluster.apply(machine("b", &[]))?;
    stays_pending(&request, &["name-not-on-host", "192.0.2.2"])?;
    events_of(&cluster, &request, 2)?;

    // Neither a fact that changes nothing, nor an edit, nor a restart makes it news.
    cluster.apply(machine("b", &["192.0.2.3"]))?;
    cluster.patch(
        resource::CSRS,
        &request.name,
        json!({"metadata": {"labels": {"late": "too"}}}),
    )?;
    drop(approver);
    let _approver = start(&cluster, DEFAULTS)?;
    all_stay_pending(&cluster, [(Csr::client("later"), "no-host")])?;
    assert_eq!(statuses_of_writes(&cluster, &request)?, [200, 200]);
    assert_eq!(events_of(&cluster, &request, 2)?.len(), 2);

    cluster.apply(machine("b", &["192.0.2.2"]))?;
    approved(&request, "/m-b")?;
    let after = &request.get()?["metadata"];
    assert_eq!(after["annotations"], json!({"note": "kept"}));
    assert_eq!(after["labels"], json!({"team": "blue", "late": "too"}));
    assert_eq!(after["finalizers"], metadata["finalizers"]);
    Ok(())
}

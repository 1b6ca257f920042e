//! `doctor`: looks at every kubelet and at the approver, and reports what is wrong.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use node_approver_cluster::api::Api;
use node_approver_cluster::approvers::{self, auto_approve_binding, presence};
use node_approver_cluster::probe::Prober;
use node_approver_core::diagnose::{Diagnosis, Observations, Presence, Probe};
use node_approver_core::engine::Engine;
use node_approver_core::model::Answer;
use node_approver_core::name::NodeName;
use node_approver_core::text::time;
use serde_json::{Value, json};

use super::Status;
use super::evidence::{Evidence, Origin};
use crate::cli::{Format, Global, ReportArgs};
use crate::dump::{Dump, Kind};
use crate::render::{self, Page, STRONG, json};
use crate::terminal;

const CLOCK_SLACK: SignedDuration = SignedDuration::from_secs(5);
/// A must-gather takes minutes, and its newest event may come that long after its Lease.
const GATHERING_SLACK: SignedDuration = SignedDuration::from_mins(30);
const PROBES_STARTED: usize = 128;
/// Thousands of dead nodes would each take their own deadline.
const ALL_PROBES: Duration = Duration::from_secs(45);
const NO_ELECTION: &str = "it runs without leader election, so there is no Lease";
const NOT_IN_DUMP: &str = "not in the dump";

pub async fn run(global: &Global, arguments: ReportArgs) -> Result<Status> {
    let mut evidence = Evidence::gather(global, &arguments, |_| {}).await?;
    let is_damaged = evidence.is_damaged();
    let Evidence { engine, now, origin, setup } = &mut evidence;
    let lease = setup.lease.as_deref().map(|name| (setup.namespace.as_str(), name));
    let seen = match origin {
        Origin::Cluster(api) => {
            let prober = Prober::new(api.clone(), setup.is_ca_guessed);
            observe_cluster(api, &prober, lease, engine, *now).await
        }
        Origin::Dump(dump) => observe_dump(dump, lease, *now),
    };
    let mut diagnosis = Diagnosis::of(engine, &seen, *now);
    diagnosis.unchecked.append(&mut setup.gaps);

    if arguments.output == Format::Json {
        terminal::print_json(&json!({
            "findings": Value::from_iter(diagnosis.findings.iter().map(json::finding)),
            "unchecked": json::unchecked(&diagnosis.unchecked),
            "time": time(*now),
            "nodes": engine.facts().nodes().len(),
            "serving": diagnosis.serving,
        }))?;
    } else {
        let mut page = Page::new(terminal::width());
        if matches!(origin, Origin::Dump(_)) {
            page.item(0, STRONG, "Dump      ", &format!("as of {}", time(*now)));
        }
        render::diagnosis::show(&mut page, &diagnosis, engine, &seen.approver, *now);
        terminal::print(&page.finish())?;
    }
    Ok(Status::well_if(diagnosis.findings.is_empty() && !is_damaged))
}

async fn observe_cluster(
    api: &Api,
    prober: &Prober,
    lease: Option<(&str, &str)>,
    engine: &mut Engine,
    now: Timestamp,
) -> Observations {
    let (approver, bindings, probes) = tokio::join!(
        find_approver(api, lease),
        approvers::auto_approve_bindings(api),
        probe_all(prober, engine)
    );
    // What the kubelets present shows which CA the signer uses.
    for (name, probe) in &probes {
        if let (Probe::Serves(Some(certificate)), Some(node)) = (probe, engine.facts().node(name)) {
            let (node, node_uid) = (name.clone(), node.uid.clone());
            engine.answer(
                Answer::Handshake { node, node_uid, certificate: Ok(certificate.clone()) },
                now,
            );
        }
    }
    engine.decide_all(now);
    let auto_approve_bindings = bindings.map_err(|error| error.to_string());
    Observations {
        probes,
        unprobed: Probe::Unchecked(format!("the other nodes used up the {ALL_PROBES:?} allowed")),
        approver,
        auto_approve_bindings,
    }
}

async fn find_approver(api: &Api, lease: Option<(&str, &str)>) -> Presence {
    let Some((namespace, name)) = lease else { return Presence::Unknown(NO_ELECTION.to_owned()) };
    match approvers::lease(api, namespace, name).await {
        Ok(Some(lease)) => presence(&lease, Timestamp::now(), CLOCK_SLACK),
        Ok(None) => Presence::Gone(format!(
            "there is no Lease {namespace}/{name}, so no approver has run here"
        )),
        Err(error) => Presence::Unknown(error.to_string()),
    }
}

async fn probe_all(prober: &Prober, engine: &Engine) -> HashMap<NodeName, Probe> {
    let facts = engine.facts();
    let ca = facts.kubelet_ca().map(AsRef::as_ref);
    let probes = stream::iter(facts.nodes())
        .map(|node| async move { (node.name.clone(), prober.probe(node, ca).await) });
    probes
        .buffer_unordered(PROBES_STARTED)
        .take_until(tokio::time::sleep(ALL_PROBES))
        .collect()
        .await
}

fn observe_dump(dump: &Dump, lease: Option<(&str, &str)>, now: Timestamp) -> Observations {
    let approver = match lease
        .map(|(namespace, name)| dump.leases.get(&(namespace.to_owned(), name.to_owned())))
    {
        None => Presence::Unknown(NO_ELECTION.to_owned()),
        Some(None) => Presence::Unknown(format!("its Lease is {NOT_IN_DUMP}")),
        Some(Some(lease)) => presence(lease, now, GATHERING_SLACK),
    };
    let auto_approve_bindings = match dump.kinds.contains(&Kind::ClusterRoleBinding) {
        true => Ok(dump.cluster_role_bindings.values().filter_map(auto_approve_binding).collect()),
        false => Err(NOT_IN_DUMP.to_owned()),
    };
    let unprobed = Probe::Unchecked("a dump does not show it".to_owned());
    Observations { probes: HashMap::new(), unprobed, approver, auto_approve_bindings }
}

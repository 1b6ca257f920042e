//! What `nodes` prints: a table, and beneath it why some nodes are not well.

use node_approver_explain::Forecast;
use node_approver_explain::diagnose::{Chain, ClusterView, Link, State};
use node_approver_proof::ProofKind;
use node_approver_types::certificate::Lifetime;
use node_approver_types::text::{count, duration, time};
use serde_json::{Value, json};

use super::diagnosis::show_case;
use super::{BAD, DOUBTFUL, PLAIN, Page, STRONG, json};

const HEADINGS: [&str; 7] = ["NODE", "HOST", "CLIENT", "SERVING", "PROOF", "SERVES", "RENEWAL"];
const NODES_EXPLAINED: usize = 10;

pub fn is_well(chain: &Chain) -> bool {
    chain.troubles().is_empty() && chain.waiting_renewal().is_none()
}

/// The proof with which the node could recover after an outage.
fn proof(chain: &Chain, cluster: &ClusterView) -> Option<String> {
    cluster.unattended_proof(cluster.facts.node(&chain.node)?).as_ref().map(ProofKind::to_string)
}

pub fn json(chain: &Chain, cluster: &ClusterView) -> Value {
    let expiry = |it: Option<Lifetime>| it.map(|it| time(it.not_after)).unwrap_or_default();
    let (host, next) =
        (cluster.engine.query(cluster.now).host_of(&chain.node), chain.forecast.as_ref());
    json!({
        "node": chain.node,
        "host": host.map(|it| it.to_string()).unwrap_or_default(),
        "clientExpiry": expiry(chain.client),
        "servingExpiry": expiry(chain.serving),
        "proof": proof(chain, cluster).unwrap_or_default(),
        "serving": chain.serves(),
        "link": json::link(chain.obstacle.as_ref()),
        "findings": json::findings(chain.troubles()),
        "renewal": next.map_or("ignore", |it| it.verdict.outcome.as_str()),
        "wouldWait": chain.waiting_renewal().is_some(),
        "renewalKnown": !next.is_some_and(|it| it.is_unknown),
        "reasons": next.map_or(json!([]), |it| json::reasons(cluster.reasons((&it.request, &it.verdict)))),
    })
}

fn cells(chain: &Chain, cluster: &ClusterView) -> [String; HEADINGS.len()] {
    let left = |lifetime: Option<Lifetime>| match lifetime {
        Some(it) if it.not_after < cluster.now => "expired".to_owned(),
        Some(it) => duration(it.not_after.duration_since(cluster.now)),
        None => "-".to_owned(),
    };
    let serves = chain.serves().map_or("unknown", |it| if it { "yes" } else { "no" }).to_owned();
    let renewal = match &chain.forecast {
        Some(_) if chain.has_own_source => "not requested".to_owned(),
        Some(forecast) if forecast.is_unknown => "unknown".to_owned(),
        Some(Forecast { verdict, .. }) => match verdict.reasons.first() {
            Some(reason) => format!("{}: {}", verdict.outcome, reason.code()),
            None => verdict.outcome.to_string(),
        },
        None => "-".to_owned(),
    };
    let host = match cluster.engine.query(cluster.now).host_of(&chain.node) {
        Some(host) if host.created.is_some() => format!("{} {}", host.api.kind(), host.name),
        host => host.map_or("-".to_owned(), |it| it.to_string()),
    };
    let proof = proof(chain, cluster).unwrap_or("-".into());
    [chain.node.to_string(), host, left(chain.client), left(chain.serving), proof, serves, renewal]
}

pub fn show(page: &mut Page, chains: &[Chain], cluster: &ClusterView) {
    if chains.is_empty() {
        return page.say(0, PLAIN, "There are no Nodes.");
    }
    let style = |it: &Chain| {
        if is_well(it) {
            PLAIN
        } else if it.troubles().is_empty() {
            DOUBTFUL
        } else {
            BAD
        }
    };
    page.table(HEADINGS, chains.iter().map(|it| (style(it), cells(it, cluster))));
    let mut unwell = chains.iter().filter(|it| !is_well(it));
    for chain in unwell.by_ref().take(NODES_EXPLAINED) {
        page.heading(STRONG, chain.node.as_str());
        if let Some((first, later)) = chain.troubles().split_first() {
            let later = Vec::from_iter(later.iter().copied().filter(|it| it.is_break));
            show_case(
                page,
                "now   ",
                &format!("{} [{}]", first.message, first.code),
                first,
                &later,
            );
            page.steps(8, &first.remedy.0);
        }
        // A request that is held now has been shown above.
        let is_shown =
            matches!(chain.state(Link::ServingApproved), State::Broken(it) if it.reason.is_some());
        if let Some(Forecast { request, verdict, .. }) =
            chain.waiting_renewal().filter(|_| !is_shown)
        {
            for it in cluster.reasons((request, verdict)).iter().take(3) {
                page.item(2, DOUBTFUL, "next  ", &format!("{} [{}]", it.message, it.code));
            }
            page.steps(8, &cluster.remedy((request, verdict)).0);
        }
    }
    if let more @ 1.. = unwell.count() {
        page.heading(
            PLAIN,
            &format!("And {}: name them, or pass `-o json`.", count(more, "more node")),
        );
    }
}

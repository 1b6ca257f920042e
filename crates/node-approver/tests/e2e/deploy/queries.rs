//! The alerts, the dashboard and the docs name metrics that a running approver exports.

use regex::Regex;

use super::*;

/// Labels that Prometheus adds when it scrapes.
const TARGET_LABELS: [&str; 3] = ["job", "instance", "pod"];

#[test]
fn every_metric_and_label_that_is_queried_is_exported() -> Result<()> {
    let cluster = cluster().crds(&[Crd::OpenShiftMachine]).start()?;
    let approver = controller(&cluster)?.arg("--cluster-name=one").start()?;
    cause_every_series(&cluster, &approver)?;
    // For the series that only a fleet has.
    let folder = tempfile::tempdir()?;
    std::fs::copy(cluster.admin_kubeconfig(), folder.path().join("one"))?;
    let fleet = binary().args(["fleet", "--listen", "{listen}", "--kubeconfig-dir"]);
    let fleet = fleet.arg(folder.path()).start()?;

    let mut selectors = Vec::new();
    for alert in monitoring::alerts()? {
        selectors.extend(needs(&alert["expr"], &alert["annotations"]["summary"]));
    }
    for query in monitoring::dashboard_queries()? {
        selectors.extend(needs(&query["expr"], &query["legendFormat"]));
    }
    for (selector, labels) in selectors {
        let name = selector.split('{').next().unwrap();
        let approver = if name.contains("over_budget") { &fleet } else { &approver };
        approver.wait_until(&format!("{selector} with the labels {labels:?}"), || {
            let metrics = approver.metrics().ok()?;
            metrics.get(&selector)?;
            let (series, _) = metrics.samples().find(|(s, _)| s.split('{').next() == Some(name))?;
            let found = captures(r#"[{,](\w+)=""#, series);
            labels.iter().all(|label| found.contains(label)).then_some(())
        })?;
    }

    let reference = read("docs/operations.md")?;
    for family in captures(r"(?m)^# TYPE (\w+)", &(approver.metrics()?.0 + &fleet.metrics()?.0)) {
        assert!(reference.contains(&format!("| `{family}")), "{family} is not documented");
    }
    Ok(())
}

fn cause_every_series(cluster: &Cluster, approver: &Approver) -> Result<()> {
    let names = ["a", "127.0.0.2"];
    cluster.apply(Machine::openshift("a").addresses(&names))?;
    cluster.submit(Csr::client("a"))?.wait_issued()?;
    cluster.apply(Node::new("a").addresses(&names))?;
    cluster.submit(Csr::serving("a", &names))?.wait_issued()?;
    cluster.submit(Csr::client("unknown"))?;
    cluster.submit(Csr::serving("a", &names).by(Identity::new("ops", &[])))?;

    let mut role = cluster.get(resource::CLUSTER_ROLES, "node-approver")?;
    role["rules"].as_array_mut().unwrap().retain(|rule| rule["verbs"] != json!(["approve"]));
    cluster.update(&role)?;
    // Until the API server has noticed, a request may still be approved.
    try_wait_for("a failed approval", || {
        cluster.submit(Csr::serving("a", &names))?;
        Ok((approver.metric("node_approver_write_errors_total")? > 0.0).then_some(()))
    })
}

/// For each metric of a query: the selector that must match a series, and the labels that it must
/// have, also for the text shown with the result.
fn needs(expr: &Value, caption: &Value) -> Vec<(String, Vec<String>)> {
    let (expr, caption) = (expr.as_str().unwrap(), caption.as_str().unwrap());
    let names = captures(r"\b((?:node_approver|mapi)_\w+)", expr);
    assert!(!names.is_empty(), "{expr} must read one of our metrics");

    let mut labels = captures(r#"(\w+)(?:=|!=|=~|!~)""#, expr);
    labels.extend(captures(r"\{\{ ?(?:\$labels\.)?(\w+) ?\}\}", caption));
    for list in captures(r"\b(?:by|without) \(([^)]*)\)", expr) {
        labels.extend(captures(r"(\w+)", &list));
    }
    labels.retain(|label| !TARGET_LABELS.contains(&label.as_str()));
    let equalities = captures(r#"(\w+="[^"$]*")"#, expr).join(",");
    names.iter().map(|name| (format!("{name}{{{equalities}}}"), labels.clone())).collect()
}

fn captures(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

#[test]
fn a_query_needs_the_labels_it_selects_groups_and_shows() {
    let expr = json!(r#"sum by (kind, le) (node_approver_a{job="$job",verdict="hold",b!="c"})"#);
    let (selector, labels) =
        needs(&expr, &json!("{{reason}} {{ $labels.source }} {{ $value }}")).remove(0);
    assert_eq!(selector, r#"node_approver_a{verdict="hold"}"#);
    assert_eq!(labels, ["verdict", "b", "reason", "source", "kind", "le"]);
}

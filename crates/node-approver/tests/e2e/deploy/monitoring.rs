//! The alert rules, their runbook and the dashboard.

use super::*;

const RULES: &str = "deploy/helm/node-approver/files/alerts.yaml";
const RULE_TESTS: &str = "deploy/prometheus/alerts.test.yaml";

pub fn rule_file() -> Result<Value> {
    Ok(documents(&read(RULES)?)?.remove(0))
}

pub fn alerts() -> Result<Vec<Value>> {
    Ok(items(&rule_file()?["groups"]).flat_map(|group| items(&group["rules"])).cloned().collect())
}

/// Each of the dashboard's queries, with its `expr` and `legendFormat`.
pub fn dashboard_queries() -> Result<Vec<Value>> {
    let dashboard: Value = serde_json::from_str(&read("deploy/grafana/dashboard.json")?)?;
    Ok(items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"])).cloned().collect())
}

#[test]
fn every_alert_has_a_runbook_entry_and_passes_a_test_in_which_it_fires() -> Result<()> {
    Tool::Promtool.run(&["test", "rules", &path(RULE_TESTS)])?;

    let tests = documents(&read(RULE_TESTS)?)?.remove(0);
    let checks = items(&tests["tests"]).flat_map(|test| items(&test["alert_rule_test"]));
    let alerts = alerts()?;
    for alert in &alerts {
        let name = alert["alert"].as_str().unwrap();
        let fires = |check: &Value| check["alertname"] == name && check["exp_alerts"].is_array();
        assert!(checks.clone().any(fires), "{name} fires in no test");
        let link = format!("docs/alerts.md#{}", name.to_lowercase());
        assert_eq!(alert["annotations"]["runbook"], link);
    }
    let runbook = read("docs/alerts.md")?;
    let entries: Vec<_> = runbook.lines().filter_map(|line| line.strip_prefix("## ")).collect();
    assert_eq!(alerts.iter().map(|alert| &alert["alert"]).collect::<Vec<_>>(), entries);
    Ok(())
}

#[test]
fn prometheus_parses_the_dashboards_queries() -> Result<()> {
    let as_rule = |query: &Value| {
        let expr = query["expr"].as_str().unwrap().replace("$__rate_interval", "5m");
        json!({"record": "query", "expr": expr})
    };
    let rules: Vec<_> = dashboard_queries()?.iter().map(as_rule).collect();
    assert!(!rules.is_empty());
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string())?;
    Tool::Promtool.run(&["check", "rules", "--lint=none", file.path().to_str().unwrap()]).map(drop)
}

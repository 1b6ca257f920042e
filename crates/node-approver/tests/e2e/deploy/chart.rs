//! What the chart makes of its values.

use super::*;

fn render(values: Value) -> Result<Vec<Value>> {
    documents(&helm(&["template"], &values)?)
}

#[test]
fn a_change_of_configuration_reaches_the_file_and_restarts_nothing() -> Result<()> {
    let config = json!({
        "version": 1,
        "hosts": [{"name": "a", "addresses": ["127.0.0.2"], "joinUntil": "2027-01-15T00:00:00Z"}],
        "serving": {"rules": [{"nodes": r"worker-\d+", "dnsNames": ["{node}"]}]},
    });
    let (before, after) = (render(json!({}))?, render(json!({"config": config}))?);
    let file = of_kind(&after, "ConfigMap")["data"]["config.yaml"].as_str().unwrap();
    assert_eq!(documents(file)?, [config]);

    let deployment = of_kind(&after, "Deployment");
    assert_eq!(deployment, of_kind(&before, "Deployment"));
    assert!(!deployment.to_string().contains("subPath"));
    Ok(())
}

#[test]
fn optional_values_reach_their_objects() -> Result<()> {
    let digest = format!("sha256:{}", "0".repeat(64));
    let objects = render(json!({
        "replicas": 1,
        "image": {"repository": "registry.example/a", "digest": digest},
        "apiServer": {"host": "api.example"},
        "secretMounts": [{"secretName": "management", "mountPath": "/etc/management"}],
        "prometheusRule": {"enabled": true},
        "serviceMonitor": {"enabled": true, "labels": {"release": "monitoring"}},
    }))?;
    let pod = &of_kind(&objects, "Deployment")["spec"]["template"]["spec"];
    let container = &pod["containers"][0];
    assert_eq!(container["image"], format!("registry.example/a@{digest}"));
    let api_server = json!([
        {"name": "KUBERNETES_SERVICE_HOST", "value": "api.example"},
        {"name": "KUBERNETES_SERVICE_PORT", "value": "6443"},
    ]);
    assert_eq!(container["env"], api_server);
    assert_eq!(pod["volumes"][1]["secret"]["secretName"], "management");
    assert_eq!(container["volumeMounts"][1]["name"], pod["volumes"][1]["name"]);
    assert_eq!(container["volumeMounts"][1]["mountPath"], "/etc/management");
    assert!(objects.iter().all(|object| object["kind"] != "PodDisruptionBudget"));

    // Another release's metrics must not hide that this one is down.
    let mut rules = monitoring::rule_file()?;
    rules["groups"][0]["rules"][0]["expr"] = json!(
        r#"absent(node_approver_config_valid{job="node-approver",namespace="node-approver"})"#
    );
    assert_eq!(of_kind(&objects, "PrometheusRule")["spec"], rules);
    let (monitor, service) = (of_kind(&objects, "ServiceMonitor"), of_kind(&objects, "Service"));
    assert_eq!(monitor["metadata"]["labels"]["release"], "monitoring");
    assert_eq!(monitor["spec"]["selector"]["matchLabels"], service["metadata"]["labels"]);
    assert_eq!(monitor["spec"]["endpoints"][0]["port"], service["spec"]["ports"][0]["name"]);
    Ok(())
}

#[test]
fn the_rights_and_the_configuration_can_be_left_to_others() -> Result<()> {
    let objects = render(json!({
        "rbac": {"create": false}, "existingConfigMap": "theirs", "preflight": {"enabled": true},
    }))?;
    let mut kinds = Vec::from_iter(objects.iter().filter_map(|object| object["kind"].as_str()));
    kinds.sort();
    assert_eq!(kinds, ["Deployment", "Pod", "Service", "ServiceAccount"]);
    for pod in [&of_kind(&objects, "Deployment")["spec"]["template"], of_kind(&objects, "Pod")] {
        assert_eq!(pod["spec"]["volumes"][0]["configMap"]["name"], "theirs");
    }
    Ok(())
}

#[test]
fn an_approver_for_other_clusters_may_approve_nothing_in_its_own() -> Result<()> {
    let machines =
        json!([{"api": "cluster.x-k8s.io", "namespace": "team", "kubeconfig": "in-cluster"}]);
    let hosted = json!({
        "mode": "hosted", "hosted": {"secretName": "s"}, "config": {"machines": machines},
    });
    for (values, argument, resources) in [
        (hosted, "--kubeconfig=/etc/kubeconfigs/value", "machines"),
        (
            json!({"mode": "fleet", "fleet": {"selector": "a=b"}, "config": {"machines": machines}}),
            "--selector=a=b",
            "clusters machines kubeadmconfigs secrets",
        ),
        (
            json!({"mode": "fleet", "fleet": {"secretName": "s", "configMap": "c"}}),
            "--config-dir=/etc/configurations",
            "",
        ),
    ] {
        let objects = render(values)?;
        let rules =
            objects.iter().filter(|it| it["rules"].is_array()).flat_map(|it| items(&it["rules"]));
        assert_eq!(
            Vec::from_iter(rules.flat_map(|it| texts(&it["resources"]))).join(" "),
            resources
        );
        let pod = &of_kind(&objects, "Deployment")["spec"]["template"]["spec"];
        let container = &pod["containers"][0];
        assert_eq!(pod["hostNetwork"], false);
        assert!(texts(&container["args"]).any(|it| it == argument), "{container}");
        assert_eq!(items(&pod["volumes"]).count(), items(&container["volumeMounts"]).count());
        // It gets past the arguments, to the file that only a pod has.
        let refusal = binary().args(texts(&container["args"])).output()?.stderr;
        assert!(refusal.contains("cannot read /etc/node-approver/config.yaml"), "{refusal}");
    }
    Ok(())
}

#[test]
fn the_memory_limit_is_never_below_the_request() -> Result<()> {
    for (resources, limit) in [
        (json!({}), json!("256Mi")),
        (json!({"requests": {"memory": "260M"}}), json!("256Mi")),
        (json!({"requests": {"memory": "0.5Gi"}}), json!("0.5Gi")),
        (json!({"requests": {"memory": 536_870_912}}), json!(536_870_912)),
        (json!({"limits": {"memory": "128Mi"}}), json!("128Mi")),
        (json!({"limits": null}), Value::Null),
        (Value::Null, Value::Null),
    ] {
        let objects = render(json!({"resources": resources}))?;
        let pod = &of_kind(&objects, "Deployment")["spec"]["template"]["spec"];
        assert_eq!(pod["containers"][0]["resources"]["limits"]["memory"], limit, "{resources}");
    }
    Ok(())
}

/// `helm upgrade --reuse-values` puts the old chart's defaults in place of the new one's.
#[test]
fn values_from_before_a_key_existed_mean_its_default() -> Result<()> {
    let without = json!({
        "existingConfigMap": null, "resourceQuota": null, "preflight": null, "gate": null,
        "controlPlaneOnly": null,
        "rbac": {"create": null, "viewers": null},
    });
    assert_eq!(render(without)?, render(json!({}))?);
    Ok(())
}

#[test]
fn a_mistaken_value_is_an_error_that_names_it() {
    for (values, named) in [
        (json!({"replicaCount": 3}), "replicaCount"),
        (json!({"apiServer": {"host": "api.example:6443"}}), "apiServer/host"),
        (json!({"config": {"machines": [{"api": "cluster.x-k8s.com"}]}}), "cluster.x-k8s.com"),
    ] {
        let error = format!("{:#}", render(values).unwrap_err());
        assert!(error.contains(named), "{error}");
    }
}

#[test]
fn the_documented_values_give_a_valid_configuration() -> Result<()> {
    let page = read("docs/deploy.md")?;
    let values = page.split_once("--values - <<'EOF'\n").unwrap().1.split_once("EOF").unwrap().0;
    let objects = render(documents(values)?.remove(0))?;
    let file = of_kind(&objects, "ConfigMap")["data"]["config.yaml"].as_str().unwrap();
    let settings = node_approver::config::Loaded::parse(file.as_bytes(), "config.yaml")?.config;
    assert_eq!(settings.machines[0].kubeconfig, Some("/etc/management/kubeconfig".into()));
    Ok(())
}

#[test]
fn the_audit_log_is_on_unless_it_is_turned_off_or_sent_elsewhere() -> Result<()> {
    for (mut values, expected) in [
        (json!({}), &["--audit-log=-"][..]),
        (json!({"auditLog": null}), &["--audit-log=-"]),
        (json!({"auditLog": false}), &[]),
        (json!({"dryRun": true}), &[]),
        (json!({"extraArgs": ["--dry-run"]}), &[]),
        (json!({"extraArgs": ["--audit-log=-"]}), &["--audit-log=-"]),
        (json!({"extraArgs": ["--audit-log", "/log/audit"]}), &["--audit-log"]),
    ] {
        values["preflight"] = json!({"enabled": true});
        let objects = render(values.clone())?;
        let flags = |container: &Value| {
            let args = container["args"].as_array().unwrap().iter().filter_map(Value::as_str);
            Vec::from_iter(args.filter(|it| it.starts_with("--audit-log")).map(str::to_owned))
        };
        let pod = &of_kind(&objects, "Deployment")["spec"]["template"]["spec"];
        assert_eq!(flags(&pod["containers"][0]), expected, "{values}");
        // It would repeat the leader's lines.
        let preflight = flags(&of_kind(&objects, "Pod")["spec"]["initContainers"][0]);
        assert!(preflight.is_empty() || values.get("extraArgs").is_some(), "{values}");
    }
    Ok(())
}

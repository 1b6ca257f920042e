//! The binary under the name `kubelet-csr-approver`.

use crate::documented::yaml_blocks;
use crate::support::*;

const NAME: &str = "kubelet-csr-approver";
const PAGE: &str = include_str!("../../../../docs/migrate-kubelet-csr-approver.md");

/// The original's role, and the one that the migration page adds.
fn migrated_account(cluster: &Cluster) -> Result<ServiceAccount> {
    let account = cluster.service_account("kube-system", NAME)?;
    let user = account.identity().user;
    let certificates = ["certificates.k8s.io"];
    let original = json!([
        {"apiGroups": certificates, "resources": ["certificatesigningrequests"],
         "verbs": ["get", "list", "watch"]},
        {"apiGroups": certificates, "resources": ["certificatesigningrequests/approval"],
         "verbs": ["update"]},
        {"apiGroups": certificates, "resources": ["signers"],
         "resourceNames": [Csr::SERVING_SIGNER], "verbs": ["approve"]},
        {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"],
         "verbs": ["create", "get", "update"]},
    ]);
    cluster.grant(NAME, &user, None, original)?;
    let added: Value = serde_saphyr::from_str(&yaml_blocks(PAGE)[0])?;
    cluster.grant("added", &user, None, added["rules"].clone())?;
    Ok(account)
}

#[test]
fn it_takes_the_originals_flags_and_denies_what_they_forbid() -> Result<()> {
    let cluster = cluster().server_names(&["cp-1", "api"]).signer_off().start()?;
    let approver = binary()
        .alias(NAME)
        .args(["-leader-election", "-metrics-bind-address", "{listen}"])
        .args(["-health-probe-bind-address=0", "-allowed-dns-names=2"])
        .env("KUBECONFIG", migrated_account(&cluster)?.kubeconfig)
        .env("PROVIDER_REGEX", r"^[\w-]+(\.corp)?$")
        .env("PROVIDER_IP_PREFIXES", "127.0.2.0/24")
        .env("BYPASS_DNS_RESOLUTION", "1")
        .env("MAX_EXPIRATION_SEC", "86400")
        .env("API_ENDPOINT_NODES", r"cp-\d")
        .start()?;
    assert_eq!(approver.get("/healthz")?.0, 200);
    cluster.apply(Node::new("b").addresses(&["b", "127.0.2.2"]))?;
    let joining = cluster.submit(Csr::client("c"))?;
    let held = [
        (Csr::serving("a", &["a", "127.0.2.2"]), "127.0.2.2"),
        (Csr::serving("api", &["api"]), "API server"),
        (Csr::serving("a", &["a"]).by(Identity::new("ops", &["system:masters"])), "ops"),
    ];
    let held = held.map(|(csr, reason)| (cluster.submit(csr).unwrap(), reason));

    cluster.submit(Csr::serving("a", &["a", "a.corp", "127.0.2.1"]))?.wait_approved()?;
    cluster.submit(Csr::serving("cp-1", &["cp-1"]))?.wait_approved()?;
    for forbidden in [
        Csr::serving("a", &["a.other"]),
        Csr::serving("a", &["a1"]),
        Csr::serving("a", &["a", "127.0.3.1"]),
        Csr::serving("a", &["a"]).expiration_seconds(86_401),
    ] {
        cluster.submit(forbidden)?.wait_denied()?;
    }
    for (request, reason) in held {
        request.wait_reason(reason)?;
        assert!(request.is_pending()?, "{reason}");
    }
    assert!(joining.is_pending()? && joining.reason()?.is_none());
    cluster
        .get_raw(&format!("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/{NAME}"))?;
    Ok(())
}

#[test]
fn by_default_it_holds_names_and_addresses_against_dns() -> Result<()> {
    in_lab(|lab| {
        let dns = lab.system_dns(&[("a.corp", "127.0.2.1"), ("a.outside.corp", "127.0.3.1")])?;
        lab.search_under("nowhere corp")?;
        lab.hosts_file("127.0.2.4 d\n")?;
        let cluster = cluster().signer_off().start()?;
        let _approver = binary()
            .alias(NAME)
            .args(["-metrics-bind-address", "{listen}", "-health-probe-bind-address=0"])
            .env("KUBECONFIG", migrated_account(&cluster)?.kubeconfig)
            .env("PROVIDER_IP_PREFIXES", "127.0.2.0/24")
            .start()?;
        let ask = |node, names| cluster.submit(Csr::serving(node, names));
        let other_address = ask("a", &["a.corp", "127.0.2.9"])?;
        let outside_the_prefixes = ask("a", &["a.outside.corp"])?;
        let unpublished = ask("b", &["b.corp", "127.0.2.2"])?;

        ask("a", &["a.corp", "127.0.2.1"])?.wait_approved()?;
        assert!(dns.queries("a.corp") > 0);
        ask("a", &["a", "127.0.2.1"])?.wait_approved()?;
        ask("d", &["d", "127.0.2.4"])?.wait_approved()?;
        assert_eq!(dns.queries("d.corp"), 0);
        // Without a DNS name there is nothing to hold the address against.
        ask("c", &["127.0.2.3"])?.wait_approved()?;
        ask("a", &["a.corp", "a.second.corp"])?.wait_denied()?;
        for request in [&other_address, &outside_the_prefixes, &unpublished] {
            request.wait_reason("dns-mismatch")?;
            assert!(request.is_pending()?, "{}", request.get()?);
        }

        dns.set(&[("b.corp", "127.0.2.2")])?;
        unpublished.wait_approved().map(drop)
    })
}

#[test]
fn under_our_own_name_it_searches_domains_only_when_configured_to() -> Result<()> {
    in_lab(|lab| {
        let _dns = lab.system_dns(&[("b.corp", "127.0.2.2")])?;
        lab.search_under("nowhere corp")?;
        lab.hosts_file("127.0.2.4 d\n")?;
        let cluster = cluster().signer_off().start()?;
        let ask = |node, names| cluster.submit(Csr::serving(node, names));
        let rule = "{nodes: '.*', dnsNames: '{node}', mustResolve: true, ipRanges: 127.0.2.0/24}";
        let config = format!("version: 1\nserving: {{rules: [{rule}]}}\n");
        let own = controller(&cluster)?.config(&config).start()?;
        let short = [ask("b", &["b"])?, ask("d", &["d"])?];
        short.iter().try_for_each(|request| request.wait_reason("dns-mismatch").map(drop))?;
        own.set_config(config + "dns: {search: true}")?;
        short.iter().try_for_each(|request| request.wait_approved().map(drop))
    })
}

/// The original's Deployment, with these variables.
pub fn deployment(namespace: &str, variables: Value) -> Value {
    let labels = json!({"app.kubernetes.io/name": NAME});
    let container = json!({
        "name": NAME, "image": "registry.example/original", "env": variables,
        "args": ["-metrics-bind-address", ":8080", "-leader-election"],
    });
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"namespace": namespace, "name": "approver"},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
        },
    })
}

/// A cluster with the original's Deployment, and the command that its pod would run.
fn deployed() -> Result<(Cluster, ApproverCommand)> {
    let cluster = cluster().server_names(&["cp-1"]).signer_off().start()?;
    let variables = [
        ("PROVIDER_REGEX", "^[a-c]"),
        ("BYPASS_DNS_RESOLUTION", "true"),
        ("SKIP_DENY_STEP", "true"),
        ("MAX_EXPIRATION_SEC", "86400"),
    ];
    let mut listed = variables.map(|(name, value)| json!({"name": name, "value": value})).to_vec();
    let in_map = json!({"configMapKeyRef": {"name": "net", "key": "nodes"}});
    listed.push(json!({"name": "NET", "valueFrom": in_map}));
    listed.push(json!({"name": "PROVIDER_IP_PREFIXES", "value": "$(NET)"}));
    cluster.publish("kube-system", "net", "nodes", "127.0.2.0/24")?;
    cluster.apply(deployment("kube-system", listed.into()))?;
    // A tenant's, which comes first in the list.
    cluster.apply(deployment("default", json!([])))?;
    let command = (binary().alias(NAME))
        .args([
            "-leader-election",
            "-metrics-bind-address={listen}",
            "-health-probe-bind-address=0",
        ])
        .env("KUBECONFIG", migrated_account(&cluster)?.kubeconfig)
        .env("PROVIDER_IP_PREFIXES", "127.0.2.0/24");
    let command = variables.iter().fold(command, |c, (name, value)| c.env(name, value));
    Ok((cluster, command))
}

#[test]
fn the_commands_find_its_deployment_and_speak_in_its_flags() -> Result<()> {
    let (cluster, command) = deployed()?;
    let approver = command.start()?;

    let expected = [
        (Csr::serving("b", &["127.0.3.1"]), "127.0.3.1/32 to --provider-ip-prefixes"),
        (Csr::serving("d", &["d"]), "--provider-regex"),
        (Csr::serving("a", &["a1"]), "--bypass-hostname-check"),
        (Csr::serving("a", &["a", "a.corp"]), "--allowed-dns-names to 2"),
        (Csr::serving("cp-1", &["cp-1"]), "--api-endpoint-nodes"),
        (Csr::serving("a", &["a"]).expiration_seconds(90_000), "--max-expiration-sec to 90000"),
    ];
    let held = expected.map(|(csr, flag)| (cluster.submit(csr).unwrap(), flag));
    let mut mended = command;
    for (request, flag) in &held {
        let annotation = request.wait_reason(flag)?;
        mended = mended.arg(flag_in(&annotation));
        assert_eq!(annotation.split("Remedy: ").nth(1).unwrap().matches(" --").count(), 1);
        let explained =
            cli(&cluster, &["explain", &request.name, "-o", "json"]).output()?.json()?;
        let remedy = explained["requests"][0]["reasons"][0]["remedy"].as_str().unwrap();
        assert!(annotation.contains(remedy), "{annotation}\n{explained:#}");
    }
    let doctor = cli(&cluster, &["doctor"]).output()?;
    assert!(doctor.stdout.contains("running, led by"), "{doctor:#?}");
    assert!(doctor.stderr.contains("pass --namespace default"), "{doctor:#?}");
    // The text shows only one of several nodes with a cause in common.
    let all = cli(&cluster, &["doctor", "-o=json"]).output()?;
    assert!(all.stdout.contains("--provider-ip-prefixes"), "{all:#?}");

    approver.stop()?;
    let approver = mended.start()?;
    held.iter().try_for_each(|(request, _)| request.wait_approved().map(drop))?;
    approver.stop().map(drop)
}

#[test]
fn the_commands_name_a_variable_that_they_cannot_read() -> Result<()> {
    let (cluster, _) = deployed()?;
    let in_secret = json!({"secretKeyRef": {"name": "s", "key": "k"}});
    cluster.apply(deployment(
        "default",
        json!([{"name": "PROVIDER_REGEX", "valueFrom": in_secret}]),
    ))?;
    let unreadable = cli(&cluster, &["config", "init", "--namespace=default"]).output()?;
    assert!(unreadable.code == Some(2) && unreadable.stderr.contains("PROVIDER_REGEX"));
    let report = cli(&cluster, &["doctor", "--namespace=default", "-o=json"]).output()?.json()?;
    assert!(report["unchecked"].to_string().contains("PROVIDER_REGEX"), "{report:#}");
    Ok(())
}

/// The flag that the remedy calls for, with what it had before.
fn flag_in(annotation: &str) -> String {
    let remedy = annotation.lines().nth(1).unwrap().trim_end_matches('.');
    let words = Vec::from_iter(remedy.split(' '));
    let verb = words.iter().position(|word| ["add", "make", "raise", "set"].contains(word));
    match words[verb.unwrap()..] {
        ["add", range, "to", flag] => format!("{flag}=127.0.2.0/24,{range}"),
        ["make", flag, "match", name] => format!("{flag}=^[a-c]|{name}"),
        ["make", flag, "match", "its", ..] => format!("{flag}={}", words[2]),
        ["raise", flag, "to", value] => format!("{flag}={value}"),
        ["set", flag] => flag.to_owned(),
        _ => panic!("{remedy}"),
    }
}

#[test]
fn its_flags_become_helm_values() -> Result<()> {
    let (cluster, _) = deployed()?;
    cluster.apply(Node::new("cp-1").addresses(&["cp-1"]))?;
    let file = cli(&cluster, &["config", "init"]).output()?;
    assert!(file.stderr.contains("Requests of cp-1 will be held"), "{file:#?}");
    let values = cli(&cluster, &["config", "init", "--helm"]).output()?.stdout;
    let path = cluster.dir().join("values.yaml");
    std::fs::write(&path, values)?;
    let rendered = Tool::Helm.run(&["template", CHART, "--values", path.to_str().unwrap()])?;
    let objects: Vec<Value> = serde_saphyr::from_multiple(&rendered)?;
    let config = objects.iter().find_map(|object| object["data"]["config.yaml"].as_str()).unwrap();
    let parsed = |text| serde_saphyr::from_str::<Value>(text).unwrap();
    assert_eq!(parsed(config), parsed(&file.stdout));

    let _approver = controller_with(&cluster, config)?.start()?;
    cluster.submit(Csr::serving("a", &["a", "127.0.2.1"]))?.wait_approved()?;
    cluster.submit(Csr::serving("a", &["127.0.3.1"]))?.wait_reason("ipRanges").map(drop)
}

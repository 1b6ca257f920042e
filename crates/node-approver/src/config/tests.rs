mod reloads;

use std::fs;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use jiff::SignedDuration;
use node_approver_core::{Config, HostApi, Inventory, IpsFrom, KubeletCa, Requester, Unmatched};
use serde_json::{Value, json};

use super::*;
use crate::yaml::{self, MAX_BYTES};

const EVERYTHING: &str = r"
version: 1
machines:
  - {api: cluster.x-k8s.io/v1beta2, namespace: fleet, cluster: prod, kubeconfig: management,
     bindTokens: true}
hosts:
  - name: rack1-03
    addresses: [rack1-03.corp.example, 192.0.2.13]
    joinUntil: 2027-01-15T00:00:00Z
    keys: ['tpm-ek:sha256:9f2c41d7a0b85e63c1f4d2a7e90b36c58d17f0e2b4a69c35d8e1f7024b6a93c5']
    requester: system:bootstrap:abcdef
    servingRequester: system:serviceaccount:edge:kubelet
domains: [corp.example]
client:
  enabled: false
  requesters: [{group: joiners}, {user: 'system:bootstrap:abcdef'}]
  joinWindow: 90m
  clockSkew: 1m
  matchMachineName: true
  pausedBecause: maintenance
  requireProof: false
  unknownHosts: hold
serving:
  sharedAddresses: [192.0.2.5]
  serviceRanges: [10.96.0.0/12]
  nodeRanges: [10.100.0.0/24]
  unmatched: refuse
  rules:
    - nodes: 'worker-\d+'
      dnsNames: ['{node}.**']
      dnsPattern: '.*\.example'
      maxDnsNames: 2
      mustResolve: true
      ipRanges: [192.0.2.0/24]
      ipsFrom: range
      apiEndpoint: true
      requireHost: true
      requester: system:serviceaccount:edge:kubelet
maxLifetime: 30d
history: {enabled: false, maxAge: 1d}
recovery: {automatic: false, within: 5m, withProof: false}
deny: true
kubeletCA: {file: /etc/ca.crt}
dns: {servers: [127.0.0.1, '[::1]:5353'], timeout: 500ms, search: true}
remedies: kubelet-csr-approver
";

fn parse(bytes: &[u8], origin: &str) -> Result<Config, ConfigError> {
    Loaded::parse(bytes, origin).map(|loaded| loaded.config)
}

fn settings(body: &str) -> Config {
    parse(format!("version: 1\n{body}").as_bytes(), "config.yaml").unwrap()
}

fn error(text: impl AsRef<[u8]>) -> String {
    parse(text.as_ref(), "config.yaml").unwrap_err().to_string()
}

fn assert_same(a: &Config, b: &Config, case: &str) {
    assert_eq!(format!("{a:?}"), format!("{b:?}"), "{case}");
}

#[test]
fn every_key_reaches_the_settings() {
    let policy = parse(EVERYTHING.as_bytes(), "/etc/approver/config.yaml").unwrap();
    let Config { machines: inventories, hosts, kubelet_ca, dns, .. } = policy.clone();
    let inventory = Inventory {
        bind_tokens: true,
        api: HostApi::ClusterApi,
        version: Some("v1beta2".into()),
        namespace: Some("fleet".into()),
        cluster: Some("prod".into()),
        kubeconfig: Some("/etc/approver/management".into()),
    };
    assert_eq!(inventories, [Arc::new(inventory)]);
    let addresses: Vec<String> = hosts[0].addresses.iter().map(ToString::to_string).collect();
    assert_eq!(addresses, ["rack1-03", "rack1-03.corp.example", "192.0.2.13"]);
    assert_eq!(hosts[0].join_until.end(), "2027-01-15T00:00:00Z".parse().ok());
    assert_eq!(kubelet_ca, Some(KubeletCa::File("/etc/ca.crt".into())));
    assert_eq!(dns.servers, ["127.0.0.1:53".parse().unwrap(), "[::1]:5353".parse().unwrap()]);
    assert_eq!(dns.timeout, SignedDuration::from_millis(500));

    let (client, serving) = (policy.client, policy.serving);
    assert_eq!(policy.domains, ["corp.example".parse().unwrap()]);
    assert_eq!(
        client.requesters,
        [Requester::Group("joiners".into()), Requester::User("system:bootstrap:abcdef".into())]
    );
    assert!(!client.enabled && client.match_machine_name && !policy.history.enabled && policy.deny);
    let lengths = [
        client.join_window,
        client.clock_skew,
        policy.max_lifetime,
        policy.history.max_age,
        policy.recovery.within,
    ];
    assert_eq!(lengths, [90, 1, 30 * 1440, 1440, 5].map(SignedDuration::from_mins));
    assert_eq!(serving.shared_addresses, ["192.0.2.5".parse().unwrap()].into());
    assert_eq!(serving.service_ranges, ["10.96.0.0/12".parse().unwrap()]);
    assert_eq!(serving.unmatched, Unmatched::Refuse);

    let rule = &serving.rules[0];
    let node = "worker-1".parse().unwrap();
    let allows = |name: &str| rule.allows_dns_name(&node, &name.parse().unwrap());
    assert!(rule.nodes.matches(&node) && allows("worker-1.corp.example"));
    assert!(!allows("worker-1.corp.example.evil") && !allows("other.example"));
    assert!(rule.must_resolve && rule.api_endpoint && rule.require_host);
    assert_eq!((rule.max_dns_names, rule.ips_from), (Some(2), IpsFrom::Range));
    assert_eq!(rule.ip_ranges, ["192.0.2.0/24".parse().unwrap()]);
    assert!(settings("recovery: {automatic: true}").recovery.automatic);

    let configuration = Loaded::parse(EVERYTHING.as_bytes(), "config.yaml").unwrap().config;
    assert_eq!(configuration.serving.node_ranges, ["10.100.0.0/24".parse().unwrap()]);
}

#[test]
fn the_way_a_file_is_saved_changes_nothing() {
    let plain = parse(EVERYTHING.as_bytes(), "config.yaml").unwrap();
    let crlf = EVERYTHING.replace('\n', "\r\n");
    let as_json: Value = serde_saphyr::from_str(EVERYTHING).unwrap();
    for (case, bytes) in [
        ("mark", format!("\u{feff}{EVERYTHING}").into_bytes()),
        ("two marks", format!("\u{feff}\u{feff}{EVERYTHING}").into_bytes()),
        ("CRLF", crlf.clone().into_bytes()),
        ("UTF-16", format!("\u{feff}{crlf}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("separators", format!("---{EVERYTHING}---\n").into_bytes()),
        ("legacy comment", [b"# caf\xe9", EVERYTHING.as_bytes()].concat()),
        ("JSON", as_json.to_string().into_bytes()),
        ("JSON with tabs", format!("{as_json:#}").replace("  ", "\t").into_bytes()),
    ] {
        let config = Loaded::parse(&bytes, "config.yaml").unwrap();
        assert_same(&config.config, &plain, case);
        assert_same(&parse(config.text.as_bytes(), "config.yaml").unwrap(), &plain, case);
    }
}

#[test]
fn other_spellings_mean_what_they_say() {
    let ranges = |range| format!("serving: {{serviceRanges: ['{range}']}}");
    let until = |time| format!("hosts: [{{name: a, joinUntil: {time}}}]");
    let rule = |rest| format!("serving: {{rules: [{{nodes: a, dnsNames: [a], {rest}}}]}}");
    let pairs: [(&str, &str); 24] = [
        ("domains: !!binary Y29ycA==", "domains: corp"),
        ("dns: {'<<': [{timeout: 1s}, {timeout: 2s}]}", "dns: {timeout: 1s}"),
        ("domains: !!int 007", "domains: ['007']"),
        ("# caf\u{e9}\ndomains: 1e3", "domains: ['1e3']"),
        ("hosts: [{name: &n 0x10}]\ndomains: *n", "hosts: [{name: '0x10'}]\ndomains: ['0x10']"),
        ("domains: [y, 1e999, -1, 1_0]", "domains: ['y', '1e999', '-1', '1_0']"),
        ("deny: !!bool 'true'\ndomains: !!str 1", "deny: 'on'\ndomains: ['1']"),
        ("client: {enabled: off, requesters: }", "client: {enabled: false, requesters: []}"),
        ("maxLifetime: 1h30m", "maxLifetime: 90m"),
        ("maxLifetime: 1.5h", "maxLifetime: 5400s"),
        ("maxLifetime: 2 days", "maxLifetime: 48h"),
        ("deny: Yes", "deny: true"),
        ("domains: Corp.Example.", "domains: [corp.example]"),
        ("hosts: [{name: Node-A.}]", "hosts: [{name: node-a}]"),
        ("hosts: [{name: 007}, {name: no}]", "hosts: [{name: '007'}, {name: 'no'}]"),
        ("hosts:\nserving:\n  rules:\nclient:", ""),
        (&ranges("192.0.2.1"), &ranges("192.0.2.1/32")),
        (&ranges("::ffff:192.0.2.0/120"), &ranges("192.0.2.0/24")),
        (&until("2027-01-15 01:00:00 +01:00"), &until("2027-01-15T00:00:00Z")),
        (&until("2027-01-15 00:00 UTC"), &until("2027-01-15T00:00:00Z")),
        (&until("null"), "hosts: [{name: a}]"),
        (&rule("ipsFrom: DNS"), &rule("ipsFrom: dns, ipRanges: [0.0.0.0/0, '::/0']")),
        (&rule("ipRanges: [10.0.0.1]"), &rule("ipRanges: [10.0.0.1], ipsFrom: node")),
        (
            "hosts: [&a {name: a, joinUntil: 2027-01-15T00:00:00Z}, {<<: *a, name: b}]",
            "hosts: [{name: a, joinUntil: &t 2027-01-15T00:00:00Z}, {name: b, joinUntil: *t}]",
        ),
    ];
    for (written, canonical) in pairs {
        assert_same(&settings(written), &settings(canonical), written);
    }
    assert_eq!(settings("machines: []").machines, []);
}

#[test]
fn mistakes_name_the_line_and_the_remedy() {
    let whole_files =
        ["", "# nothing\n", "deny: true", "version: 2\nnovel: 1", "version: x", "- a"];
    let bodies = [
        "clinet: {}",
        "client:\n  join_window: 1h",
        "client:\njoinWindow: 1h",
        "serving:\n  deny: true",
        "history: {colour: red}",
        "history: {maxAge:1d}",
        "apiVersion: v1",
        "\"a\\e[2J\": 1",
        "deny: true\ndeny: false",
        "dns: {<<: {timeout: 1s,\n  timeout: 2s}}",
        "dns:\n  <<: 1s",
        "---\ndeny: true",
        "client:\n\tenabled: true",
        "deny:\u{a0}true\nhosts: []",
        "// none\nhosts: []",
        "```",
        "deny: maybe",
        "machines:\n- api: metal3.io\n  namespace:",
        "deny:\nmaxLifetime: 1d",
        "deny: !env DENY",
        "client: true",
        "maxLifetime: 3600",
        "maxLifetime: 1y",
        "maxLifetime: 1,500s",
        "maxLifetime: -1h",
        "maxLifetime: 0s",
        "machines:",
        "machines:\n  api: metal3.io",
        "machines:\n- api: cluster.x-k8s.oi",
        "machines:\n- api: cluster.x-k8s.io/latest",
        "machines:\n- api: karpenter.sh\n  namespace: a",
        "machines:\n- api: metal3.io\n  cluster: a",
        "machines:\n- api: metal3.io\n  namespace: a/b",
        "machines:\n- api: metal3.io\n  kubeconfig: ~/.kube/config",
        "machines:\n- api: metal3.io\n- api: metal3.io/v1alpha1",
        "hosts:\n- addresses: [a]",
        "hosts:\n- name: a_b",
        "hosts:\n- name: a\n- name: A.",
        "domains: [corp]\nhosts:\n- name: a\n- name: a.corp",
        "hosts:\n- {name: a, addresses: [192.0.2.1]}\n- {name: b, addresses: [192.0.2.1]}",
        "hosts:\n- name: a\n  addresses:\n  - 192.0.2.010",
        "hosts:\n- {name: a, addresses: [192.0.2.1/24]}",
        "hosts:\n- {name: a, addresses: ['*.corp']}",
        "hosts:\n- name: a\n  addresses: a, b",
        "hosts:\n- name: a\n  joinUntil: 2027-01-15",
        "hosts:\n- name: a\n  joinUntil: 01/02/2027",
        "client:\n  requesters: []",
        "client:\n  requesters: [{user: a, group: b}]",
        "client:\n  requesters: [{user: \u{201c}a\u{201d}}]",
        "history: {enabled: false}\nrecovery: {automatic: true}",
        "kubeletCA: {}",
        "kubeletCA: {configMap: {namespace: a, name: b}}",
        "dns: {servers: [dns.example]}",
    ];
    let rules = [
        "dnsNames: [a]",
        "nodes: a",
        "nodes: worker-*",
        "nodes: (a",
        "nodes: \"a\\d\"",
        "{nodes: a, dnsPattern: 'a)|(b'}",
        "{nodes: a, dnsNames: [{node}]}",
        "{nodes: a, dnsNames: [{node}.corp]}",
        "{nodes: a, dnsNames: ['{name}']}",
        "{nodes: a, ipRanges: [192.0.2.13/24]}",
        "{nodes: a, ipRanges: [192.0.2.0/33]}",
        "{nodes: a, ipRanges: [010.0.0.0/8]}",
        "{nodes: a, ipsFrom: nodes}",
        "{nodes: a, dnsNames: [a], ipsFrom: node}",
        "{nodes: a, dnsNames: [a], ipsFrom: dns, ipRanges: []}",
        "{nodes: a, ipsFrom: dns}",
    ];
    let files = (whole_files.map(str::to_owned).into_iter())
        .chain(bodies.map(|body| format!("version: 1\n{body}")))
        .chain(rules.map(|rule| format!("version: 1\nserving:\n  rules:\n  - {rule}")));
    let report: String = files.map(|file| format!("{file:?}\n    {}\n", error(&file))).collect();
    insta::assert_snapshot!(report);
}

#[test]
fn input_past_a_limit_is_refused_by_name() {
    let doubled = |seed: &str| -> String {
        let lines = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
        format!("a0: &a0 {seed}\n{}", lines.collect::<String>())
    };
    let chained: String = (1..200).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).collect();
    for (text, limit) in [
        (" ".repeat(MAX_BYTES + 1), "16 MiB"),
        ("[".repeat(100_000), "limit of 128"),
        ("- ".repeat(100_000), "limit of 128"),
        (format!("a0: &a0 x\n{chained}"), "limit of 128"),
        (doubled("[]"), "values, the limit"),
        (doubled(&"x".repeat(10_000)), "values, the limit"),
        (format!("hosts: [{}]", "{name: host},".repeat(51_000)), "more than 500000 values"),
        ("a: &a [*a]".to_owned(), "its own anchor"),
    ] {
        assert!(error(&text).contains(limit), "{limit}: {}", error(&text));
    }
    assert!(matches!(Loaded::load(Path::new("/dev/zero")), Err(ConfigError::TooLarge { .. })));
}

/// Written out, each line is nine times the one before.
fn nested_aliases(lines: usize) -> String {
    let line = |n| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(","));
    format!("version: 1\na0: &a0 [x,x,x,x,x,x,x,x,x]\n{}", String::from_iter((1..lines).map(line)))
}

#[test]
fn nested_aliases_are_refused_at_the_alias_that_passes_the_limit() {
    let message = error(nested_aliases(12));
    assert!(message.starts_with("config.yaml:7: with any aliases written out"), "{message}");
}

#[test]
fn an_alias_takes_no_memory_of_its_own() {
    use yaml::Content::{List, Map};

    let Map(nodes) = yaml::parse(&nested_aliases(5)).unwrap().content else { panic!() };
    let [.., anchor, _, aliases] = &*nodes else { panic!() };
    let (List(anchor), List(aliases)) = (&anchor.content, &aliases.content) else { panic!() };
    assert_eq!(aliases.len(), 9);
    for alias in &**aliases {
        assert!(matches!(&alias.content, List(items) if Rc::ptr_eq(items, anchor)));
    }
}

#[test]
fn ten_thousand_hosts_can_merge_one_anchor() {
    let hosts = String::from_iter((1..10_000).map(|n| format!("- {{<<: *first, name: h{n}}}\n")));
    let first = "- &first {name: h0, joinUntil: 2027-01-15T00:00:00Z}";
    let hosts = settings(&format!("hosts:\n{first}\n{hosts}")).hosts;
    assert_eq!((&*hosts[9_999].name, &hosts[9_999].join_until), ("h9999", &hosts[0].join_until));
}

#[test]
fn the_inventories_that_a_command_cannot_reach_are_no_key() {
    assert!(error("version: 1\nunreachableMachines: []").contains("unknown key"));
}

#[test]
fn proofs_are_read_and_their_mistakes_repeat_no_secret() {
    let text = EVERYTHING
        .replace("enabled: false", "enabled: true")
        .replace("Proof: false", "Proof: true");
    let read = Loaded::parse(text.as_bytes(), "config.yaml").unwrap().config;
    assert!(read.client.require_proof && read.recovery.with_proof);
    assert!(read.machines[0].bind_tokens);
    let enrolment = read.hosts[0].enrolment.as_ref().unwrap();
    assert_eq!(enrolment.keys.as_ref().unwrap().len(), 1);
    assert_eq!(enrolment.requester.as_deref(), Some("system:bootstrap:abcdef"));
    for (body, expected) in [
        ("hosts: [{name: a, keys: ['BEGIN OPENSSH PRIVATE KEY s3cret']}]", "a private key"),
        ("hosts: [{name: a, requester: abcdef.s3cret0123456789}]", "a token's secret"),
        ("machines: [{api: metal3.io, bindTokens: true}]", "makes no token"),
        ("client: {enabled: false, requireProof: true}", "left to others"),
        ("history: {enabled: false}\nrecovery: {withProof: true}", "needs history.enabled"),
    ] {
        let message = error(format!("version: 1\n{body}"));
        assert!(message.contains(expected) && !message.contains("s3cret"), "{message}");
    }
}

#[test]
fn ten_thousand_hosts_are_an_ordinary_file() {
    let host = |n: u32| {
        let (high, low) = (n / 256, n % 256);
        format!("- {{name: h{n}, addresses: [h{n}.corp, 10.0.{high}.{low}, 198.51.100.1]}}\n")
    };
    let hosts: String = (0..10_000).map(host).collect();
    let text = format!("serving: {{sharedAddresses: [198.51.100.1]}}\nhosts:\n{hosts}");
    assert_eq!(settings(&text).hosts.len(), 10_000);
}

/// Every value's place in the schema, as a JSON pointer into a file, with its description.
fn leaves(schema: &Value, pointer: &str) -> Vec<(String, Value)> {
    match (&schema["items"], schema["properties"].as_object()) {
        (item, _) if item["type"] == "object" => leaves(item, &format!("{pointer}/0")),
        (_, Some(keys)) => keys
            .iter()
            .flat_map(|(key, child)| leaves(child, &format!("{pointer}/{key}")))
            .collect(),
        _ => vec![(pointer.to_owned(), schema.clone())],
    }
}

#[test]
fn every_key_of_the_schema_is_described_and_read() {
    let everything: Value = serde_saphyr::from_str(EVERYTHING).unwrap();
    let mut others = everything.clone();
    others["client"]["requesters"] = json!([{"user": "a"}]);
    others["kubeletCA"] = json!({"configMap": {"namespace": "a", "name": "b", "key": "c"}});
    others["issuers"] =
        json!([{"kind": "gce", "url": "a", "keysFile": "a", "caFile": "a", "recovery": true}]);
    let leaves = leaves(&schema(), "");
    assert!(leaves.len() > 30);
    for (pointer, leaf) in leaves {
        assert!(leaf["description"].is_string(), "{pointer}");
        let mut file = [&everything, &others]
            .into_iter()
            .find(|f| f.pointer(&pointer).is_some())
            .unwrap()
            .clone();
        *file.pointer_mut(&pointer).unwrap() = json!([[]]);
        let key = pointer.rsplit('/').next().unwrap();
        assert!(error(file.to_string()).contains(key), "{pointer}");
    }
}

#[test]
fn the_defaults_in_the_schema_are_the_real_ones() {
    fn defaults(schema: &Value) -> Option<Value> {
        schema.get("default").cloned().or_else(|| {
            let keys = schema["properties"].as_object().filter(|_| schema["oneOf"].is_null())?;
            Some(
                keys.iter()
                    .filter_map(|(key, child)| Some((key.clone(), defaults(child)?)))
                    .collect(),
            )
        })
    }
    let mut file = defaults(&schema()).unwrap();
    file["version"] = json!(1);
    let stated = parse(file.to_string().as_bytes(), "config.yaml").unwrap();
    assert_same(&stated, &Config::default(), "stated");
    let Loaded { config: settings, text } = Loaded::default();
    assert_same(&parse(text.as_bytes(), "config.yaml").unwrap(), &settings, "without a file");
}

#[test]
fn a_list_that_demands_or_forbids_may_not_be_left_blank() {
    for (key, text) in [
        ("keys", "hosts:\n- name: a\n  keys:\n"),
        ("keys", "hosts: [{name: a, keys: null}]"),
        ("keys[0]", "hosts:\n- name: a\n  keys:\n  -\n"),
        ("requester", "hosts:\n- name: a\n  requester:\n"),
        ("serviceRanges", "serving:\n  serviceRanges:\n"),
        ("dnsNames", "serving:\n  rules:\n  - nodes: a\n    dnsPattern: '.*'\n    dnsNames:\n"),
        ("servers", "dns:\n  servers:\n"),
    ] {
        let message = error(format!("version: 1\n{text}"));
        assert!(message.contains(&format!("{key}: ")), "{message}");
    }
}

#[test]
fn aliases_may_not_make_a_small_file_large() {
    let rules = |ranges: usize, rule: &str, count: usize| {
        let ranges = vec!["10.0.0.0/8"; ranges].join(",");
        let rules = vec![rule; count].join(",");
        format!("version: 1\nserving: {{rules: [&r {{nodes: a, ipRanges: [{ranges}]}}, {rules}]}}")
    };
    assert!(error(rules(400, "*r", 1000)).contains("aliases written out"));
    let honest = rules(40, "{<<: *r, nodes: worker-1234}", 5000);
    assert!(yaml::parse(&honest).is_ok());
}

#[test]
fn an_issuer_that_could_not_work_is_refused() {
    let google = settings("issuers: [{kind: GCE}]");
    assert_eq!(google.issuers[0].url(), "https://accounts.google.com");
    let text = b"version: 1\nissuers: [{kind: oidc, url: 'spiffe://a', keysFile: keys.json}]";
    let keys_file = parse(text, "/etc/config.yaml").unwrap().issuers[0].keys_file.clone();
    assert_eq!(keys_file, Some("/etc/keys.json".into()));
    for (body, words) in [
        ("issuers:", "nothing is listed"),
        ("issuers: [{kind: gcp}]", "gce"),
        ("issuers: [{url: 'https://a.example'}]", "kind is missing"),
        ("issuers: [{kind: aws}]", "url is missing"),
        ("issuers: [{kind: aws, url: }]", "url"),
        ("issuers: [{kind: oidc, url: 'http://a.example'}]", "https://"),
        ("issuers: [{kind: gce}, {kind: oidc, url: 'https://accounts.google.com/'}]", "keep one"),
        ("issuers: [{kind: gce}]\nclient: {enabled: false}", "client.enabled"),
        ("issuers: [{kind: gce, recovery: true}]\nhistory: {enabled: false}", "history.enabled"),
    ] {
        let message = error(format!("version: 1\n{body}"));
        assert!(message.contains("config.yaml:2") && message.contains(words), "{body}: {message}");
    }
}

#[test]
fn patterns_have_one_limit_together_which_ordinary_rules_stay_within() {
    let rules = |nodes: &str, count| {
        let first = format!("&r {{nodes: '{nodes}', dnsNames: a}}");
        format!("version: 1\nserving: {{rules: [{first}{}]}}", ", *r".repeat(count))
    };
    let listed = Vec::from_iter((0..9000).map(|n| n.to_string())).join("|");
    for (text, limit) in [
        (rules(r"\pL{50}", 100), "limit of 64 MiB"),
        (rules(&format!("{}({listed})", r"a\.".repeat(100)), 50), "limit of 64 MiB"),
        (rules(&"a.".repeat(9000), 0), "limit of 16 KiB"),
        (rules(&r"\W".repeat(1001), 0), "1,000 classes"),
    ] {
        let message = error(text);
        assert!(message.contains("serving.rules[") && message.contains(limit), "{message}");
    }
    let ordinary = r"{nodes: 'rack-7-.*', dnsPattern: '[a-z\d-]+\.rack-7\.corp\.example'}";
    let rule = &settings(&format!("serving: {{rules: [{ordinary}]}}")).serving.rules[0];
    assert!(5_000 * checks::pattern_bytes(rule) < checks::MAX_PATTERN_BYTES);
}

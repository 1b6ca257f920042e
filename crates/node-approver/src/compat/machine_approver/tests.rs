use std::fs;
use std::time::Duration;

use node_approver_core::{Config, Inventory, OPENSHIFT_BOOTSTRAPPER, Requester};

use super::*;

fn invoke(line: &str, variables: &[(&str, &str)]) -> Result<Translation> {
    let arguments: Vec<String> = line.split_whitespace().map(Into::into).collect();
    parse(&arguments, &|name| variables.iter().find(|(n, _)| *n == name).map(|v| v.1.into()))
}

fn translate(line: &str) -> (ProcessOptions, Config) {
    let Translation { options, config, .. } = invoke(line, &[]).unwrap();
    (options, config.config)
}

fn only_bootstrapper() -> [Requester; 1] {
    [Requester::User(OPENSHIFT_BOOTSTRAPPER.to_owned())]
}

#[test]
fn the_defaults_are_the_originals() {
    let (options, settings) = translate("");
    let expected = ProcessOptions {
        is_drop_in: true,
        workload: Connection::default(),
        overrides: Default::default(),
        namespace: "openshift-cluster-machine-approver".into(),
        listen: vec!["127.0.0.1:9191".parse().unwrap()],
        listen_securely: None,
        leader_election: Some(LeaseSettings {
            namespace: NAMESPACE.into(),
            name: "cluster-machine-approver-leader".into(),
            lease_duration: Duration::from_secs(137),
            renew_deadline: Duration::from_secs(107),
            retry_period: Duration::from_secs(26),
        }),
        cluster_operator: Some(ClusterOperator {
            release_version: None,
            namespace: NAMESPACE.into(),
        }),
        dry_run: false,
    };
    assert_eq!(options, expected);
    assert_eq!(settings.machines, Config::default().machines);
    assert_eq!(settings.client.requesters, only_bootstrapper());
}

#[test]
fn hypershift_reads_machines_in_the_pods_own_cluster() {
    let (options, settings) = translate(
        "--config=/var/run/configmaps/config/config.yaml -v=3 --logtostderr \
         --apigroup=cluster.x-k8s.io \
         --workload-cluster-kubeconfig=/etc/kubernetes/kubeconfig/kubeconfig \
         --machine-namespace=clusters-prod --disable-status-controller \
         --tls-min-version=VersionTLS12 \
         --tls-cipher-suites=TLS_AES_128_GCM_SHA256,TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
    );
    assert_eq!(options.workload.kubeconfig, Some("/etc/kubernetes/kubeconfig/kubeconfig".into()));
    assert!(options.cluster_operator.is_none() && settings.client.enabled);
    let namespace = Some("clusters-prod".to_owned());
    let kubeconfig = Some(PathBuf::new());
    let expected = Inventory { namespace, kubeconfig, ..Inventory::all_of(HostApi::ClusterApi) };
    assert_eq!(settings.machines, [expected.into()]);
}

#[test]
fn flags_are_spelt_in_gos_ways() {
    let (options, settings) = translate(
        "-v 2 -v4 -leader-elect-lease-duration 1m30s --leader-elect-resource-namespace=own \
         --api-group-version=machine.openshift.io/v1beta1,cluster.x-k8s.io/v1beta2 \
         --api-group-version cluster.x-k8s.io --management-cluster-kubeconfig=management \
         --workload-cluster-kubeconfig=w --max-concurrent-reconciles=10 --one_output --dry-run \
         --vmodule a=1 --config=",
    );
    assert!(options.dry_run);
    let levels = ["", "-v=4"].map(|line| invoke(line, &[]).unwrap().log_level);
    assert_eq!(levels, [Level::INFO, Level::DEBUG]);
    assert_eq!(options.leader_election.unwrap().lease_duration, Duration::from_secs(90));
    assert_eq!(options.namespace, "own");
    let [openshift, cluster_api] = &settings.machines[..] else { panic!() };
    assert_eq!(
        (openshift.api, cluster_api.version.as_deref()),
        (HostApi::OpenShift, Some("v1beta2"))
    );
    assert_eq!(openshift.kubeconfig, Some(std::env::current_dir().unwrap().join("management")));
    assert_eq!(translate("--leader-elect=false").0.leader_election, None);
}

#[test]
fn the_environment_sets_the_address_and_the_version() {
    let options = |variables: &[_]| invoke("", variables).map(|run| run.options);
    for (port, host, expected) in [
        ("9193", "", ":9193"),
        ("9193", "127.0.0.1", "127.0.0.1:9193"),
        ("", "::1", "[::1]:9191"),
        ("1", "localhost", "127.0.0.1:1"),
    ] {
        let options = options(&[("METRICS_PORT", port), ("METRICS_BIND_ADDRESS", host)]).unwrap();
        assert_eq!(options.listen[0].to_string(), expected);
    }
    assert_eq!(
        options(&[("RELEASE_VERSION", "4.22.0")])
            .unwrap()
            .cluster_operator
            .unwrap()
            .release_version
            .unwrap(),
        "4.22.0"
    );
    assert!(options(&[("METRICS_PORT", "x")]).unwrap_err().to_string().starts_with("METRICS_PORT"));
}

#[test]
fn the_newer_deployment_gets_https() {
    let line = "--metrics-bind-address=0.0.0.0:9194 --tls-curve-preferences=4588,29,23,24";
    let (options, _) = translate(line);
    let listener = options.listen_securely.unwrap();
    assert_eq!((listener.address.to_string(), options.listen), (":9194".into(), vec![]));
    assert_eq!(listener.certificates, PathBuf::from("/tmp/k8s-metrics-server/serving-certs"));
    assert_eq!(listener.profile.unwrap().groups, ["4588", "29", "23", "24"]);

    let temporary = tempfile::tempdir().unwrap();
    let secure = |line| {
        let invocation = invoke(line, &[("TMPDIR", temporary.path().to_str().unwrap())]);
        let listener = invocation.unwrap().options.listen_securely;
        listener.map(|listener| (listener.address.to_string(), listener.profile))
    };
    assert_eq!(secure("--tls-curve-preferences=29"), None);
    let mount = temporary.path().join("k8s-metrics-server/serving-certs");
    fs::create_dir_all(&mount).unwrap();
    fs::write(mount.join("tls.crt"), "").unwrap();
    assert_eq!(secure(""), Some((":9192".into(), None)));
    assert_eq!(secure("--metrics-bind-address=0"), None);
}

#[test]
fn mistakes_are_named() {
    for (line, expected) in [
        ("--apigroup=cluster.x-k8s.io --api-group-version=cluster.x-k8s.io", "not both"),
        ("--api-group-version=machine.openshift.com", "did you mean machine.openshift.io?"),
        ("--leader-elect-retry-period=26", "like 26s"),
        ("--leader-elect=no", "is not a boolean"),
        ("--machine-namespace=a/b", "is not a Kubernetes name"),
        ("--metrics-bind-address=9192", "like :8080"),
        ("--metrics-bind-address=:9192 --tls-min-version=1.3", "is none of VersionTLS10"),
        ("--colour", "see machine-approver --help"),
    ] {
        let error = invoke(line, &[]).err().unwrap().to_string();
        assert!(error.contains(expected), "{line}: {error}");
    }
}

#[test]
fn the_file_is_in_either_format() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("config.yaml");
    let line = format!("--config={} --apigroup=cluster.x-k8s.io", path.display());
    let load = |text: &str| {
        fs::write(&path, text).unwrap();
        invoke(&line, &[]).map(|run| run.config.config).map_err(|error| error.to_string())
    };
    for (text, enabled) in [
        ("", true),
        ("nodeClientCert:\n", true),
        ("nodeClientCert:\n  disabled: false\n", true),
        ("nodeClientCert:\n  disabled: true\n", false),
        ("nodeclientcert:\n  disabled: false\n", true),
        ("nodeclientcert:\n  disabled: true\n", false),
        ("NodeClientCert: {Disabled: true}", false),
        ("version: 1\nclient:\n", true),
        ("version: 1\nclient: {enabled: false}\n", false),
    ] {
        let policy = load(text).unwrap();
        assert_eq!(policy.client.enabled, enabled, "{text}");
        assert_eq!(policy.client.requesters, only_bootstrapper(), "{text}");
        assert_eq!(policy.machines[0].api, HostApi::ClusterApi, "{text}");
    }

    let own = "version: 1\nmachines: []\nclient: {requesters: [{group: 'null'}]}\n\
               hosts: [{name: 007}, {name: no}]\nkubeletCA: {file: ca.crt}\n\
               serving: {rules: [{nodes: 'a\\d', dnsNames: ['{node}'], maxDnsNames: 2}]}\n";
    let direct = crate::config::Loaded::parse(own.as_bytes(), &path).unwrap().config;
    assert_eq!(format!("{:?}", load(own).unwrap()), format!("{direct:?}"));

    for (text, expected) in [
        ("nodeClientCert:\n  disable: true\n", "config.yaml:2: nodeClientCert: unknown key"),
        ("nodeClientCert:\nnodeclientcert:\n", "config.yaml:2: nodeClientCert is already set"),
        ("nodeClientCert: [\n", "not valid YAML"),
        ("recovery: {automatic: true}\n", "begin the file with `version: 1`"),
        ("version: 1\n\n\ndeny: maybe\n", "config.yaml:4: deny"),
    ] {
        let error = load(text).unwrap_err();
        assert!(error.contains(expected), "{text}: {error}");
    }
}

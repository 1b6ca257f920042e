//! `explain` on a dump agrees with the controller on the same objects.
//!
//! Many small random worlds share one cluster, each with names and addresses of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};

use super::dump::record;
use super::*;

const WORLDS: u64 = 60;
const APPROVED: &str = "Approved";
const KINDS: &str = "csr,nodes,machines,configmaps,leases,services,servicecidrs,egressips";

#[test]
fn explain_on_a_dump_agrees_with_the_controller() -> Result<()> {
    let crds = [Crd::OpenShiftMachine, Crd::EgressIp];
    let cluster = cluster().crds(&crds).signer_off().start()?;
    let closed = Port::reserve()?;
    let (mut hosts, mut rules) = (Vec::new(), Vec::new());
    for seed in 0..WORLDS {
        let mut world = World { cluster: &cluster, seed, rng: Rng::with_seed(seed) };
        hosts.extend(world.declared_host());
        rules.extend(world.rule());
        world.build(closed.address().port())?;
    }
    let config = json!({"version": 1, "hosts": hosts, "serving": {"rules": rules}}).to_string();

    let foretold = explain(&take_dump(&cluster)?, Some(&config))?;
    assert_is_varied(&foretold);

    // It stands by until it has read everything, so that it decides on the same objects.
    let (leases, lease) = (resource::LEASES.within(NAMESPACE), "node-approver");
    let renewed = format!("{:.6}", Timestamp::now());
    cluster.create(json!({
        "apiVersion": leases.api_version, "kind": leases.kind,
        "metadata": {"namespace": NAMESPACE, "name": lease},
        "spec": {"holderIdentity": "test", "leaseDurationSeconds": 3600, "renewTime": renewed},
    }))?;
    let _controller = controller_with(&cluster, &config)?.start()?;
    cluster.patch(leases, lease, json!({"spec": {"holderIdentity": ""}}))?;
    wait_for_agreement(&cluster, &foretold, |text, _| (text == APPROVED).to_string())?;

    // Now the dump carries the configuration and the approvals, whose claims change the reasons of
    // their rivals, but no verdict.
    let left = explain(&take_dump(&cluster)?, None)?;
    for (name, told) in &foretold {
        let verdict = left.get(name).map_or(json!("approve"), |now| now["verdict"].clone());
        assert_eq!(verdict, told["verdict"], "{name}");
    }
    wait_for_agreement(&cluster, &left, |text, told| {
        // Only a command sees that a request should not pass at all, and it then has another remedy.
        let is_replaced = told["furtherSteps"][0] == told["reasons"][0]["remedy"];
        text.split_once(" Remedy: ").filter(|_| is_replaced).map_or(text, |it| it.0).to_owned()
    })?;
    Ok(())
}

/// Waits until the `gist` of what is written on each request is that of what was foretold.
fn wait_for_agreement(
    cluster: &Cluster,
    foretold: &BTreeMap<String, Value>,
    gist: fn(&str, &Value) -> String,
) -> Result<()> {
    let mut differences = Vec::new();
    let agreed = try_wait_for("the controller to do as foretold", || {
        let mut requests = cluster.list(resource::CSRS)?;
        requests.retain(|csr| foretold.contains_key(text(&csr["metadata"]["name"])));
        assert_eq!(requests.len(), foretold.len());
        let pairs =
            requests.iter().map(|csr| (done(csr), &foretold[text(&csr["metadata"]["name"])]));
        differences =
            pairs.filter(|(done, told)| gist(done, told) != gist(&expected(told), told)).collect();
        Ok(differences.is_empty().then_some(()))
    });
    agreed.map_err(|error| error.context(format!("{differences:#?}")))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn take_dump(cluster: &Cluster) -> Result<PathBuf> {
    let path = cluster.dir().join("dump.yaml");
    std::fs::write(&path, cluster.kubectl(&["get", KINDS, "--all-namespaces", "-o=yaml"])?)?;
    Ok(path)
}

fn explain(dump: &Path, config: Option<&str>) -> Result<BTreeMap<String, Value>> {
    let command = binary().args(["explain", "-o=json", "--from"]).arg(dump);
    let report = ends(config.into_iter().fold(command, ApproverCommand::config), 1).json()?;
    let requests = report["requests"].as_array().unwrap().iter();
    Ok(requests.map(|request| (text(&request["name"]).into(), request.clone())).collect())
}

/// What the controller has written on a request.
fn done(csr: &Value) -> String {
    let reason = text(&csr["metadata"]["annotations"]["node-approver/reason"]).replace('\n', " ");
    let shown = reason.split(" `node-approver explain` shows").next().unwrap();
    let shown = shown.split(" (request ").next().unwrap();
    format!("{}{shown}", text(&csr["status"]["conditions"][0]["type"]))
}

/// What it writes if it agrees with this part of `explain`'s report.
fn expected(told: &Value) -> String {
    if told["verdict"] == "approve" {
        return APPROVED.into();
    }
    let reasons = told["reasons"].as_array().unwrap().iter().take(3).map(|reason| {
        let [code, message, remedy] = ["code", "message", "remedy"].map(|key| text(&reason[key]));
        format!("{code}: {message}. Remedy: {remedy}")
    });
    Vec::from_iter(reasons).join(" ")
}

fn assert_is_varied(told: &BTreeMap<String, Value>) {
    let parts = |list: &'static str, key: &'static str| {
        let all = told.values().flat_map(|request| request[list].as_array().unwrap());
        BTreeSet::from_iter(all.filter_map(|part| text(&part[key]).split(' ').next()))
    };
    let verdicts = BTreeSet::from_iter(told.values().map(|request| text(&request["verdict"])));
    assert_eq!(verdicts, ["approve", "hold", "ignore", "refuse"].into());
    assert_eq!(
        parts("vouched", "witness"),
        ["Machine", "declared", "egress", "history", "rule"].into()
    );
    assert!(parts("reasons", "code").len() >= 13, "{:?}", parts("reasons", "code"));
}

struct World<'c> {
    cluster: &'c Cluster,
    seed: u64,
    rng: Rng,
}

impl World<'_> {
    fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    fn name(&self, index: u8) -> String {
        format!("w{}-{index}", self.seed)
    }

    fn address(&self, index: u8) -> String {
        format!("127.1.{}.{index}", self.seed)
    }

    /// Mostly the node's own name and address; at times a neighbour's, a spare one or a near miss.
    fn names(&mut self, own: u8) -> Vec<String> {
        let (other, spare) = (self.rng.u8(1..=2), self.rng.u8(1..=3));
        let pool = [
            (90, self.name(own)),
            (80, self.address(own)),
            (25, self.address(spare)),
            (15, self.address(3)),
            (8, self.name(other)),
            (8, format!("{}.corp.example", self.name(own))),
        ];
        let mut names = BTreeSet::from_iter(
            pool.into_iter().filter(|(odds, _)| self.chance(*odds)).map(|(_, name)| name),
        );
        if names.is_empty() {
            names.insert(self.name(own));
        }
        names.into_iter().collect()
    }

    fn declared_host(&mut self) -> Option<Value> {
        let mut host = json!({"name": self.name(1), "addresses": [self.address(1)]});
        if self.chance(50) {
            host["joinUntil"] = json!("2999-01-01T00:00:00Z");
        }
        self.chance(25).then_some(host)
    }

    fn rule(&mut self) -> Option<Value> {
        let (nodes, range) = (format!(r"w{}-\d", self.seed), format!("{}/24", self.address(0)));
        self.chance(30)
            .then(|| json!({"nodes": nodes, "dnsNames": ["{node}"], "ipRanges": [range]}))
    }

    fn build(&mut self, port: u16) -> Result<()> {
        for index in 1..=2 {
            if self.chance(55) {
                self.add_machine(index)?;
            }
            if self.chance(65) {
                self.add_node(index, port)?;
            }
        }
        if self.chance(40) {
            self.cluster.apply(egress_ip(&self.name(1), &self.address(3)))?;
        }
        (1..=2).try_for_each(|index| self.add_requests(index))
    }

    fn add_machine(&mut self, index: u8) -> Result<()> {
        let names = if self.chance(90) { self.names(index) } else { Vec::new() };
        let mut machine = Machine::openshift(&self.name(index)).addresses(&borrowed(&names));
        if self.chance(45) {
            let link = if self.chance(85) { index } else { 3 - index };
            machine = machine.node(&self.name(link));
        }
        if self.chance(12) {
            machine = machine.phase("Failed");
        }
        self.cluster.apply(machine).map(drop)
    }

    fn add_node(&mut self, index: u8, port: u16) -> Result<()> {
        let (name, names, now) = (self.name(index), self.names(index), Timestamp::now());
        let node = Node::new(&name).addresses(&borrowed(&names)).port(port);
        let node = self.cluster.create(node.with(json!({"status": {"conditions": []}})))?;
        if self.chance(50) {
            self.cluster.create(json!({
                "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
                "metadata": {"namespace": "kube-node-lease", "name": name},
                "spec": {"leaseDurationSeconds": 3600, "renewTime": format!("{now:.6}")},
            }))?;
        } else {
            self.cluster.heartbeat_at(&name, now - SignedDuration::from_hours(5))?;
        }
        if self.chance(50) {
            let days = self.rng.choice([30, 30, -30, -500]).unwrap();
            let expiry = now + SignedDuration::from_hours(24 * days);
            let witness = self.rng.choice(["machine", "observed", "rule"]).unwrap();
            let names =
                self.names(index).into_iter().map(|n| json!({"name": n, "witness": witness}));
            let start = expiry - SignedDuration::from_hours(24 * 60);
            let serving =
                json!({"notBefore": start, "notAfter": expiry, "names": Value::from_iter(names)});
            self.cluster.create(record(
                &name,
                text(&node["metadata"]["uid"]),
                json!({"serving": serving}),
            ))?;
        }
        Ok(())
    }

    fn add_requests(&mut self, index: u8) -> Result<()> {
        let (node, mut names) = (self.name(index), self.names(index));
        if self.chance(4) {
            names.push("kubernetes.default.svc".into());
        }
        let serving = Csr::serving(&node, &borrowed(&names));
        let requests = [
            (85, serving.clone()),
            (50, Csr::client(&node)),
            (4, Csr::client(&node).by(Identity::node(&node))),
            (4, serving.clone().by(Identity::new("ops", &[]))),
            (4, serving.expiration_seconds(40_000_000)),
        ];
        for (number, (odds, csr)) in requests.into_iter().enumerate() {
            if self.chance(odds) {
                self.cluster.submit(csr.named(&format!("{node}-{number}")))?;
            }
        }
        Ok(())
    }
}

fn borrowed(names: &[String]) -> Vec<&str> {
    names.iter().map(String::as_str).collect()
}

//! Has kubeadm renew the control plane's certificates that have expired, where their CA's key is.
//!
//! kubeadm overwrites files in place. So they are first saved to a folder that marks the renewal as
//! under way, until what held them has been restarted. Then the folder gets a date, and stays.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use node_approver_proof::{DrillReport, Expiry};
use node_approver_types::{Certificate, NODE_USER_PREFIX, NODES_GROUP, NodeName};
use tokio::process::Command;

use crate::process::{kill, output};
use crate::store::{NextKey, Pair, read, remove, sync, write};

/// kubeadm renews the kubeconfigs of no other folder.
const FOLDER: &str = "/etc/kubernetes";
/// Where kubeadm keeps its own backups.
const BACKUPS: &str = "/etc/kubernetes/tmp";
const PROGRAMS: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];
const CA: &str = "pki/ca.crt";
const ETCD_CA: &str = "pki/etcd/ca.crt";
const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_mins(5);
/// A site without a time server must come back too, by its hardware clocks.
const SYNCHRONIZATION_TIME: Duration = Duration::from_mins(2);

/// A certificate, by kubeadm's name for it, its file and its CA's.
#[derive(Clone, Copy)]
pub(crate) struct Leaf(&'static str, &'static str, &'static str);

const LEAVES: [Leaf; 11] = [
    Leaf("etcd-server", "pki/etcd/server.crt", ETCD_CA),
    Leaf("etcd-peer", "pki/etcd/peer.crt", ETCD_CA),
    Leaf("etcd-healthcheck-client", "pki/etcd/healthcheck-client.crt", ETCD_CA),
    Leaf("apiserver", "pki/apiserver.crt", CA),
    Leaf("apiserver-etcd-client", "pki/apiserver-etcd-client.crt", ETCD_CA),
    Leaf("apiserver-kubelet-client", "pki/apiserver-kubelet-client.crt", CA),
    Leaf("front-proxy-client", "pki/front-proxy-client.crt", "pki/front-proxy-ca.crt"),
    Leaf("controller-manager.conf", "controller-manager.conf", CA),
    Leaf("scheduler.conf", "scheduler.conf", CA),
    Leaf("admin.conf", "admin.conf", CA),
    Leaf("super-admin.conf", "super-admin.conf", CA),
];

/// Its certificates. There are none but on a machine of a kubeadm control plane that has joined.
pub(crate) struct ControlPlane(&'static [Leaf]);

impl ControlPlane {
    pub fn beside(kubelet_kubeconfig: &Path) -> Self {
        let is_here = kubelet_kubeconfig.parent() == Some(FOLDER.as_ref())
            && kubelet_kubeconfig.exists()
            && path("pki/apiserver.crt").exists();
        Self(if is_here { &LEAVES } else { &[] })
    }

    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        self.0.iter().flat_map(|leaf| leaf.files())
    }

    pub fn pairs(&self) -> impl Iterator<Item = Pair> {
        self.0.iter().filter_map(|leaf| leaf.read())
    }

    pub fn due(&self) -> Vec<Leaf> {
        let has_expired =
            |leaf: Leaf| leaf.read().is_some_and(|it| it.has_expired() && can_sign(leaf.2, &it));
        // kubeadm removes no file. Whoever has done so does not want the old one back.
        let is_under_way = |leaf: Leaf| leaf.saved().exists() && path(leaf.1).exists();
        self.0.iter().copied().filter(|leaf| is_under_way(*leaf) || has_expired(*leaf)).collect()
    }

    /// One that fails does not hold up the others.
    pub async fn renew(&self, due: Vec<Leaf>) -> Result<()> {
        let (mut renewed, mut failure) = (Vec::new(), Ok(()));
        for leaf in due {
            match leaf.renew().await.with_context(|| format!("cannot renew {FOLDER}/{}", leaf.1)) {
                Ok(()) => renewed.push(leaf),
                error => failure = error,
            }
        }
        // They hold nothing that a power cut would not take, and an orderly end may take a minute.
        kill(|arguments| {
            let program = arguments.first().and_then(|it| it.rsplit('/').next());
            let names =
                |leaf: &Leaf| arguments.iter().any(|it| it.ends_with(&format!("/{}", leaf.1)));
            program.is_some_and(|it| PROGRAMS.contains(&it)) && renewed.iter().any(names)
        })?;
        for leaf in renewed {
            let date = Timestamp::now().strftime("%Y-%m-%d-%H-%M-%S");
            let kept = leaf.saved().with_extension(date.to_string());
            fs::rename(leaf.saved(), &kept)
                .with_context(|| format!("cannot write {}", kept.display()))?;
            tracing::info!("renewed {FOLDER}/{}; the old one is in {}", leaf.1, kept.display());
        }
        failure
    }

    pub fn can_replace(&self, kubelets: &Pair) -> bool {
        !self.0.is_empty() && !kubelets.is_valid() && can_sign(CA, kubelets)
    }

    /// A client certificate for this machine's kubelet, as `kubeadm init` makes its first.
    pub async fn issue(&self, node: &NodeName) -> Result<(NextKey, Vec<u8>)> {
        let user = format!("--client-name={NODE_USER_PREFIX}{node}");
        let kubeconfig = kubeadm(&["kubeconfig", "user", &user, "--org", NODES_GROUP]).await?;
        let file = Path::new(BACKUPS).join("node-approver-kubelet.conf");
        let pair = write(&file, kubeconfig.as_bytes()).map(|()| Pair::in_kubeconfig(&file))?;
        remove(&file)?;
        let made = pair.filter(Pair::is_valid).and_then(|it| Some((it.private_key()?, it.pem)));
        let (key, pem) = made.context("kubeadm has made no valid certificate for the kubelet")?;
        Ok((NextKey::new(node.clone(), &key)?, pem))
    }

    /// What would come of an outage.
    pub async fn report(&self) -> DrillReport {
        let has_kubeadm = !self.0.is_empty() && defaults().await.is_ok();
        let limits = self.0.iter().filter_map(|leaf @ Leaf(_, file, ca)| {
            let pair = leaf.read()?;
            let own = pair.certificate.not_after;
            let (at, of) = match authority(ca).filter(|_| can_sign(ca, &pair)) {
                Some(it) if has_kubeadm => (it.not_after, format!("the CA {FOLDER}/{ca}")),
                Some(_) => (own, format!("{FOLDER}/{file}, for want of kubeadm")),
                None => (own, format!("{FOLDER}/{file}, for want of its CA's key")),
            };
            Some(Box::new(Expiry { at, of }))
        });
        let renews_control_plane = has_kubeadm && path(CA).with_extension("key").exists();
        DrillReport { trouble: None, limit: limits.min(), renews_control_plane }
    }
}

impl Leaf {
    fn files(self) -> Vec<PathBuf> {
        let file = path(self.1);
        let key = self.1.ends_with(".crt").then(|| file.with_extension("key"));
        [file].into_iter().chain(key).collect()
    }

    fn read(self) -> Option<Pair> {
        match self.files().as_slice() {
            [kubeconfig] => Pair::in_kubeconfig(kubeconfig),
            files => Pair::parse(Vec::from_iter(files.iter().flat_map(fs::read)).join(&b'\n')),
        }
    }

    fn saved(self) -> PathBuf {
        Path::new(BACKUPS).join(format!("node-approver-{}.renewing", self.0))
    }

    async fn renew(self) -> Result<()> {
        let (saved, files) = (self.saved(), self.files());
        let copy_in = |to: &Path, file: &Path| to.join(file.file_name().unwrap_or_default());
        if !saved.exists() {
            let staged = saved.with_extension("new");
            for file in &files {
                write(&copy_in(&staged, file), &read(file)?.unwrap_or_default())?;
            }
            fs::rename(staged, &saved)?;
            sync(BACKUPS.as_ref())?;
        }
        // An earlier attempt was cut short, and kubeadm needs the old certificate to go by.
        if self.read().is_none() {
            files.iter().try_for_each(|file| write(file, &fs::read(copy_in(&saved, file))?))?;
        }
        if !self.read().is_some_and(|it| it.is_valid()) {
            let said = kubeadm(&["certs", "renew", self.0]).await?;
            ensure!(self.read().is_some_and(|it| it.is_valid()), "kubeadm says: {}", said.trim());
        }
        files.iter().try_for_each(|file| sync(file))
    }
}

fn path(file: &str) -> PathBuf {
    Path::new(FOLDER).join(file)
}

fn authority(file: &str) -> Option<Certificate> {
    Certificate::from_pem(&fs::read(path(file)).ok()?)
}

/// Whether this CA has issued the certificate, is valid, and has its key here.
fn can_sign(ca: &str, issued: &Pair) -> bool {
    let is_fit = |ca: Certificate| {
        ca.identity.matches(&issued.certificate.issuer)
            && (ca.not_before..ca.not_after).contains(&Timestamp::now())
    };
    path(ca).with_extension("key").exists() && authority(ca).is_some_and(is_fit)
}

async fn defaults() -> Result<String> {
    output(Command::new("kubeadm").args(["config", "print", "init-defaults"])).await
}

/// Without a configuration kubeadm would wait for the cluster, and need a default route.
async fn kubeadm(arguments: &[&str]) -> Result<String> {
    let config = Path::new(BACKUPS).join("node-approver-defaults.yaml");
    write(&config, defaults().await?.as_bytes())?;
    let said = output(Command::new("kubeadm").args(arguments).arg("--config").arg(&config)).await;
    remove(&config).and(said)
}

/// Both clocks at the agent's start, to tell whether the host's is good enough to issue by. One that
/// is ahead makes all look expired. What is issued then is not valid once it is put right.
pub(crate) struct Clock(Instant, Timestamp);

impl Clock {
    pub fn start() -> Self {
        Self(Instant::now(), Timestamp::now())
    }

    /// A reason to distrust it, if there is one. `past` is the latest time known to have passed.
    pub async fn doubt(&self, past: Timestamp, api_server: Option<Timestamp>) -> Option<&str> {
        // Without systemd's time service nothing is known either way.
        let timedatectl = output(Command::new("timedatectl").arg("show")).await.unwrap_or_default();
        self.doubt_at(&Self::start(), past, api_server, &timedatectl)
    }

    fn doubt_at(
        &self,
        &Self(instant, now): &Self,
        past: Timestamp,
        api_server: Option<Timestamp>,
        timedatectl: &str,
    ) -> Option<&'static str> {
        // By the clock that nobody sets.
        let running = instant.duration_since(self.0);
        let says = |line| timedatectl.lines().any(|it| it == line);
        let is_off = |time: Timestamp| time.duration_since(now).abs() > CLOCK_TOLERANCE;
        if past.duration_since(now) > CLOCK_TOLERANCE {
            Some("it is behind a certificate that this machine was issued")
        } else if says("NTPSynchronized=yes") {
            None
        } else if api_server.is_some_and(is_off) {
            Some("it differs from the API server's")
        } else if self.1.checked_add(running).is_ok_and(is_off) {
            Some("it has jumped, and no time server confirms it; if it is right, restart the agent")
        } else {
            let is_waiting = says("NTP=yes") && running < SYNCHRONIZATION_TIME;
            is_waiting.then_some("it has not been synchronized yet")
        }
    }
}

#[test]
fn a_clock_is_doubted_for_a_reason_and_only_then() {
    let at = |minutes: i64| Timestamp::from_second(minutes * 60).unwrap();
    let (waiting, confirmed) = ("NTP=yes\nNTPSynchronized=no", "NTP=yes\nNTPSynchronized=yes");
    // The agent started at minute 100.
    for (now, running, past, api_server, timedatectl, doubt) in [
        (100, 0, 0, None, "", ""),
        (101, 1, 0, Some(103), "NTP=no\nNTPSynchronized=no", ""),
        (101, 1, 0, None, waiting, "not been synchronized"),
        (102, 2, 0, None, waiting, ""),
        (100, 0, 200, None, confirmed, "behind"),
        (100, 0, 0, Some(50), "", "differs"),
        (900, 10, 0, None, waiting, "jumped"),
        (900, 10, 0, Some(110), confirmed, ""),
    ] {
        let started = Clock(Instant::now(), at(100));
        let later = Clock(started.0 + Duration::from_mins(running), at(now));
        let found = started.doubt_at(&later, at(past), api_server.map(at), timedatectl);
        assert!(
            found.map_or(doubt.is_empty(), |it| !doubt.is_empty() && it.contains(doubt)),
            "{now}: {found:?}"
        );
    }
}

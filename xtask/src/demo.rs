//! `cargo xtask demo`: the approver at work on a throw-away cluster.

mod story;
mod worker;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use node_approver_sandbox::{
    Approver, Cluster, Crd, Lab, Launcher, Outcome, check_interrupt, stop_on_interrupt, wait_within,
};

use self::story::Story;
use self::worker::Worker;
use crate::cargo::build_approver;
use crate::say;

#[derive(clap::Args)]
pub struct Args {
    /// Afterwards, print the cluster's kubeconfig and leave it running until Ctrl-C. Uses stand-ins
    #[arg(long)]
    keep: bool,
    /// Use stand-ins even where real kubelets could run
    #[arg(long)]
    stand_ins: bool,
    /// Run this binary instead of building one
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let build = || {
        say("Building node-approver.");
        build_approver()
    };
    let binary = args.binary.clone().map_or_else(build, Ok)?;
    if let Some(lab) = Lab::enter()? {
        perform(&Lab::path(binary), Some(&lab), false)?;
        return lab.finish();
    }
    stop_on_interrupt()?;
    match with_best_kubelets(&binary, &args) {
        // Ctrl-C is the way to leave, and everything has been cleaned up by now.
        Err(_) if check_interrupt().is_err() => Ok(()),
        result => result,
    }
}

fn with_best_kubelets(binary: &Path, args: &Args) -> Result<()> {
    // Commands dial the Nodes. Outside their namespace, real kubelets' addresses are a stranger's.
    if !args.stand_ins && !args.keep {
        say("Gathering Kubernetes' programs.");
        let again = ["demo".as_ref(), "--binary".as_ref(), binary.as_os_str()];
        let obstacle = match Launcher::new(&[binary]) {
            Err(error) => format!("{error:#}"),
            Ok(launcher) => match launcher.run(&again)? {
                Outcome::Finished => return Ok(()),
                Outcome::Failed => bail!("the demo did not finish"),
                Outcome::NotIsolated => "this machine cannot isolate them in namespaces".into(),
            },
        };
        check_interrupt()?;
        if std::env::var_os("CI").is_some() {
            bail!("CI needs real kubelets, but {obstacle}");
        }
        say(format!("Real kubelets cannot run here: {obstacle}."));
    }
    perform(binary, None, args.keep)
}

fn perform(binary: &Path, lab: Option<&Lab>, keep: bool) -> Result<()> {
    let kubelets = if lab.is_some() { "real kubelets" } else { "stand-ins for kubelets" };
    say(format!("Starting etcd, kube-apiserver, the signer and node-approver, with {kubelets}."));
    let cluster = Cluster::builder()
        .crds(&[Crd::OpenShiftMachine])
        .signing_duration(story::SHORT_LIFE)
        .start()?;
    let _approver =
        Approver::command(binary).run(&cluster.admin_kubeconfig()).config(story::CONFIG).start()?;
    let mut first = Worker::new(&cluster, lab, "worker-1", 11)?;
    let mut second = Worker::new(&cluster, lab, "worker-2", 12)?;
    Story::new(&cluster, &std::path::absolute(binary)?).tell(&mut first, &mut second)?;

    if !keep {
        say("\nThat is all. With --keep, the cluster stays up for you to explore.");
        return Ok(());
    }
    say("\nThe cluster stays up until Ctrl-C. Its nodes are stand-ins, and now fall silent.");
    say("In another terminal:\n");
    say(format!("  export KUBECONFIG={}", cluster.admin_kubeconfig().display()));
    say("  cargo run --bin node-approver -- explain");
    wait_within(Duration::MAX, "Ctrl-C", || Ok(None))
}

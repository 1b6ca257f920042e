//! A real Kubernetes control plane on loopback, for tests, the demo and the benchmark.
//!
//! Everything blocks, so call it from plain threads and not from async code. Processes end when
//! their handle is dropped, or when this process dies.
//!
//! ```no_run
//! use node_approver_sandbox::{Approver, Cluster, Crd, Csr, Machine, Node, resource};
//!
//! # fn main() -> anyhow::Result<()> {
//! let cluster = Cluster::builder().crds(&[Crd::OpenShiftMachine]).start()?;
//! let approver = Approver::command("target/debug/node-approver")
//!     .run(&cluster.admin_kubeconfig())
//!     .config("version: 1")
//!     .start()?;
//!
//! cluster.apply(Node::new("a").addresses(&["a", "127.0.0.2"]))?;
//! let request = cluster.submit(Csr::serving("a", &["a", "127.0.0.2"]))?;
//! approver.wait_metric(r#"node_approver_pending_requests{verdict="hold"}"#, |n| n == 1.0)?;
//!
//! cluster.apply(Machine::openshift("a").addresses(&["a", "127.0.0.2"]))?;
//! request.wait_issued()?;
//! assert_eq!(cluster.list(resource::CSRS)?.len(), 1);
//! # Ok(())
//! # }
//! ```
//!
//! Real kubelets need a [`Lab`]; a [`StandIn`] does where they are not the point. Real pods
//! need [`Kubeadm`], and a real systemd needs a [`Vm`].
//!
//! | Variable | Meaning |
//! |---|---|
//! | `NODE_APPROVER_TOOLS` | A folder of binaries to use before any download; see [`Tool`] |
//! | `NODE_APPROVER_CRDS` | A folder of upstream schemas, `PLURAL.GROUP.yaml`; see [`Crd`] |
//! | `NODE_APPROVER_LOGS` | A folder that receives the whole log of every process |

mod agent;
mod api;
mod approver;
mod chart;
mod cloud;
mod cluster;
mod dns;
mod files;
mod fixtures;
mod gate;
mod kubeadm;
mod lab;
mod pki;
mod port;
mod process;
mod proxy;
mod runtime;
mod soak;
mod stand_in;
mod tools;
mod vm;
mod wait;

pub use agent::NodeDisk;
pub use api::resource::{self, Resource};
pub use api::{Api, ApiError, Identity, Watch};
pub use approver::{Approver, ApproverCommand, Metrics, Output};
pub use chart::chart_rights;
pub use cloud::{Ec2, Issuer, Server, gce_metadata};
pub use cluster::{Cluster, ClusterBuilder, ServiceAccount};
pub use dns::Dns;
pub use fixtures::{Crd, Csr, Machine, Node, Request, embedded};
pub use kubeadm::{Kubeadm, KubeadmBuilder, KubeadmMachine};
pub use lab::{Kubelet, Lab, Launcher, Outcome};
pub use pki::{Authority, Credential};
pub use port::Port;
pub use process::{Process, Signal, print_logs_on_drop};
pub use proxy::{Exchange, FaultProxy, Target, Trouble};
pub use soak::{Episode, Fault, Soak, Totals};
pub use stand_in::{StandIn, TlsListener};
pub use tools::Tool;
pub use vm::Vm;
pub use wait::{check_interrupt, stop_on_interrupt, try_wait_for, wait_for, wait_within};

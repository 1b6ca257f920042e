//! End-to-end tests: the real binary against a real control plane.
//!
//! They are modules of one program, because each test program is linked separately.

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a panic in a test's helper is a failed test"
)]

mod objects;
mod printed;
mod support;

mod agent;
mod approval;
mod cloud;
mod commands;
mod config_files;
mod deploy;
mod documented;
mod election;
mod faults;
mod fleet;
mod inventories;
mod kubeadm;
mod kubeconfigs;
mod kubectl_output;
mod kubelet_csr_approver;
mod kubelet_renewals;
mod kubelets;
mod leadership;
mod sandbox;
mod sources;
mod starting_server;
mod systemd;
mod trial;

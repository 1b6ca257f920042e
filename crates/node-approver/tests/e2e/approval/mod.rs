//! What the controller approves, holds and refuses.

mod audit;
mod bounds;
mod burst;
mod cluster_api;
mod differential;
pub mod drop_in;
mod egress;
pub mod expect;
mod handshakes;
mod lag;
mod lifetimes;
mod machines;
mod notices;
mod pkcs10;
mod process;
mod proofs;
mod races;
mod records;
mod recovery;
mod refusals;
mod rules;
mod secure_metrics;
mod side_by_side;
pub mod stage;

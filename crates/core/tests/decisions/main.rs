//! The engine's decisions, through its public interface. Start with `world`.

#![cfg(test)]

mod conflicts;
mod declarations;
mod der;
mod hosts;
mod issuer;
mod joining;
mod lifetimes;
mod lineage;
mod memory;
mod objects;
mod operator;
mod permissions;
mod proofs;
mod properties;
mod protected;
mod quarantine;
mod reasons;
mod records;
mod recovery;
mod requests;
mod room;
mod rules;
mod signer;
mod sources;
mod world;

//! The engine's decisions, through its public interface. Start with `world`.

#![cfg(test)]

mod conflicts;
mod der;
mod hosts;
mod joining;
mod objects;
mod properties;
mod reasons;
mod records;
mod recovery;
mod requests;
mod rules;
mod signer;
mod sources;
mod world;

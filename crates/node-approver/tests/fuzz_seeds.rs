//! Runs the fuzz targets on their seeds, so that they keep compiling and holding.

#![cfg(test)]

#[path = "../../../fuzz/src/readers.rs"]
mod readers;

use std::fs;
use std::path::Path;

fn replay(target: &str, reader: fn(&[u8])) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fuzz/seeds").join(target);
    let seeds: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!seeds.is_empty(), "{target} has no seeds");
    for seed in seeds {
        println!("{}", seed.display());
        reader(&fs::read(seed).unwrap());
    }
}

#[test]
fn every_fuzz_target_holds_on_its_seeds() {
    replay("request", readers::request);
    replay("record", readers::record);
    replay("config", readers::config);
    replay("dump", readers::dump);
    replay("proof", readers::proof);
    replay("token", readers::token);
}

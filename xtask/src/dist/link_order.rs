//! Has the linker put the code that a running controller uses side by side.
//!
//! The kernel maps a program's file in blocks of 64 KiB. A controller runs a quarter of our code,
//! but the compiler scatters that over nearly every block. `cargo xtask hot-code` writes the list of
//! that code's symbols. A list that is out of date costs memory, and nothing else.

use std::collections::BTreeSet;
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;

use anyhow::Result;

use super::architecture::Architecture;

pub const HOT_CODE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/dist/hot_code.txt");

/// The arguments for rustc. They name a linker script, which this writes into `folder`.
pub fn arguments(folder: &Path, architecture: Architecture) -> Result<Vec<String>> {
    let symbols = fs::read_to_string(HOT_CODE)?;
    let patterns = BTreeSet::from_iter(symbols.lines().map(pattern));
    let sections = String::from_iter(patterns.iter().map(|it| format!(".text.{it}\n")));
    // Cargo links again only if an argument changes.
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(&symbols);
    let script = folder.join(format!("hot-code-{hash:x}.ld"));
    let hot = format!(".text.hot : {{ *(.text.unlikely.*\n{sections}) }}");
    fs::write(&script, format!("SECTIONS {{ {hot} }} INSERT BEFORE .text;\n"))?;

    let mut arguments = vec![format!("-Clink-arg=-T{}", script.display())];
    // A pattern also takes the unused instances of a generic function. The exact symbols sort those
    // to the end, for as long as their hashes hold. That needs LLD, which Rust uses only here.
    if architecture == Architecture::Amd64 {
        arguments.push(format!("-Clink-arg=-Wl,--symbol-ordering-file={HOT_CODE}"));
        arguments.push("-Clink-arg=-Wl,--no-warn-symbol-ordering".into());
    }
    Ok(arguments)
}

/// Leaves out what changes with the compiler or with a dependency's version.
fn pattern(symbol: &str) -> String {
    if let Some((path, _hash)) = symbol.rsplit_once("17h").filter(|_| symbol.starts_with("_ZN")) {
        return format!("{path}17h*");
    }
    let unversioned = symbol.strip_prefix("aws_lc_").and_then(|rest| rest.splitn(4, '_').nth(3));
    unversioned.map_or_else(|| symbol.into(), |name| format!("aws_lc_*_{name}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_outlasts_hashes_and_versions() {
        for (symbol, expected) in [
            ("_ZN5tokio4task3run17h0123456789abcdefE", "_ZN5tokio4task3run17h*"),
            ("aws_lc_0_48_0_EVP_Digest", "aws_lc_*_EVP_Digest"),
            ("memcpy", "memcpy"),
        ] {
            assert_eq!(pattern(symbol), expected);
        }
    }
}

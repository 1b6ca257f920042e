//! The loader and shared libraries that a binary needs in an otherwise empty root.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// glibc before 2.34 opens these only when it resolves a name, so `ldd` does not list them.
const NAME_RESOLUTION: [&str; 3] = ["libnss_dns.so.2", "libnss_files.so.2", "libresolv.so.2"];

pub fn needed_by(binary: &Path) -> Result<Vec<PathBuf>> {
    let mut ldd = Command::new("ldd");
    ldd.arg(binary).env("LC_ALL", "C").env_remove("LD_LIBRARY_PATH").env_remove("LD_PRELOAD");
    let listing = ldd.output().context("cannot run ldd")?;
    let complaint = String::from_utf8_lossy(&listing.stderr);
    if complaint.contains("not a dynamic executable") {
        return Ok(Vec::new());
    }
    ensure!(listing.status.success(), "ldd failed on {}: {complaint}", binary.display());

    let mut libraries = parse(&String::from_utf8(listing.stdout)?)?;
    if let Some(libc) = libraries.iter().find(|path| path.ends_with("libc.so.6")) {
        let modules = NAME_RESOLUTION.map(|name| libc.with_file_name(name));
        libraries.extend(modules.into_iter().filter(|path| path.exists()));
    }
    Ok(libraries)
}

/// Every absolute path: the loader's may stand to the left of an arrow, and is the one it is run by.
fn parse(listing: &str) -> Result<Vec<PathBuf>> {
    ensure!(!listing.contains("not found"), "a library is missing:\n{listing}");
    Ok(listing.split_whitespace().filter(|word| word.starts_with('/')).map(PathBuf::from).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loader_is_kept_under_both_its_paths_and_the_vdso_is_left_out() {
        let listing = "\tlinux-vdso.so.1 (0x1000)\n\tlibc.so.6 => /usr/lib/libc.so.6 (0x2000)\n\
                       \t/lib64/ld.so.2 => /usr/lib64/ld.so.2 (0x3000)\n";
        let expected = ["/usr/lib/libc.so.6", "/lib64/ld.so.2", "/usr/lib64/ld.so.2"];
        assert_eq!(parse(listing).unwrap(), expected.map(PathBuf::from));
    }

    #[test]
    fn a_missing_library_is_named() {
        let error = parse("\tlibgone.so.1 => not found\n").unwrap_err();
        assert!(error.to_string().contains("libgone.so.1"));
    }
}

//! Checks that the modules of each shipped crate import each other in one direction only.
//!
//! An import counts for the file that defines the item, whoever re-exports it. A folder counts as
//! one module towards those outside it, and its `mod.rs` is one of the modules inside it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

type Module = Vec<String>;
/// Each module's code, without comments and tests.
type Crate = BTreeMap<Module, String>;

fn read(folder: &Path, module: &[String], found: &mut Crate) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let child = [module, &[name.to_owned()]].concat();
        if ["tests", "snapshots", "main", "bin"].contains(&name) {
            continue;
        } else if path.is_dir() {
            read(&path, &child, found);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            let code = text.lines().take_while(|line| *line != "mod tests {");
            let code = Vec::from_iter(code.filter(|line| !line.trim_start().starts_with("//")));
            let is_parent = ["lib", "mod"].contains(&name);
            found.insert(if is_parent { module.to_vec() } else { child }, code.join("\n"));
        }
    }
}

/// The paths in the `use` tree at the start of `text`, and the rest of the text.
fn paths(text: &str) -> (Vec<Module>, &str) {
    if let Some(mut rest) = text.strip_prefix('{') {
        let mut all = Vec::new();
        loop {
            let (found, after) = paths(rest.trim_start());
            all.extend(found.into_iter().filter(|path| !path.is_empty()));
            let (before, after) = after.split_at(after.find([',', '}']).unwrap());
            assert!(before.trim().is_empty() || before.starts_with([' ', '*']), "{before}");
            match after.strip_prefix(',') {
                Some(after) => rest = after,
                None => return (all, after.strip_prefix('}').unwrap()),
            }
        }
    }
    let end = text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len());
    let (name, rest) = text.split_at(end);
    let (tails, rest) = rest.strip_prefix("::").map_or((vec![Vec::new()], rest), paths);
    let head = Vec::from_iter([name.to_owned()].into_iter().filter(|name| !name.is_empty()));
    (tails.iter().map(|tail| [&head[..], tail].concat()).collect(), rest)
}

/// The paths into its own crate that a module names: the re-exports, or else all the others.
fn named(all: &Crate, module: &Module, wants_exports: bool) -> Vec<Module> {
    let (mut rest, mut found) = (all[module].as_str(), Vec::new());
    while let Some(start) = rest.find(char::is_alphabetic) {
        let (before, text) = rest.split_at(start);
        let export = ["pub use ", "pub(crate) use ", "pub(super) use "]
            .into_iter()
            .find_map(|words| text.strip_prefix(words));
        let (tree, after) = paths(export.unwrap_or(text));
        rest = after;
        for path in tree.into_iter().filter(|path| path.len() > 1 && !before.ends_with(':')) {
            let mut absolute = module.clone();
            for part in &path {
                match part.as_str() {
                    "crate" => absolute.clear(),
                    "super" => drop(absolute.pop()),
                    "self" => {}
                    name => absolute.push(name.to_owned()),
                }
            }
            let is_child = all.contains_key(&[&module[..], &path[..1]].concat());
            let is_own = is_child || ["crate", "super", "self"].contains(&path[0].as_str());
            found.extend((is_own && export.is_some() == wants_exports).then_some(absolute));
        }
    }
    found
}

fn defining(all: &Crate, path: &[String]) -> Module {
    let depth = (0..=path.len()).rfind(|depth| all.contains_key(&path[..*depth])).unwrap();
    let module = path[..depth].to_vec();
    let exported = named(all, &module, true).into_iter().find(|it| it.last() == path.get(depth));
    exported.map_or(module, |original| defining(all, &original))
}

/// The imports that lie on a cycle, as `importer -> imported`.
fn cycles(all: &Crate) -> Vec<String> {
    let mut edges = BTreeMap::new();
    for from in all.keys() {
        for to in named(all, from, false).iter().map(|path| defining(all, path)) {
            let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
            let sibling = |module: &Module| Vec::from_iter(module.iter().take(shared + 1).cloned());
            // A folder's mod.rs is a module of its own among the folder's files.
            let node = |module: &Module| (shared, sibling(module));
            if *from != to {
                let import = format!("{} -> {}", from.join("::"), to.join("::"));
                edges.entry((node(from), node(&to))).or_insert_with(BTreeSet::new).insert(import);
            }
        }
    }
    let leads_back = |(from, to): &(_, _)| {
        let mut reached = BTreeSet::from([to]);
        while let Some((_, next)) =
            edges.keys().find(|(a, b)| reached.contains(a) && !reached.contains(b))
        {
            reached.insert(next);
        }
        reached.contains(from)
    };
    edges.iter().filter(|(edge, _)| leads_back(edge)).flat_map(|(_, it)| it.clone()).collect()
}

#[test]
fn no_crate_has_a_cycle_between_its_modules() {
    let mut found = Vec::new();
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../crates")).unwrap() {
        let (entry, mut modules) = (entry.unwrap(), Crate::new());
        let name = entry.file_name().into_string().unwrap();
        if name != "sandbox" {
            read(&entry.path().join("src"), &[], &mut modules);
            found.extend(cycles(&modules).iter().map(|import| format!("{name}: {import}")));
        }
    }
    assert!(found.is_empty(), "these imports form cycles:\n{}", found.join("\n"));
}

#[test]
fn a_cycle_is_found_through_a_re_export_and_between_folders() {
    let with = |last: &str| {
        let files = [("", ""), ("a", "pub use x::X;"), ("a x", "use crate::b::{self, B};")];
        let files = files.into_iter().chain([("a y", ""), ("b", last)]);
        let module = |name: &str| name.split_whitespace().map(str::to_owned).collect();
        cycles(&files.map(|(name, code)| (module(name), code.to_owned())).collect())
    };
    assert_eq!(with("use std::a::X;"), [""; 0]);
    assert_eq!(with("use super::a::X;"), ["a::x -> b", "b -> a::x"]);
    assert_eq!(with("fn f() { crate::a::y::g() }"), ["a::x -> b", "b -> a::y"]);
}

//! Finds the texts in folders and archives. Nothing is unpacked to disk.

use std::cell::Cell;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use flate2::read::MultiGzDecoder;
use itertools::Itertools;
use node_approver_types::{check_start, read_head, utf8_reader};

use super::contents::{Dump, Relevance};
use super::objects::{Objects, Sink};
use super::split;

/// Enough to recognise a format by.
const HEAD_BYTES: u64 = 4096;
/// A .tar.gz is two layers, and may hold another.
const MAX_LAYERS: usize = 4;
pub(super) const MAX_FILE_BYTES: u64 = 1 << 30;
const FILE_TOO_LARGE: &str =
    "the file is larger than the limit of 1 GiB; split or unpack it, and give the folder";
const MAX_ARCHIVE_BYTES: u64 = 32 << 30;
const ARCHIVE_TOO_LARGE: &str = "the archive unpacks to more than the limit of 32 GiB";
/// The tar reader holds a member's long name and attributes in memory.
const MAX_MEMBER_HEADER_BYTES: u64 = 1 << 20;

/// Streams the objects in files, folders and archives to `sink`. The path `-` is standard input.
/// Fails only if one of `paths` cannot be opened at all.
pub(super) fn read<'a>(paths: &[PathBuf], sink: &'a mut Sink<'a>) -> Result<Dump> {
    let mut walk = Walk { dump: Dump::default(), sink, folders: HashSet::new() };
    for path in paths {
        if path == Path::new("-") {
            walk.outermost("standard input", Relevance::Given, 0, &mut io::stdin().lock());
            continue;
        }
        let outcome =
            if path.is_dir() { walk.folder(path, path) } else { walk.file(path, Relevance::Given) };
        outcome.map_err(|cause| anyhow!("cannot read {}: {cause}", path.display()))?;
    }
    Ok(walk.dump)
}

struct Walk<'a> {
    dump: Dump,
    sink: &'a mut Sink<'a>,
    /// The canonical paths of the folders seen, so that a symlink loop ends.
    folders: HashSet<PathBuf>,
}

/// One stream of bytes, and where it comes from.
#[derive(Clone, Copy)]
struct Input<'a> {
    origin: &'a str,
    relevance: Relevance,
    layers: usize,
    /// What the file on disk may still unpack to.
    budget: &'a Cell<u64>,
}

impl Walk<'_> {
    fn folder(&mut self, root: &Path, folder: &Path) -> io::Result<()> {
        if !self.folders.insert(folder.canonicalize()?) {
            return Ok(());
        }
        let entries: Vec<_> = fs::read_dir(folder)?.try_collect()?;
        for path in entries.into_iter().map(|entry| entry.path()).sorted() {
            let below = path.strip_prefix(root).unwrap_or(&path);
            let outcome = match (path.metadata(), Relevance::of(&below.to_string_lossy())) {
                (Ok(entry), _) if entry.is_dir() => self.folder(root, &path),
                (_, Relevance::Unrelated) => Ok(()),
                (Ok(entry), relevance) if entry.is_file() => self.file(&path, relevance),
                (Err(error), Relevance::Likely) => Err(error),
                // A pipe would block, and a dangling link of another name is no loss.
                _ => Ok(()),
            };
            if let Err(error) = outcome {
                self.dump.report(&path.to_string_lossy(), None, error);
            }
        }
        Ok(())
    }

    fn file(&mut self, path: &Path, relevance: Relevance) -> io::Result<()> {
        let mut file = File::open(path)?;
        self.outermost(&path.to_string_lossy(), relevance, file.metadata()?.len(), &mut file);
        Ok(())
    }

    fn outermost(&mut self, origin: &str, relevance: Relevance, size: u64, source: &mut dyn Read) {
        let budget = &Cell::new(MAX_ARCHIVE_BYTES);
        self.stream(Input { origin, relevance, layers: 0, budget }, size, source);
    }

    fn stream(&mut self, input: Input, size: u64, source: &mut dyn Read) {
        if size > MAX_FILE_BYTES && input.relevance != Relevance::Possible {
            self.dump.report(input.origin, None, FILE_TOO_LARGE);
        } else if size <= MAX_FILE_BYTES
            && let Err(error) = self.by_content(input, source)
        {
            self.dump.report(input.origin, None, error);
        }
    }

    fn by_content(&mut self, input: Input, mut source: &mut dyn Read) -> Result<()> {
        let head = read_head(&mut source, HEAD_BYTES)?;
        let is_gzip = head.starts_with(b"\x1f\x8b");
        let is_tar = matches!(head.get(257..263), Some(b"ustar\0" | b"ustar "));
        let mut whole = Cursor::new(head).chain(source);
        if !is_gzip && !is_tar {
            return self.text(input, &mut whole);
        }
        ensure!(input.layers < MAX_LAYERS, "archives lie within archives too many times");
        let inner = Input { layers: input.layers + 1, ..input };
        if is_gzip {
            let source = MultiGzDecoder::new(whole);
            self.by_content(inner, &mut Limited(source, input.budget, ARCHIVE_TOO_LARGE))
        } else {
            self.archive(inner, &mut whole)
        }
    }

    fn archive(&mut self, input: Input, source: &mut dyn Read) -> Result<()> {
        let allowance = Cell::new(MAX_MEMBER_HEADER_BYTES);
        let source = Limited(BufReader::new(source), &allowance, "a header is larger than 1 MiB");
        let damaged = |error| anyhow!("the rest of the archive is lost: {error}");
        for member in tar::Archive::new(source).entries()? {
            let mut member = member.map_err(damaged)?;
            allowance.set(member.size().saturating_add(MAX_MEMBER_HEADER_BYTES));
            let name = String::from_utf8_lossy(&member.path_bytes()).into_owned();
            let relevance = Relevance::of(&name);
            if member.header().entry_type().is_file() && relevance != Relevance::Unrelated {
                let origin = &format!("{}/{}", input.origin, name.trim_start_matches("./"));
                self.stream(Input { origin, relevance, ..input }, member.size(), &mut member);
            }
        }
        Ok(())
    }

    fn text(&mut self, input: Input, source: &mut dyn Read) -> Result<()> {
        let allowance = Cell::new(MAX_FILE_BYTES);
        let mut source = utf8_reader(Limited(source, &allowance, FILE_TOO_LARGE));
        let mut head = read_head(&mut source, HEAD_BYTES)?;
        blank_warnings(&mut head);
        let start = String::from_utf8_lossy(&head).into_owned();
        if input.relevance == Relevance::Possible && !begins_like_an_object(&start) {
            return Ok(());
        }
        check_start(&head)?;
        ensure!(!start.contains('\0'), "this is not YAML, JSON, tar or gzip");
        let source = BufReader::with_capacity(64 << 10, Cursor::new(head).chain(source));
        let (origin, is_given) = (input.origin, input.relevance == Relevance::Given);
        let Self { dump, sink, .. } = self;
        let objects =
            &mut Objects { origin, is_given, dump, sink, list: None, saw_something: false };
        if is_json(&start) { split::json(source, objects) } else { split::yaml(source, objects) }?;
        let why = "there is no Kubernetes object here; use the output of kubectl get -o yaml";
        ensure!(objects.saw_something || !is_given, why);
        Ok(())
    }
}

/// With `2>&1`, kubectl's warnings and log lines come before its output.
fn blank_warnings(head: &mut [u8]) {
    for line in head.split_inclusive_mut(|byte| *byte == b'\n') {
        let is_logged = matches!(&*line, [b'I' | b'W' | b'E', b'0' | b'1', _, _, _, b' ', ..]);
        let is_warning = is_logged || line.starts_with(b"Warning: ");
        match line {
            [text @ .., b'\n'] if is_warning => text.fill(b' '),
            _ => return,
        }
    }
}

/// And not YAML in braces.
fn is_json(start: &str) -> bool {
    let mut marks = start.chars().filter(|mark| !mark.is_whitespace()).skip_while(|m| *m == '[');
    matches!((marks.next(), marks.next()), (Some('{'), Some('"' | '}')))
}

fn begins_like_an_object(start: &str) -> bool {
    // Zero bytes are left out, so that an object in the wrong encoding is reported.
    let start = start.replace('\0', "");
    let is_filler = |it: &&str| it.is_empty() || it.starts_with('#') || it.starts_with("---");
    let first = start.lines().map(str::trim).find(|line| !is_filler(line));
    let first = first.unwrap_or_default().trim_start_matches("- ");
    start.contains("apiVersion")
        && ["{", "[", "apiVersion:", "kind:"].iter().any(|opening| first.starts_with(opening))
}

/// Fails with the message once more than the allowance has been read.
struct Limited<'a, R>(R, &'a Cell<u64>, &'static str);

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(source, allowance, message) = self;
        let count = source.read(buffer)?;
        let left = allowance.get().checked_sub(count as u64);
        allowance.set(left.ok_or_else(|| io::Error::other(*message))?);
        Ok(count)
    }
}

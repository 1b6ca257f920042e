//! YAML or JSON as values that remember their lines.
//!
//! Scalars stay text, so a host called `no` or `007` keeps its name.

use std::{fmt, thread};

use node_approver_types::text::{escaped, quoted};
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess};
use serde_saphyr::{DuplicateKeyPolicy, Error, MessageFormatter, NonFiniteFloatPolicy, Spanned};

use super::{MAX_BYTES, Mistake};

const MAX_DEPTH: usize = 128;
const MAX_VALUES: usize = 2_000_000;

pub(crate) struct Node {
    pub line: usize,
    pub content: Content,
}

pub(crate) enum Content {
    Null,
    Text(String),
    /// What YAML takes for a number or a boolean, as the bytes of the file that spell it.
    Literal(std::ops::Range<usize>),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

/// The one document in `text`; `Null` if there is none.
pub(crate) fn parse(text: &str) -> Result<Node, Mistake> {
    // The library recurses, and at the deepest nesting it can outgrow an ordinary thread's stack.
    let roomy = thread::Builder::new().stack_size(16 << 20);
    thread::scope(|scope| roomy.spawn_scoped(scope, || document(text)).ok()?.join().ok())
        .unwrap_or_else(|| Err(Mistake::new(1, "cannot start a thread to read the file")))
}

fn document(text: &str) -> Result<Node, Mistake> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            flow_nesting_limit: MAX_DEPTH,
            max_nodes: MAX_VALUES,
            max_total_scalar_bytes: MAX_BYTES,
            // The library's other limits must not be the tighter ones.
            max_events: 3 * MAX_VALUES,
            max_recorded_anchor_events: MAX_VALUES,
            max_aliases: MAX_VALUES,
            max_anchors: MAX_VALUES,
            max_documents: MAX_VALUES,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: 2 * MAX_VALUES },
        // `Field::entries` sees to both, and can name the two lines of a repeated key.
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        merge_keys: serde_saphyr::MergeKeyPolicy::AsOrdinary,
        legacy_octal_numbers: true,
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        reject_unsupported_tags: true,
        emit_comments: false,
        with_snippet: false,
    };
    let documents: Vec<Node> = serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|error| mistake(&error, text))?;
    if let Some(second) = documents.get(1) {
        let message = "a second YAML document begins here; merge it into the first";
        return Err(Mistake::new(second.line, message));
    }
    Ok(documents.into_iter().next().unwrap_or(Node { line: 1, content: Content::Null }))
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(yaml: D) -> Result<Self, D::Error> {
        let Spanned { value: mut content, defined, .. } = Spanned::deserialize(yaml)?;
        if let Content::Literal(bytes) = &mut content {
            let start = defined.span().byte_offset().unwrap_or(0) as usize;
            *bytes = start..start + defined.span().byte_len().unwrap_or(0) as usize;
        }
        Ok(Self { line: defined.line() as usize, content })
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(yaml: D) -> Result<Self, D::Error> {
        yaml.deserialize_any(Visitor)
    }
}

struct Visitor;

macro_rules! literals {
    ($($visit:ident($type:ty)),*) => {
        $(fn $visit<E: de::Error>(self, _: $type) -> Result<Content, E> {
            Ok(Content::Literal(0..0))
        })*
    };
}

impl<'de> de::Visitor<'de> for Visitor {
    type Value = Content;

    literals!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64));

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Content, E> {
        Ok(Content::Null)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Content, E> {
        Ok(Content::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Content, A::Error> {
        let items = std::iter::from_fn(|| list.next_element().transpose());
        items.collect::<Result<_, _>>().map(Content::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Content, A::Error> {
        let entries = std::iter::from_fn(|| map.next_entry().transpose());
        entries.collect::<Result<_, _>>().map(Content::Map)
    }
}

fn mistake(error: &Error, text: &str) -> Mistake {
    let line = error.location().map_or(1, |location| location.line() as usize);
    let cause = serde_saphyr::UserMessageFormatter.format_message(error);
    let message = match error {
        Error::AliasError { error, .. } => return mistake(error, text),
        Error::UnsupportedTag { tag, .. } => {
            format!("{} is a YAML tag, which has no meaning here; quote the value", quoted(tag))
        }
        Error::RecursiveReferencesRequireWeakTypes { .. } => {
            "this alias stands inside its own anchor".to_owned()
        }
        _ if matches!(error, Error::Budget { .. }) || cause.contains("limit") => format!(
            "with any aliases written out, the configuration is larger than the limit of 16 MiB \
             or {MAX_VALUES} values, or nests deeper than the limit of {MAX_DEPTH}"
        ),
        _ => format!("not valid YAML: {}; {}", escaped(&cause), syntax_hint(text, line)),
    };
    Mistake::new(line, message)
}

fn syntax_hint(text: &str, line: usize) -> &'static str {
    let source = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
    // These two are noticed only on a later line.
    let earlier = || text.lines().take(line);
    if earlier().any(|line| line.contains(":\u{a0}") || line.starts_with('\u{a0}')) {
        "replace the no-break spaces, which come from pasting, with ordinary ones"
    } else if earlier().any(|line| line.trim_start().starts_with("//")) {
        "begin a comment with #, not //"
    } else if source.starts_with("```") {
        "remove the Markdown fence"
    } else if source.contains('\t') {
        "indent with spaces, not tabs"
    } else if source.contains('\\') && source.contains('"') {
        "put a pattern with backslashes in single quotes"
    } else if ["{node}", "{short}", "*"].iter().any(|special| source.contains(special)) {
        "put a value with { or * in single quotes"
    } else {
        "check the indentation, colons, quotes and brackets here and just above"
    }
}

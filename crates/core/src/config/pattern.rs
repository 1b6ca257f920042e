//! The patterns and templates of a rule. Their errors complete the sentence `"<value>" ...`.

use std::collections::{BTreeSet, HashMap};
use std::iter::{repeat, zip};
use std::str::FromStr;

use derive_more::Display;
use itertools::Itertools;
use node_approver_types::{DnsName, NodeName, escaped};
use regex::RegexBuilder;
use regex_automata::nfa::thompson::backtrack::BoundedBacktracker;
use regex_automata::nfa::thompson::{self, WhichCaptures};

/// Of the text of one that only lists names, and of any other.
const MOST_LISTED_BYTES: usize = 256 << 10;
const MOST_TEXT_BYTES: usize = 16 << 10;
/// Each of Unicode's takes some 20 kB while the pattern is read.
const MOST_CLASSES: usize = 1000;
const MOST_COMPILED_BYTES: usize = 10 << 20;

/// A regular expression for a whole name, in any case.
#[derive(Debug, Clone, Default)]
pub struct NodePattern {
    /// Each name that matches begins with one of these. Without `regex`, it is one of these.
    starts: BTreeSet<String>,
    /// A pattern that only lists names needs none, and so thousands of those cost little.
    /// This engine suits short names, and has no cache that they could make grow.
    regex: Option<BoundedBacktracker>,
}

impl NodePattern {
    pub fn matches(&self, node: &NodeName) -> bool {
        self.is_match(node.as_str())
    }

    /// `name` is in lower case.
    pub fn is_match(&self, name: &str) -> bool {
        let Some(regex) = &self.regex else { return self.starts.contains(name) };
        regex.try_is_match(&mut regex.create_cache(), name) == Ok(true)
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        let names: usize = self.starts.iter().map(|name| 128 + 2 * name.len()).sum();
        names + self.regex.as_ref().map_or(0, |it| 2 * it.get_nfa().memory_usage())
    }
}

impl FromStr for NodePattern {
    type Err = String;

    fn from_str(pattern: &str) -> Result<Self, String> {
        if let Some(starts) = listed_names(pattern) {
            return Ok(Self { starts, regex: None });
        }
        let classes = pattern.split('\\').filter(|it| it.starts_with(['w', 'W', 'p', 'P'])).count();
        if pattern.len() > MOST_TEXT_BYTES || classes > MOST_CLASSES {
            return Err(r"is past the limit of 16 KiB, or of 1,000 classes like \w".into());
        }
        // The syntax is checked before the anchors are added, since `a)|(b` would escape them.
        let parsed = RegexBuilder::new(pattern).size_limit(0).build();
        if let Err(error @ regex::Error::Syntax(_)) = parsed {
            return Err(regex_problem(&error));
        }
        // Names are ASCII, and each repetition of Unicode's `\w` takes some 50 kB.
        let ascii = |part: &str| part.replace(r"\w", "[[:word:]]").replace(r"\d", "[[:digit:]]");
        let whole = pattern.split(r"\\").map(ascii).join(r"\\");
        let compiler = thompson::Config::new().which_captures(WhichCaptures::None);
        let regex = BoundedBacktracker::builder()
            // It takes a bit for each state and each byte of a name, so no name is too long for this.
            .configure(BoundedBacktracker::config().visited_capacity(8 * MOST_COMPILED_BYTES))
            .thompson(compiler.nfa_size_limit(Some(MOST_COMPILED_BYTES)))
            .build(&format!("(?i)^(?:{whole})$"))
            .map_err(|_| regex_problem(&regex::Error::CompiledTooBig(MOST_COMPILED_BYTES)))?;
        Ok(Self { starts: [fixed_start(pattern)].into(), regex: Some(regex) })
    }
}

/// The names in a pattern like `a\.corp`, `a|b` or `worker-(1|2)\.corp`, as `config init` writes them.
fn listed_names(pattern: &str) -> Option<BTreeSet<String>> {
    let group = pattern.split_once('(').and_then(|(start, it)| Some((start, it.split_once(')')?)));
    let (start, (choices, end)) = group.unwrap_or(("", (pattern, "")));
    let name = |choice| {
        let is_plain =
            [start, choice, end].iter().all(|it| it.replace(r"\.", "").chars().all(is_word));
        let name = [start, choice, end].concat().replace('\\', "").to_ascii_lowercase();
        (is_plain && name.parse::<NodeName>().is_ok()).then_some(name)
    };
    (pattern.len() <= MOST_LISTED_BYTES).then(|| choices.split('|').map(name).collect())?
}

/// What every match begins with, as far as is plain to see.
fn fixed_start(pattern: &str) -> String {
    let start = pattern.split(|c| !is_word(c)).next().filter(|_| !pattern.contains('|'));
    let mut start = start.unwrap_or_default().to_ascii_lowercase();
    // A repetition may make the last character optional.
    if !pattern.get(start.len()..).is_some_and(|rest| rest.starts_with(['.', '\\', '['])) {
        start.pop();
    }
    start
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '-'
}

/// The places of patterns in a list, by how their names begin.
#[derive(Debug, Clone, Default)]
pub(crate) struct PatternIndex(HashMap<String, Vec<usize>>);

impl PatternIndex {
    pub fn new<'a>(patterns: impl Iterator<Item = &'a NodePattern>) -> Self {
        let starts = patterns.enumerate().flat_map(|(place, it)| zip(&it.starts, repeat(place)));
        Self(starts.map(|(start, place)| (start.clone(), place)).into_group_map())
    }

    /// A superset of those that match the node.
    pub fn candidates(&self, node: &NodeName) -> BTreeSet<usize> {
        let starts = (0..=node.as_str().len()).filter_map(|length| node.as_str().get(..length));
        starts.filter_map(|start| self.0.get(start)).flatten().copied().collect()
    }
}

/// A DNS name in which `{node}` stands for the node's name and `{short}` for its first label. The
/// label `*` stands for any one label, and a final `**` for one or more.
#[derive(Debug, Clone, PartialEq, Eq, Display)]
pub struct NameTemplate(String);

impl NameTemplate {
    pub fn matches(&self, node: &NodeName, name: &DnsName) -> bool {
        let expanded = self.expand(node.as_str());
        let mut labels = name.as_str().split('.');
        for wanted in expanded.split('.') {
            match labels.next() {
                Some(_) if wanted == "**" => return true,
                Some(label) if wanted == "*" || wanted == label => {}
                _ => return false,
            }
        }
        labels.next().is_none()
    }

    fn expand(&self, node: &str) -> String {
        let short = node.split('.').next().unwrap_or_default();
        self.0.replace("{node}", node).replace("{short}", short)
    }
}

impl FromStr for NameTemplate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mistake = |problem| Err(format!("{problem}; write it like '{{node}}.corp.example'"));
        let template = Self(text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase());
        let sample = template.expand("n");
        if sample.contains(['{', '}']) {
            return mistake("has a placeholder other than {node} and {short}");
        }
        let sample = sample.strip_suffix(".**").unwrap_or(&sample);
        let sample = sample.split('.').map(|it| if it == "*" { "n" } else { it }).join(".");
        if sample.contains('*') {
            return mistake("has a misplaced star: * must be a whole label, and ** the last one");
        }
        if sample.ends_with('.') || sample.parse::<DnsName>().is_err() {
            return mistake("is not a DNS name");
        }
        Ok(template)
    }
}

pub(super) fn pattern(text: &str) -> Result<NodePattern, String> {
    if text.starts_with('*') || text.ends_with("-*") {
        let meant = escaped(&text.replace('.', r"\.").replace('*', ".*"));
        return Err(format!("is a shell pattern, not a regular expression; write '{meant}'"));
    }
    if text.contains(", ") {
        return Err("can match no name; separate alternatives with |".to_owned());
    }
    text.parse()
}

/// Completes the sentence `"<pattern>" ...`, without the drawing that the error comes with.
pub fn regex_problem(error: &regex::Error) -> String {
    let text = error.to_string();
    let cause = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
    format!("is not a regular expression: {}", escaped(cause))
}

#[cfg(test)]
mod tests {
    use regex::Regex;

    use super::*;

    #[test]
    fn templates_match_whole_labels() {
        for (template, node, name, expected) in [
            ("{node}", "worker-1", "worker-1", true),
            ("{node}", "worker-1", "worker-10", false),
            ("{node}.Corp.Example.", "a", "a.corp.example", true),
            ("{node}.corp.example", "a", "a.corp.example.evil", false),
            ("{short}-mgmt.corp", "a.corp", "a-mgmt.corp", true),
            ("{node}.*.corp", "a", "a.rack1.corp", true),
            ("{node}.*.corp", "a", "a.x.rack1.corp", false),
            ("{node}.**", "a", "a.x.y", true),
            ("{node}.**", "a", "a", false),
            ("{node}.**", "a", "ab.x", false),
        ] {
            let parsed: NameTemplate = template.parse().unwrap();
            let matches = parsed.matches(&node.parse().unwrap(), &name.parse().unwrap());
            assert_eq!(matches, expected, "{template} for {node} on {name}");
        }
    }

    #[test]
    fn bad_templates_are_rejected() {
        for text in ["{name}", "{node", "a*.corp", "**.corp", "**", "a..b", "a..", "", "192.0.2.1"]
        {
            assert!(text.parse::<NameTemplate>().is_err(), "{text}");
        }
    }

    #[test]
    fn the_index_and_the_lists_of_names_agree_with_a_scan_by_regular_expressions() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut text = |parts: &[&str], most| -> String {
            (0..random.usize(1..=most)).map(|_| *random.choice(parts).unwrap()).collect()
        };
        let parts =
            r"a a b B 1 - \. \. . | ( ) (a|b) (|1) ? * + {0} {0,2} \d \ [ab] [ (?i) (?-i) ^ $ \b";
        let parts = Vec::from_iter(parts.split(' ').chain(["\u{212a}", "(?x) ", "k"]));
        let (mut patterns, mut regexes) = (Vec::<NodePattern>::new(), Vec::new());
        for written in Vec::from_iter((0..1500).map(|_| text(&parts, 4))) {
            let regex = Regex::new(&written).and(Regex::new(&format!("(?i)^(?:{written})$")));
            assert_eq!(written.parse::<NodePattern>().is_ok(), regex.is_ok(), "{written}");
            patterns.extend(written.parse().ok());
            regexes.extend(regex.ok());
        }
        assert!(patterns.iter().filter(|it| it.regex.is_none()).count() > 50);
        let index = PatternIndex::new(patterns.iter());
        let names = (0..300).map(|_| text(&["a", "b", "1", "-", ".", "k"], 4));
        for node in names.filter_map(|name| name.parse::<NodeName>().ok()) {
            let found =
                index.candidates(&node).into_iter().filter(|at| patterns[*at].matches(&node));
            let scanned = (0..regexes.len()).filter(|at| regexes[*at].is_match(node.as_str()));
            assert_eq!(Vec::from_iter(found), Vec::from_iter(scanned), "{node}");
        }
    }

    #[test]
    fn a_node_is_compared_with_few_of_the_rules_that_each_name_their_own() {
        for shape in [r"n-#\.corp", "n-#.corp", r"N-(#|#-b)\.corp", r"x|n-#\.corp", r"n-#\..*"] {
            let own = |number: usize| shape.replace('#', &number.to_string()).parse().unwrap();
            let patterns = Vec::<NodePattern>::from_iter((0..200).map(own));
            let candidates =
                PatternIndex::new(patterns.iter()).candidates(&"n-123.corp".parse().unwrap());
            assert!(candidates.contains(&123) && candidates.len() <= 3, "{shape}: {candidates:?}");
        }
    }

    #[test]
    fn node_patterns_are_anchored() {
        let pattern: NodePattern = r"worker-\d|db".parse().unwrap();
        for (node, expected) in [("worker-1", true), ("worker-10", false), ("mydb", false)] {
            assert_eq!(pattern.matches(&node.parse().unwrap()), expected, "{node}");
        }
        assert!("a)|(b".parse::<NodePattern>().is_err());
    }

    #[test]
    fn ascii_classes_match_the_names_that_unicodes_do() {
        let long: NodePattern = r"[\w.-]{1,253}".parse().unwrap();
        assert!(long.matches(&"worker-1.corp".parse().unwrap()));
        for pattern in [r"\w+", r"[^\w]", r"[^\d.]+-\d", r"[\w--\d]+", r"[\\w]", r"[\\\d]", r"\pL+"]
        {
            let unicode = Regex::new(&format!("(?i)^(?:{pattern})$")).unwrap();
            let ours: NodePattern = pattern.parse().unwrap();
            for name in ["a", "w", "d", "7", "db-1", "db1", "a.b"] {
                let matches = ours.matches(&name.parse().unwrap());
                assert_eq!(matches, unicode.is_match(name), "{pattern} on {name}");
            }
        }
    }
}

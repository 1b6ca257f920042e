//! The patterns and templates of a rule. Their errors complete the sentence `"<value>" ...`.

use std::fmt;
use std::str::FromStr;

use node_approver_types::name::{DnsName, NodeName};
use node_approver_types::text::escaped;
use regex::{Regex, RegexBuilder};

/// A regular expression for a node's whole name, in any case.
#[derive(Debug, Clone)]
pub struct NodePattern(Regex);

impl NodePattern {
    pub fn matches(&self, node: &NodeName) -> bool {
        self.0.is_match(node.as_str())
    }

    /// For a rule's `dns_pattern`.
    pub fn into_regex(self) -> Regex {
        self.0
    }
}

impl FromStr for NodePattern {
    type Err = regex::Error;

    fn from_str(pattern: &str) -> Result<Self, regex::Error> {
        // The syntax is checked before the anchors are added, since `a)|(b` would escape them.
        if let Err(error @ regex::Error::Syntax(_)) =
            RegexBuilder::new(pattern).size_limit(0).build()
        {
            return Err(error);
        }
        // Names are ASCII, and each repetition of Unicode's `\w` takes some 50 kB.
        let ascii = |part: &str| part.replace(r"\w", "[[:word:]]").replace(r"\d", "[[:digit:]]");
        let pattern = pattern.split(r"\\").map(ascii).collect::<Vec<_>>().join(r"\\");
        RegexBuilder::new(&format!("^(?:{pattern})$")).case_insensitive(true).build().map(Self)
    }
}

/// A DNS name in which `{node}` stands for the node's name and `{short}` for its first label. The
/// label `*` stands for any one label, and a final `**` for one or more.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NameTemplate(String);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TemplateError {
    #[error("has a placeholder other than {{node}} and {{short}}")]
    UnknownPlaceholder,
    #[error("has a misplaced star: * must be a whole label, and ** the last one")]
    MisplacedStar,
    #[error("is not a DNS name")]
    NotAName,
}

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
    type Err = TemplateError;

    fn from_str(text: &str) -> Result<Self, TemplateError> {
        let template = Self(text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase());
        let sample = template.expand("n");
        if sample.contains(['{', '}']) {
            return Err(TemplateError::UnknownPlaceholder);
        }
        let sample = sample.strip_suffix(".**").unwrap_or(&sample);
        let labels: Vec<&str> = sample.split('.').map(|l| if l == "*" { "n" } else { l }).collect();
        let sample = labels.join(".");
        if sample.contains('*') {
            return Err(TemplateError::MisplacedStar);
        }
        if sample.ends_with('.') || sample.parse::<DnsName>().is_err() {
            return Err(TemplateError::NotAName);
        }
        Ok(template)
    }
}

impl fmt::Display for NameTemplate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub(super) fn template(text: &str) -> Result<NameTemplate, String> {
    text.parse().map_err(|problem| format!("{problem}; write it like '{{node}}.corp.example'"))
}

pub(super) fn pattern(text: &str) -> Result<NodePattern, String> {
    if text.starts_with('*') || text.ends_with("-*") {
        let meant = escaped(&text.replace('.', r"\.").replace('*', ".*"));
        return Err(format!("is a shell pattern, not a regular expression; write '{meant}'"));
    }
    if text.contains(", ") {
        return Err("can match no name; separate alternatives with |".to_owned());
    }
    text.parse().map_err(|error| regex_problem(&error))
}

/// Completes the sentence `"<pattern>" ...`, without the drawing that the error comes with.
pub fn regex_problem(error: &regex::Error) -> String {
    let text = error.to_string();
    let cause = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
    format!("is not a regular expression: {}", escaped(cause))
}

#[cfg(test)]
mod tests {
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

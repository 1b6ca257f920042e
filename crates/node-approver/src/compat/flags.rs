//! Flags as Go programs take them. clap has no long flags with one dash, nor Go's booleans.

use std::fmt::Write;
use std::ops::RangeInclusive;
use std::time::Duration;

use node_approver_types::duration;
use node_approver_types::text::quoted;

use self::UsageError::{Invalid, Print};
use crate::config::closest;

/// Why a command line or an environment starts no approver.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum UsageError {
    #[error("{0}")]
    Invalid(String),
    /// `--help` or `--version`: print this and succeed.
    #[error("it only prints help")]
    Print(String),
}

/// Looks up an environment variable.
pub(super) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub(super) struct Flag {
    name: &'static str,
    default: &'static str,
    /// Empty for a flag that is accepted and has no effect.
    help: &'static str,
}

/// A flag whose default is `true` or `false` is a switch: it never takes the next argument.
pub(super) const fn flag(name: &'static str, default: &'static str, help: &'static str) -> Flag {
    Flag { name, default, help }
}

impl Flag {
    fn variable(&self) -> String {
        self.name.to_ascii_uppercase().replace('-', "_")
    }

    fn is_switch(&self) -> bool {
        matches!(self.default, "true" | "false")
    }
}

pub(super) struct Program {
    pub name: &'static str,
    pub summary: &'static str,
    pub flags: &'static [Flag],
}

impl Program {
    pub(super) fn parse(&self, arguments: &[String]) -> Result<Flags, UsageError> {
        let mut given = Vec::new();
        let mut arguments = arguments.iter().filter(|argument| !matches!(&***argument, "" | "--"));
        while let Some(argument) = arguments.next() {
            let (name, value) = split(argument)?;
            match name {
                "h" | "help" => return Err(Print(self.help())),
                "version" => return Err(Print(self.version())),
                _ => {}
            }
            let flag = self.find(name)?;
            let value = value
                .or_else(|| flag.is_switch().then_some("true"))
                .or_else(|| arguments.next().map(String::as_str))
                .ok_or_else(|| Invalid(format!("--{name} needs a value")))?;
            let spelling = format!("--{name}");
            given.push(Given { flag: flag.name, spelling, value: value.into() });
        }
        Ok(Flags { known: self.flags, given })
    }

    /// Whether the variable stands for one of the flags.
    pub(super) fn reads(&self, variable: &str) -> bool {
        self.flags.iter().any(|flag| flag.variable() == variable)
    }

    fn find(&self, name: &str) -> Result<&'static Flag, UsageError> {
        self.flags.iter().find(|flag| flag.name == name).ok_or_else(|| {
            let advice = match closest(name, self.flags.iter().map(|flag| flag.name)) {
                Some(flag) => format!("did you mean --{flag}?"),
                None => format!("see {} --help", self.name),
            };
            Invalid(format!("unknown flag {}; {advice}", quoted(name)))
        })
    }

    fn version(&self) -> String {
        format!("node-approver {} as {}\n", env!("CARGO_PKG_VERSION"), self.name)
    }

    fn help(&self) -> String {
        let mut text = format!("{}\n\nUsage: {} [FLAGS]\n\nFlags:\n", self.summary, self.name);
        let (inert, useful): (Vec<_>, Vec<_>) = self.flags.iter().partition(|f| f.help.is_empty());
        for Flag { name, default, help } in useful {
            let default = if default.is_empty() { "VALUE" } else { default };
            let _ = writeln!(text, "  --{name}={default}\n        {help}");
        }
        text.push_str("\nAccepted, with no effect:\n");
        for flag in inert {
            let _ = writeln!(text, "  --{}", flag.name);
        }
        text
    }
}

/// An argument's name, and the value attached to it.
fn split(argument: &str) -> Result<(&str, Option<&str>), UsageError> {
    let Some(bare) = argument.strip_prefix("--").or_else(|| argument.strip_prefix('-')) else {
        let argument = quoted(argument);
        return Err(Invalid(format!(
            "unexpected argument {argument}; attach a value to its flag, as in --flag=false"
        )));
    };
    Ok(match (bare.split_once('='), bare.strip_prefix('v')) {
        (Some((name, value)), _) => (name, Some(value)),
        (None, Some(level)) if level.parse::<u32>().is_ok() => ("v", Some(level)),
        (None, _) => (bare, None),
    })
}

struct Given {
    flag: &'static str,
    /// The flag or the variable, for errors.
    spelling: String,
    value: String,
}

pub(super) struct Flags {
    known: &'static [Flag],
    given: Vec<Given>,
}

impl Flags {
    /// Takes `SOME_FLAG` for each `--some-flag` that is not given. Empty variables count as unset.
    pub(super) fn fill_from(&mut self, environment: Environment) {
        // KUBECONFIG may be a list of files, which the client reads by itself.
        for flag in self.known.iter().filter(|flag| flag.name != "kubeconfig") {
            let variable = flag.variable();
            if let Some(value) = environment(&variable).filter(|value| !value.is_empty()) {
                self.given.insert(0, Given { flag: flag.name, spelling: variable, value });
            }
        }
    }

    /// Every value given for a flag that may be repeated.
    pub(super) fn all(&self, name: &'static str) -> impl Iterator<Item = &str> {
        self.given.iter().filter(move |given| given.flag == name).map(|given| &*given.value)
    }

    /// Reads the last value given, else the default, with a function whose error completes the
    /// sentence `"<value>" ...`.
    pub(super) fn parse<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T, UsageError> {
        let given = self.given.iter().rfind(|given| given.flag == name);
        let default = self.known.iter().find(|flag| flag.name == name).map_or("", |f| f.default);
        let (spelling, value) = given.map_or((name, default), |g| (&g.spelling, &g.value));
        parse(value).map_err(|problem| Invalid(format!("{spelling}: {} {problem}", quoted(value))))
    }

    /// `None` if it is empty.
    pub(super) fn text(&self, name: &str) -> Option<String> {
        self.parse(name, |text| Ok(text.to_owned())).ok().filter(|text| !text.is_empty())
    }

    pub(super) fn switch(&self, name: &str) -> Result<bool, UsageError> {
        self.parse(name, |text| match text {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
            "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
            _ => Err("is not a boolean; use true or false".to_owned()),
        })
    }

    pub(super) fn number(&self, name: &str, range: RangeInclusive<i32>) -> Result<i32, UsageError> {
        self.parse(name, |text| {
            text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
                format!("is not a whole number from {} to {}", range.start(), range.end())
            })
        })
    }

    pub(super) fn duration(&self, name: &str) -> Result<Duration, UsageError> {
        self.parse(name, |text| {
            duration::unsigned(text)
                .ok_or_else(|| "is not a duration; write it like 26s or 1m30s".into())
        })
    }
}

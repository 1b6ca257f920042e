//! The command lines of the programs that node-approver can stand in for, and what they come to.
//!
//! Each is translated into process options and a configuration in our own format. Nothing past
//! this module knows under which name the program was started. The flags are read here as
//! Go reads them, since clap has no long flags with one dash, nor Go's booleans.

mod go_regex;
pub mod kubelet_csr_approver;
pub mod machine_approver;

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures::stream::{self, StreamExt};
use node_approver_types::{closest, quoted, unsigned_duration};
use serde_json::Value;

use crate::config::{Loaded, Reloads};
use crate::run::ProcessOptions;

pub struct Translation {
    pub options: ProcessOptions,
    pub log_level: tracing::Level,
    pub config: Loaded,
    pub reloads: Reloads,
}

/// A configuration that comes from flags alone, and so never changes.
fn fixed(text: &str) -> Result<(Loaded, Reloads)> {
    Ok((Loaded::parse(text.as_bytes(), "the translated flags")?, stream::pending().boxed()))
}

/// The document as YAML, under a comment that says where it comes from.
pub(crate) fn configuration_text(program: &str, document: &Value) -> String {
    // JSON is YAML too.
    let body = serde_saphyr::to_string(document).unwrap_or_else(|_| document.to_string());
    format!("# Translated from the flags of {program}.\n{body}")
}

/// Ends parsing at `--help` or `--version`: print this and succeed.
#[derive(Debug, thiserror::Error)]
#[error("it only prints help")]
pub struct Help(pub String);

/// Looks up an environment variable. An empty one counts as unset.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub struct Program {
    pub name: &'static str,
    pub summary: &'static str,
    /// Each flag's name, default and help. One whose default is `true` or `false` is a switch, and
    /// never takes the next argument.
    pub flags: &'static [(&'static str, &'static str, &'static str)],
    /// Those that are accepted and have no effect, each as `name=default`.
    pub inert: &'static str,
}

impl Program {
    fn defaults(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let inert = self.inert.split(' ').filter_map(|flag| flag.split_once('='));
        self.flags.iter().map(|(name, default, _)| (*name, *default)).chain(inert)
    }

    /// Each flag, and its environment variable: `SOME_FLAG` for `--some-flag`.
    pub fn variables(&self) -> impl Iterator<Item = (&'static str, String)> {
        self.defaults().map(|(name, _)| (name, name.to_ascii_uppercase().replace('-', "_")))
    }

    /// `arguments` does not include the program's name. They outrank the variables.
    pub fn parse(&'static self, arguments: &[String], variables: Environment) -> Result<Flags> {
        // KUBECONFIG may be a list of files, which the client reads by itself.
        let mut given = Vec::from_iter(self.variables().filter_map(|(flag, spelling)| {
            let value = variables(&spelling).filter(|it| !it.is_empty() && flag != "kubeconfig")?;
            Some(Given { flag, spelling, value })
        }));
        let mut arguments = arguments.iter().filter(|argument| !matches!(&***argument, "" | "--"));
        while let Some(argument) = arguments.next() {
            let (name, value) = split(argument)?;
            let (flag, default) = self.find(name)?;
            let value = value.or(matches!(default, "true" | "false").then_some("true"));
            let value = value.or_else(|| arguments.next().map(String::as_str));
            let value = value.context(format!("--{name} needs a value"))?.into();
            given.push(Given { flag, spelling: format!("--{name}"), value });
        }
        Ok(Flags { program: self, given })
    }

    fn find(&self, name: &str) -> Result<(&'static str, &'static str)> {
        let (program, version) = (self.name, env!("CARGO_PKG_VERSION"));
        let alike = closest(name, self.defaults().map(|it| it.0));
        match (self.defaults().find(|it| it.0 == name), name, alike) {
            (Some(flag), ..) => Ok(flag),
            (_, "h" | "help", _) => bail!(Help(self.help())),
            (_, "version", _) => bail!(Help(format!("node-approver {version} as {program}\n"))),
            (.., Some(alike)) => bail!("unknown flag {}; did you mean --{alike}?", quoted(name)),
            (.., None) => bail!("unknown flag {}; see {program} --help", quoted(name)),
        }
    }

    fn help(&self) -> String {
        let mut text = format!("{}\n\nUsage: {} [FLAGS]\n\nFlags:\n", self.summary, self.name);
        for (name, default, help) in self.flags {
            let default = if default.is_empty() { "VALUE" } else { default };
            text += &format!("  --{name}={default}\n        {help}\n");
        }
        let inert = self.defaults().skip(self.flags.len()).map(|it| format!("  --{}\n", it.0));
        format!("{text}\nAccepted, with no effect:\n{}", String::from_iter(inert))
    }
}

/// An argument's name, and the value attached to it.
fn split(argument: &str) -> Result<(&str, Option<&str>)> {
    let Some(bare) = argument.strip_prefix("--").or_else(|| argument.strip_prefix('-')) else {
        let argument = quoted(argument);
        bail!("unexpected argument {argument}; attach a value to its flag, as in --flag=false");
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

pub struct Flags {
    program: &'static Program,
    given: Vec<Given>,
}

impl Flags {
    /// The items given for a flag that takes a list with commas, and may be repeated.
    pub fn list(&self, name: &str) -> impl Iterator<Item = String> {
        let given = self.given.iter().filter(move |given| given.flag == name);
        given.flat_map(|given| given.value.split(',')).map(|item| item.trim().to_owned())
    }

    /// Reads the last value given, else the default, with a function whose error completes the
    /// sentence `"<value>" ...`.
    pub fn get<T, E: Display>(&self, name: &str, read: impl Fn(&str) -> Result<T, E>) -> Result<T> {
        let given = self.given.iter().rfind(|given| given.flag == name);
        let default = self.program.defaults().find(|it| it.0 == name).unwrap_or_default();
        let (spelling, value) = given.map_or(default, |it| (&it.spelling, &it.value));
        read(value).map_err(|problem| anyhow!("{spelling}: {} {problem}", quoted(value)))
    }

    /// Of a flag without a default. `None` if it is empty.
    pub fn text(&self, name: &str) -> Option<String> {
        let given = self.given.iter().rfind(|given| given.flag == name);
        given.map(|it| it.value.clone()).filter(|value| !value.is_empty())
    }

    pub fn switch(&self, name: &str) -> Result<bool> {
        self.get(name, |text| match text {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
            "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
            _ => Err("is not a boolean; use true or false"),
        })
    }

    pub fn number(&self, name: &str, range: RangeInclusive<i32>) -> Result<i32> {
        let problem = format!("is not a whole number from {} to {}", range.start(), range.end());
        self.get(name, |text| text.parse().ok().filter(|it| range.contains(it)).ok_or(&problem))
    }

    pub fn duration(&self, name: &str) -> Result<Duration> {
        let problem = "is not a duration; write it like 26s or 1m30s";
        self.get(name, |text| unsigned_duration(text).ok_or(problem))
    }
}

//! The progress of nodes: redrawn in place on a terminal, else a line for each change.

use std::collections::HashMap;

use anyhow::Result;
use node_approver_explain::{Chain, Link, Remedy, State};
use node_approver_program::terminal;
use node_approver_types::{NodeName, count};
use serde_json::{Value, json};

use super::{BAD, Format, GOOD, PLAIN, Page, json};

const STUCK_SHOWN: usize = 20;
const UNSEEN: &str =
    "Run this where the node can be reached, or with the right to get nodes/proxy.";
const CHECKING: &str = "is being checked";

pub struct Progress {
    pub format: Format,
    /// The lines at the foot of the terminal, which are redrawn.
    board: String,
    /// What was last printed of each node, if nothing is redrawn.
    printed: HashMap<NodeName, String>,
}

impl Progress {
    pub fn new(format: Format) -> Self {
        Self { format, board: String::new(), printed: HashMap::new() }
    }

    /// Prints a line that is not redrawn.
    pub fn event(&mut self, line: &str) -> Result<()> {
        let mut page = Page::new();
        page.say(0, PLAIN, line);
        self.show(page)
    }

    pub fn show(&mut self, page: Page) -> Result<()> {
        self.clear()?;
        if self.format == Format::Text {
            return page.print();
        }
        page.text.lines().for_each(terminal::note);
        Ok(())
    }

    /// `wanted` is how many nodes must work in the end.
    pub fn update(&mut self, chains: &[Chain], wanted: usize) -> Result<()> {
        if self.format == Format::Text && terminal::is_interactive() {
            return self.redraw(chains, wanted);
        }
        for chain in chains {
            // A message may have an age in it, which is no change.
            let (node, stage) = (&chain.node, stage(chain));
            let gist = stage.replace(|it: char| it.is_ascii_digit() || "hms".contains(it), "");
            if stage != CHECKING && self.printed.insert(node.clone(), gist.clone()) != Some(gist) {
                self.event(&format!("{node}: {stage}"))?;
            }
        }
        Ok(())
    }

    pub fn clear(&mut self) -> Result<()> {
        match std::mem::take(&mut self.board).lines().count() {
            0 => Ok(()),
            lines => terminal::erase_lines(lines),
        }
    }

    /// Says how it ended: that the nodes serve, or which is stuck where and why.
    pub fn conclude(&mut self, chains: &[Chain], wanted: usize, ending: &str) -> Result<()> {
        let remedy = |chain: &Chain| match &chain.obstacle {
            Some(it) => it.remedy.clone(),
            None => Remedy::of((!chain.works()).then_some(UNSEEN)),
        };
        if self.format == Format::Json {
            let nodes = chains.iter().map(|it| {
                json!({
                    "node": it.node,
                    "serving": it.works(),
                    "link": json::link(it.obstacle.as_ref()),
                    "message": stage(it),
                    "remedy": remedy(it).to_string(),
                })
            });
            return terminal::print_json(&json!({"nodes": Value::from_iter(nodes)}));
        }
        let (mut page, working) = (Page::new(), working(chains));
        if working >= wanted {
            page.say(0, GOOD.bold(), &format!("{} serving.", count(working, "node")));
            return self.show(page);
        }
        let wanted = count(wanted, "node");
        page.heading(BAD, &format!("{ending}, with {working} of {wanted} serving."));
        for chain in chains.iter().filter(|it| !it.works()).take(STUCK_SHOWN) {
            page.item(2, PLAIN, "- ", &format!("{}: {}", chain.node, stage(chain)));
            page.steps(4, &remedy(chain).0);
        }
        page.count_rest(chains.len() - working, STUCK_SHOWN);
        self.show(page)
    }

    fn redraw(&mut self, chains: &[Chain], wanted: usize) -> Result<()> {
        let heading = format!("{} of {} serving", working(chains), count(wanted, "node"));
        let waiting = chains.iter().filter(|it| !it.works()).take(10);
        let rows = waiting.map(|it| format!("  {}: {}", it.node, stage(it)));
        // A row that wrapped would throw off the count of lines to erase.
        let width = terminal::width().unwrap_or(80).saturating_sub(1);
        let lines = [heading].into_iter().chain(rows);
        let board = String::from_iter(lines.map(|it| format!("{it:.width$}\n")));
        if board != self.board {
            self.clear()?;
            terminal::print(&board)?;
            self.board = board;
        }
        Ok(())
    }
}

pub fn working(chains: &[Chain]) -> usize {
    chains.iter().filter(|it| it.works()).count()
}

/// Where the node stands, as a phrase after its name.
fn stage(chain: &Chain) -> String {
    let Some(it) = &chain.obstacle else {
        return match chain.state(Link::Trusted) {
            _ if chain.works() => "serves".to_owned(),
            State::Unknown(why) if !why.is_empty() => format!("cannot be checked: {why}"),
            _ => CHECKING.to_owned(),
        };
    };
    let (text, kind) = (it.text(), if it.link < Some(Link::Node) { "client" } else { "serving" });
    let text = text.strip_prefix("it ").unwrap_or(&text);
    match it.reason {
        Some(reason) => format!("{kind} request waits ({reason}): {text}"),
        None if it.is_break && !it.is_the_clusters() => format!("{text} ({})", it.code),
        None => text.to_owned(),
    }
}

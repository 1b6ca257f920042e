//! The progress of nodes: redrawn in place on a terminal, else a line for each change.

use std::collections::BTreeMap;

use anyhow::Result;
use node_approver_explain::diagnose::Stage;
use node_approver_program::terminal;
use node_approver_types::name::NodeName;
use node_approver_types::text::count;
use serde_json::{Value, json};

use super::{BAD, Format, GOOD, PLAIN, Page, STRONG, json};

const LIVE_ROWS: usize = 10;
const STUCK_SHOWN: usize = 20;

pub type Stages = BTreeMap<NodeName, Stage>;

pub struct Progress {
    format: Format,
    is_live: bool,
    /// The lines at the foot of the terminal, which are redrawn.
    board: String,
    /// The stage last printed for each node, if nothing is redrawn.
    printed: Stages,
}

impl Progress {
    pub fn new(format: Format) -> Self {
        let is_live = format == Format::Text && terminal::is_interactive();
        Self { format, is_live, board: String::new(), printed: BTreeMap::new() }
    }

    /// Prints a line that is not redrawn.
    pub fn event(&mut self, line: &str) -> Result<()> {
        let mut page = Page::new(terminal::width());
        page.say(0, PLAIN, line);
        self.show(page)
    }

    pub fn show(&mut self, page: Page) -> Result<()> {
        self.clear()?;
        match self.format {
            Format::Text => terminal::print(&page.finish()),
            Format::Json => {
                page.finish().lines().for_each(terminal::note);
                Ok(())
            }
        }
    }

    /// `wanted` is how many nodes must serve in the end.
    pub fn update(&mut self, stages: &Stages, wanted: usize) -> Result<()> {
        if self.is_live {
            return self.redraw(stages, wanted);
        }
        for (node, stage) in stages {
            if *stage != Stage::Checking && self.printed.get(node) != Some(stage) {
                self.printed.insert(node.clone(), stage.clone());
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
    pub fn conclude(
        &mut self,
        stages: &Stages,
        wanted: usize,
        ending: &str,
        remedy: impl Fn(&NodeName, &Stage) -> String,
    ) -> Result<()> {
        self.clear()?;
        if self.format == Format::Json {
            let nodes =
                stages.iter().map(|(node, stage)| json::stage(node, stage, &remedy(node, stage)));
            return terminal::print_json(&json!({"nodes": Value::from_iter(nodes)}));
        }
        let mut page = Page::new(terminal::width());
        let serving = serving(stages);
        if serving >= wanted {
            page.say(0, GOOD.bold(), &format!("{} serving.", count(serving, "node")));
            return self.show(page);
        }
        page.heading(
            BAD,
            &format!("{ending}, with {serving} of {} serving.", count(wanted, "node")),
        );
        for (node, stage) in waiting(stages).take(STUCK_SHOWN) {
            page.item(2, PLAIN, "- ", &format!("{node}: {stage}"));
            page.item(4, STRONG, "fix: ", &remedy(node, stage));
        }
        page.count_rest(stages.len() - serving, STUCK_SHOWN);
        self.show(page)
    }

    fn redraw(&mut self, stages: &Stages, wanted: usize) -> Result<()> {
        let heading = format!("{} of {} serving", serving(stages), count(wanted, "node"));
        let rows =
            waiting(stages).take(LIVE_ROWS).map(|(node, stage)| format!("  {node}: {stage}"));
        // A row that wrapped would throw off the count of lines to erase.
        let width = terminal::width().unwrap_or(80).saturating_sub(1);
        let board: String =
            std::iter::once(heading).chain(rows).map(|row| format!("{row:.width$}\n")).collect();
        if board != self.board {
            self.clear()?;
            terminal::print(&board)?;
            self.board = board;
        }
        Ok(())
    }
}

pub fn serving(stages: &Stages) -> usize {
    stages.len() - waiting(stages).count()
}

fn waiting(stages: &Stages) -> impl Iterator<Item = (&NodeName, &Stage)> {
    stages.iter().filter(|(_, stage)| **stage != Stage::Serving)
}

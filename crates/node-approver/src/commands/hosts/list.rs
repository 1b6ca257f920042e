//! `hosts list`: the DeclaredHosts, and the file's hosts beside them.

use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use node_approver_core::model::{Host, JoinUntil};
use node_approver_program::terminal;
use node_approver_types::text::{list, time};
use serde_json::{Value, json};

use crate::commands::admin::Admin;
use crate::commands::quarantine;
use crate::render::{Format, PLAIN, Page};

pub async fn run(admin: &Admin, known: &[Arc<Host>], output: Format) -> Result<()> {
    let (quarantines, now) = (quarantine::in_force(admin).await?, Timestamp::now());
    let mut table = Vec::new();
    let mut hosts = Vec::new();
    for host in known {
        let Host { enrolment, declaration, .. } = &**host;
        let open_until = match host.join_until {
            JoinUntil::At(ref window) if now < window.end => time(window.end),
            _ => String::new(),
        };
        let joined =
            declaration.as_ref().and_then(|it| it.status.joined_at).map(time).unwrap_or_default();
        let state = match () {
            () if quarantines.iter().any(|it| it.node.as_str() == &*host.name) => "quarantined",
            () if host.is_undecodable() => "unreadable",
            () if !open_until.is_empty() => "open",
            () if !joined.is_empty() => "joined",
            () => "shut",
        };
        let proofs = enrolment.iter().filter(|_| !host.is_undecodable()).flat_map(|it| {
            [it.requester.as_ref().map(|_| "requester"), (it.keys != Ok(vec![])).then_some("key")]
        });
        let proofs: Vec<_> = proofs.flatten().collect();
        let from = if declaration.is_some() || host.is_undecodable() { "object" } else { "file" };
        let addresses = host.addresses.get(1..).unwrap_or_default();
        hosts.push(json!({
            "name": host.name, "state": state, "openUntil": open_until, "joined": joined,
            "proofs": proofs, "from": from, "addresses": addresses,
        }));
        let cells = [
            &*host.name,
            state,
            &open_until,
            &joined,
            &proofs.join(","),
            from,
            &list(addresses, usize::MAX),
        ];
        table.push(cells.map(|cell| if cell.is_empty() { "-" } else { cell }.to_owned()));
    }
    if output == Format::Json {
        return terminal::print_json(&json!({"hosts": Value::from(hosts)}));
    }
    let mut page = Page::new(None);
    let headings = ["NAME", "STATE", "OPEN UNTIL", "JOINED", "PROOF", "FROM", "ADDRESSES"];
    page.table(headings, table.into_iter().map(|row| (PLAIN, row)));
    terminal::print(&page.finish())
}

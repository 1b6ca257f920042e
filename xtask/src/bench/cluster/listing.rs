//! The baseline for start-up: the same lists, fetched and thrown away.

use std::time::{Duration, Instant};

use anyhow::Result;
use node_approver_core::record;
use node_approver_sandbox::{Api, Cluster, resource};

use super::stage::{Stage, in_parallel};

const PAGE: &str = "limit=500";
/// A list's own metadata is within this many bytes of its start or, for custom resources, its end.
const MARGIN: usize = 1024;

/// Side by side, in pages of JSON, as the approver fetches them.
pub fn bare_time(stage: &Stage) -> Result<Duration> {
    let start = Instant::now();
    in_parallel(&lists(), |list| fetch(&stage.as_approver, list))?;
    Ok(start.elapsed())
}

/// The Nodes, the Machines and the records, one list after another.
pub fn single_times(stage: &Stage) -> Result<Vec<Duration>> {
    let time = |list: &String| {
        let start = Instant::now();
        fetch(&stage.as_approver, list).map(|()| start.elapsed())
    };
    lists().iter().take(3).map(time).collect()
}

fn lists() -> [String; 4] {
    let machines = resource::Resource { namespace: None, ..resource::OPENSHIFT_MACHINES };
    let maps = resource::CONFIG_MAPS.within(Cluster::NAMESPACE);
    [
        format!("{}?{PAGE}", resource::NODES.path()),
        format!("{}?{PAGE}", machines.path()),
        format!("{}?{PAGE}&labelSelector={}%3Dtrue", maps.path(), record::LABEL),
        format!("{}?{PAGE}", resource::CSRS.path()),
    ]
}

fn fetch(api: &Api, list: &str) -> Result<()> {
    let mut page = api.get_raw(list)?;
    while let Some(token) = continue_token(&page) {
        page = api.get_raw(&format!("{list}&continue={token}"))?;
    }
    Ok(())
}

/// Found without parsing the page, which would count against the baseline.
fn continue_token(page: &[u8]) -> Option<String> {
    [page.chunks(MARGIN).next()?, page.rchunks(MARGIN).next()?].into_iter().find_map(|margin| {
        let text = String::from_utf8_lossy(margin);
        let (token, _) = text.split_once(r#""continue":""#)?.1.split_once('"')?;
        (!token.is_empty()).then(|| token.to_owned())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_token_is_found_before_or_after_the_items() {
        let items = format!(r#""items":[{}0]"#, "0,".repeat(MARGIN * 2));
        let token = |page: String| continue_token(page.as_bytes());
        assert_eq!(token(format!(r#"{{"metadata":{{"continue":"a"}},{items}}}"#)).unwrap(), "a");
        assert_eq!(token(format!(r#"{{{items},"metadata":{{"continue":"b"}}}}"#)).unwrap(), "b");
        assert_eq!(token(format!(r#"{{{items},"metadata":{{"continue":""}}}}"#)), None);
    }
}

//! The configuration of a static pod or a unit that stands in for the chart's pods. Neither can
//! mount a ConfigMap, so it is read through the API.

use futures::{StreamExt, future};
use node_approver_api::{Api, Resource, Watcher};
use serde_json::Value;

use crate::config::{Loaded, Reloads, unreadable};

/// Waits for a valid configuration, since the defaults could admit whom that one would not.
pub(super) async fn follow(api: Api, namespace: &str, name: &str) -> (Loaded, Reloads) {
    let named = Resource::CONFIG_MAPS.collection(Some(namespace)).named(name);
    let (origin, mut last) = (format!("ConfigMap {name}"), None);
    let readings = Watcher::new(api, named).follow(text_of).filter_map(move |reading| {
        let is_outage = last.is_some() && reading.as_ref().is_err_and(|it| it.is_transient());
        let text = reading.map_err(|error| error.to_string());
        let text = text.and_then(|text| text.ok_or("there is no such object".into()));
        let is_news = !is_outage && last.replace(text.clone()).as_ref() != Some(&text);
        let load =
            || Loaded::parse(text.map_err(|it| unreadable(&origin, it))?.as_bytes(), &origin);
        future::ready(is_news.then(load))
    });
    let mut readings = readings.boxed();
    loop {
        match readings.next().await {
            Some(Ok(config)) => return (config, readings),
            Some(Err(error)) => tracing::warn!("waiting for the release's configuration: {error}"),
            None => std::future::pending().await,
        }
    }
}

fn text_of(config_map: &[u8]) -> String {
    let object: Value = serde_json::from_slice(config_map).unwrap_or_default();
    object.pointer("/data/config.yaml").and_then(Value::as_str).unwrap_or_default().to_owned()
}

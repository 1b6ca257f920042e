//! The configuration of a static pod or a unit that stands in for the chart's pods. Neither can
//! mount a ConfigMap, so it is read through the API.

use std::io::ErrorKind;
use std::time::Duration;

use futures::{StreamExt, stream};
use node_approver_api::{Api, ApiError, DEADLINE, Resource};
use serde_json::Value;

use super::process::Reloads;
use crate::config::{ConfigError, Loaded};

const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// Waits for a valid configuration, since the defaults could admit whom that one would not.
pub(super) async fn follow(api: Api, namespace: &str, name: &str) -> (Loaded, Reloads) {
    let (path, origin) =
        (Resource::CONFIG_MAPS.object(Some(namespace), name), format!("ConfigMap {name}"));
    let mut readings =
        stream::unfold((api, path, origin, None), async |(api, path, origin, last)| {
            loop {
                tokio::time::sleep(if last.is_some() { POLL_INTERVAL } else { Duration::ZERO })
                    .await;
                let text = match read(&api, &path).await {
                    Err(error) if error.is_transient() && last.is_some() => continue,
                    text => text.map_err(|error| error.to_string()),
                };
                if last.as_ref() != Some(&text) {
                    let reading = match text.clone() {
                        Ok(text) => Loaded::parse(text.as_bytes(), &origin),
                        Err(cause) => Err(ConfigError::Unreadable {
                            origin: (&origin).into(),
                            kind: ErrorKind::Other,
                            cause,
                        }),
                    };
                    return Some((reading, (api, path, origin, Some(text))));
                }
            }
        })
        .boxed();
    loop {
        match readings.next().await {
            Some(Ok(config)) => return (config, readings),
            Some(Err(error)) => tracing::warn!("waiting for the release's configuration: {error}"),
            None => std::future::pending().await,
        }
    }
}

async fn read(api: &Api, path: &str) -> Result<String, ApiError> {
    let object: Value = api.parse(&api.get(path, DEADLINE).await?)?;
    Ok(object.pointer("/data/config.yaml").and_then(Value::as_str).unwrap_or_default().to_owned())
}

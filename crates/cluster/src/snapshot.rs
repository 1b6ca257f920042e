//! One reading of the cluster, judged as the controller would judge it.

use std::time::Duration;

use jiff::Timestamp;
use node_approver_core::engine::Engine;
use node_approver_core::facts::Condition;
use node_approver_core::model::{Csr, Source};

use crate::api::{Api, ApiError, Resource};
use crate::lookups::Lookups;
use crate::objects;
use crate::sources::{Reader, Sources};

/// An answer can lead to another question, but not for long.
const LOOKUP_ROUNDS: usize = 3;
const DEADLINE: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
#[error("cannot list {unread}: {cause}")]
pub struct Unreadable {
    unread: Source,
    cause: String,
}

/// Lists every source once into `engine`, makes the look-ups that its verdicts want, and decides
/// all as of `now`. Fails only for requests and Nodes; other gaps show in the sources' states.
pub async fn take(
    api: Api,
    namespace: &str,
    engine: &mut Engine,
    now: Timestamp,
) -> Result<Reader, Unreadable> {
    let mut sources = Sources::list_all_once(api, namespace, engine.configuration());
    while let Some(update) = sources.next().await {
        engine.apply(update, now);
        check_essentials(engine)?;
    }
    let mut lookups = Lookups::under(sources.reader(), engine.configuration());
    for _ in 0..LOOKUP_ROUNDS {
        engine.decide_all(now);
        engine.take_lookups().into_iter().for_each(|lookup| lookups.start(lookup, engine.facts()));
        while let Some(answer) = lookups.next().await {
            engine.answer(answer, now);
        }
    }
    engine.decide_all(now);
    Ok(sources.reader())
}

/// Fails as [`check_essentials`] would, before any watch has started and complained in the log.
pub async fn check_access(api: &Api) -> Result<(), Unreadable> {
    for (unread, resource) in [(Source::Requests, Resource::CSRS), (Source::Nodes, Resource::NODES)]
    {
        let first = api.get(&format!("{}?limit=1", resource.path(None)), DEADLINE).await;
        first.map_err(|error| Unreadable { unread, cause: error.to_string() })?;
    }
    Ok(())
}

/// Fails if the first list of requests or Nodes has failed.
pub fn check_essentials(engine: &Engine) -> Result<(), Unreadable> {
    for unread in Source::ESSENTIAL {
        if let Some(state) = engine.facts().sources().get(&unread)
            && let (false, Condition::Failing(cause)) = (state.listed, &state.condition)
        {
            return Err(Unreadable { unread, cause: cause.clone() });
        }
    }
    Ok(())
}

/// One request, in whatever state and for whichever signer.
pub async fn request(api: &Api, name: &str) -> Result<Option<Csr>, ApiError> {
    crate::sources::read(api, &Resource::CSRS.object(None, name), objects::csr).await
}

//! Reports an open door: no gate, and a binding under which Kubernetes admits any node by itself.

use std::time::Duration;

use node_approver_api::Api;
use node_approver_controller::approvers::auto_approve_bindings;
use node_approver_controller::{Controller, parked};
use node_approver_core::Source;
use node_approver_explain::bypass;
use tokio::sync::watch;
use tokio::time::timeout;

const RECHECK: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, Default, PartialEq)]
struct Situation {
    /// `None` until that is known.
    has_gate: Option<bool>,
    judges_joins: bool,
    may_write: bool,
}

pub(super) struct Door {
    situation: watch::Sender<Situation>,
    /// `None` while the bindings cannot be read.
    pub is_open: watch::Receiver<Option<bool>>,
}

impl Door {
    pub fn start(api: &Api, namespace: String) -> Self {
        let (situation, (publish, is_open)) = (watch::Sender::default(), watch::channel(None));
        api.spawn(follow(api.clone(), namespace, situation.subscribe(), publish));
        Self { situation, is_open }
    }

    pub fn update(&self, controller: &Controller, is_dry_run: bool) {
        let (facts, config) = (controller.engine().facts(), controller.engine().config());
        let known = facts.sources.get(&Source::Gate).filter(|it| !it.is_unknown());
        let now = Situation {
            has_gate: known.map(|_| facts.has_gate()),
            judges_joins: config.client.enabled,
            may_write: controller.is_leading() && !is_dry_run,
        };
        self.situation.send_if_modified(|old| std::mem::replace(old, now) != now);
    }
}

async fn follow(
    api: Api,
    namespace: String,
    mut situation: watch::Receiver<Situation>,
    is_open: watch::Sender<Option<bool>>,
) {
    let (mut had_gate, mut has_failed) = (false, false);
    while !matches!(timeout(RECHECK, situation.changed()).await, Ok(Err(_))) {
        let now = *situation.borrow_and_update();
        let Some(has_gate) = now.has_gate else { continue };
        // No hook runs for a rollback or a `kubectl delete`. Kubernetes retries slowly, so hurry.
        let is_removed = std::mem::replace(&mut had_gate, has_gate) && !has_gate;
        if is_removed
            && now.may_write
            && let Err(error) = parked::deny(&api, &namespace).await
        {
            tracing::warn!("the gate is gone, and parked requests could not be denied: {error}");
        }
        let finding = if has_gate || !now.judges_joins {
            Ok(None)
        } else {
            auto_approve_bindings(&api).await.map(|bindings| bypass(&bindings))
        };
        let was_open = is_open.send_replace(finding.as_ref().ok().map(Option::is_some));
        match finding {
            Ok(Some(it)) if was_open != Some(true) => {
                tracing::warn!("{}. {}", it.message, it.remedy)
            }
            Err(error) if !std::mem::replace(&mut has_failed, true) => {
                tracing::warn!("cannot tell whether Kubernetes admits nodes by itself: {error}")
            }
            _ => {}
        }
    }
}

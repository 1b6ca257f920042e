//! The real engine, driven as the controller drives it. Many states of the model have the same
//! engine, so each of its steps is computed once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use jiff::SignedDuration;
use node_approver_core::{
    Answer, Declaration, Engine, Heartbeat, Lookup, Operator, Outcome, SourceStatus, UnsavedRecord,
    Update, Verdict,
};

use crate::cluster::{Change, Text, Watch};
use crate::fingerprint::{self, Shared, hash};
use crate::objects::{at, parsed};
use crate::state::Clock;

/// Seconds.
pub const LEASE: i64 = 40;

#[derive(Debug, Hash)]
pub enum Input<'a> {
    /// A new process. The sources that it does not watch are absent, but for a forbidden one.
    Start {
        watches: &'a [Watch],
        forbidden: Option<Watch>,
        /// It is `recover`, and a person has said that node `a` is locked out.
        is_recover: bool,
    },
    Changes(&'a Shared<Vec<Change>>),
    Approve(Text),
    SaveRecord,
    /// When node `a` last renewed its Lease, if it has one.
    Lease(Option<i64>, Clock),
    /// The issuer has answered with its keys.
    Keys,
    /// Only time has passed.
    Tidy,
}

#[derive(Clone)]
pub enum Output {
    Approval {
        message: Shared<String>,
        verdict: Arc<Verdict>,
        used_window: Option<Arc<Declaration>>,
    },
    Record {
        unsaved: Arc<UnsavedRecord>,
        text: String,
    },
}

#[derive(Clone)]
pub struct Step {
    pub engine: Shared<Engine>,
    pub output: Option<Output>,
    pub wants_lease: bool,
    pub wants_keys: bool,
}

#[derive(Default)]
pub struct Engines {
    by_fingerprint: Mutex<HashMap<u64, Arc<Engine>>>,
    steps: Mutex<HashMap<u64, Step>>,
}

impl Engines {
    pub fn share(&self, engine: Engine) -> Shared<Engine> {
        let fingerprint = fingerprint::of_engine(&engine);
        let mut known = self.by_fingerprint.lock().unwrap();
        Shared(fingerprint, known.entry(fingerprint).or_insert_with(|| Arc::new(engine)).clone())
    }

    pub fn step(&self, engine: &Shared<Engine>, input: Input, now: i64) -> Step {
        let key = hash(&(engine, &input, now));
        let mut steps = self.steps.lock().unwrap();
        let step = steps.entry(key).or_insert_with(|| {
            let mut engine = Engine::clone(engine);
            let output = take(&mut engine, input, now);
            // Only what has been woken, so that a request that oversleeps is found stuck.
            engine.decide_all(at(now));
            let wanted = engine.take_lookups();
            let wants_lease = wanted.iter().any(|it| matches!(it, Lookup::Heartbeat(_)));
            let wants_keys = wanted.iter().any(|it| matches!(it, Lookup::IssuerKeys(_)));
            Step { engine: self.share(engine), output, wants_lease, wants_keys }
        });
        step.clone()
    }
}

fn take(engine: &mut Engine, input: Input, now: i64) -> Option<Output> {
    match input {
        Input::Start { watches, forbidden, is_recover } => {
            *engine = Engine::start(engine.config().clone(), at(now));
            if is_recover {
                let locked_out = parsed("a");
                engine.set_operator(Operator {
                    is_present: true,
                    locked_out,
                    ..Operator::default()
                });
            }
            for (source, state) in engine.facts().sources.clone() {
                if forbidden.is_some_and(|watch| watch.source() == source) {
                    engine.apply(
                        Update::Status(source, SourceStatus::Skipped("forbidden".into())),
                        at(now),
                    );
                } else if !state.listed && watches.iter().all(|watch| watch.source() != source) {
                    engine.apply(Update::Status(source, SourceStatus::Absent), at(now));
                }
            }
        }
        Input::Changes(changes) => {
            changes.iter().for_each(|it| engine.apply(it.for_core(), at(now)))
        }
        Input::Keys => {
            let issuer = engine.config().issuers[0].clone();
            engine.answer(
                Answer::IssuerKeys { issuer, keys: Ok(crate::issuer::key_set(1)) },
                at(now),
            );
        }
        Input::Tidy => engine.tidy(at(now)),
        Input::Lease(renewed, clock) => {
            let duration = SignedDuration::from_secs(LEASE);
            let lease = Ok(renewed.map(|renewed| Heartbeat {
                renewed: at(renewed + clock.lead),
                stamp: clock.is_stamped.then(|| at(renewed)),
                duration,
            }));
            engine.answer(Answer::Heartbeat { node: "a".parse().unwrap(), lease }, at(now));
        }
        Input::SaveRecord => {
            let unsaved = engine.next_unsaved_record()?;
            let text = unsaved.record.encode();
            return Some(Output::Record { unsaved: unsaved.into(), text });
        }
        Input::Approve(request) => {
            let id = engine.pending.named(request)?.id;
            let approval = engine.approve(id, at(now)).1?;
            let verdict = Arc::new(engine.pending.get(id)?.verdict.clone()?);
            let message =
                node_approver_explain::approval_message(&verdict, &approval.grounds).into();
            let used_window = approval.used_windows.into_iter().next().map(Arc::new);
            return Some(Output::Approval { message, verdict, used_window });
        }
    }
    None
}

pub fn would_approve(engine: &Engine, request: &str) -> bool {
    verdict(engine, request).is_some_and(|verdict| verdict.outcome == Outcome::Approve)
}

pub fn would_deny(engine: &Engine, request: &str) -> bool {
    verdict(engine, request).is_some_and(Verdict::is_urgent_denial)
}

fn verdict<'a>(engine: &'a Engine, request: &str) -> Option<&'a Verdict> {
    engine.pending.named(request)?.verdict.as_ref()
}

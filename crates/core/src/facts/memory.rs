//! Keeps the facts small, and estimates the bytes that they take.
//!
//! A constant stands for what an item takes besides its texts: itself, and its places in tables that
//! are two thirds full. A test compares the sum with what is really allocated.

use std::collections::HashSet;
use std::fmt::Debug;
use std::sync::Arc;

use node_approver_types::{ArcStr, Name};

use super::index::index_keys;
use crate::record::{Record, StoredRecord};
use crate::{Answer, CsrState, Host, JoinUntil, Node, Object, ObjectKey, Update};

/// Keeps each name once. A node's stands some ten times in its Node, its host and its record.
#[derive(Clone, Default)]
pub(super) struct Texts(HashSet<ArcStr>);

impl Texts {
    pub fn share_in(&mut self, key: &mut ObjectKey, mut object: Object) -> Object {
        match &mut object {
            Object::Node(node) => {
                self.share([key, node.name.text_mut(), &mut node.uid]);
                self.share(&mut node.provider_id);
                self.share(node.addresses.iter_mut().filter_map(Name::text_mut));
            }
            Object::Host(host) => {
                let Some(host) = Arc::get_mut(host) else { return object };
                self.share(host.namespace.iter_mut().chain([&mut host.name]));
                self.share(&mut host.provider_id);
                self.share(host.link.as_mut().map(|link| link.text_mut()));
                let names = host.addresses.iter_mut().chain(&mut host.node_names);
                self.share(names.filter_map(Name::text_mut));
            }
            Object::Record(stored) => {
                let Ok(record) = &mut stored.content else { return object };
                self.share([key, record.node.text_mut(), &mut record.node_uid]);
                let names = record.serving.iter_mut().flat_map(|serving| &mut serving.names);
                self.share(names.filter_map(|recorded| recorded.name.text_mut()));
            }
            _ => {}
        }
        object
    }

    pub fn drop_unused(&mut self) {
        self.0.retain(|text| ArcStr::strong_count(text) > Some(1));
        self.0.shrink_to(2 * self.0.len());
    }

    fn share<'a>(&mut self, texts: impl IntoIterator<Item = &'a mut ArcStr>) {
        for text in texts {
            match self.0.get(text) {
                Some(shared) => *text = shared.clone(),
                None => drop(self.0.insert(text.clone())),
            }
        }
    }
}

/// What it would add to an engine that does not have the object yet.
pub(crate) fn of_update(update: &Update) -> usize {
    if let Update::Put(_, key, object) = update { key.len() + of_object(object) } else { 100 }
}

pub(super) fn of_object(object: &Object) -> usize {
    match object {
        Object::Node(node) => of_node(node),
        Object::Host(host) => of_host(host),
        Object::Record(stored) => of_stored(stored),
        Object::Request(csr) => match &csr.state {
            CsrState::Challenged(challenge) => challenge.message().len(),
            // A pending one is counted by itself, and little is kept of any other.
            _ => 200 + csr.username.len(),
        },
        Object::ApiServerNames(names) => of_names(names),
        Object::KubeletCa(bundle) | Object::ClientCa(bundle) => {
            let all = bundle.authorities.iter();
            all.map(|ca| 400 + 3 * ca.der.len() / 2 + of_names(&ca.certificate.names)).sum()
        }
        Object::Quarantine(it) => {
            400 + 100 * it.keys.len() + of_texts(&(&it.node, &it.by, &it.reason, &it.lifted_by))
        }
        other => 60 + of_texts(other) + 40 * index_keys(other).len(),
    }
}

pub(super) fn of_node(Node { uid, provider_id, addresses, .. }: &Node) -> usize {
    160 + of_shared(uid, 0) + provider_id.as_ref().map_or(0, |it| it.len()) + of_names(addresses)
}

pub(super) fn of_host(host: &Host) -> usize {
    let texts = host.namespace.iter().chain(&host.provider_id).chain([&host.name]);
    let enrolment = host.enrolment.as_ref();
    260 + texts.map(|it| of_shared(it, 0)).sum::<usize>()
        + of_names(host.addresses.iter().chain(&host.node_names))
        + enrolment.map_or(0, |it| 60 * it.keys().len() + of_texts(&it.requester) + 60)
        + host.declaration.as_ref().map_or(0, |_| 240)
        + if let JoinUntil::Unreadable(text) = &host.join_until { text.len() } else { 0 }
}

pub(super) fn of_stored(stored: &StoredRecord) -> usize {
    stored.content.as_ref().map_or_else(|error| 260 + of_texts(error), of_record)
}

pub(super) fn of_record(record: &Record) -> usize {
    let names = record.serving.iter().flat_map(|serving| &serving.names);
    let (details, drill) = (record.details.as_ref(), record.drill.as_ref());
    260 + of_shared(&record.node_uid, 0)
        + of_names(names.map(|recorded| &recorded.name))
        + 150 * record.certificates().count()
        + details.map_or(0, |it| 200 + of_texts(&it.instance))
        + drill.map_or(0, |it| 80 + of_texts(&it.report))
}

pub(crate) fn of_answer(answer: &Answer) -> usize {
    match answer {
        Answer::Handshake { certificate: Ok(it), .. } => 600 + of_names(&it.names),
        other => 200 + of_texts(other),
    }
}

pub(crate) fn of_names<'a>(names: impl IntoIterator<Item = &'a Name>) -> usize {
    let of_name = |name: &Name| 40 + name.clone().text_mut().map_or(0, |it| of_shared(it, 1));
    names.into_iter().map(of_name).sum()
}

/// For what is rare and mostly text. No field can be forgotten this way.
fn of_texts(value: &impl Debug) -> usize {
    format!("{value:?}").len()
}

/// One holder's share of a text. [`Texts`] is no holder, nor are the caller's own `copies`.
fn of_shared(text: &ArcStr, copies: usize) -> usize {
    let holders = ArcStr::strong_count(text).unwrap_or_default().saturating_sub(1 + copies);
    (32 + text.len()) / holders.max(1)
}

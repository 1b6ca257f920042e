//! What became of a request and on what grounds, whoever decided it. Nearly all of it comes from
//! the request's status, so every replica reports the same, also after a restart.

use itertools::Itertools;
use jiff::Timestamp;
use node_approver_core::approval::{Grounds, MESSAGE_PREFIX, words};
use node_approver_core::record::Grant;
use node_approver_core::{
    Admission, Csr, CsrState, Engine, Kind, Outcome, Reason, Verdict, Witness, kind_of,
};
use node_approver_types::{
    ArcStr, BACKDATING, Certificate, Fingerprint, KeyId, NODE_USER_PREFIX, Name,
    certificate_blocks, escaped, list, quoted, serial_in,
};

use crate::describe;

/// The signer of users' certificates. One in a node's name works like that kubelet's own.
const USER_SIGNER: &str = "kubernetes.io/kube-apiserver-client";
/// The reason on the Denied condition.
pub const DENIAL_REASON: &str = "NodeCSRDeny";

pub type CertificateId = [u8; 8];

/// The audit log's checkpoint stores these, so they must stay as they are.
pub fn certificate_id(request: &str, serial: &str) -> CertificateId {
    Fingerprint::of(format!("{request} {serial}").as_bytes()).0
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    Approved,
    Denied,
    Issued { serial: String, not_after: Timestamp },
}

#[derive(Debug, Clone, PartialEq, Eq, derive_more::Display)]
pub enum Approver {
    #[display("node-approver")]
    Controller,
    /// Through `recover` or `wait --approve`.
    #[display("user:{_0}")]
    Person(String),
    /// Another program, with the reason that it gave.
    #[display("other{}{_0}", if _0.is_empty() { "" } else { ":" })]
    Other(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AuditEvent {
    pub time: Timestamp,
    pub step: Step,
    pub request: ArcStr,
    pub node: Option<String>,
    pub kind: Kind,
    pub requester: String,
    pub key: Option<KeyId>,
    /// Only our own approvals name witnesses.
    pub names: Vec<(Name, Option<Grant>)>,
    pub proof: Option<String>,
    pub approver: Approver,
    /// The approval's words.
    pub grounds: Option<String>,
    /// Why we denied it, or would not have approved what someone else has.
    pub objection: Option<Reason>,
}

impl AuditEvent {
    /// `None` unless `csr` is approved or denied, and still pending in the engine.
    pub fn decided(engine: &Engine, csr: &Csr, now: Timestamp) -> Option<Self> {
        let pending = engine.pending.named(&csr.name).filter(|it| it.uid == csr.uid)?;
        let (step, time) = match csr.state {
            CsrState::Approved { at, .. } => (Step::Approved, at),
            CsrState::Denied(_) => (Step::Denied, now),
            _ => return None,
        };
        let request = &pending.request;
        let names = request.names.as_deref().unwrap_or_default();
        let node = request.node.as_ref().map(ToString::to_string);
        let mut event =
            Self { node, key: request.key, ..Self::new(time, step, csr, request.kind, names) };
        let is_our_denial =
            matches!(&csr.state, CsrState::Denied(it) if it.reason == DENIAL_REASON);
        let is_foreign =
            event.step == Step::Approved && matches!(event.approver, Approver::Other(_));
        if is_our_denial {
            event.approver = Approver::Controller;
        }
        // Deciding again could object to the very Node that the other's approval has let in.
        let would_pass = pending.verdict.as_ref().is_some_and(|it| it.outcome == Outcome::Approve);
        if !would_pass && (is_our_denial || (is_foreign && event.node.is_some())) {
            let reasons = engine.query(now).verdict(request).reasons;
            event.objection = reasons.into_iter().find(|reason| !reason.is_provisional());
        }
        Some(event)
    }

    /// `None` unless `csr` holds a node's certificate.
    pub fn issued(csr: &Csr, now: Timestamp) -> Option<Self> {
        let CsrState::Approved { at, certificate: Some(pem), .. } = &csr.state else { return None };
        let is_for_a_user = csr.signer.as_deref() == Some(USER_SIGNER);
        let kind = kind_of(csr).or(is_for_a_user.then_some(Kind::Client))?;
        let der = certificate_blocks(pem).into_iter().next()?;
        let it = Certificate::from_der(&der)?;
        let node = Some(it.common_name?.strip_prefix(NODE_USER_PREFIX)?.to_owned());
        let (key, serial) = (KeyId::of_certificate(&der)?, serial_in(&der)?);
        let time = it.not_before.checked_add(BACKDATING).unwrap_or(now).min(now).max(*at);
        let step = Step::Issued { serial, not_after: it.not_after };
        Some(Self { node, key: Some(key), ..Self::new(time, step, csr, kind, &it.names) })
    }

    /// Whether someone else has approved what we would not have.
    pub fn is_bypass(&self) -> bool {
        self.step == Step::Approved && self.objection.is_some()
    }

    /// For a bypass: who approved it, and what we had against it.
    pub fn describe_bypass(&self) -> String {
        let why = self.objection.iter().map(|it| format!(" ({}: {})", it.code(), describe(it)));
        let (approver, why) = (quoted(&self.approver.to_string()), String::from_iter(why));
        format!("approved by {approver}, though node-approver would not have{why}")
    }

    fn new(time: Timestamp, step: Step, csr: &Csr, kind: Kind, names: &[Name]) -> Self {
        let (reason, words) = match &csr.state {
            CsrState::Approved { reason, message, .. } => (reason.clone(), Some(words(message))),
            _ => Default::default(),
        };
        let ours = Grounds::of(&csr.state);
        let witness = |name| ours.as_ref()?.witnesses.get(name).copied();
        let by_us = |it: Grounds| it.by.map_or(Approver::Controller, Approver::Person);
        Self {
            time,
            step,
            request: csr.name.clone(),
            node: None,
            kind,
            requester: csr.username.clone(),
            key: None,
            names: names.iter().map(|name| (name.clone(), witness(name))).collect(),
            grounds: words.map(|words| words.trim_start_matches(MESSAGE_PREFIX).to_owned()),
            proof: ours.as_ref().and_then(|ours| ours.proof.clone()),
            approver: ours.map_or(Approver::Other(reason), by_us),
            objection: None,
        }
    }
}

/// `Machine ns/a: a, 192.0.2.1; rule 2: 192.0.2.9`.
pub fn grounds(verdict: &Verdict) -> String {
    if let Some(admission) = &verdict.admission {
        return describe_admission(admission);
    }
    let mut groups: Vec<(&Witness, Vec<&Name>)> = Vec::new();
    for (name, witness) in &verdict.vouched {
        match groups.iter_mut().find(|(known, _)| *known == witness) {
            Some((_, names)) => names.push(name),
            None => groups.push((witness, vec![name])),
        }
    }
    let group = |(by, names)| format!("{}: {}", describe_witness(by), list(names, usize::MAX));
    groups.into_iter().map(group).join("; ")
}

/// The message on the Approved condition.
pub fn approval_message(verdict: &Verdict, stored: &Grounds) -> String {
    let mut words = grounds(verdict);
    words.extend(stored.by.iter().map(|person| format!("; approved by {}", quoted(person))));
    stored.after(&words)
}

pub fn describe_witness(witness: &Witness) -> String {
    match witness {
        Witness::Host(host) => host.to_string(),
        Witness::Egress => "egress assignment".into(),
        Witness::History => "history".into(),
        Witness::Rule(number) => format!("rule {number}"),
        Witness::Operator => "operator".into(),
    }
}

fn describe_admission(admission: &Admission) -> String {
    match admission {
        Admission::Join { host, proof: None, .. } => format!("joins as {host}"),
        Admission::Join { host, proof: Some(proof), instance, .. } => {
            let on = instance.as_ref().map(|it| format!(", on the instance {}", escaped(&it.id)));
            format!("joins as {host}, with the proof {proof}{}", on.unwrap_or_default())
        }
        Admission::UnknownHost => "joins without a host, under client.unknownHosts: admit".into(),
        Admission::Renewal => "the node's own renewal".into(),
        Admission::AutomaticRecovery => {
            "automatic recovery: silent since its client certificate expired".into()
        }
        Admission::ConfirmedRecovery => "recovery confirmed by an operator".into(),
        Admission::ProvenRecovery(proof) => format!("recovery with the proof {proof}"),
    }
}

//! The grounds of an approval, in words.

use itertools::Itertools;
use node_approver_core::approval::Grounds;
use node_approver_core::verdict::{Admission, Verdict, Witness};
use node_approver_types::name::Name;
use node_approver_types::text::{escaped, list, quoted};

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

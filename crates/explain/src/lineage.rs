//! A node's client certificates, and how each came to be, in words.

use node_approver_core::record::{ClientKey, Origin, Record, Standing};

/// As many digits of a key's SHA-256 as people are shown, and must give.
pub const KEY_DIGITS: usize = 12;

/// Each certificate on record, the oldest first. It has a standing unless it is the node's.
pub fn certificates(record: &Record) -> Vec<(&ClientKey, Option<Standing>)> {
    let own = record.client_keys.iter().map(|key| (key, None));
    let others = record.details().other_keys.iter().map(|it| (&it.key, Some(it.standing)));
    let mut all = Vec::from_iter(own.chain(others));
    all.sort_by_key(|(key, _)| key.asked);
    all
}

pub fn short(key: &ClientKey) -> String {
    format!("{:.KEY_DIGITS$}", key.key)
}

pub fn origin(key: &ClientKey, record: &Record) -> String {
    let parent = |id| record.certificates().find(|it| it.certificate == Some(id));
    match (key.origin, key.parent.and_then(parent)) {
        (Origin::FirstSeen, _) => "seen without its circumstances".into(),
        (Origin::Join | Origin::Rejoin, _) => "from its join".into(),
        (Origin::Recovery, _) => "from a recovery while it was silent".into(),
        (Origin::Renewal, Some(parent)) => format!("renewed from {}", short(parent)),
        (Origin::Renewal, None) => "renewed from a certificate that is not on record".into(),
        (Origin::Bootstrap, _) => "from a bootstrap request while another held the name".into(),
        (Origin::Settled, _) => "named by an operator".into(),
    }
}

pub fn standing(standing: Option<Standing>) -> &'static str {
    match standing {
        None => "own",
        Some(Standing::Impostor) => "impostor",
        Some(Standing::Disputed) => "disputed",
        Some(Standing::Disowned) => "disowned",
    }
}

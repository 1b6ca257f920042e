//! Drafts a configuration under which a cluster's present nodes get their serving certificates.
//!
//! `inventories` picks the entries of `machines`, `unvouched` finds the names that those leave
//! without a witness, `rules` covers exactly these, and `text` writes the file.

mod inventories;
mod issuers;
mod observed;
mod rules;
#[cfg(test)]
mod tests;
mod text;
mod unvouched;

pub use observed::{Observed, ObservedHost};

/// The text of a commented file. `with_hosts` declares each node that has no host, in place of a
/// rule for it.
pub fn draft(observed: &Observed, with_hosts: bool) -> String {
    let inventories = inventories::of_this_cluster(observed);
    let (names, left_out) = unvouched::find(observed, &inventories);
    let (for_hosts, for_rules): (Vec<_>, Vec<_>) =
        names.into_iter().partition(|name| with_hosts && !name.has_live_host);
    text::write(observed, &inventories, &for_hosts, &rules::cover(&for_rules), &left_out)
        + &issuers::text(observed)
}

//! The names on the certificates that a cluster's API servers have presented.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use node_approver_types::{Certificate, Lifetime, Name};

/// Behind a load balancer, each server has names of its own and may not be reached for a while.
/// So a name is kept for this long after it was last seen.
const REMEMBERED_FOR: Duration = Duration::from_hours(24);
/// Far above what real servers have. A tenant's could show new names on each connection.
const MOST_EARLIER_NAMES: usize = 2000;

#[derive(Debug, Default)]
pub struct ServerNames(BTreeMap<Name, (Instant, Lifetime)>);

impl ServerNames {
    pub fn note(&mut self, certificate: &[u8], now: Instant) {
        let Some(certificate) = Certificate::from_der(certificate) else { return };
        let has_room = self.0.len() <= MOST_EARLIER_NAMES;
        self.0.retain(|_, (seen, _)| has_room && now.duration_since(*seen) < REMEMBERED_FOR);
        let lifetime = certificate.lifetime();
        self.0.extend(certificate.names.into_iter().map(|name| (name, (now, lifetime))));
    }

    /// Of the certificate that expires first. `others` may show that one has been renewed since.
    pub fn first_to_expire(&self, others: &Self) -> Option<Lifetime> {
        let latest = self.0.iter().map(|(name, (_, lifetime))| {
            others.0.get(name).map_or(*lifetime, |(_, other)| *other.max(lifetime))
        });
        latest.min_by_key(|it| it.not_after)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Name> {
        self.0.keys()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_servers_names_stay_for_a_day_after_it_was_last_seen() {
        let (mut names, start) = (ServerNames::default(), Instant::now());
        for (server, hours, expected) in [("a", 0, "a"), ("b", 23, "ab"), ("b", 24, "b")] {
            let made = rcgen::generate_simple_self_signed([server.to_owned()]).unwrap();
            names.note(made.cert.der(), start + Duration::from_hours(hours));
            assert_eq!(String::from_iter(names.iter().map(Name::to_string)), expected);
        }
    }

    #[test]
    fn a_server_with_ever_new_names_takes_bounded_memory() {
        let mut names = ServerNames::default();
        for round in 0..10 {
            let new = Vec::from_iter((0..1000).map(|number| format!("n{round}-{number}")));
            let made = rcgen::generate_simple_self_signed(new.clone()).unwrap();
            names.note(made.cert.der(), Instant::now());
            assert!(new.iter().all(|name| names.0.contains_key(&name.parse::<Name>().unwrap())));
        }
        assert!(names.iter().count() <= 3000);
    }
}

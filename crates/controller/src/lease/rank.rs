//! Which contender gives way to which. A rank is the end of an identity, so that rivals can read it.

use std::fmt;
use std::time::Duration;

const FALLBACK: &str = "-fallback";
const FLEET: &str = "-fleet-";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rank {
    Ordinary,
    /// Gives way to any contender that is not one too.
    Fallback,
    /// A fleet's replica draws a number for each cluster, and gives way to a replica with a greater
    /// one. So replicas share the clusters evenly, and no cluster has a say in where another goes.
    Fleet(u16),
}

impl Rank {
    pub(super) fn of(identity: &str) -> Self {
        match identity.rsplit_once(FLEET).and_then(|(_, number)| number.parse().ok()) {
            Some(number) => Self::Fleet(number),
            None if identity.ends_with(FALLBACK) => Self::Fallback,
            None => Self::Ordinary,
        }
    }

    pub(super) fn outranks(self, other: Self) -> bool {
        match (self, other) {
            (Self::Fleet(ours), Self::Fleet(theirs)) => ours > theirs,
            _ => self != other && other == Self::Fallback,
        }
    }

    /// How long to wait before contending, so that of replicas that start together the right one wins.
    pub(super) fn delay(self, longest: Duration) -> Duration {
        match self {
            Self::Fleet(number) => longest * u32::from(u16::MAX - number) / u32::from(u16::MAX),
            _ => Duration::ZERO,
        }
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ordinary => Ok(()),
            Self::Fallback => f.write_str(FALLBACK),
            Self::Fleet(number) => write!(f, "{FLEET}{number}"),
        }
    }
}

#[test]
fn only_a_fallback_and_a_fleets_lesser_replica_give_way() {
    use Rank::*;
    let all = [Ordinary, Fallback, Fleet(1), Fleet(2)];
    for (ours, outranked) in
        all.iter().zip([&[Fallback][..], &[], &[Fallback], &[Fallback, Fleet(1)]])
    {
        let read = all.map(|rank| Rank::of(&format!("my-fleet-7_00ff{rank}")));
        assert_eq!(read, all);
        assert_eq!(Vec::from_iter(read.into_iter().filter(|it| ours.outranks(*it))), outranked);
    }
}

//! Tells states apart, the real engine's among them.

use std::collections::BTreeSet;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use node_approver_core::Engine;

/// Counters of which only the order matters. Their values tell by which way a state was reached.
const COUNTERS: [&str; 2] = ["Sequence", "CsrId"];
/// The last values of those, and the order in which verdicts and records are brought up to date.
const IGNORED_FIELDS: [&[u8]; 3] = [b" sequence: ", b" arrivals: ", b" round: "];

/// A value that many states share, and that is hashed once.
pub struct Shared<T>(pub u64, pub Arc<T>);

impl<T: Hash> From<T> for Shared<T> {
    fn from(value: T) -> Self {
        Self(hash(&value), Arc::new(value))
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0, self.1.clone())
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.1
    }
}

impl<T> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.0);
    }
}

impl<T> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T: fmt::Debug> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.1.fmt(f)
    }
}

pub fn hash(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// It goes by the derived `Debug` text, so that no field can be forgotten, now or later.
pub fn of_engine(engine: &Engine) -> u64 {
    of_text(&format!("{engine:?}"))
}

fn of_text(text: &str) -> u64 {
    // 0 is no count: it stands for a first list.
    let mut counts = BTreeSet::from([(0, 0), (1, 0)]);
    let mut places = Vec::new();
    for (at, _) in text.match_indices('(') {
        let (before, after) = text.split_at(at);
        if let Some(counter) = COUNTERS.iter().position(|name| before.ends_with(name)) {
            let digits = after.split(['(', ')']).nth(1).unwrap();
            let count = (counter, digits.parse::<u64>().unwrap());
            if !IGNORED_FIELDS
                .iter()
                .any(|it| before.as_bytes()[..at - COUNTERS[counter].len()].ends_with(it))
            {
                counts.insert(count);
                places.push((at + 1..at + 1 + digits.len(), count));
            }
        }
    }
    let mut ranked = text.as_bytes().to_vec();
    for (place, count) in places.into_iter().rev() {
        ranked.splice(place, counts.range(..count).count().to_string().into_bytes());
    }
    of_group(&ranked, &mut 0, false)
}

/// Reads up to the closing bracket. Between braces the order is a hash table's, and does not count.
fn of_group(text: &[u8], at: &mut usize, is_unordered: bool) -> u64 {
    const PRIME: u64 = 0x9e37_79b9_7f4a_7c15;
    let (mut group, mut item, mut start) = (PRIME, PRIME, *at);
    loop {
        let byte = if *at < text.len() { text[*at] } else { b')' };
        *at += 1;
        let part = match byte {
            b' ' => continue,
            b'{' | b'(' | b'[' => of_group(text, at, byte == b'{') ^ byte as u64,
            b',' | b'}' | b')' | b']' => {
                let whole = &text[start..];
                let is_ignored =
                    is_unordered && IGNORED_FIELDS.iter().any(|it| whole.starts_with(it));
                if !is_ignored {
                    group =
                        if is_unordered { group.wrapping_add(item) } else { hash(&(group, item)) };
                }
                if byte != b',' {
                    return hash(&group);
                }
                (item, start) = (PRIME, *at);
                continue;
            }
            _ => byte as u64,
        };
        item = (item ^ part).wrapping_mul(PRIME);
        item ^= item >> 29;
    }
}

#[test]
fn only_the_order_of_tables_and_the_size_of_counts_are_lost() {
    for (a, b, are_same) in [
        ("{1: [a], 2: [b]}", "{2: [b], 1: [a]}", true),
        ("{1: [a], 2: [b]}", "{1: [b], 2: [a]}", false),
        ("[a, b]", "[b, a]", false),
        ("[Sequence(3), Sequence(12)]", "[Sequence(1), Sequence(2)]", true),
        ("[Sequence(3), Sequence(12)]", "[Sequence(2), Sequence(1)]", false),
        ("[Sequence(1), Sequence(1)]", "[Sequence(1), Sequence(2)]", false),
        ("[Sequence(0)]", "[Sequence(1)]", false),
        (
            "F { sequence: Sequence(4), a: Sequence(4) }",
            "F { sequence: Sequence(9), a: Sequence(2) }",
            true,
        ),
    ] {
        assert_eq!(of_text(a) == of_text(b), are_same, "{a} and {b}");
    }
}

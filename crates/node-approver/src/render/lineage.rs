//! A node's client certificates, as a table and as JSON.

use node_approver_core::record::Record;
use node_approver_explain::lineage::{certificates, origin, short, standing};
use node_approver_types::text::time;
use serde_json::{Value, json};

use super::{DOUBTFUL, PLAIN, Page, STRONG};

pub fn show(page: &mut Page, record: &Record) {
    for (number, (key, other)) in certificates(record).into_iter().enumerate() {
        if number == 0 {
            page.say(0, STRONG, "Client certificates");
        }
        let (asked, expiry) = (time(key.asked), time(key.lifetime.not_after));
        let used = if key.in_use { ", seen in use" } else { "" };
        let text = format!("{}, asked at {asked}, valid until {expiry}{used}", origin(key, record));
        let label = format!("{}  {:10}", short(key), standing(other));
        page.item(2, if other.is_some() { DOUBTFUL } else { PLAIN }, &label, &text);
    }
}

pub fn json(record: Option<&Record>) -> Value {
    Value::from_iter(record.into_iter().flat_map(certificates).map(|(key, other)| {
        json!({
            "keySHA256": key.key,
            "standing": standing(other),
            "origin": key.origin,
            "asked": time(key.asked),
            "notAfter": time(key.lifetime.not_after),
            "inUse": key.in_use,
        })
    }))
}

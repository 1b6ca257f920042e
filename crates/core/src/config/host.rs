//! An entry under `hosts`.

use std::sync::Arc;

use jiff::Timestamp;
use node_approver_proof::{Enrolment, HostKey};
use node_approver_types::name::{Name, NodeName};
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::Host;
use crate::spelling::values::{Address, Node, Time};
use crate::spelling::written::{As, Written, strings};

// A private key or a token may be pasted here by mistake, so errors must not repeat the value.
strings! {
    secret Key(HostKey) = str::parse::<HostKey>;
    secret UserName(Box<str>) = user_name;
}

/// One machine.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct HostEntry {
    /// The name of its Node.
    #[serde(with = "As::<Node>")]
    #[schemars(example = &"worker-1")]
    name: NodeName,
    /// The other DNS names and the IP addresses that its serving certificate may have.
    #[serde(default, with = "As::<Vec<Address>>")]
    addresses: Vec<Name>,
    /// It may join until this time, which needs a zone. Without it, it may not join.
    #[serde(default, with = "As::<Option<Time>>")]
    #[schemars(extend("format" = "date-time", "nullable" = true))]
    join_until: Option<Timestamp>,
    /// Its SSH host keys, its TPM's key or its tokens' subject, as `node-approver agent keys` prints
    /// them. Its client requests need a proof by one of them.
    #[serde(default, with = "As::<Vec<Key>>")]
    keys: Vec<HostKey>,
    /// The user name of a credential that it alone has, and must join with.
    #[serde(default, with = "As::<Option<UserName>>")]
    #[schemars(example = &"system:bootstrap:abcdef")]
    requester: Option<Box<str>>,
}

impl Written<Arc<Host>> for HostEntry {
    fn value(self) -> Arc<Host> {
        let host = Host::declared(&self.name, &self.addresses, self.join_until);
        Arc::new(Host { enrolment: Enrolment::new(self.keys, self.requester), ..host })
    }
}

fn user_name(text: &str) -> Result<Box<str>, &'static str> {
    if Regex::new(r"(^|:)[a-z0-9]{6}\.[a-z0-9]{16}$").is_ok_and(|token| token.is_match(text)) {
        return Err(
            "this holds a token's secret; write system:bootstrap: and the part before the dot",
        );
    }
    Ok(text.into())
}

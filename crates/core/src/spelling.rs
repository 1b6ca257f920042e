//! How the configuration file spells values, such as durations, ranges and names.
//!
//! `#[serde(with = "As::<Vec<Range>>")]` on a `Vec<IpNet>` reads each item as a `Range`, and also
//! gives the field its schema and its default there. Each function's error completes the sentence
//! `"<value>" ...`.

use std::any::Any;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use ipnet::IpNet;
use jiff::{SignedDuration, Timestamp, civil};
use node_approver_types::{DnsName, Name, NameError, NodeName, parse_duration};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserializer, Serialize, Serializer};

/// How a file spells a `T`.
pub(crate) trait Written<T>: DeserializeOwned {
    fn value(self) -> T;
}

#[derive(JsonSchema)]
#[schemars(transparent)]
pub(crate) struct As<W>(W);

impl<W> As<W> {
    pub(crate) fn deserialize<'de, T, D: Deserializer<'de>>(source: D) -> Result<T, D::Error>
    where
        W: Written<T>,
    {
        W::deserialize(source).map(W::value)
    }

    /// A field's default for the schema. Only durations have one to show: the others are empty.
    pub fn serialize<S: Serializer>(default: &dyn Any, schema: S) -> Result<S::Ok, S::Error> {
        default.downcast_ref().copied().map(node_approver_types::duration).serialize(schema)
    }
}

impl<T, W: Written<T>> Written<Option<T>> for Option<W> {
    fn value(self) -> Option<T> {
        self.map(W::value)
    }
}

impl<All: IntoIterator + FromIterator<All::Item>, W: Written<All::Item>> Written<All> for Vec<W> {
    fn value(self) -> All {
        self.into_iter().map(W::value).collect()
    }
}

/// `Name(Type) = parse;` declares a string that `parse` reads. An error begins with the string, in
/// quotes, unless it is declared `secret`.
macro_rules! strings {
    ($(secret $name:ident($type:ty) = $parse:expr;)*) => {$(
        #[derive(schemars::JsonSchema)]
        pub(crate) struct $name(#[schemars(with = "String")] $type);

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
                $parse(&String::deserialize(source)?).map(Self).map_err(serde::de::Error::custom)
            }
        }

        impl $crate::spelling::Written<$type> for $name {
            fn value(self) -> $type {
                self.0
            }
        }
    )*};
    ($($name:ident($type:ty) = $parse:expr;)*) => {
        strings! {$(
            secret $name($type) = |text: &str| $parse(text).map_err(|problem| {
                format!("{} {problem}", node_approver_types::quoted(text))
            });
        )*}
    };
}
pub(crate) use strings;

strings! {
    Duration(SignedDuration) = duration;
    PositiveDuration(SignedDuration) = positive_duration;
    Time(Timestamp) = time;
    Address(Name) = name;
    Node(NodeName) = node_name;
    Domain(DnsName) = domain;
    Range(IpNet) = range;
    DnsServer(SocketAddr) = dns_server;
    ObjectName(String) = object_name;
    FilePath(PathBuf) = path;
}

/// Keeps every sum of a time and a duration in range.
const MAX_DURATION: SignedDuration = days(36_500);

pub(crate) const fn days(count: i64) -> SignedDuration {
    SignedDuration::from_hours(24 * count)
}

fn duration(text: &str) -> Result<SignedDuration, String> {
    let units = "use the units s, m, h and d, as in 90m, 1h30m or 400d";
    let is_bare = text.bytes().all(|byte| byte.is_ascii_digit());
    match parse_duration(text) {
        Some(length) if !length.is_negative() && length <= MAX_DURATION => Ok(length),
        Some(_) => Err("is out of range; use a duration from 0s to 36500d".into()),
        None if is_bare => Err(format!("has no unit; write {text}s, {text}m, {text}h or {text}d")),
        None => Err(format!("is not a duration; {units}")),
    }
}

fn positive_duration(text: &str) -> Result<SignedDuration, String> {
    let length = Some(duration(text)?).filter(|length| !length.is_zero());
    length.ok_or_else(|| "must be longer than 0s".to_owned())
}

fn path(text: &str) -> Result<PathBuf, &'static str> {
    let is_literal = !text.starts_with(['~', '$']);
    is_literal.then(|| text.into()).ok_or("is not expanded as a shell would; write the path out")
}

fn time(text: &str) -> Result<Timestamp, String> {
    // YAML's own timestamps may have a space before the zone.
    let joined = text.replace(" UTC", "Z").replace(" Z", "Z");
    let joined = joined.replace(" +", "+").replace(" -", "-");
    joined.parse().map_err(|_| match joined.parse::<civil::DateTime>() {
        Ok(local) => format!("has no time zone; for UTC write {local}Z"),
        Err(_) => "is not a time; write it like 2027-01-15T18:00:00Z".to_owned(),
    })
}

fn name(text: &str) -> Result<Name, String> {
    match text.parse::<Name>() {
        Ok(Name::Dns(name)) if is_mistyped_address(&name) => Err(BAD_IPV4.to_owned()),
        Ok(name) => Ok(name),
        Err(NameError::Wildcard(_)) => Err("is a wildcard; list each name".to_owned()),
        Err(_) => Err(match text.parse::<IpNet>() {
            Ok(range) => format!("is a range; for the one address write {}", range.addr()),
            Err(_) => format!("is not a DNS name or an IP address; {}", spelling_hint(text)),
        }),
    }
}

const BAD_IPV4: &str = "is not an IP address; write four numbers up to 255, without leading zeros";

fn is_mistyped_address(name: &DnsName) -> bool {
    let name = name.as_str();
    name.contains('.') && name.bytes().all(|byte| byte.is_ascii_digit() || b".-".contains(&byte))
}

fn spelling_hint(text: &str) -> &'static str {
    if text.contains([',', ';', ' ']) {
        "write several as a list, like [a, b]"
    } else if text.contains([':', '/']) {
        "leave out any scheme, port, zone or brackets"
    } else {
        "names have only ASCII letters, digits, hyphens and dots"
    }
}

fn node_name(text: &str) -> Result<NodeName, String> {
    let hint = "use letters and digits, with hyphens and dots between them";
    name(text)?.to_node_name().ok_or_else(|| format!("cannot be a Node's name; {hint}"))
}

fn domain(text: &str) -> Result<DnsName, String> {
    let bare = text.strip_prefix('.').unwrap_or(text);
    bare.parse().map_err(|_| "is not a domain; write it like corp.example".to_owned())
}

/// A bare address is a range of one.
fn range(text: &str) -> Result<IpNet, String> {
    let (address, prefix) = text.split_once('/').map_or((text, None), |(a, p)| (a, Some(p)));
    // Through `IpAddr`, which refuses the leading zeros that some programs read as octal.
    let range = address.parse::<IpAddr>().ok().and_then(|address| match prefix {
        Some(prefix) => IpNet::new(address, prefix.parse().ok()?).ok(),
        None => Some(address.into()),
    });
    let range = range.ok_or("is not a range; write it like 192.0.2.0/24 or 2001:db8::/64")?;
    let (whole, one) = (range.trunc(), range.addr());
    if range != whole {
        let hint = format!("write {whole} for the range, or {one} for the one address");
        return Err(format!("has host bits set; {hint}"));
    }
    Ok(unmapped(range).unwrap_or(range))
}

/// Addresses are compared in canonical form, where an IPv4-mapped one is IPv4.
fn unmapped(range: IpNet) -> Option<IpNet> {
    let address = Some(range.addr().to_canonical()).filter(IpAddr::is_ipv4)?;
    IpNet::new(address, range.prefix_len().checked_sub(96)?).ok()
}

fn dns_server(text: &str) -> Result<SocketAddr, &'static str> {
    let server = text.parse().or_else(|_| text.parse().map(|ip: IpAddr| (ip, 53).into()));
    let server = server.ok().filter(|server: &SocketAddr| server.port() != 0);
    server.ok_or("is not a server's address; write it like 192.0.2.53 or '[2001:db8::53]:5353'")
}

/// The name of a namespace or of an object in one. These end up in URLs.
fn object_name(text: &str) -> Result<String, &'static str> {
    let name = Some(text.to_ascii_lowercase()).filter(|it| it.parse::<NodeName>().is_ok());
    name.ok_or("is not a Kubernetes name; use letters, digits, - and .")
}

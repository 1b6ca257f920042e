//! Durations, times, names and ranges as people type them.

use std::net::{IpAddr, SocketAddr};

use ipnet::{IpNet, Ipv4Net};
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp, civil};
use node_approver_core::name::{DnsName, Name, NameError, NodeName};

use super::{Field, Mistake};

/// Keeps every sum of a time and a duration in range.
const MAX_DURATION: SignedDuration = SignedDuration::from_hours(24 * 36_500);

pub(super) fn duration(field: &Field) -> Result<SignedDuration, Mistake> {
    field.parse(|text| {
        if text == "0" {
            return Ok(SignedDuration::ZERO);
        }
        if text.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(format!("has no unit; write {text}s, {text}m, {text}h or {text}d"));
        }
        // `1,500s` is a fraction to some and a thousand to others.
        let length = Some(text)
            .filter(|text| !text.contains(','))
            .and_then(|text| text.parse::<Span>().ok())
            .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok())
            .ok_or("is not a duration; use the units s, m, h and d, as in 90m, 1h30m or 400d")?;
        if length.is_negative() || length > MAX_DURATION {
            return Err("is out of range; use a duration from 0s to 36500d".to_owned());
        }
        Ok(length)
    })
}

pub(super) fn positive_duration(field: &Field) -> Result<SignedDuration, Mistake> {
    match duration(field)? {
        length if length.is_zero() => Err(field.mistake("must be longer than 0s")),
        length => Ok(length),
    }
}

pub(super) fn time(field: &Field) -> Result<Timestamp, Mistake> {
    field.parse(|text| {
        // YAML's own timestamps may have a space before the zone.
        let joined = text.replace(" UTC", "Z").replace(" Z", "Z");
        let joined = joined.replace(" +", "+").replace(" -", "-");
        joined.parse().map_err(|_| match joined.parse::<civil::DateTime>() {
            Ok(local) => format!("has no time zone; for UTC write {local}Z"),
            Err(_) => "is not a time; write it like 2027-01-15T18:00:00Z".to_owned(),
        })
    })
}

pub(super) fn count(field: &Field) -> Result<usize, Mistake> {
    field.parse(|text| text.parse().map_err(|_| "is not a count; use 0, 1, 2 and so on".to_owned()))
}

pub(super) fn name(field: &Field) -> Result<Name, Mistake> {
    field.parse(|text| match text.parse::<Name>() {
        Ok(Name::Dns(name)) if is_mistyped_address(&name) => Err(BAD_IPV4.to_owned()),
        Ok(name) => Ok(name),
        Err(NameError::Wildcard(_)) => Err("is a wildcard; list each name".to_owned()),
        Err(_) => Err(match text.parse::<IpNet>() {
            Ok(range) => format!("is a range; for the one address write {}", range.addr()),
            Err(_) => format!("is not a DNS name or an IP address; {}", spelling_hint(text)),
        }),
    })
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

pub(super) fn node_name(field: &Field) -> Result<NodeName, Mistake> {
    let name = name(field)?;
    field.parse(|_| {
        name.to_node_name().ok_or_else(|| {
            "cannot be a Node's name; use letters and digits, with hyphens and dots between them"
                .to_owned()
        })
    })
}

pub(super) fn domain(field: &Field) -> Result<DnsName, Mistake> {
    field.parse(|text| {
        let bare = text.strip_prefix('.').unwrap_or(text);
        bare.parse().map_err(|_| "is not a domain; write it like corp.example".to_owned())
    })
}

/// A bare address is a range of one.
pub(super) fn range(field: &Field) -> Result<IpNet, Mistake> {
    field.parse(|text| {
        let (address, prefix) = text.split_once('/').map_or((text, None), |(a, p)| (a, Some(p)));
        // Through `IpAddr`, which refuses the leading zeros that some programs read as octal.
        let range = address.parse::<IpAddr>().ok().and_then(|address| match prefix {
            Some(prefix) => IpNet::new(address, prefix.parse().ok()?).ok(),
            None => Some(address.into()),
        });
        let range = range.ok_or("is not a range; write it like 192.0.2.0/24 or 2001:db8::/64")?;
        if range != range.trunc() {
            let (whole, one) = (range.trunc(), range.addr());
            return Err(format!(
                "has host bits set; write {whole} for the range, or {one} for the one address"
            ));
        }
        Ok(unmapped(range))
    })
}

/// Addresses are compared in canonical form, where an IPv4-mapped one is IPv4.
fn unmapped(range: IpNet) -> IpNet {
    match (range.addr().to_canonical(), range.prefix_len().checked_sub(96)) {
        (IpAddr::V4(address), Some(prefix)) => {
            Ipv4Net::new(address, prefix).map_or(range, IpNet::V4)
        }
        _ => range,
    }
}

pub(super) fn dns_server(field: &Field) -> Result<SocketAddr, Mistake> {
    field.parse(|text| {
        let server = text.parse().or_else(|_| text.parse().map(|ip: IpAddr| (ip, 53).into()));
        server.ok().filter(|server: &SocketAddr| server.port() != 0).ok_or_else(|| {
            "is not a server's address; write it like 192.0.2.53 or '[2001:db8::53]:5353'"
                .to_owned()
        })
    })
}

/// The name of a namespace or of an object in one. These end up in URLs.
pub(super) fn object_name(field: &Field) -> Result<String, Mistake> {
    field.parse(|text| {
        let name = text.to_ascii_lowercase();
        match name.parse::<NodeName>() {
            Ok(_) => Ok(name),
            Err(_) => Err("is not a Kubernetes name; use letters, digits, - and .".to_owned()),
        }
    })
}

//! Where the metrics are served: plainly behind a proxy, or as newer releases do, over HTTPS.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use node_approver_types::text::quoted;

use crate::compat::flags::UsageError::Invalid;
use crate::compat::flags::{Environment, Flags, UsageError};
use crate::run::{CERTIFICATE_FILE, ListenAddress, SecureListener, TlsProfile};

const PLAIN_PORT: u16 = 9191;
const SECURE_PORT: u16 = 9192;
const TLS_VERSIONS: [&str; 4] = ["VersionTLS10", "VersionTLS11", "VersionTLS12", "VersionTLS13"];

pub(super) fn listeners(
    flags: &Flags,
    environment: Environment,
) -> Result<(Vec<ListenAddress>, Option<SecureListener>), UsageError> {
    let temporary = PathBuf::from(environment("TMPDIR").unwrap_or_else(|| "/tmp".into()));
    let certificates = temporary.join("k8s-metrics-server/serving-certs");
    let address = match flags.text("metrics-bind-address").as_deref() {
        Some("0") => return Ok((Vec::new(), None)),
        Some(_) => flags.parse("metrics-bind-address", secure_address)?,
        // Only the newer Deployment mounts this. In the older one, the port is its proxy's.
        None if certificates.join(CERTIFICATE_FILE).exists() => {
            ListenAddress::Everywhere(SECURE_PORT)
        }
        None => return Ok((vec![plain_address(environment)?], None)),
    };
    let profile = Some(profile(flags)?).filter(|given| *given != TlsProfile::default());
    Ok((Vec::new(), Some(SecureListener { address, certificates, profile })))
}

fn secure_address(text: &str) -> Result<ListenAddress, String> {
    Ok(match text.parse()? {
        // In Go, 0.0.0.0 includes IPv6.
        ListenAddress::At(any) if any.ip().is_unspecified() => {
            ListenAddress::Everywhere(any.port())
        }
        other => other,
    })
}

fn profile(flags: &Flags) -> Result<TlsProfile, UsageError> {
    let list = |name| {
        let items = flags.all(name).flat_map(|list| list.split(',')).map(str::trim);
        items.filter(|item| !item.is_empty()).map(str::to_owned).collect()
    };
    let min_version = flags.parse("tls-min-version", |text| {
        let is_known = text.is_empty() || TLS_VERSIONS.contains(&text);
        is_known.then(|| text.to_owned()).ok_or(format!("is none of {}", TLS_VERSIONS.join(", ")))
    })?;
    let (ciphers, groups) = (list("tls-cipher-suites"), list("tls-curve-preferences"));
    Ok(TlsProfile { min_version, ciphers, groups })
}

fn plain_address(environment: Environment) -> Result<ListenAddress, UsageError> {
    let bad = |name, text: &str, what| Invalid(format!("{name}: {} is not {what}", quoted(text)));
    let port = environment("METRICS_PORT")
        .map(|text| text.parse::<u16>().map_err(|_| bad("METRICS_PORT", &text, "a port")))
        .transpose()?;
    let Some(host) = environment("METRICS_BIND_ADDRESS") else {
        let loopback = ListenAddress::At((Ipv4Addr::LOCALHOST, PLAIN_PORT).into());
        return Ok(port.map_or(loopback, ListenAddress::Everywhere));
    };
    let port = port.unwrap_or(PLAIN_PORT);
    (host.parse().map(|address: IpAddr| ListenAddress::At((address, port).into())))
        .or_else(|_| format!("{host}:{port}").parse())
        .map_err(|_| bad("METRICS_BIND_ADDRESS", &host, "an IP address"))
}

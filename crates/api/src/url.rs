//! A URL's parts, and the proxy that the environment names for it.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;

/// Splits off the user and the password. Without a scheme it is `http`.
pub(super) fn parse_url(text: &str) -> Option<(Uri, Option<[String; 2]>)> {
    let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let (login, address) = authority.rsplit_once('@').unzip();
    let (scheme, address) = (scheme.to_ascii_lowercase(), address.unwrap_or(authority));
    let url: Uri = format!("{scheme}://{address}/{path}").parse().ok()?;
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let login = login.map(|it| <[&str; 2]>::from(it.split_once(':').unwrap_or((it, ""))));
    // A port that is no port would be taken for the default one.
    (url.port().is_some() || url.host() == Some(address))
        .then_some((url, login.map(|it| it.map(decoded))))
}

pub(super) fn host_of(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

/// By the rules of Go, and so of kubectl. `fallback` is a variable that counts if the one for the
/// URL's scheme is not set.
pub(super) fn proxy_for(url: &Uri, fallback: Option<&str>) -> Option<String> {
    let variable = |name: &str| {
        let names = [name.to_ascii_uppercase(), name.into()];
        names.iter().flat_map(std::env::var).find(|value| !value.is_empty())
    };
    let proxy = variable(&format!("{}_proxy", url.scheme()?)).or_else(|| variable(fallback?));
    proxy.filter(|_| !is_exempt(url, &variable("no_proxy").unwrap_or_default()))
}

fn is_exempt(url: &Uri, list: &str) -> bool {
    let host = host_of(url).to_ascii_lowercase();
    let address = host.parse().ok().map(|it: IpAddr| it.to_canonical());
    let usual_port = if url.scheme_str() == Some("http") { 80 } else { 443 };
    let port = format!(":{}", url.port_u16().unwrap_or(usual_port));
    let covers = |entry: &str| match address {
        Some(address) if let Ok(range) = entry.parse::<IpNet>() => range.contains(&address),
        Some(address) => entry.trim_matches(['[', ']']).parse() == Ok(address),
        None => match entry.strip_prefix("*.").or(entry.strip_prefix('.')) {
            Some(domain) => host.ends_with(&format!(".{domain}")),
            None => host == entry || host.ends_with(&format!(".{entry}")),
        },
    };
    let list = list.to_ascii_lowercase();
    let mut entries = list.split(',').map(str::trim).filter(|entry| !entry.is_empty());
    address.map_or(host == "localhost", |it| it.is_loopback())
        || entries.any(|it| it == "*" || covers(it) || it.strip_suffix(&port).is_some_and(covers))
}

//! Forward DNS look-ups for rules.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig};
use hickory_resolver::lookup::Lookup;
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::op::Query;
use hickory_resolver::proto::rr::{Name, RecordType};
use hickory_resolver::system_conf::read_system_conf;
use hickory_resolver::{Hosts, TokioResolver};
use itertools::Itertools;
use node_approver_core::DnsSettings;
use node_approver_types::DnsName;

/// Has no cache, since a held request is waiting for a record to appear. Unless told to search, it
/// asks only the DNS, and for exactly the name that a certificate would have.
pub struct Resolver {
    settings: DnsSettings,
    /// Made at the first query, since most clusters have none. So a broken `resolv.conf` fails
    /// look-ups, not the program.
    inner: OnceLock<Result<Box<TokioResolver>, NetError>>,
}

impl Resolver {
    pub fn new(settings: &DnsSettings) -> Arc<Self> {
        Arc::new(Self { settings: settings.clone(), inner: OnceLock::new() })
    }

    /// The name's A and AAAA records, sorted; none if it has no record.
    ///
    /// Addresses of one family stand when the other's look-up fails, as some resolvers drop every
    /// AAAA query.
    pub async fn resolve(&self, name: &DnsName) -> Result<Vec<IpAddr>, String> {
        let name = Name::from_ascii(format!("{name}.")).map_err(failed)?;
        if !self.settings.search {
            return self.resolve_exactly(&name).await;
        }
        let mut outcome = Ok(in_hosts_file(&name));
        for candidate in with_search_domains(name) {
            if outcome.as_ref().is_ok_and(|addresses| !addresses.is_empty()) {
                break;
            }
            match self.resolve_exactly(&candidate).await {
                // An empty answer must not hide that an earlier domain's look-up failed.
                Ok(addresses) if addresses.is_empty() => {}
                other => outcome = other,
            }
        }
        outcome
    }

    async fn resolve_exactly(&self, name: &Name) -> Result<Vec<IpAddr>, String> {
        let (v4, v6) =
            tokio::join!(self.query(name, RecordType::A), self.query(name, RecordType::AAAA));
        let addresses = v4.iter().chain(&v6).flatten().copied().sorted().dedup().collect_vec();
        if addresses.is_empty() { v4.and(v6) } else { Ok(addresses) }
    }

    async fn query(&self, name: &Name, kind: RecordType) -> Result<Vec<IpAddr>, String> {
        let resolver = self.inner.get_or_init(|| build(&self.settings).map(Box::new)).as_ref();
        let resolver = resolver.map_err(|error| format!("no resolver can be set up: {error}"))?;
        let deadline = self.settings.timeout.unsigned_abs();
        match tokio::time::timeout(deadline, resolver.lookup(name.clone(), kind)).await {
            Ok(Ok(lookup)) => Ok(addresses_in(&lookup)),
            Ok(Err(error)) if error.is_no_records_found() => Ok(Vec::new()),
            Ok(Err(error)) => Err(failed(error)),
            Err(_) => Err(format!("the resolver did not answer within {deadline:?}")),
        }
    }
}

fn failed(error: impl std::fmt::Display) -> String {
    format!("the look-up failed: {error}")
}

fn addresses_in(lookup: &Lookup) -> Vec<IpAddr> {
    let addresses = lookup.answers().iter().filter_map(|record| record.data.ip_addr());
    addresses.map(|address| address.to_canonical()).collect()
}

fn in_hosts_file(name: &Name) -> Vec<IpAddr> {
    let hosts = Hosts::from_system().unwrap_or_default();
    let queries = [RecordType::A, RecordType::AAAA].map(|kind| Query::query(name.clone(), kind));
    let lookups = queries.iter().filter_map(|query| hosts.lookup_static_host(query));
    lookups.flat_map(|lookup| addresses_in(&lookup)).sorted().dedup().collect()
}

/// In the order to try them. hickory's own search may take A and AAAA from different domains.
fn with_search_domains(name: Name) -> Vec<Name> {
    let Ok((config, options)) = read_system_conf() else { return vec![name] };
    let domains =
        config.search().iter().chain(config.domain().filter(|_| config.search().is_empty()));
    let mut names: Vec<_> = domains.flat_map(|domain| name.clone().append_domain(domain)).collect();
    let is_first = usize::from(name.num_labels()) > options.ndots;
    names.insert(if is_first { 0 } else { names.len() }, name);
    names
}

fn build(settings: &DnsSettings) -> Result<TokioResolver, NetError> {
    let servers = settings.servers.iter().map(|address| {
        let mut server = NameServerConfig::udp_and_tcp(address.ip());
        server.connections.iter_mut().for_each(|connection| connection.port = address.port());
        server
    });
    let mut builder = if settings.servers.is_empty() {
        TokioResolver::builder_tokio()?
    } else {
        let config = ResolverConfig::from_name_servers(servers.collect());
        TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
    };
    let options = builder.options_mut();
    options.use_hosts_file = ResolveHosts::Never;
    options.positive_max_ttl = Some(Duration::ZERO);
    options.negative_max_ttl = Some(Duration::ZERO);
    // Leaves time to ask again, or to ask another server.
    options.timeout = settings.timeout.unsigned_abs() / 2;
    builder.build()
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use tokio::net::UdpSocket;

    use super::*;

    /// Answers by the name's first letter: `b` has both families, `f` drops AAAA queries, `s`
    /// fails, `q` is quiet, and `l` has no record until `published` is set.
    async fn serve(socket: UdpSocket, published: Arc<AtomicBool>) {
        let mut packet = [0; 512];
        while let Ok((_, peer)) = socket.recv_from(&mut packet).await {
            let end = 12 + packet[12..].iter().position(|byte| *byte == 0).unwrap() + 5;
            let kind = packet[end - 3];
            let (code, data): (u8, &[u8]) = match (packet[13], kind) {
                (b'q', _) | (b'f', 28) => continue,
                (b's', _) => (2, &[]),
                (b'l', _) if !published.load(Ordering::SeqCst) => (3, &[]),
                (_, 1) => (0, &[192, 0, 2, 1]),
                (b'b', _) => (0, &[0x20, 1, 0xd, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1]),
                _ => (0, &[]),
            };
            let mut reply = packet[..end].to_vec();
            let answers = u8::from(!data.is_empty());
            reply[2..12].copy_from_slice(&[0x85, 0x80 | code, 0, 1, 0, answers, 0, 0, 0, 0]);
            if answers > 0 {
                reply.extend([0xc0, 12, 0, kind, 0, 1, 0, 0, 1, 0, 0, data.len() as u8]);
                reply.extend(data);
            }
            socket.send_to(&reply, peer).await.unwrap();
        }
    }

    #[tokio::test]
    async fn no_record_is_an_answer_and_a_failure_is_not() {
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let servers = vec![socket.local_addr().unwrap()];
        let published = Arc::new(AtomicBool::new(false));
        tokio::spawn(serve(socket, published.clone()));
        let resolver = Resolver::new(&DnsSettings {
            servers,
            timeout: jiff::SignedDuration::from_secs(1),
            search: false,
        });
        let resolve = async |name: &str| {
            let addresses = resolver.resolve(&name.parse().unwrap()).await;
            addresses.map_or("error".to_owned(), |addresses| format!("{addresses:?}"))
        };
        assert_eq!(resolve("both.example").await, "[192.0.2.1, 2001:db8::1]");
        assert_eq!(resolve("servfail.example").await, "error");
        assert_eq!(resolve("late.example").await, "[]");
        published.store(true, Ordering::SeqCst);
        assert_eq!(resolve("late.example").await, "[192.0.2.1]");
        let slow = tokio::join!(resolve("four.example"), resolve("quiet.example"));
        assert_eq!(slow, ("[192.0.2.1]".to_owned(), "error".to_owned()));
    }
}

//! The names on the API server's own certificates, which are protected from nodes, and the CAs by
//! which proofs name the cluster.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use node_approver_api::{Api, Backoff, LONG_DEADLINE, ServerNames};
use node_approver_core::{Object, SourceStatus};
use node_approver_types::KeyId;
use rustls::pki_types::ServerName;

use super::sink::{Sink, SinkResult};
use crate::handshake::presented_chain;

const PROBE_INTERVAL: Duration = Duration::from_mins(5);
const PROBE_DEADLINE: Duration = Duration::from_secs(3);

/// The source is listed only once one of our own, verified connections has shown a certificate.
pub(super) async fn follow(api: &Api, sink: &mut Sink) -> SinkResult {
    if !api.server().starts_with("https:") {
        return sink.set(SourceStatus::Skipped("it is not reached over TLS".to_owned())).await;
    }
    let (mut verified, mut backoff) = (api.server_names(), Backoff::default());
    while verified.borrow().is_none() {
        if let Err(error) = api.get("/version", LONG_DEADLINE).await
            && verified.borrow().is_none()
        {
            sink.set(SourceStatus::Failing(error.to_string())).await?;
            tokio::time::sleep(backoff.pause()).await;
        }
    }
    let (mut probed, mut probe_at) = (ServerNames::default(), Instant::now());
    loop {
        if probe_at <= Instant::now() {
            probe_at = Instant::now() + PROBE_INTERVAL;
            probe(api, &mut probed).await;
        }
        let mut all: BTreeSet<_> = probed.iter().cloned().collect();
        all.extend(verified.borrow_and_update().iter().flat_map(ServerNames::iter).cloned());
        let names = Object::ApiServerNames(all.into_iter().collect());
        let ca = api.ca().iter().filter_map(|der| KeyId::of_certificate(der)).collect();
        let first = verified.borrow().as_ref().and_then(|it| it.first_to_expire(&probed));
        let certificate = Object::ApiServerCertificate(first);
        sink.list([("", names), ("ca", Object::ApiServerCa(ca)), ("dates", certificate)]).await?;
        let _ = tokio::time::timeout_at(probe_at.into(), verified.changed()).await;
    }
}

/// Bare handshakes find what our connections do not: a renewed certificate, another server's, and
/// the one shown without SNI, whose CA we may lack. They go unverified, so they only ever add names.
async fn probe(api: &Api, names: &mut ServerNames) {
    let Some((url, server_name)) = api.direct_address() else { return };
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let address = (host, url.port_u16().unwrap_or(443));
    let sni = ServerName::try_from(server_name.unwrap_or_else(|| host.to_owned()));
    let sni = sni.ok().filter(|name| matches!(name, ServerName::DnsName(_)));
    let tries = sni.map(Some).into_iter().chain([None]);
    let tries = tries.map(|sni| presented_chain(address, sni, PROBE_DEADLINE));
    // A router that goes by SNI refuses a handshake without, which is no failure.
    for chain in futures::future::join_all(tries).await.iter().flatten() {
        chain.iter().take(1).for_each(|leaf| names.note(leaf, Instant::now()));
    }
}

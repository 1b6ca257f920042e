//! The names on the API server's own certificates, which no node may take lightly.

use std::time::Duration;

use node_approver_core::{certificate::Certificate, model::Object, name::Name};
use rustls::pki_types::ServerName;

use super::outlet::{Flow, Outlet};
use crate::{
    api::{Api, Patience},
    handshake::{Silence, presented_chain},
};

const REFRESH: Duration = Duration::from_mins(5);
const DEADLINE_WITHOUT_SNI: Duration = Duration::from_secs(3);
const FAILURES_BEFORE_SKIPPING: u32 = 3;

/// The certificates go unverified: their names only ever withhold an approval, and the one shown
/// without SNI often comes from a CA that our kubeconfig does not have.
pub(super) async fn poll(api: &Api, outlet: &mut Outlet) -> Flow {
    let mut patience = Patience::default();
    let mut without_sni = Vec::new();
    let mut failures = 0;
    loop {
        let url = api.url();
        if api.is_proxied() || url.scheme_str() != Some("https") {
            return outlet.skipped("it is reached through a proxy".to_owned()).await;
        }
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        let address = (host, url.port_u16().unwrap_or(443));
        let sni = ServerName::try_from(api.tls_server_name().unwrap_or_else(|| host.to_owned()));
        let sni = sni.ok().filter(|name| matches!(name, ServerName::DnsName(_)));

        match names(address, sni.clone(), patience.deadline()).await {
            Ok(mut all) => {
                // A router that goes by SNI refuses this one, which is no failure.
                if sni.is_some()
                    && let Ok(names) = names(address, None, DEADLINE_WITHOUT_SNI).await
                {
                    without_sni = names;
                }
                all.extend_from_slice(&without_sni);
                all.sort();
                all.dedup();
                failures = 0;
                outlet.only(Object::ApiServerNames(all)).await?;
                tokio::time::sleep(REFRESH).await;
            }
            Err(silence) => {
                let why = format!("the API server at {} {silence}", api.server());
                // Weak witnesses wait for an outage to end, but not for a server that answers
                // requests and will never show its certificate to a bare handshake.
                match api.get("/version", patience.deadline()).await {
                    Err(error) if error.is_transient() => {
                        patience.note(&error);
                        failures = 0;
                        outlet.failing(why).await?;
                    }
                    _ if failures < FAILURES_BEFORE_SKIPPING => failures += 1,
                    _ => outlet.skipped(why).await?,
                }
                outlet.pause().await;
            }
        }
    }
}

async fn names(
    address: (&str, u16),
    sni: Option<ServerName<'static>>,
    deadline: Duration,
) -> Result<Vec<Name>, Silence> {
    let chain = presented_chain(address, sni, deadline).await?;
    let leaf = chain.first().and_then(|leaf| Certificate::from_der(leaf));
    Ok(leaf.ok_or_else(|| Silence::Tls("its certificate cannot be read".to_owned()))?.names)
}

//! A kubeconfig that a tenant may have written. It must not reach into the machine we run on.

use kube::Config;
use kube::config::Kubeconfig;
use node_approver_types::encoding::decode;

use crate::kubeconfig::{describe, select};

pub(super) fn load(bytes: &[u8]) -> Result<Config, String> {
    let text = decode(bytes).map_err(|error| error.to_string())?;
    let kubeconfig = Kubeconfig::from_yaml(&text).map_err(|error| describe(&error))?;
    // This comes first, since selecting a context already reads the files that it names.
    if let Some(key) = local_key(&kubeconfig) {
        return Err(format!(
            "it has `{key}`, and one from a Secret may not run a program or name a file; \
             embed a token, or the certificates as data"
        ));
    }
    let config = select(kubeconfig, None)?;
    if config.cluster_url.scheme_str() != Some("https") {
        return Err("its server's URL must start with https://".into());
    }
    Ok(config)
}

fn local_key(kubeconfig: &Kubeconfig) -> Option<&'static str> {
    let users = kubeconfig.auth_infos.iter().flat_map(|named| &named.auth_info);
    let of_users = users.flat_map(|user| {
        [
            ("exec", user.exec.is_some()),
            ("auth-provider", user.auth_provider.is_some()),
            ("tokenFile", user.token_file.is_some()),
            ("client-certificate", user.client_certificate.is_some()),
            ("client-key", user.client_key.is_some()),
        ]
    });
    let clusters = kubeconfig.clusters.iter().flat_map(|named| &named.cluster);
    let of_clusters =
        clusters.map(|it| ("certificate-authority", it.certificate_authority.is_some()));
    of_users.chain(of_clusters).find(|(_, is_set)| *is_set).map(|(key, _)| key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_local_is_run_or_read() {
        const SERVER: &str = "server: 'https://127.0.0.1:1'";
        for (cluster, user, refusal) in [
            (SERVER, "token: t", None),
            (SERVER, "exec: {command: sh, apiVersion: v1}", Some("`exec`")),
            (SERVER, "auth-provider: {name: gcp, config: {cmd-path: sh}}", Some("`auth-provider`")),
            (SERVER, "tokenFile: token", Some("`tokenFile`")),
            (SERVER, "token: t, client-certificate: c", Some("`client-certificate`")),
            (SERVER, "client-key: k", Some("`client-key`")),
            ("certificate-authority: ca", "token: t", Some("`certificate-authority`")),
            ("server: 'http://127.0.0.1:1'", "token: t", Some("https://")),
            (SERVER, "token: [s3cret", Some("")),
        ] {
            let text = format!(
                "current-context: c\ncontexts: [{{name: c, context: {{cluster: c, user: u}}}}]\n\
                 clusters: [{{name: c, cluster: {{{cluster}}}}}]\nusers: [{{name: u, user: {{{user}}}}}]"
            );
            let error = load(text.as_bytes()).err();
            assert_eq!(error.is_some(), refusal.is_some(), "{user}: {error:?}");
            let error = error.unwrap_or_default();
            assert!(error.contains(refusal.unwrap_or_default()), "{error}");
            assert!(!error.contains("s3cret"), "{error}");
        }
    }
}

//! Credentials, kubeconfigs and rights.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Cluster;
use crate::api::resource::{self, RBAC};
use crate::api::{Api, Identity, unless};
use crate::files::replace;
use crate::pki::provider;
use crate::process::output_of;
use crate::runtime::lock;
use crate::tools::Tool;

/// A service account whose kubeconfig reads its token from a file, as in a pod.
pub struct ServiceAccount {
    api: Api,
    namespace: String,
    name: String,
    pub kubeconfig: PathBuf,
    pub token_file: PathBuf,
}

impl ServiceAccount {
    pub fn identity(&self) -> Identity {
        Identity::service_account(&self.namespace, &self.name)
    }

    /// Writes a new token and revokes the old ones, which the API server remembers for some 10 s.
    pub fn rotate_token(&self) -> Result<()> {
        // Tokens are bound to the account's UID, while rights go by its name.
        let accounts = resource::SERVICE_ACCOUNTS.within(&self.namespace);
        unless(404, self.api.delete(accounts, &self.name))?;
        self.write_token()
    }

    fn write_token(&self) -> Result<()> {
        self.api.apply(json!({
            "apiVersion": "v1", "kind": "ServiceAccount",
            "metadata": {"namespace": self.namespace, "name": self.name},
        }))?;
        let path = resource::SERVICE_ACCOUNTS.within(&self.namespace).path_of(&self.name);
        let request = json!({"spec": {"expirationSeconds": 7 * 24 * 3600}});
        let answer = self.api.request("POST", &format!("{path}/token"), Some(&request))?;
        let token = answer.pointer("/status/token").and_then(Value::as_str);
        replace(&self.token_file, token.context("the API server gave no token")?)
    }
}

impl Cluster {
    pub(super) fn write_admin_access(&self) -> Result<()> {
        let tokens = format!("{},admin,admin,system:masters\n", self.admin_token);
        replace(&self.file("tokens.csv"), tokens)?;
        self.write_kubeconfig(&self.admin_kubeconfig(), json!({"token": self.admin_token}))
    }

    pub fn admin_token(&self) -> &str {
        &self.admin_token
    }

    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.file("admin.kubeconfig")
    }

    /// A kubeconfig with a client certificate or, for more than one group, with impersonation.
    pub fn kubeconfig_for(&self, identity: &Identity) -> Result<PathBuf> {
        let user = if identity.groups.len() > 1 {
            json!({"token": self.admin_token, "as": identity.user, "as-groups": identity.groups})
        } else {
            let group = identity.groups.first().map(String::as_str);
            let credential = lock(&self.authorities).root.client(&identity.user, group)?;
            json!({
                "client-certificate-data": BASE64_STANDARD.encode(credential.certificate),
                "client-key-data": BASE64_STANDARD.encode(credential.key),
            })
        };
        let path = self.unused_file("kubeconfig");
        self.write_kubeconfig(&path, user)?;
        Ok(path)
    }

    /// A copy of `kubeconfig` that dials `address`, such as a proxy's, in place of the API server.
    pub fn kubeconfig_through(&self, kubeconfig: &Path, address: SocketAddr) -> Result<PathBuf> {
        let text = std::fs::read_to_string(kubeconfig)?;
        let path = self.unused_file("kubeconfig");
        replace(&path, text.replace(&self.address().to_string(), &address.to_string()))?;
        Ok(path)
    }

    /// Creates the account and its namespace if need be, and issues a token.
    pub fn service_account(&self, namespace: &str, name: &str) -> Result<ServiceAccount> {
        self.create_namespace(namespace)?;
        let account = ServiceAccount {
            api: self.api.clone(),
            namespace: namespace.into(),
            name: name.into(),
            kubeconfig: self.unused_file("kubeconfig"),
            token_file: self.unused_file("token"),
        };
        account.write_token()?;
        self.write_kubeconfig(&account.kubeconfig, json!({"tokenFile": account.token_file}))?;
        Ok(account)
    }

    /// A kubeconfig with a new bootstrap token, in the groups that kubeadm gives one.
    pub fn bootstrap_kubeconfig(&self) -> Result<PathBuf> {
        let (id, secret) = (random_token(6)?, random_token(16)?);
        self.create(json!({
            "apiVersion": "v1", "kind": "Secret", "type": "bootstrap.kubernetes.io/token",
            "metadata": {"namespace": "kube-system", "name": format!("bootstrap-token-{id}")},
            "stringData": {
                "token-id": id, "token-secret": secret, "usage-bootstrap-authentication": "true",
                "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
            },
        }))?;
        let path = self.unused_file("kubeconfig");
        self.write_kubeconfig(&path, json!({"token": format!("{id}.{secret}")}))?;
        Ok(path)
    }

    /// Binds a ClusterRole to a group.
    pub fn bind_group(&self, role: &str, group: &str) -> Result<()> {
        self.apply(json!({
            "apiVersion": RBAC, "kind": "ClusterRoleBinding",
            "metadata": {"name": format!("sandbox:{role}:{group}")},
            "roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "Group", "name": group}],
        }))?;
        Ok(())
    }

    /// Gives `user` RBAC `rules`, in one namespace or everywhere, through a role and a binding that
    /// are both called `name`. Granting under the same name again replaces the rules.
    pub fn grant(
        &self,
        name: &str,
        user: &str,
        namespace: Option<&str>,
        rules: Value,
    ) -> Result<()> {
        let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
        let metadata = json!({"name": name, "namespace": namespace});
        self.apply(
            json!({"apiVersion": RBAC, "kind": kind, "metadata": metadata, "rules": rules}),
        )?;
        self.apply(json!({
            "apiVersion": RBAC, "kind": format!("{kind}Binding"), "metadata": metadata,
            "roleRef": {"kind": kind, "name": name},
            "subjects": [{"kind": "User", "name": user}],
        }))?;
        Ok(())
    }

    /// Runs kubectl as an admin, and returns its standard output.
    pub fn kubectl(&self, args: &[&str]) -> Result<String> {
        let mut command = Tool::Kubectl.command()?;
        command.env("KUBECONFIG", self.admin_kubeconfig()).env("KUBECACHEDIR", self.file("cache"));
        output_of(command.args(args))
    }

    fn write_kubeconfig(&self, path: &Path, user: Value) -> Result<()> {
        let server = json!({
            "server": format!("https://{}", self.address()),
            "certificate-authority": self.serving_ca_file(),
        });
        replace(path, kubeconfig(server, user))
    }

    fn unused_file(&self, extension: &str) -> PathBuf {
        self.file(&format!("{:016x}.{extension}", fastrand::u64(..)))
    }
}

pub(crate) fn kubeconfig(cluster: Value, user: Value) -> String {
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "sandbox",
        "clusters": [{"name": "sandbox", "cluster": cluster}],
        "users": [{"name": "sandbox", "user": user}],
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
    });
    format!("{kubeconfig:#}\n")
}

/// Hexadecimal digits that other users of the machine, who can reach the port, cannot guess.
pub(super) fn random_token(length: usize) -> Result<String> {
    let mut bytes = vec![0; length / 2];
    provider().secure_random.fill(&mut bytes).map_err(|_| anyhow!("no source of randomness"))?;
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}

//! The credentials in a kubeconfig, for those who need to know when they end.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::AuthInfo;
use secrecy::ExposeSecret;

use crate::kubeconfig::{merge, select};

pub struct User(pub(super) AuthInfo);

impl User {
    /// The user of the file's current context.
    pub fn in_kubeconfig(path: &Path) -> Result<Self, String> {
        Ok(Self(select(merge(&[path.into()])?, None)?.auth_info))
    }

    pub fn token(&self) -> Option<String> {
        let inline = self.0.token.as_ref().map(|token| token.expose_secret().into());
        inline.or_else(|| std::fs::read_to_string(self.0.token_file.as_ref()?).ok())
    }

    /// Its client certificate and key, as far as they can be read. `None` if it names no certificate.
    pub fn pem(&self) -> Option<Vec<u8>> {
        let read = |data: Option<&str>, file: &Option<String>| match (data, file) {
            (Some(data), _) => {
                Some(BASE64_STANDARD.decode(data.replace(['\r', '\n'], "")).unwrap_or_default())
            }
            (None, file) => Some(std::fs::read(file.as_ref()?).unwrap_or_default()),
        };
        let user = &self.0;
        let certificate = read(user.client_certificate_data.as_deref(), &user.client_certificate)?;
        let key =
            read(user.client_key_data.as_ref().map(|it| it.expose_secret()), &user.client_key);
        Some([certificate, key.unwrap_or_default()].join(&b'\n'))
    }
}

//! Stand-ins for the clouds' services, on loopback. They are written from the vendors' documents.

mod ec2;
mod issuer;
mod server;

use anyhow::Result;
use serde_json::json;

pub use self::ec2::Ec2;
pub use self::issuer::Issuer;
pub use self::server::Server;

/// Google's metadata service on the instance `PROJECT/ZONE/NAME/ID`, or with `None` on one that has
/// no service account.
pub fn gce_metadata(issuer: &Issuer, instance: Option<&str>) -> Result<Server> {
    let (signer, instance) = (issuer.signer(), instance.map(str::to_owned));
    Server::start(None, move |request| {
        if request.headers().get("metadata-flavor").is_none_or(|it| it != "Google") {
            return Ok((403, "Missing Metadata-Flavor:Google header.".into()));
        }
        let path = "/computeMetadata/v1/instance/service-accounts/default/identity";
        let (Some(instance), true) = (&instance, request.uri().path() == path) else {
            return Ok((404, "Not Found".into()));
        };
        let query = server::form(request.uri().query().unwrap_or_default());
        let parts = ["project_id", "zone", "instance_name", "instance_id"].into_iter();
        let parts = serde_json::Value::from_iter(parts.zip(instance.split('/')));
        let claims = match query.get("format").is_some_and(|it| it == "full") {
            true => {
                json!({"sub": "1", "aud": query.get("audience"), "google": {"compute_engine": parts}})
            }
            false => json!({"sub": "1", "aud": query.get("audience")}),
        };
        Ok((200, signer.token(claims)?))
    })
}

//! Kubeconfigs and flags as kubectl takes them.

mod side_by_side;
mod spellings;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, thread};

use anyhow::ensure;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

use crate::support::*;

#[test]
fn a_request_times_out_as_the_flag_says() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    cluster.signal_api_server(Signal::STOP)?;
    let stalled = cli(&cluster, &["explain", "--request-timeout=1"]).output()?;
    assert!(stalled.stderr.contains("did not answer within 1s"), "{stalled:?}");
    Ok(())
}

fn explain(kubeconfig: &Path) -> ApproverCommand {
    binary().arg("explain").kubeconfig(kubeconfig)
}

#[track_caller]
fn assert_ends(command: ApproverCommand, status: i32, words: &str) {
    let output = command.output().unwrap();
    assert!(output.code == Some(status) && output.stderr.contains(words), "{output:?}");
    assert!(!output.stderr.contains("s3cret"), "{output:?}");
}

/// The admin's kubeconfig, changed.
fn kubeconfig(cluster: &Cluster, change: impl FnOnce(&mut Value)) -> Result<PathBuf> {
    let mut content = serde_json::from_slice(&fs::read(cluster.admin_kubeconfig())?)?;
    change(&mut content);
    let path = cluster.dir().join("changed.kubeconfig");
    fs::write(&path, content.to_string())?;
    Ok(path)
}

fn serve(mut handle: impl FnMut(TcpStream) -> Result<()> + Send + 'static) -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::spawn(move || listener.incoming().flatten().for_each(|stream| drop(handle(stream))));
    Ok(address)
}

#[test]
fn a_socks_proxy_resolves_and_relays() -> Result<()> {
    let cluster = cluster().server_names(&["api.invalid"]).signer_off().start()?;
    let server = cluster.address();
    let proxy = serve(move |client| socks(client, server))?;
    let through = |url: String| {
        kubeconfig(&cluster, |content| {
            content["clusters"][0]["cluster"]["server"] = json!("https://api.invalid:6443");
            content["clusters"][0]["cluster"]["proxy-url"] = json!(url);
        })
    };
    let good = through(format!("socks5://me:s3cret%21@{proxy}"))?;
    cluster.kubectl(&["get", "nodes", "--kubeconfig", good.to_str().unwrap()])?;
    assert_ends(explain(&good), 0, "");
    assert_ends(explain(&through(format!("socks5://me:s3cret@{proxy}"))?), 2, "SOCKS");
    assert_ends(explain(&through(format!("socks4://{proxy}"))?), 2, "socks5:// proxies");
    Ok(())
}

/// RFC 1928 with a password, for the one name that only this proxy knows.
fn socks(mut client: TcpStream, server: SocketAddr) -> Result<()> {
    // Skips some bytes, and reads a field that begins with its length.
    let field = |mut client: &TcpStream, skipped: usize| -> Result<Vec<u8>> {
        let mut head = vec![0; skipped + 1];
        client.read_exact(&mut head)?;
        let mut field = vec![0; head[skipped].into()];
        client.read_exact(&mut field)?;
        Ok(field)
    };
    field(&client, 1)?;
    client.write_all(&[5, 2])?;
    let is_known = (field(&client, 1)?, field(&client, 0)?) == ("me".into(), "s3cret!".into());
    client.write_all(&[1, u8::from(!is_known)])?;
    ensure!(is_known && field(&client, 4)? == b"api.invalid");
    client.read_exact(&mut [0; 2])?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
    let server = TcpStream::connect(server)?;
    for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
        thread::spawn(move || io::copy(&mut from, &mut to));
    }
    Ok(())
}

#[test]
fn an_expired_id_token_is_refreshed_and_saved() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    // To the API server, a service account's token is as good a JWT as any.
    let account = chart_account(&cluster, None)?;
    let issuer = issuer(&cluster, fs::read_to_string(&account.token_file)?)?;
    let expired = format!("e30.{}.", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp": 1}"#));
    let with = |refresh_token: &str, secret: &str| {
        kubeconfig(&cluster, |content| {
            content["preferences"] = json!({"colors": true});
            content["users"][0]["user"] = json!({"auth-provider": {"name": "oidc", "config": {
                "idp-issuer-url": format!("https://{issuer}/realm"), "id-token": expired,
                "idp-certificate-authority": cluster.serving_ca_file(),
                "client-id": "cli", "client-secret": secret, "refresh-token": refresh_token,
            }}});
        })
    };
    for (spent, secret, next) in [("s3cret/1", "s3cret", "s3cret/2"), ("s3cret/2", "", "s3cret/3")]
    {
        let path = with(spent, secret)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
        assert_ends(explain(&path), 0, "");
        let saved = fs::read_to_string(&path)?;
        assert!(saved.contains(next) && saved.contains("colors"), "{saved}");
        assert_eq!(path.metadata()?.permissions().mode() & 0o777, 0o600);
        cluster.kubectl(&["get", "nodes", "--kubeconfig", path.to_str().unwrap()])?;
    }
    assert_ends(explain(&with("s3cret/1", "")?), 2, "400 Bad Request invalid_grant");

    let lock = cluster.dir().join("changed.kubeconfig.lock");
    fs::write(&lock, "")?;
    assert_ends(explain(&with("s3cret/3", "")?), 0, "kubectl may need a new login");
    Ok(fs::remove_file(lock)?)
}

fn server_tls(cluster: &Cluster) -> Result<Arc<rustls::ServerConfig>> {
    let Credential { certificate, key } = cluster.serving_ca().server(&["127.0.0.1"])?;
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let builder = rustls::ServerConfig::builder_with_provider(provider.into());
    Ok(Arc::new(
        builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(
            vec![CertificateDer::from_pem_slice(certificate.as_bytes())?],
            PrivateKeyDer::from_pem_slice(key.as_bytes())?,
        )?,
    ))
}

/// Takes each refresh token once, from a client with a secret or from a public one.
fn issuer(cluster: &Cluster, id_token: String) -> Result<SocketAddr> {
    let tls = server_tls(cluster)?;
    let mut generation = 1;
    serve(move |stream| {
        let endpoint = format!("https://{}/token", stream.local_addr()?);
        let stream = rustls::StreamOwned::new(rustls::ServerConnection::new(tls.clone())?, stream);
        let (mut stream, mut request) = (BufReader::new(stream), String::new());
        while stream.read_line(&mut request)? > 2 {}
        let length = request.lines().find_map(|line| line.strip_prefix("content-length: "));
        (&mut stream).take(length.unwrap_or("0").parse()?).read_to_string(&mut request)?;
        let is_client = request.contains(&BASE64_STANDARD.encode("cli:s3cret"))
            || request.ends_with("&client_id=cli");
        let (status, body) = if request.starts_with("GET /realm/.well-known/openid-configuration") {
            (200, json!({"token_endpoint": endpoint}))
        } else if is_client && request.contains(&format!("refresh_token=s3cret%2F{generation}")) {
            generation += 1;
            (200, json!({"id_token": id_token, "refresh_token": format!("s3cret/{generation}")}))
        } else {
            (400, json!({"error": "invalid_grant"}))
        };
        let length = body.to_string().len();
        write!(stream.get_mut(), "HTTP/1.1 {status} \r\ncontent-length: {length}\r\n\r\n{body}")?;
        Ok(stream.get_mut().flush()?)
    })
}

#[test]
fn another_user_is_impersonated() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    let as_jo = explain(&cluster.admin_kubeconfig()).args(["--as", "jo"]);
    assert_ends(as_jo.clone(), 2, r#"User "jo" cannot list"#);
    assert_ends(as_jo.args(["--as-group", "system:masters"]), 0, "");
    let controller = binary().run(&cluster.admin_kubeconfig()).arg("--as=jo").spawn()?;
    controller.wait_log(r#"User "jo" cannot"#).map(drop)
}

#[test]
fn a_plugin_runs_again_when_its_token_expires_and_not_before() -> Result<()> {
    let cluster = cluster().signer_off().start()?;
    let (runs, version) = (cluster.dir().join("runs"), "client.authentication.k8s.io/v1beta1");
    let status = json!({"token": cluster.admin_token(), "expirationTimestamp": "%s"});
    let printed = json!({"apiVersion": version, "kind": "ExecCredential", "status": status});
    // The first token has expired, and the second lasts.
    let script = format!(
        "[ -e {0} ] && year=2999; echo >>{0}; printf '{printed}' ${{year:-2001}}-01-01T00:00:00Z",
        runs.display()
    );
    let exec = json!({"apiVersion": version, "command": "sh", "args": ["-c", script]});
    let path = kubeconfig(&cluster, |it| it["users"][0]["user"] = json!({"exec": exec}))?;
    let controller = binary().run(&path).start()?;
    controller.wait_until("a second run", || fs::read(&runs).ok().filter(|it| it.len() > 1))?;
    cluster.submit(Csr::client("unknown"))?.wait_reason("")?;
    assert_eq!(fs::read(&runs)?.len(), 2);
    Ok(())
}

#[test]
fn new_credentials_are_adopted_only_for_the_same_cluster_and_end_no_watch() -> Result<()> {
    use node_approver_api::{Api, Credentials, Event, Resource, Watcher};

    let cluster = cluster().signer_off().start()?;
    let secret = |pointer: &str, value: &str| {
        let mut content = embedded(&cluster.admin_kubeconfig()).unwrap();
        *content.pointer_mut(pointer).unwrap() = json!(value);
        let kubeconfig = content.to_string().into_bytes().into();
        Credentials::Secret { name: "s".into(), kubeconfig }
    };
    let other_ca = Authority::new("other", std::time::Duration::from_hours(1))?;
    let token = fs::read_to_string(cluster.service_account("default", "ann")?.token_file)?;
    let runtime = tokio::runtime::Runtime::new()?;
    let api = runtime.block_on(Api::connect(secret("/kind", "Config"), Default::default()))?;
    let mut nodes = Watcher::new(api.clone(), Resource::NODES.collection(None));
    while !matches!(runtime.block_on(nodes.next()), Event::ListEnded) {}
    let mut see_new_node = |name| -> Result<()> {
        cluster.apply(Node::new(name))?;
        ensure!(matches!(runtime.block_on(nodes.next()), Event::Applied(_)));
        Ok(())
    };
    let list = || runtime.block_on(api.clone().read::<Value>(&Resource::NODES.path(None)));
    for (pointer, value) in [
        ("/clusters/0/cluster/server", "https://127.0.0.1:1"),
        ("/clusters/0/cluster/certificate-authority-data", &BASE64_STANDARD.encode(other_ca.pem())),
        ("/users/0/user/token", "a\nb"),
    ] {
        assert!(!runtime.block_on(api.adopt(secret(pointer, value))), "{pointer}");
        list()?;
    }
    see_new_node("a")?;
    assert!(runtime.block_on(api.adopt(secret("/users/0/user/token", &token))));
    assert!(list().unwrap_err().to_string().contains("default:ann"));
    // The new user may not watch Nodes, so this is still the first watch.
    see_new_node("b")
}

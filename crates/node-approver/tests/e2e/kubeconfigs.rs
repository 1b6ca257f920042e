//! Kubeconfigs and flags as kubectl takes them.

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
        assert_ends(explain(&path).fetching_from_loopback(), 0, "");
        let saved = fs::read_to_string(&path)?;
        assert!(saved.contains(next) && saved.contains("colors"), "{saved}");
        assert_eq!(path.metadata()?.permissions().mode() & 0o777, 0o600);
        cluster.kubectl(&["get", "nodes", "--kubeconfig", path.to_str().unwrap()])?;
    }
    assert_ends(
        explain(&with("s3cret/1", "")?).fetching_from_loopback(),
        2,
        "400 Bad Request invalid_grant",
    );

    let lock = cluster.dir().join("changed.kubeconfig.lock");
    fs::write(&lock, "")?;
    assert_ends(
        explain(&with("s3cret/3", "")?).fetching_from_loopback(),
        0,
        "kubectl may need a new login",
    );
    Ok(fs::remove_file(lock)?)
}

/// Takes each refresh token once, from a client with a secret or from a public one.
fn issuer(cluster: &Cluster, id_token: String) -> Result<SocketAddr> {
    let Credential { certificate, key } = cluster.serving_ca().server(&["127.0.0.1"])?;
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let builder = rustls::ServerConfig::builder_with_provider(provider.into());
    let tls = Arc::new(
        builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(
            vec![CertificateDer::from_pem_slice(certificate.as_bytes())?],
            PrivateKeyDer::from_pem_slice(key.as_bytes())?,
        )?,
    );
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

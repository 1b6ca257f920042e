//! The real kubectl and our binary on each spelling. They run in a lab, since Go sends nothing for
//! loopback to a proxy, and only there can the API server have other names and addresses.

use std::process::Command;
use std::sync::Mutex;

use regex::Regex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy_bidirectional};
use tokio::runtime::Runtime;

use super::spellings::{CLUSTERS, FILES, NO_PROXY, OURS_ALONE, PROXY_VARIABLES, USERS};
use super::*;

const NAMES: [&str; 5] =
    ["api.corp.example", "api.invalid", "localhost", "192.0.2.10", "2001:db8::10"];
const CLUSTER: &str = "server: '$URL', $CA";
const USER: &str = "token: $ANN";
/// It fails unless what it is told contains its second argument.
const PLUGIN: &str = r#"#!/bin/sh
case $KUBERNETES_EXEC_INFO in *"$2"*) ;; *) exit 1 ;; esac
printf '{"apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "ExecCredential", "status": {%s}}' "${1:-$STATUS}"
"#;

/// The proxy that was used last.
static ROUTE: Mutex<String> = Mutex::new(String::new());

#[test]
fn each_spelling_means_what_it_means_to_kubectl() -> Result<()> {
    in_lab(|lab| {
        let _dns = lab.system_dns(&[(NAMES[0], "127.0.0.1"), ("other.example", "127.0.0.1")])?;
        let (cluster, runtime) =
            (cluster().server_names(&NAMES).signer_off().start()?, Runtime::new()?);
        let (mut stage, plain) = (Stage::new(&cluster, &runtime)?, Port::reserve()?.address());
        stage.values.push(("$PLAIN", plain.to_string()));
        stage.write_files()?;
        let mut proxy = Tool::Kubectl.command()?;
        proxy.args(["proxy", "--api-prefix=/k8s/", "--kubeconfig=sub/bob.yaml", "--port"]);
        let proxy = Process::spawn(proxy.arg(plain.port().to_string()), "proxy.log".as_ref())?;
        proxy.wait_log("Starting to serve")?;

        let mut rows = Vec::new();
        let mut add = |text: String, variables: &str, outcome: &str| {
            rows.push((text, format!("KUBECONFIG=sub/row;{variables}"), "", outcome.to_owned()));
        };
        for (variables, outcome) in PROXY_VARIABLES {
            add(text(CLUSTER, USER), variables, outcome);
        }
        for (host, list, is_proxied) in NO_PROXY {
            let text = text(&format!("server: 'https://{host}:$PORT', $CA"), USER);
            let outcome = if *is_proxied { "ann by http" } else { "ann" };
            add(text, &format!("HTTPS_PROXY=$HTTP;NO_PROXY={list}"), outcome);
        }
        for (cluster, variables, outcome) in CLUSTERS {
            add(text(cluster, USER), variables, outcome);
        }
        for (user, outcome) in USERS {
            add(text(CLUSTER, user), "", outcome);
        }
        for saved in ways_to_save(&stage.fill(&text(CLUSTER, USER)))? {
            add(saved, "", "ann");
        }
        for (files, flags, outcome) in FILES {
            rows.push((String::new(), format!("KUBECONFIG={files}"), flags, (*outcome).into()));
        }

        let pod = "KUBECONFIG=missing;KUBERNETES_SERVICE_PORT=$PORT;KUBERNETES_SERVICE_HOST";
        for host in &NAMES[3..] {
            rows.push((String::new(), format!("{pod}={host}"), "", "bob".into()));
        }

        let mut wrong = Vec::new();
        for (text, variables, flags, expected) in rows {
            let outcomes = stage.outcomes(&text, &variables, flags)?;
            if outcomes.iter().any(|(outcome, _)| *outcome != expected) {
                wrong.push(format!("{text:.500}{variables} {flags}\n{expected}: {outcomes:.400?}"));
            }
        }
        assert!(wrong.is_empty(), "{} differ:\n{}", wrong.len(), wrong.join("\n\n"));
        for (cluster, user, ours) in OURS_ALONE {
            let outcomes = stage.outcomes(&text(cluster, user), "KUBECONFIG=sub/row", "")?;
            assert_eq!(outcomes.map(|(outcome, _)| outcome), ["fails", ours], "{cluster} {user}");
        }
        // A proxy that is set for issuers must not cut a pod off from its cluster.
        let outcomes = stage.outcomes("", &format!("{pod}={};HTTPS_PROXY=$HTTP", NAMES[0]), "")?;
        assert_eq!(outcomes.map(|(outcome, _)| outcome), ["bob by http", "bob"]);
        Ok(())
    })
}

fn text(cluster: &str, user: &str) -> String {
    format!(
        "current-context: c\ncontexts: [{{name: c, context: {{cluster: c, user: u}}}}]\n\
         clusters: [{{name: c, cluster: {{{cluster}}}}}]\nusers: [{{name: u, user: {{{user}}}}}]\n"
    )
}

fn ways_to_save(text: &str) -> Result<[String; 8]> {
    let value: Value = serde_saphyr::from_str(text)?;
    let block = serde_saphyr::to_string(&value)?;
    Ok([
        value.to_string(),
        format!("{value:#}").replace("  ", "\t").replace('\n', "\r\n"),
        format!("\u{feff}{block}").replace('\n', "\r\n"),
        format!("# A comment\n---\n{block}---\n"),
        format!("{block}---\ncurrent-context: other\n"),
        format!("{block}apiVersion: v1\nkind: Config\npreferences:\nextensions:\nnew: 1\n"),
        format!("a: &a {{user: u}}\n{}", text.replace("user: u}", "<<: *a, namespace: ''}")),
        text.replace("users: [", "users: [{name: v, user: ~}, {name: w}, "),
    ])
}

struct Stage {
    values: Vec<(&'static str, String)>,
}

impl Stage {
    /// Starts the proxies, and makes the users: `ann` and `bob` have tokens, `cat` a certificate.
    fn new(cluster: &Cluster, runtime: &Runtime) -> Result<Self> {
        std::env::set_current_dir(cluster.dir())?;
        let (server, port) = (cluster.address(), cluster.address().port());
        for address in &NAMES[3..] {
            ensure!(
                Command::new("ip").args(["addr", "add", address, "dev", "lo"]).status()?.success()
            );
            listen(runtime, (*address, port), move |client| relay(client, server))?;
        }
        let http = listen(runtime, ("127.0.0.1", 0), move |it| tunnel(it, "http", server))?;
        let acceptor = tokio_rustls::TlsAcceptor::from(server_tls(cluster)?);
        let tls = listen(runtime, ("127.0.0.1", 0), move |client| {
            let accepted = acceptor.accept(client);
            async move { tunnel(accepted.await?, "https", server).await }
        })?;
        let socks = serve(move |client| {
            *ROUTE.lock().unwrap() = " by socks".into();
            socks(client, server)
        })?;
        let token = |name| -> Result<String> {
            Ok(fs::read_to_string(cluster.service_account("default", name)?.token_file)?)
        };
        let Credential { certificate, key } = cluster.signer_ca().client("cat", None)?;
        let (ca, both) = (cluster.ca_bundle(), format!("{certificate}{key}"));
        fs::create_dir("sub")?;
        for (name, text) in
            [("ca.crt", &ca), ("cat.crt", &certificate), ("cat.key", &key), ("cat.pem", &both)]
        {
            fs::write(Path::new("sub").join(name), text)?;
        }
        let wrapped = |pem: &str| {
            let line = Regex::new(".{1,76}").unwrap();
            json!(line.replace_all(&BASE64_STANDARD.encode(pem), "$0\n")).to_string()
        };
        let exec = "command: ./plugin, interactiveMode: IfAvailable, \
                    apiVersion: client.authentication.k8s.io/v1beta1";
        let values = vec![
            ("$URL", format!("https://api.corp.example:{port}")),
            ("$PORT", port.to_string()),
            ("$HTTP", http.to_string()),
            ("$TLS", tls.to_string()),
            ("$SOCKS", format!("socks5://me:s3cret%21@{socks}")),
            ("$CLOSED", "127.0.0.1:1".into()),
            ("$EXEC", exec.into()),
            ("$CERT_PEM", json!(certificate).to_string()),
            ("$KEY_PEM", json!(key).to_string()),
            ("$WRAPPED_CA", wrapped(&ca)),
            ("$WRAPPED_CERT", wrapped(&certificate)),
            ("$WRAPPED_KEY", wrapped(&key)),
            ("$CA", format!("certificate-authority-data: {}", BASE64_STANDARD.encode(&ca))),
            ("$ADMIN", json!(cluster.admin_token()).to_string()),
            ("$ANN", token("ann")?),
            ("$BOB", token("bob")?),
        ];
        Ok(Self { values })
    }

    fn write_files(&self) -> Result<()> {
        for (name, text) in [
            ("sub/ann", "$ANN"),
            ("sub/bob", "$BOB\r\n"),
            ("sub/empty", ""),
            ("sub/ann.yaml", &text(CLUSTER, USER)),
            ("sub/bob.yaml", &text(CLUSTER, "tokenFile: bob")),
            (
                "user.yaml",
                "users: [{name: u, user: {tokenFile: sub/bob}}, \
                 {name: v, user: {client-certificate: sub/cat.pem, client-key: sub/cat.pem}}]",
            ),
            (
                "context.yaml",
                "current-context: d\ncontexts: [{name: d, context: {cluster: c, user: v}}]",
            ),
            ("twice.yaml", "users: [{name: u, user: {token: $BOB}}, {name: u}]"),
            (
                "group.yaml",
                "users: [{name: u, user: {token: $ADMIN, as: jo, as-groups: ['system:masters']}}]",
            ),
        ] {
            fs::write(name, self.fill(text))?;
        }
        // The lab has a /run of its own.
        let account = Path::new("/run/secrets/kubernetes.io/serviceaccount");
        fs::create_dir_all(account)?;
        fs::copy("sub/bob", account.join("token"))?;
        fs::copy("sub/ca.crt", account.join("ca.crt"))?;
        fs::write("sub/plugin", PLUGIN)?;
        Ok(fs::set_permissions("sub/plugin", fs::Permissions::from_mode(0o755))?)
    }

    fn fill(&self, text: &str) -> String {
        self.values.iter().fold(text.into(), |text, (name, value)| text.replace(name, value))
    }

    /// kubectl's and ours, each with what was printed. Only an admin may list anything, so the API
    /// server's refusal tells us the user.
    fn outcomes(&self, text: &str, variables: &str, flags: &str) -> Result<[(String, String); 2]> {
        fs::write("sub/row", self.fill(text))?;
        let (mut kubectl, mut ours) = (Tool::Kubectl.command()?, binary().arg("explain"));
        kubectl.env_clear().env("PATH", std::env::var("PATH")?).env("HOME", ".");
        kubectl.args(["auth", "whoami", "-o=json"]).args(flags.split_whitespace());
        for (name, value) in self.fill(variables).split(';').filter_map(|it| it.split_once('=')) {
            kubectl.env(name, value);
            ours = ours.env(name, value);
        }
        let outcome = |user: Option<&str>, is_admin| {
            let route = std::mem::take(&mut *ROUTE.lock().unwrap());
            match user.and_then(|user| user.rsplit(':').next()) {
                _ if is_admin => format!("an admin{route}"),
                None | Some("anonymous") => "fails".to_owned(),
                Some(user) => format!("{}{route}", user.replace(r"\u{f6}", "ö")),
            }
        };
        let theirs = kubectl.output()?;
        let review: Value = serde_json::from_slice(&theirs.stdout).unwrap_or_default();
        let user = &review["status"]["userInfo"];
        let is_admin = user["groups"].to_string().contains("system:masters");
        let said = String::from_utf8(theirs.stderr)?;
        let theirs = (outcome(user["username"].as_str(), is_admin), said);

        let Output { code, stderr, .. } = ours.args(flags.split_whitespace()).output()?;
        let user = stderr.split("User \"").nth(1).and_then(|rest| rest.split('"').next());
        let is_sound = matches!(code, Some(0 | 2))
            && !["s3cret", "panicked"].iter().any(|word| stderr.contains(word));
        let ours = outcome(user, code == Some(0)) + if is_sound { "" } else { ", badly" };
        Ok([theirs, (ours, stderr)])
    }
}

fn listen<Work: Future<Output = Result<()>> + Send + 'static>(
    runtime: &Runtime,
    address: (&str, u16),
    handle: impl Fn(tokio::net::TcpStream) -> Work + Send + 'static,
) -> Result<SocketAddr> {
    // A new IPv6 address cannot be bound at once.
    let bind = || runtime.block_on(tokio::net::TcpListener::bind(address)).ok();
    let listener = wait_for("the address", bind)?;
    let address = listener.local_addr()?;
    runtime.spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(handle(client));
        }
    });
    Ok(address)
}

/// An HTTP proxy that leads to `server` from any name and any port that can exist.
async fn tunnel(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    scheme: &str,
    server: SocketAddr,
) -> Result<()> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(client.read_u8().await?.into());
    }
    ensure!(!head.contains(":99999 "));
    let login = head.lines().find_map(|line| line.strip_prefix("Proxy-Authorization: Basic "));
    let login = String::from_utf8(BASE64_STANDARD.decode(login.unwrap_or_default())?)?;
    *ROUTE.lock().unwrap() = format!(" by {scheme} {login}").trim_end().into();
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    relay(client, server).await
}

async fn relay(mut client: impl AsyncRead + AsyncWrite + Unpin, server: SocketAddr) -> Result<()> {
    copy_bidirectional(&mut client, &mut tokio::net::TcpStream::connect(server).await?).await?;
    Ok(())
}

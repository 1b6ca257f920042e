//! Runs a kubeconfig's credential plugin, within limits of time and output.

use std::io::{IsTerminal, stderr, stdin};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use jiff::Timestamp;
use node_approver_types::clipped;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};
use tokio::time::timeout;
use tower::BoxError;

use crate::files::{from_yaml, pruned};

const DEADLINE: Duration = Duration::from_mins(1);
const MOST_BYTES: usize = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Plugin {
    pub command: PathBuf,
    args: Vec<String>,
    env: Vec<Variable>,
    api_version: String,
    install_hint: String,
    provide_cluster_info: bool,
    interactive_mode: String,
}

#[derive(Deserialize)]
struct Variable {
    name: String,
    #[serde(default)]
    value: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ExecCredential {
    api_version: String,
    status: Login,
}

/// What a client authenticates with.
#[derive(Default, Deserialize)]
pub(super) struct Login {
    pub token: Option<String>,
    #[serde(rename = "clientCertificateData")]
    pub certificate: Option<String>,
    #[serde(rename = "clientKeyData")]
    pub key: Option<String>,
    #[serde(default, rename = "expirationTimestamp", deserialize_with = "expiry")]
    pub expiry: Option<Timestamp>,
}

impl Login {
    pub fn is_empty(&self) -> bool {
        self.token.is_none() && self.certificate.is_none()
    }
}

/// "Never" is written as the first year or the last, whose end a `Timestamp` does not hold.
fn expiry<'de, D: serde::Deserializer<'de>>(text: D) -> Result<Option<Timestamp>, D::Error> {
    let text = Some(String::deserialize(text)?);
    let text = text.filter(|it| !it.starts_with("0001-") && !it.starts_with("9999-"));
    text.map(|it| it.parse().map_err(serde::de::Error::custom)).transpose()
}

impl Plugin {
    /// Only its program is named in an error, since its arguments and its output may be secrets.
    pub async fn login(&self, cluster: Value) -> Result<Login, String> {
        let is_attended = stdin().is_terminal() || stderr().is_terminal();
        let login = self.run(cluster, (!is_attended).then_some(DEADLINE)).await;
        login.map_err(|cause| format!("the credential plugin {} {cause}", self.command.display()))
    }

    /// With a deadline, it has no terminal. Without one, someone may be logging in.
    async fn run(&self, cluster: Value, deadline: Option<Duration>) -> Result<Login, BoxError> {
        let may_ask = stdin().is_terminal() && self.interactive_mode != "Never";
        if self.interactive_mode == "Always" && !may_ask {
            return Err("needs a terminal".into());
        }
        let cluster = self.provide_cluster_info.then_some(cluster);
        let spec = pruned(json!({"interactive": may_ask, "cluster": cluster}));
        let info = json!({"apiVersion": self.api_version, "kind": "ExecCredential", "spec": spec});
        let mut command = Command::new(&self.command);
        command.args(&self.args).envs(self.env.iter().map(|it| (&it.name, &it.value)));
        command.env("KUBERNETES_EXEC_INFO", info.to_string()).kill_on_drop(true);
        let input = if may_ask { Stdio::inherit() } else { Stdio::null() };
        command.stdin(input).stdout(Stdio::piped());
        if deadline.is_some() {
            command.stderr(Stdio::piped()).process_group(0);
        }
        let hint = clipped(&self.install_hint);
        let mut child = command.spawn().map_err(|it| format!("cannot be run: {it} {hint}"))?;
        // Not awaited on success: a daemon that it has started may keep the pipe open.
        let complaint = tokio::spawn(read(child.stderr.take()));
        let deadline = deadline.unwrap_or(Duration::MAX);
        let cause = match timeout(deadline, output(&mut child)).await {
            Ok(Ok(printed)) => return self.parse(&printed),
            Ok(Err(cause)) => cause,
            Err(_) => format!("did not end in {deadline:?}").into(),
        };
        // It has an ID until it has been waited for, so this is no other process's group.
        if let Some(group) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            let _ = kill_process_group(group, Signal::KILL);
        }
        let complaint = timeout(Duration::from_secs(1), complaint).await;
        let complaint = complaint.ok().and_then(Result::ok).unwrap_or_default();
        Err(format!("{cause} {}", clipped(String::from_utf8_lossy(&complaint).trim())).into())
    }

    fn parse(&self, printed: &[u8]) -> Result<Login, BoxError> {
        let cause = match from_yaml(printed) {
            Ok(ExecCredential { status, .. }) if status.is_empty() => "it has no credential".into(),
            Ok(it) if it.api_version != self.api_version => "it has another `apiVersion`".into(),
            Ok(it) => return Ok(it.status),
            Err(cause) => cause,
        };
        Err(format!("printed no valid ExecCredential: {cause}").into())
    }
}

async fn output(child: &mut Child) -> Result<Vec<u8>, BoxError> {
    let printed = read(child.stdout.take()).await;
    if printed.len() > MOST_BYTES {
        return Err("prints more than 1 MiB".into());
    }
    let status = child.wait().await?;
    if status.success() { Ok(printed) } else { Err(format!("failed ({status})").into()) }
}

/// Closes the pipe just past the limit, which ends a program that writes on.
async fn read(pipe: Option<impl AsyncRead + Unpin>) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        let _ = pipe.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes).await;
    }
    bytes
}

#[tokio::test]
async fn a_failing_plugin_is_ended_and_its_output_is_not_repeated() {
    let folder = tempfile::tempdir().unwrap();
    let lock = folder.path().join("lock");
    for (script, seconds, expected) in [
        ("echo s3cret; echo log in first >&2; exit 3", 60, "log in first"),
        ("echo '{status: {token: s3cret'", 60, "no valid ExecCredential"),
        ("yes s3cret", 60, "prints more than"),
        ("yes >&2", 60, "failed"),
        (&format!("flock {} sleep 600; echo s3cret", lock.display()), 1, "did not end"),
    ] {
        let args = vec!["-c".into(), script.into()];
        let plugin = Plugin { command: "sh".into(), args, ..Plugin::default() };
        let ended = plugin.run(Value::Null, Some(Duration::from_secs(seconds))).await;
        let message = ended.err().unwrap().to_string();
        assert!(message.contains(expected) && !message.contains("s3cret"), "{message}");
    }
    let free = Command::new("flock").arg("--timeout=60").arg(lock).arg("true").status().await;
    assert!(free.unwrap().success(), "what the plugin has started lives on");
}

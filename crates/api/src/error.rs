//! Why a call failed, as a value to match on and as one sentence.

use std::error::Error;
use std::fmt;
use std::io::{self, ErrorKind};
use std::time::Duration;

use jiff::Timestamp;
use node_approver_types::{RENEW_CONTROL_PLANE, escaped, time};
use rustls::CertificateError::ExpiredContext;
use rustls::Error::InvalidCertificate;
use serde::Deserialize;

const LONGEST_DETAIL: usize = 500;

/// The kind of an [`ApiError`], worded as what the server does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("has no such object")]
    NotFound,
    /// The object changed since it was read.
    #[error("reports a conflict")]
    Conflict,
    #[error("reports a conflict")]
    AlreadyExists,
    #[error("denies permission")]
    Forbidden,
    #[error("does not accept our credentials")]
    Unauthorized,
    /// It has yet to load its rights and APIs, so its refusal says nothing.
    #[error("seems to be still starting")]
    Starting,
    /// A resource version or continue token is too old.
    #[error("no longer has that version")]
    Gone,
    /// Repeating it cannot help.
    #[error("rejects the request")]
    Invalid,
    #[error("is throttling us")]
    Throttled { retry_after: Option<Duration> },
    #[error("failed with status {0}")]
    Status(u16),
    /// No connection, or a broken one. As after a timeout, a write may still have happened.
    #[error("cannot be reached")]
    Unreachable,
    #[error("did not answer within")]
    TimedOut,
    #[error("sent an unreadable answer")]
    Malformed,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the API server at {server} {kind}{}{detail}", self.separator())]
pub struct ApiError {
    pub kind: Failure,
    pub server: String,
    /// The server's own message or the underlying cause, on one line.
    pub detail: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    code: Option<u16>,
    reason: String,
    message: String,
}

impl ApiError {
    pub fn new(kind: Failure, server: &str, detail: impl fmt::Display) -> Self {
        let detail = detail.to_string();
        let printable = detail.trim().chars().map(|c| if c.is_control() { ' ' } else { c });
        let detail = escaped(&printable.take(LONGEST_DETAIL).collect::<String>());
        Self { kind, server: server.to_owned(), detail }
    }

    pub(super) fn timed_out(server: &str, deadline: Duration) -> Self {
        let rounded = Duration::from_millis(deadline.as_millis().try_into().unwrap_or(u64::MAX));
        Self::new(Failure::TimedOut, server, format_args!("{rounded:?}"))
    }

    pub(super) fn unreachable(server: &str, error: &(dyn Error + 'static)) -> Self {
        Self::new(Failure::Unreachable, server, innermost_cause(error))
    }

    /// Reads a `Status` object. Proxies answer with other bodies, which become the detail.
    pub(super) fn from_status(
        server: &str,
        code: u16,
        retry_after: Option<Duration>,
        body: &[u8],
    ) -> Self {
        let status = serde_json::from_slice(body).unwrap_or_else(|_| Status {
            message: String::from_utf8_lossy(body).into_owned(),
            ..Status::default()
        });
        let kind = match status.code.unwrap_or(code) {
            400 | 413 | 422 => Failure::Invalid,
            401 => Failure::Unauthorized,
            403 => Failure::Forbidden,
            404 => Failure::NotFound,
            409 if status.reason == "AlreadyExists" => Failure::AlreadyExists,
            409 => Failure::Conflict,
            410 => Failure::Gone,
            429 => Failure::Throttled { retry_after },
            other => Failure::Status(other),
        };
        // That message is only "Unauthorized".
        Self::new(kind, server, if kind == Failure::Unauthorized { "" } else { &status.message })
    }

    fn separator(&self) -> &str {
        match self.kind {
            Failure::TimedOut => " ",
            _ if self.detail.is_empty() => "",
            _ => ": ",
        }
    }

    /// Whether the same call may succeed later with nobody changing anything.
    pub fn is_transient(&self) -> bool {
        matches!(
            self.kind,
            Failure::Throttled { .. }
                | Failure::Status(408 | 500..)
                | Failure::Starting
                | Failure::Unreachable
                | Failure::TimedOut
                | Failure::Malformed
        )
    }
}

/// `None` if the call has failed in one of these ways, which the caller expects.
pub fn unless<T>(kinds: &[Failure], outcome: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match outcome {
        Err(error) if kinds.contains(&error.kind) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// The layers above the innermost cause only say "client error (Connect)".
fn innermost_cause(error: &(dyn Error + 'static)) -> String {
    // An I/O error does not give what it wraps as its source.
    match (error.downcast_ref::<io::Error>(), error.downcast_ref()) {
        // rustls words this one for programmers, with a link to its manual.
        (Some(io), _) if io.kind() == ErrorKind::UnexpectedEof => {
            "the connection closed unexpectedly".into()
        }
        (Some(io), _) => io.get_ref().map_or_else(|| io.to_string(), |it| innermost_cause(it)),
        (_, Some(InvalidCertificate(ExpiredContext { not_after, .. }))) => {
            let at = Timestamp::from_second(not_after.as_secs().cast_signed()).unwrap_or_default();
            format!("its certificate expired at {}. {RENEW_CONTROL_PLANE}", time(at))
        }
        _ => error.source().map_or_else(|| error.to_string(), innermost_cause),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statuses_become_kinds() {
        let wait = Some(Duration::from_secs(3));
        for (code, body, kind) in [
            (409, r#"{"reason":"AlreadyExists"}"#, Failure::AlreadyExists),
            (409, r#"{"reason":"Conflict"}"#, Failure::Conflict),
            (500, r#"{"code":410,"reason":"Expired"}"#, Failure::Gone),
            (429, "slow down", Failure::Throttled { retry_after: wait }),
            (404, "404 page not found", Failure::NotFound),
            (502, "<html>", Failure::Status(502)),
        ] {
            assert_eq!(ApiError::from_status("s", code, wait, body.as_bytes()).kind, kind);
        }
    }

    #[test]
    fn a_cut_connection_is_told_in_plain_words() {
        let cause = io::Error::new(ErrorKind::UnexpectedEof, "no close_notify: https://docs");
        assert_eq!(ApiError::unreachable("s", &cause).detail, "the connection closed unexpectedly");
    }

    #[test]
    fn a_proxys_page_becomes_one_printable_line() {
        let error = ApiError::from_status("https://api", 502, None, b"Bad\n\x1b[2JGateway\n");
        assert_eq!(
            error.to_string(),
            "the API server at https://api failed with status 502: Bad  [2JGateway"
        );
    }

    #[test]
    fn a_servers_message_cannot_turn_the_text_around() {
        let error = ApiError::from_status("s", 422, None, "a\u{202e}b".as_bytes());
        assert_eq!(error.detail, r"a\u{202e}b");
    }
}

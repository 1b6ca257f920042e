use clap::ValueEnum;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Sends our own log to standard error. The libraries' logs repeat what we say with more context.
pub fn start(format: LogFormat, level: Level) {
    let ours = Targets::new().with_target("node_approver", level);
    // A closed standard error must not end the controller.
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .with_target(false);
    let registry = tracing_subscriber::registry().with(ours);
    let _ = match format {
        LogFormat::Text => registry.with(lines).try_init(),
        LogFormat::Json => registry.with(lines.json().flatten_event(true)).try_init(),
    };
}

/// For a command: warnings only, without the time.
pub fn start_for_command() {
    let ours = Targets::new().with_target("node_approver_cluster::sources", Level::WARN);
    let ours = ours.with_target("node_approver_cluster::api::oidc", Level::WARN);
    let lines =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    let _ = tracing_subscriber::registry()
        .with(ours)
        .with(lines.with_target(false).without_time())
        .try_init();
}

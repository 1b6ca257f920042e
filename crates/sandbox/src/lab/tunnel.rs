//! Carries connections into the lab's network namespace, through a socket file.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::task::JoinSet;

use crate::runtime::runtime;

/// Forwards from `address` to `socket` until the result is dropped.
pub(super) fn outer_end(address: SocketAddr, socket: PathBuf) -> Result<JoinSet<()>> {
    let listener = runtime()?.block_on(TcpListener::bind(address))?;
    let forward = async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let socket = socket.clone();
            tokio::spawn(async move {
                client.set_nodelay(true)?;
                copy_bidirectional(&mut client, &mut UnixStream::connect(socket).await?).await
            });
        }
    };
    let mut task = JoinSet::new();
    task.spawn_on(forward, runtime()?.handle());
    Ok(task)
}

/// Forwards from `socket` to `address` for as long as the lab lasts.
pub(super) fn inner_end(socket: &Path, address: SocketAddr) -> Result<()> {
    let listener = runtime()?.block_on(async { UnixListener::bind(socket) })?;
    runtime()?.spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            tokio::spawn(async move {
                let mut server = TcpStream::connect(address).await?;
                server.set_nodelay(true)?;
                copy_bidirectional(&mut client, &mut server).await
            });
        }
    });
    Ok(())
}

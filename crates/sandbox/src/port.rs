//! Loopback ports that stay ours while a server restarts.

use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram};

use anyhow::{Context, Result};

/// A free port on 127.0.0.1, which no other sandbox takes until this is dropped.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    _claim: UnixDatagram,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        // Below the ephemeral range, where an outgoing connection could take it first.
        (0..1000).find_map(|_| Self::claim(fastrand::u16(12_000..32_000))).context("no free port")
    }

    pub(crate) fn claim(number: u16) -> Option<Self> {
        // An abstract socket is a lock with the same scope as a port, and leaves no file behind.
        let name = net::SocketAddr::from_abstract_name(format!("node-approver-{number}")).ok()?;
        let claim = UnixDatagram::bind_addr(&name).ok()?;
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        // Connecting, unlike binding, leaves no socket for a concurrent fork to hold on to.
        TcpStream::connect(address).is_err().then_some(Self { address, _claim: claim })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

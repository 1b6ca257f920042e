//! The machines' network. It exists only inside the lab, and has no way out.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::Result;
use serde_json::{Value, json};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};

use super::as_admin;
use crate::runtime::runtime;

pub(super) const CONTROL_PLANE: u8 = 2;
pub(super) const GATEWAY: Ipv4Addr = address(1);
pub(super) const API_SERVER: SocketAddr = SocketAddr::new(IpAddr::V4(address(CONTROL_PLANE)), 6443);
pub(super) const SERVICES: &str = "10.96.0.0/24";
const KUBERNETES_SERVICE: Ipv4Addr = Ipv4Addr::new(10, 96, 0, 1);

/// The range that the docs use, so that their examples run as they stand.
pub(super) const fn address(host: u8) -> Ipv4Addr {
    Ipv4Addr::new(192, 0, 2, host)
}

pub(super) fn create() -> Result<()> {
    as_admin(&format!(
        "ip link add lan up type bridge
         ip address add {GATEWAY}/24 dev lan
         ip address add {KUBERNETES_SERVICE}/32 dev lo
         # This sysctl is the lab's own. The lab's /proc/sys is read-only, so through a new one.
         unshare --mount-proc tee /proc/sys/net/ipv4/ip_forward <<< 1"
    ))?;
    // In place of kube-proxy.
    let listener = runtime()?.block_on(TcpListener::bind((KUBERNETES_SERVICE, 443)))?;
    runtime()?.spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            tokio::spawn(async move {
                copy_bidirectional(&mut client, &mut TcpStream::connect(API_SERVER).await?).await
            });
        }
    });
    Ok(())
}

/// Makes the network namespace `name`, and returns the CNI configuration for its pods.
pub(super) fn connect(name: &str, host: u8) -> Result<Value> {
    let (address, pods) = (address(host), format!("10.244.{host}.0/24"));
    as_admin(&format!(
        "ip netns add {name}
         ip link add port{host} master lan up type veth peer eth0 netns {name}
         ip route add {pods} via {address}
         nsenter --net=/run/netns/{name} ip -batch - <<< '
             link set lo up
             link set eth0 up
             address add {address}/24 dev eth0
             route add default via {GATEWAY}'"
    ))?;
    let addresses = json!({"type": "host-local", "subnet": pods, "dataDir": "/run/cni"});
    let bridge = json!({"type": "bridge", "isDefaultGateway": true, "ipam": addresses});
    Ok(json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}))
}

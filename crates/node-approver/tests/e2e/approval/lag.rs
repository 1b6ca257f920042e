//! A proxy that makes watches lag while other requests get through.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

/// It cannot read TLS, and need not: a watch is a connection on which the client stays silent.
pub struct Lag {
    pub address: SocketAddr,
    /// For each connection, whether the server's bytes are held back.
    gates: Arc<Mutex<Vec<Arc<AtomicBool>>>>,
}

impl Lag {
    pub fn before(server: SocketAddr) -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let lag = Self { address: listener.local_addr()?, gates: Arc::default() };
        let gates = Arc::downgrade(&lag.gates);
        thread::spawn(move || {
            while let (Ok((client, _)), Some(gates)) = (listener.accept(), gates.upgrade()) {
                let gate = Arc::default();
                gates.lock().unwrap().push(Arc::clone(&gate));
                let _ = join(client, server, gate);
            }
        });
        Ok(lag)
    }

    /// Holds back what the server sends on each open connection, until its client speaks again.
    pub fn begin(&self) {
        self.gates.lock().unwrap().iter().for_each(|gate| gate.store(true, SeqCst));
    }

    pub fn end(&self) {
        self.gates.lock().unwrap().iter().for_each(|gate| gate.store(false, SeqCst));
    }
}

impl Drop for Lag {
    fn drop(&mut self) {
        self.end();
        // Wakes the accepting thread, which finds the gates gone.
        self.gates = Arc::default();
        let _ = TcpStream::connect(self.address);
    }
}

fn join(client: TcpStream, server: SocketAddr, gate: Arc<AtomicBool>) -> io::Result<()> {
    let (server, opener) = (TcpStream::connect(server)?, gate.clone());
    relay(client.try_clone()?, server.try_clone()?, move || opener.store(false, SeqCst));
    relay(server, client, move || {
        while gate.load(SeqCst) {
            thread::sleep(Duration::from_millis(10));
        }
    });
    Ok(())
}

fn relay(mut from: TcpStream, mut to: TcpStream, before_each: impl Fn() + Send + 'static) {
    thread::spawn(move || {
        let _ = to.set_nodelay(true);
        let mut buffer = [0; 16 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            before_each();
            if to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        to.shutdown(Shutdown::Both)
    });
}

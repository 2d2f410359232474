//! Loopback ports that are set aside for a child process.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use tokio::net::TcpSocket;

use super::{Context, Result};

/// A port that the kernel picks for no other socket while this value lives, so it stays free while
/// its server starts or restarts. The server must set `SO_REUSEADDR`, as Go and tokio do.
pub struct Port {
    address: SocketAddr,
    /// Bound and never listening. Only Linux lets a server bind beside it, so elsewhere it is let go.
    _hold: Option<TcpSocket>,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        Self::bind().cannot("reserve a port on loopback")
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    fn bind() -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        Ok(Self {
            address: socket.local_addr()?,
            _hold: cfg!(target_os = "linux").then_some(socket),
        })
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::collections::BTreeSet;

    use tokio::net::{TcpListener, TcpStream};

    use super::*;

    #[tokio::test]
    async fn a_reserved_port_goes_to_nobody_who_asks_for_any_port() {
        let ports: Vec<_> = (0..100).map(|_| Port::reserve().unwrap()).collect();
        let reserved: BTreeSet<_> = ports.iter().map(Port::address).collect();
        assert_eq!(reserved.len(), ports.len());
        for _ in 0..5000 {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            assert!(!reserved.contains(&listener.local_addr().unwrap()));
            assert!(!reserved.contains(&Port::reserve().unwrap().address()));
        }
    }

    #[tokio::test]
    async fn it_refuses_callers_until_its_server_listens() {
        let port = Port::reserve().unwrap();
        let refusal = TcpStream::connect(port.address()).await.unwrap_err();
        assert_eq!(refusal.kind(), io::ErrorKind::ConnectionRefused);
        let server = TcpListener::bind(port.address()).await.unwrap();
        let caller = TcpStream::connect(port.address()).await.unwrap();
        let (_, from) = server.accept().await.unwrap();
        assert_eq!(from, caller.local_addr().unwrap());
    }
}

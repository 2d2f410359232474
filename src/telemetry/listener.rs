//! One port for plain HTTP and for TLS, each with its own routes. So a kubelet's probes need no
//! certificate, and no port of their own.

use std::io;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

/// The first byte that a TLS client sends, with which no HTTP method begins.
const TLS_HANDSHAKE: u8 = 0x16;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the usual time between two scrapes.
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Clone)]
pub struct Site {
    pub plain: Router,
    pub secure: Option<(watch::Receiver<TlsAcceptor>, Router)>,
}

impl Site {
    pub fn plain(plain: Router) -> Self {
        let secure = None;
        Self { plain, secure }
    }

    pub async fn serve(self, listener: TcpListener) {
        loop {
            match listener.accept().await {
                // A client that breaks off concerns only itself.
                Ok((stream, _)) => drop(tokio::spawn(self.clone().answer(stream))),
                // Out of file descriptors, most likely; some will close.
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    }

    async fn answer(self, stream: TcpStream) -> io::Result<()> {
        let mut first = [0];
        timeout(HANDSHAKE_TIMEOUT, stream.peek(&mut first)).await??;
        match self.secure.filter(|_| first == [TLS_HANDSHAKE]) {
            Some((acceptor, routes)) => {
                let handshake = acceptor.borrow().accept(stream);
                http(timeout(HANDSHAKE_TIMEOUT, handshake).await??, routes).await
            }
            None => http(stream, self.plain).await,
        }
    }
}

async fn http(stream: impl AsyncRead + AsyncWrite + Unpin, routes: Router) -> io::Result<()> {
    http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
        .await
        .map_err(io::Error::other)
}

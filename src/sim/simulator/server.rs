//! An HTTP server on loopback that can also close a connection without a reply.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::body::{Body, Bytes};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

const MAX_BODY: usize = 4 << 20;
/// Controllers open connections by the thousand at once.
const BACKLOG: u32 = 4096;

pub type Request = http::Request<Bytes>;
pub type Response = http::Response<Body>;

#[async_trait]
pub trait Handler: Send + Sync + 'static {
    /// `None` closes the connection. A call runs to its end even if the caller has gone.
    async fn handle(&self, request: Request) -> Option<Response>;
}

/// Stops listening, and closes its connections, when dropped.
pub struct Server {
    address: SocketAddr,
    task: JoinHandle<()>,
}

impl Server {
    /// Listens on a free port. Must be called within a tokio runtime.
    pub fn start(handler: Arc<dyn Handler>) -> io::Result<Self> {
        Self::accept(move |stream| serve_connection(stream, handler.clone()))
    }

    /// Listens on a free port, and runs `serve` for each connection.
    pub fn accept<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> io::Result<Self>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let listener = socket.listen(BACKLOG)?;
        let address = listener.local_addr()?;
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => {
                        let _ = stream.set_nodelay(true);
                        connections.spawn(serve(stream));
                    }
                    // Out of file descriptors, most likely; some will close.
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                }
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { address, task })
    }

    /// Such as `http://127.0.0.1:9000`.
    pub fn endpoint(&self) -> String {
        format!("http://{}", self.address)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    handler: Arc<dyn Handler>,
) {
    let service = service_fn(move |request| answer(request, handler.clone()));
    // An error here is a caller that went away, or a reply dropped on purpose.
    let _ = http1::Builder::new()
        .serve_connection(TokioIo::new(stream), service)
        .await;
}

async fn answer(
    request: http::Request<Incoming>,
    handler: Arc<dyn Handler>,
) -> io::Result<Response> {
    let (head, body) = request.into_parts();
    let body = axum::body::to_bytes(Body::new(body), MAX_BODY).await;
    let request = Request::from_parts(head, body.map_err(io::Error::other)?);
    let response = tokio::spawn(async move { handler.handle(request).await }).await?;
    response.ok_or_else(|| io::ErrorKind::ConnectionAborted.into())
}

pub fn json_response(status: u16, body: &impl serde::Serialize) -> Response {
    json_text_response(status, serde_json::to_string(body).unwrap_or_default())
}

pub fn json_text_response(status: u16, body: String) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST);
    let json = HeaderValue::from_static("application/json;charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, json);
    response
}

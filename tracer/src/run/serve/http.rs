//! Answers scrapes. No client can make another wait, or make this process grow.

use std::{
    collections::VecDeque,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::Result;
use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Bytes, Incoming},
    header::{CONTENT_TYPE, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpStream},
    task::{self, JoinHandle},
    time,
};

use crate::output::prometheus;

const LONGEST_REQUEST: usize = 16 << 10;
const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

#[derive(Clone, Copy)]
pub struct Limits {
    connections: usize,
    lifetime: Duration,
}

impl Limits {
    /// Half of the 1,024 descriptors that a process may usually open.
    pub const DEFAULT: Self = Self {
        connections: 512,
        lifetime: Duration::from_secs(10),
    };
}

struct Connection {
    task: JoinHandle<()>,
    has_request: Arc<AtomicBool>,
}

/// A new connection never waits for room: an old one is closed instead.
pub async fn answer(
    listener: TcpListener,
    limits: Limits,
    metrics: impl Fn() -> Result<Bytes> + Clone + Send + Sync + 'static,
) {
    let mut open: VecDeque<Connection> = VecDeque::new();
    loop {
        let accepted = listener.accept().await;
        open.retain(|connection| !connection.task.is_finished());
        // An error is most likely a lack of descriptors.
        if accepted.is_err() || open.len() >= limits.connections {
            match least_needed(&mut open) {
                Some(connection) => connection.task.abort(),
                None => time::sleep(Duration::from_millis(100)).await,
            }
        }
        if let Ok((stream, _)) = accepted {
            open.push_back(Connection::serve(stream, limits.lifetime, metrics.clone()));
        }
        // Lets a request that has arrived be read, before a burst of connections can push it out.
        task::yield_now().await;
    }
}

/// Takes the oldest connection that has sent no request, or else the oldest of all.
fn least_needed(open: &mut VecDeque<Connection>) -> Option<Connection> {
    let is_idle = |connection: &Connection| !connection.has_request.load(Ordering::Relaxed);
    open.remove(open.iter().position(is_idle).unwrap_or(0))
}

impl Connection {
    fn serve(
        stream: TcpStream,
        lifetime: Duration,
        metrics: impl Fn() -> Result<Bytes> + Send + Sync + 'static,
    ) -> Self {
        let has_request = Arc::new(AtomicBool::new(false));
        let flag = has_request.clone();
        let service = service_fn(move |request| {
            flag.store(true, Ordering::Relaxed);
            std::future::ready(Ok::<_, Infallible>(respond(&request, &metrics)))
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(LONGEST_REQUEST)
            .serve_connection(TokioIo::new(stream), service);
        let task = tokio::spawn(async move {
            // A client that fails has only itself to tell.
            let _ = time::timeout(lifetime, connection).await;
        });
        Self { task, has_request }
    }
}

fn respond(
    request: &Request<Incoming>,
    metrics: impl Fn() -> Result<Bytes>,
) -> Response<Full<Bytes>> {
    const HINT: &str = "pgstrace has its metrics at /metrics\n";
    let (status, kind, body) = match request.uri().path() {
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => (
            StatusCode::METHOD_NOT_ALLOWED,
            PLAIN_TEXT,
            "use GET\n".into(),
        ),
        "/metrics" => match metrics() {
            Ok(text) => (StatusCode::OK, prometheus::CONTENT_TYPE, text),
            Err(error) => (
                StatusCode::INTERNAL_SERVER_ERROR,
                PLAIN_TEXT,
                format!("{error:#}\n").into(),
            ),
        },
        "/" => (StatusCode::OK, PLAIN_TEXT, HINT.into()),
        _ => (StatusCode::NOT_FOUND, PLAIN_TEXT, HINT.into()),
    };
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

#[cfg(test)]
mod tests {
    use std::{
        io::{Read, Write},
        net::{SocketAddr, TcpStream},
    };

    use super::*;

    const CONNECTIONS: usize = 7;
    /// More than the kernel's buffers take, so the answer ends only when the client reads it.
    const BODY_BYTES: usize = 64 << 20;

    /// Runs `client` against a server whose connections never time out.
    async fn with_server(client: fn(SocketAddr)) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let limits = Limits {
            connections: CONNECTIONS,
            lifetime: Duration::MAX,
        };
        let body = Bytes::from(vec![0; BODY_BYTES]);
        tokio::spawn(answer(listener, limits, move || Ok(body.clone())));
        task::spawn_blocking(move || client(address)).await.unwrap();
    }

    fn connect(address: SocketAddr) -> TcpStream {
        let stream = TcpStream::connect(address).unwrap();
        // Turns a hang into a failure.
        (stream.set_read_timeout(Some(Duration::from_secs(120)))).unwrap();
        stream
    }

    /// Sends a request, and reads only the start of the answer.
    fn ask(mut stream: TcpStream) -> TcpStream {
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        let mut status = [0; 12];
        stream.read_exact(&mut status).unwrap();
        assert_eq!(&status, b"HTTP/1.0 200");
        stream
    }

    fn bytes_left(mut stream: TcpStream) -> usize {
        std::io::copy(&mut stream, &mut std::io::sink()).unwrap() as usize
    }

    #[tokio::test]
    async fn idle_connections_give_way_oldest_first_and_never_end_an_answer() {
        with_server(|address| {
            let slow = ask(connect(address));
            let mut idle = Vec::from_iter((0..31).map(|_| connect(address)));
            assert!(bytes_left(ask(connect(address))) > BODY_BYTES);
            let newest = idle.split_off(idle.len() - (CONNECTIONS - 2));
            assert!(idle.into_iter().all(|stream| bytes_left(stream) == 0));
            newest.into_iter().for_each(|stream| drop(ask(stream)));
            assert!(bytes_left(slow) > BODY_BYTES);
        })
        .await;
    }

    #[tokio::test]
    async fn clients_that_never_read_their_answers_give_way_too() {
        with_server(|address| {
            let [oldest, _others @ ..] = [(); CONNECTIONS].map(|()| ask(connect(address)));
            assert!(bytes_left(ask(connect(address))) > BODY_BYTES);
            assert!(bytes_left(oldest) < BODY_BYTES);
        })
        .await;
    }
}

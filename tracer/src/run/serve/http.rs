//! Findings scrapes. No client can hold it up for long, or make it grow.

use std::{convert::Infallible, sync::Arc, time::Duration};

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
use tokio::{net::TcpListener, sync::Semaphore, time};

use crate::output::prometheus;

const MOST_CONNECTIONS: usize = 32;
const LONGEST_CONNECTION: Duration = Duration::from_secs(10);
const LONGEST_REQUEST: usize = 16 << 10;
const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

pub async fn answer(
    listener: TcpListener,
    metrics: impl Fn() -> Result<String> + Clone + Send + Sync + 'static,
) {
    let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            // As when descriptors have run out.
            time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let metrics = metrics.clone();
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(respond(&request, &metrics)))
        });
        let mut server = http1::Builder::new();
        let connection = server
            .keep_alive(false)
            .max_buf_size(LONGEST_REQUEST)
            .serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            // A client that fails has only itself to tell.
            let _ = time::timeout(LONGEST_CONNECTION, connection).await;
            drop(place);
        });
    }
}

fn respond(
    request: &Request<Incoming>,
    metrics: impl Fn() -> Result<String>,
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
                format!("{error:#}\n"),
            ),
        },
        "/" => (StatusCode::OK, PLAIN_TEXT, HINT.into()),
        _ => (StatusCode::NOT_FOUND, PLAIN_TEXT, HINT.into()),
    };
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

//! Traces for as long as it is left to, and serves the sums to Prometheus.

mod http;

use std::{
    net::TcpListener,
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::Result;

use super::{ClusterTracer, Signals};
use crate::{
    aggregate::counters::Counters,
    output::{self, prometheus},
    run,
    source::{Method, Options, Prepared},
};

pub struct Service {
    pub method: Method,
    pub prepared: Prepared,
    pub listener: TcpListener,
    pub most_queries: usize,
    pub shows_text: bool,
}

/// Returns at a signal.
pub async fn serve(service: Service, signals: &mut Signals) -> Result<()> {
    let (title, address) = (
        service.prepared.info().title(),
        service.listener.local_addr()?,
    );
    let mut tracer =
        ClusterTracer::start(service.method, service.prepared, Options::default(), || {
            Ok(())
        })?;
    let is_up = true;
    let shared = Arc::new(Mutex::new((Counters::new(service.most_queries), is_up)));

    service.listener.set_nonblocking(true)?;
    let state = shared.clone();
    tokio::spawn(http::answer(service.listener.try_into()?, move || {
        let (counters, is_up) = &*state.lock().unwrap_or_else(PoisonError::into_inner);
        prometheus::render(counters, *is_up, service.shows_text)
    }));
    output::progress(&format!(
        "Tracing {title}. Its metrics are at http://{address}/metrics"
    ));

    let mut ticks = run::ticks();
    loop {
        let records = tracer.poll()?;
        {
            let (counters, is_up) = &mut *shared.lock().unwrap_or_else(PoisonError::into_inner);
            records.into_iter().for_each(|record| counters.push(record));
            *is_up = tracer.is_server_up();
        }
        tokio::select! {
            () = signals.next() => return Ok(()),
            _ = ticks.tick() => {}
        }
    }
}

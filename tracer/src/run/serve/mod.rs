//! Traces for as long as it is left to, and serves the sums to Prometheus.

mod http;
mod recent;

use std::{
    net::TcpListener,
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::Result;
use hyper::body::Bytes;

use self::recent::RecentWatcher;
use super::{ClusterTracer, Signals};
use crate::{
    aggregate::counters::Counters,
    analysis::summary::metrics::Recent,
    model::record::Record,
    output::{self, prometheus},
    run,
    source::{Method, Options, Prepared},
};

pub struct Service {
    pub method: Method,
    pub prepared: Prepared,
    pub listener: TcpListener,
    pub most_queries: usize,
    pub most_applications: usize,
    pub shows_text: bool,
}

/// What the trace's loop shares with the connections.
struct State {
    counters: Counters,
    recent: Recent,
    is_up: bool,
    shows_text: bool,
    /// Kept until a figure changes, so that many clients cost no more time or memory than one.
    page: Option<Bytes>,
}

impl State {
    fn update(&mut self, records: Vec<Record>, recent: &Recent, is_up: bool) {
        if !records.is_empty() || is_up != self.is_up {
            self.page = None;
        }
        self.is_up = is_up;
        self.recent.clone_from(recent);
        (records.into_iter()).for_each(|record| self.counters.push(record));
    }

    fn page(&mut self) -> Result<Bytes> {
        if let Some(page) = &self.page {
            return Ok(page.clone());
        }
        self.counters.queries.publish();
        let text = prometheus::render(&self.counters, &self.recent, self.is_up, self.shows_text)?;
        Ok(self.page.insert(text.into()).clone())
    }
}

/// Returns at a signal.
pub async fn serve(service: Service, signals: &mut Signals) -> Result<()> {
    let (title, address) = (
        service.prepared.info().title(),
        service.listener.local_addr()?,
    );
    let mut tracer =
        ClusterTracer::start(service.method, service.prepared, Options::endless(), || {
            Ok(())
        })?;
    let mut counters = Counters::new(service.most_queries);
    counters.applications.most = service.most_applications;
    let state = Arc::new(Mutex::new(State {
        counters,
        recent: Recent::default(),
        is_up: true,
        shows_text: service.shows_text,
        page: None,
    }));

    service.listener.set_nonblocking(true)?;
    let shared = state.clone();
    let page = move || shared.lock().unwrap_or_else(PoisonError::into_inner).page();
    let listener = service.listener.try_into()?;
    tokio::spawn(http::answer(listener, http::Limits::DEFAULT, page));
    output::progress(&format!(
        "Tracing {title}. Its metrics are at http://{address}/metrics"
    ));

    let (mut ticks, mut recent) = (run::ticks(), RecentWatcher::new());
    loop {
        let records = recent.poll(&mut tracer)?;
        (state.lock().unwrap_or_else(PoisonError::into_inner)).update(
            records,
            &recent.latest,
            tracer.is_server_up(),
        );
        tokio::select! {
            () = signals.next() => return Ok(()),
            _ = ticks.tick() => {}
        }
    }
}

//! The log of `-v`, on standard error.

use std::{io::Write, time::Instant};

use log::LevelFilter;

use super::escape;

pub fn enable() {
    let started = Instant::now();
    env_logger::Builder::new()
        .filter_module("pgstrace", LevelFilter::Debug)
        .filter_module("probes", LevelFilter::Debug)
        .format(move |out, record| {
            let (seconds, text) = (started.elapsed().as_secs_f64(), record.args().to_string());
            writeln!(out, "debug {seconds:.3} {}", escape::line(&text))
        })
        .init();
}

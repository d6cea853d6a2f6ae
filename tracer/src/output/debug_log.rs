//! The log of `-v`, on standard error.

use std::{cell::Cell, io::Write, time::Instant};

use log::LevelFilter;

use super::escape;

thread_local! {
    static IS_MUTED: Cell<bool> = const { Cell::new(false) };
}

pub fn enable() {
    let started = Instant::now();
    env_logger::Builder::new()
        .filter_module("pgstrace", LevelFilter::Debug)
        .filter_module("probes", LevelFilter::Debug)
        .format(move |out, record| {
            if IS_MUTED.get() {
                return Ok(());
            }
            let (seconds, text) = (started.elapsed().as_secs_f64(), record.args().to_string());
            writeln!(out, "debug {seconds:.3} {}", escape::line(text.trim_end()))
        })
        .init();
}

/// Runs `work`, and drops what it logs if `mute` is set. A retry would otherwise repeat every line.
pub fn muted_if<T>(mute: bool, work: impl FnOnce() -> T) -> T {
    let was_muted = IS_MUTED.replace(mute);
    let result = work();
    IS_MUTED.set(was_muted);
    result
}

//! The loops of the commands that work on a live server.

mod cluster_tracer;
mod cost;
pub mod demo;
pub mod doctor;
pub mod experiment;
pub mod record;
pub mod serve;
pub mod sides;
mod signals;
pub mod top;
pub mod trace;

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Interval, MissedTickBehavior};

pub use self::{cluster_tracer::ClusterTracer, signals::Signals};

const POLL_EVERY: Duration = Duration::from_millis(50);

/// The timer by which a tracer is polled.
pub fn ticks() -> Interval {
    let mut ticks = tokio::time::interval(POLL_EVERY);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

/// Runs a command's asynchronous part, with the signals that end a trace caught.
pub fn block_on<T>(work: impl AsyncFnOnce(&mut Signals) -> Result<T>) -> Result<T> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build()?;
    runtime.block_on(async { work(&mut Signals::catch()?).await })
}

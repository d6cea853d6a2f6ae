//! Advice that several rules give, and how a setting is changed.

use super::Case;
use crate::{
    analysis::summary::reads::Reads,
    model::record::{IoUringSupport, ServerInfo},
};

/// Of a query's time.
const WORTH_A_RESTART: f64 = 0.2;

/// What it takes for a new value to apply.
#[derive(Clone, Copy)]
pub enum Context {
    Session,
    Reload,
    Restart,
}

/// As in "work_mem=64MB (SET is enough)".
pub fn change(setting: &str, context: Context) -> String {
    let how = match context {
        Context::Session => "SET is enough",
        Context::Reload => "needs a reload",
        Context::Restart => "needs a restart",
    };
    format!("{setting} ({how})")
}

/// For reads that the page cache served. Nothing if they take too little to be worth a restart.
pub fn on_shared_buffers(case: &Case<'_>, reads: &Reads) -> String {
    // Parallel workers take turns in a file, so a sequential scan's reads may not look like one.
    let is_parallel = (case.query.budget.as_ref()).is_ok_and(|budget| budget.is_parallel());
    match reads.is_sequential() {
        true => " A sequential scan of a large table reuses a small ring of buffers, so a larger cache would not keep the table.".into(),
        false if is_parallel || case.share(case.fetch_ns()) < Some(WORTH_A_RESTART) => String::new(),
        false => format!(" {} would spare the copying.", change("More shared_buffers", Context::Restart)),
    }
}

/// A server that cannot set up io_uring does not start with it.
pub fn on_io_uring(server: &ServerInfo) -> String {
    match &server.io_uring {
        IoUringSupport::Usable => format!(
            "This server can also take {}.",
            change("io_method=io_uring", Context::Restart)
        ),
        IoUringSupport::Blocked(reason) => {
            format!("It might not start with io_uring, as {reason}.")
        }
        IoUringSupport::Unknown => "Whether it would start with io_uring is unknown.".into(),
    }
}

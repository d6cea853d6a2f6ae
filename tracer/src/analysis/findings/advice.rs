//! Advice that several rules give, and how a setting is changed.

use crate::{
    analysis::summary::reads::Reads,
    model::record::{IoUringSupport, ServerInfo},
};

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

/// For reads that the page cache served.
pub fn on_shared_buffers(reads: &Reads) -> String {
    match reads.is_sequential() {
        true => "A sequential scan of a large table reuses a small ring of buffers, so a larger cache would not keep the table.".into(),
        false => format!("{} would spare the copying.", change("More shared_buffers", Context::Restart)),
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

//! Advice that several rules give, and how a setting is changed.

use crate::analysis::summary::reads::Reads;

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

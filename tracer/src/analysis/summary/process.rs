//! One process's figures.

use crate::{
    aggregate::profile::ProcessCalls,
    analysis::{
        coverage::{Coverage, Need},
        ratio,
    },
    model::{
        calls::{RowKey, Rows},
        record::Process,
        role::Role,
    },
};

pub struct ProcessSummary {
    pub process: Process,
    /// By syscall alone.
    pub rows: Rows,
    /// The share of the whole trace in which an io worker had work. `None` for other processes.
    pub busy_fraction: Option<f64>,
}

impl ProcessSummary {
    pub fn of(coverage: &Coverage, entry: ProcessCalls, duration_ns: u64) -> Self {
        let ProcessCalls {
            process,
            calls,
            busy_ns,
        } = entry;
        let is_seen = coverage.has(Need::Measures) && coverage.header.scope.is_whole_cluster();
        let is_worker = process.role.0 == Role::IO_WORKER && process.pid.is_some();
        let busy_fraction = ratio(busy_ns.unwrap_or(0).min(duration_ns), duration_ns);
        let key = |syscall| RowKey {
            role: process.role.clone(),
            syscall,
            wait_event: None,
            file_class: None,
        };
        Self {
            rows: Rows(
                calls
                    .into_iter()
                    .map(|(syscall, calls)| (key(syscall), calls))
                    .collect(),
            ),
            busy_fraction: busy_fraction.filter(|_| is_seen && is_worker),
            process,
        }
    }
}

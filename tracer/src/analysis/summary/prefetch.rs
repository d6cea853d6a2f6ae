//! Whether a query issued fadvise, what came of it, and why not if it did not.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{concurrency::Concurrency, reads::Reads, timing::Timing};
use crate::{
    aggregate::profile::QueryName,
    analysis::{
        coverage::{Coverage, Need},
        ratio,
    },
    model::{
        measure::{Advice, Measure, Measures},
        record::ServerInfo,
    },
};

#[derive(Serialize)]
pub struct Prefetch {
    /// Those that announce a read: `WILLNEED`.
    pub calls: u64,
    pub by_advice: BTreeMap<String, AdviceCalls>,
    pub advised_fraction: Option<f64>,
    /// From the advice to its read.
    pub lead: Timing,
    pub advised_reads: Timing,
    pub other_reads: Timing,
    /// `None` where there were calls.
    pub absent_because: Option<Absence>,
    #[serde(skip)]
    pub concurrency: Concurrency,
    /// Its reads jump about in their files, as those of a plain index scan do.
    #[serde(skip)]
    is_out_of_order: bool,
}

#[derive(Serialize)]
pub struct AdviceCalls {
    pub count: u64,
    pub errors: u64,
    pub bytes: u64,
    pub device_bytes: Option<u64>,
    pub total_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Absence {
    NoReads,
    ConcurrencyZero,
    IoMethod,
    DirectIo,
    Sequential,
    /// Its plan has no step that looks ahead.
    Plan,
    /// Its settings are not known.
    Unknown,
}

impl Prefetch {
    pub fn of(coverage: &Coverage, name: &QueryName, measures: &Measures, reads: &Reads) -> Self {
        let by_advice = measures.0.iter().filter_map(|(measure, calls)| {
            let Measure::Advice(advice) = measure else {
                return None;
            };
            let calls = AdviceCalls {
                count: calls.count,
                errors: calls.errors,
                bytes: calls.amount(),
                device_bytes: calls.device_bytes.filter(|_| reads.device_bytes.is_ok()),
                total_ns: calls.latency.total_ns,
            };
            Some((advice.name(), calls))
        });
        let advised = measures.reads_where(|kind| kind.advised);
        let calls = measures.get(Measure::Advice(Advice::WILL_NEED)).count;
        let concurrency = Concurrency::of(coverage, name, measures, reads);
        let is_out_of_order = is_out_of_order(measures);
        let is_off = concurrency.value == Some(0) && !is_out_of_order;
        Self {
            calls,
            by_advice: by_advice.collect(),
            advised_fraction: ratio(advised.count, reads.count),
            lead: measures.get(Measure::AdviceLead).into(),
            advised_reads: advised.into(),
            other_reads: measures.reads_where(|kind| !kind.advised).into(),
            absent_because: (calls == 0).then(|| absence(coverage, reads, is_off)),
            is_out_of_order,
            concurrency,
        }
    }

    /// Completes "not issued: ".
    pub fn why_absent(&self, server: &ServerInfo) -> Option<String> {
        Some(match self.absent_because? {
            Absence::NoReads => "it read no table or index from outside shared buffers".into(),
            Absence::ConcurrencyZero => format!("its {} has {}=0", self.concurrency.holder(), self.concurrency.name),
            Absence::IoMethod => match server.setting("io_method") {
                Some(method) => {
                    format!("io_method={method} reads ahead without it, which is normal")
                }
                None => "io workers read ahead without it, which is normal".into(),
            },
            Absence::Unknown => "the cause is unknown, as its backend's settings are".into(),
            Absence::DirectIo => {
                "debug_io_direct bypasses the page cache that it would fill".into()
            }
            Absence::Sequential => {
                "sequential reads are left to the kernel's read-ahead, which is normal".into()
            }
Absence::Plan if self.concurrency.value == Some(0) => "its reads jump about as a plain index scan's do, and no setting makes that prefetch".into(),
Absence::Plan if !self.is_out_of_order && !self.concurrency.is_certain() => format!(
 "its settings allow it, so either its plan does not look ahead, or its tablespace has {}=0, which --dsn would show", self.concurrency.name),
Absence::Plan => {
                "its settings allow it, so its plan does not look ahead, as an index scan does not"
                    .into()
            }
        })
    }
}

/// A bitmap scan reads in file order. Of random reads, half go backwards.
pub fn is_out_of_order(measures: &Measures) -> bool {
    let [backwards, all] = [
        measures.reads_where(|kind| kind.out_of_order),
        measures.reads_where(|_| true),
    ];
    backwards.count > all.count / 3
}

/// Reasons are in order: putting a later one right is no use while an earlier one holds.
fn absence(coverage: &Coverage, reads: &Reads, is_off: bool) -> Absence {
    let server = &coverage.header.server;
    let is_asynchronous = server
        .setting("io_method")
        .is_some_and(|method| method != "sync");
    let is_direct = server
        .setting("debug_io_direct")
        .is_some_and(|targets| targets.contains("data"));
    let reasons = [
        (reads.count == 0, Absence::NoReads),
        (
            reads.by_backend.count < reads.count - reads.count / 10,
            Absence::IoMethod,
        ),
        (is_direct && !is_asynchronous, Absence::DirectIo),
        (reads.is_sequential(), Absence::Sequential),
        (is_off, Absence::ConcurrencyZero),
        (!coverage.has(Need::ServerState), Absence::Unknown),
    ];
    let mut holding = reasons
        .into_iter()
        .filter_map(|(holds, reason)| holds.then_some(reason));
    holding.next().unwrap_or(Absence::Plan)
}

//! An interval's sums, under keys that are cheap enough to look up for every call.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::{
    model::{
        calls::{Calls, FileClass, RowKey},
        latency::Timed,
        measure::{FileUse, Measure, RelationPath},
        record::{Owner, ProcessId, SeriesId},
        role::Role,
    },
    source::{
        catalog::Catalog,
        strace::{
            infer::{files::FileId, queue::Call},
            parse::kinds::{Kind, KindId},
        },
    },
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RoleId(usize);

#[derive(PartialEq, Eq, Hash)]
struct RowId(Owner, RoleId, KindId, Option<u32>, Option<FileClass>);

/// Whether a sum keeps a histogram.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Histogram {
    Kept,
    Dropped,
}

#[derive(Default)]
pub struct Sums {
    roles: Vec<Role>,
    rows: FxHashMap<RowId, (SeriesId, Calls)>,
    measures: FxHashMap<(Owner, Measure), Calls>,
    files: FxHashMap<(Owner, FileUse, FileId), (RelationPath, Calls)>,
}

impl Sums {
    pub fn role_id(&mut self, role: &Role) -> RoleId {
        let known = self.roles.iter().position(|known| known == role);
        RoleId(known.unwrap_or_else(|| {
            self.roles.push(role.clone());
            self.roles.len() - 1
        }))
    }

    pub fn count(&mut self, call: &Call, owner: Owner, role: RoleId, catalog: &mut Catalog) {
        let class = call.file_class();
        let id = RowId(
            owner,
            role,
            call.kind.id,
            call.wait().map(|wait| wait.info),
            class,
        );
        let row = || (catalog.row_series(owner, row_of(call)), Calls::default());
        add(
            &mut self.rows.entry(id).or_insert_with(row).1,
            call,
            Histogram::Kept,
        );
    }

    pub fn measure(&mut self, owner: Owner, measure: Measure) -> &mut Calls {
        self.measures.entry((owner, measure)).or_default()
    }

    pub fn measure_call(
        &mut self,
        owner: Owner,
        measure: Measure,
        call: &Call,
        histogram: Histogram,
    ) {
        add(self.measure(owner, measure), call, histogram);
    }

    /// Counts one event of this duration.
    pub fn time(&mut self, owner: Owner, measure: Measure, ns: u64) {
        let sum = self.measure(owner, measure);
        sum.count += 1;
        sum.latency.record(ns);
    }

    /// Adds time without counting an event.
    pub fn add_time(&mut self, owner: Owner, measure: Measure, ns: u64) {
        if ns > 0 {
            let total_ns = &mut self.measure(owner, measure).latency.total_ns;
            *total_ns = total_ns.saturating_add(ns);
        }
    }

    pub fn use_file(&mut self, owner: Owner, purpose: FileUse, call: &Call) {
        let Some(file) = call.file.as_ref().map(Rc::as_ref) else {
            return;
        };
        let path = || {
            file.path
                .clone()
                .map_or_else(RelationPath::unknown, RelationPath)
        };
        let entry = self.files.entry((owner, purpose, file.id));
        add(
            &mut entry.or_insert_with(|| (path(), Calls::default())).1,
            call,
            Histogram::Dropped,
        );
    }

    pub fn drain_into(&mut self, catalog: &mut Catalog) {
        for (_, (series, calls)) in self.rows.drain() {
            catalog.add_calls(series, &calls);
        }
        for ((owner, measure), calls) in self.measures.drain() {
            catalog.add_measure(owner, measure, &calls);
        }
        for ((owner, purpose, _), (path, calls)) in self.files.drain() {
            catalog.add_measure(owner, Measure::File(purpose, path), &calls);
        }
    }
}

/// One process's sums, by `KindId`.
#[derive(Default)]
pub struct ProcessSums(Vec<Option<(Rc<Kind>, Calls)>>);

impl ProcessSums {
    pub fn count(&mut self, call: &Call) {
        let index = usize::from(call.kind.id.0);
        if index >= self.0.len() {
            self.0.resize((index + 1).next_multiple_of(16), None);
        }
        add(
            &mut self.0[index]
                .get_or_insert_with(|| (call.kind.clone(), Calls::default()))
                .1,
            call,
            Histogram::Dropped,
        );
    }

    pub fn drain_into(&mut self, process: ProcessId, catalog: &mut Catalog) {
        for (kind, calls) in std::mem::take(&mut self.0).into_iter().flatten() {
            let series = catalog.process_series(process, &kind.syscall);
            catalog.add_calls(series, &calls);
        }
    }
}

pub fn row_of(call: &Call) -> RowKey {
    RowKey {
        role: call.process.role().clone(),
        syscall: call.kind.syscall.clone(),
        wait_event: call.wait().map(|wait| wait.event.clone()),
        file_class: call.file_class(),
    }
}

fn add(sum: &mut Calls, call: &Call, histogram: Histogram) {
    sum.count += 1;
    if let Some(errno) = call.errno() {
        sum.errors += 1;
        sum.errnos.add(errno, 1);
    }
    if let Some(bytes) = call.bytes {
        sum.bytes = Some(sum.amount().saturating_add(bytes));
    }
    match (call.duration_ns, histogram) {
        (Some(ns), Histogram::Kept) => sum.latency.record(ns),
        (Some(ns), Histogram::Dropped) => sum.latency.record_in_sum(ns),
        (None, _) => sum.latency.timed = Timed::Not,
    }
}

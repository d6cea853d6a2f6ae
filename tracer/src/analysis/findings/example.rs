//! Builds the small summaries that unit tests look at: one query, traced with eBPF.

use std::rc::Rc;

use super::{Conclusion, Rule, Severity};
use crate::{
    aggregate::{
        fold::Fold,
        profile::{Profile, Query},
    },
    analysis::{selection::Selection, summary::Summary},
    model::{
        calls::{Calls, FileClass, RowKey, WaitEvent},
        latency::Latency,
        measure::{Measure, ReadKind, ReadSettings, Reader, RunQueueWait, Waiter},
        part::Part,
        quality::{Instrument, Shortfall},
        record::{Header, NonQuery, Record, Replies, Source},
        role::Role,
        storage::{Layer, Stack, Volume},
        syscall::Syscall,
    },
};

pub const US: u64 = 1_000;
pub const MS: u64 = 1_000_000;
pub const SECOND: u64 = 1_000_000_000;
pub const BLOCK: u64 = 8192;

pub const SCATTERED: ReadKind = ReadKind {
    reader: Reader::Backend,
    advised: false,
    adjacent: false,
    out_of_order: false,
};
pub const SEQUENTIAL: ReadKind = ReadKind {
    adjacent: true,
    ..SCATTERED
};
pub const OUT_OF_ORDER: ReadKind = ReadKind {
    out_of_order: true,
    ..SCATTERED
};
pub const ADVISED: ReadKind = ReadKind {
    advised: true,
    ..SCATTERED
};
pub const BY_WORKER: ReadKind = ReadKind {
    reader: Reader::Worker,
    ..SCATTERED
};

/// `count` calls of `each_ns`.
pub fn timed(count: u64, each_ns: u64) -> Calls {
    let latency = Latency::of((0..count).map(|_| each_ns));
    Calls {
        count,
        latency,
        ..Calls::default()
    }
}

pub fn moving(bytes: u64, calls: Calls) -> Calls {
    Calls {
        bytes: Some(bytes),
        ..calls
    }
}

pub fn header() -> Header {
    Header {
        source: Source::Ebpf,
        started_ns: 0,
        server: Default::default(),
        scope: Default::default(),
        unavailable: Some(Vec::new()),
        storage: Default::default(),
        clock: Default::default(),
        follows_transactions: true,
        architecture: None,
        recorded_as: None,
        cpus: Some(Default::default()),
    }
}

pub fn volume() -> Volume {
    Volume {
        file_system: "ext4".into(),
        device: Some("sda".into()),
        read_ahead_kb: None,
        read_iops_limit: None,
        write_iops_limit: None,
        stack: None,
        read_bps_limit: None,
        write_bps_limit: None,
    }
}

pub fn mirror(file_system: &str) -> Volume {
    let disks = vec!["sda".to_owned(), "sdb".to_owned()];
    let layer = Layer {
        device: "md0".into(),
        kind: Some("md raid1".into()),
        name: None,
    };
    Volume {
        file_system: file_system.into(),
        device: Some("md0".into()),
        stack: Some(Stack {
            layers: vec![layer],
            reads_counted_on: disks.clone(),
            writes_counted_on: disks.clone(),
            disks,
        }),
        ..volume()
    }
}

pub struct Example(pub Profile);

impl Example {
    pub fn new() -> Self {
        let mut fold = Fold::default();
        for record in [Record::Header(header()), Record::End] {
            fold.push(record).unwrap();
        }
        Self(fold.finish().unwrap()).query("select")
    }

    /// What follows is added to this query.
    pub fn query(mut self, text: &str) -> Self {
        let mut query = Query::named(Rc::default());
        Rc::make_mut(&mut query.name).text = text.into();
        self.0.queries.push(query);
        self
    }

    pub fn measure(mut self, measure: Measure, calls: Calls) -> Self {
        self.0.measures.add(measure.clone(), &calls);
        (self.0.queries.last_mut().unwrap().measures).add(measure, &calls);
        self
    }

    pub fn time(self, measure: Measure, time_ns: u64) -> Self {
        self.measure(measure, timed(1, time_ns))
    }

    /// The query ran for a second, and spent this long in these parts.
    pub fn second_with(self, parts_ns: &[(Part, u64)]) -> Self {
        let rest_ns = SECOND - parts_ns.iter().map(|(_, ns)| ns).sum::<u64>();
        let all = [parts_ns, &[(Part::OutsideSyscalls, rest_ns)]].concat();
        all.into_iter().fold(self, |example, (part, ns)| {
            example.time(Measure::Spent(part), ns)
        })
    }

    /// Of one block each.
    pub fn reads(self, kind: ReadKind, count: u64) -> Self {
        self.measure(
            Measure::Read(kind),
            moving(count * BLOCK, timed(count, 10 * US)),
        )
    }

    pub fn fetched(self, device_bytes: u64) -> Self {
        let device_bytes = Some(device_bytes);
        self.measure(
            Measure::IoUringDevice,
            Calls {
                device_bytes,
                ..Calls::default()
            },
        )
    }

    pub fn backend_settings(self, concurrency: u16, combine_limit: u16) -> Self {
        let settings = ReadSettings {
            effective_io_concurrency: Some(concurrency),
            maintenance_io_concurrency: None,
            io_combine_limit: Some(combine_limit),
        };
        self.measure(Measure::ReadSettings(settings), timed(1, 0))
    }

    pub fn setting(mut self, name: &str, value: impl ToString) -> Self {
        (self.0.header.server.settings).push((name.into(), value.to_string()));
        self
    }

    /// On a table's file.
    pub fn row(mut self, role: &str, syscall: &str, calls: Calls) -> Self {
        let key = RowKey {
            role: Role::named(role),
            syscall: Syscall(syscall.into()),
            wait_event: None,
            file_class: Some(FileClass::Relation),
        };
        self.0.queries.last_mut().unwrap().rows.add(&key, &calls);
        self
    }

    /// `count` calls of the backend that take `total_ns`, as in "futex LWLock:XactSLRU".
    pub fn in_calls(
        mut self,
        call: &str,
        file_class: Option<FileClass>,
        count: u64,
        total_ns: u64,
    ) -> Self {
        let (syscall, event) = call
            .split_once(' ')
            .map_or((call, None), |(syscall, event)| (syscall, Some(event)));
        let key = RowKey {
            role: Role::named(Role::CLIENT_BACKEND),
            syscall: Syscall(syscall.into()),
            wait_event: event.map(|event| WaitEvent(event.into())),
            file_class,
        };
        let calls = moving(count * BLOCK, timed(count, total_ns / count));
        self.0.queries.last_mut().unwrap().rows.add(&key, &calls);
        self
    }

    pub fn trips(mut self, round_trips: u64) -> Self {
        self.0.queries.last_mut().unwrap().replies = Some(Replies {
            round_trips,
            prepares: 0,
        });
        self
    }

    /// Of its time in `part`, the backend waited this long for a CPU.
    pub fn queued(self, part: Part, is_long: bool, time_ns: u64) -> Self {
        let waiter = Waiter::Backend;
        self.time(
            Measure::RunQueue(RunQueueWait {
                waiter,
                part,
                is_long,
            }),
            time_ns,
        )
    }

    pub fn calls(self, syscall: &str, count: u64) -> Self {
        self.row(Role::CLIENT_BACKEND, syscall, timed(count, US))
    }

    pub fn without(mut self, instrument: Instrument) -> Self {
        let unavailable = self.0.header.unavailable.get_or_insert_default();
        unavailable.push((instrument, "it was left out".into()));
        self
    }

    pub fn gap(mut self, gap_ns: u64) -> Self {
        self.0.quality.add_gap(gap_ns, "It was restarted.".into());
        self
    }

    pub fn lost(mut self, shortfall: Shortfall, count: u64) -> Self {
        self.0.quality.count(shortfall, count);
        self
    }

    /// Adds the other's query, as calls whose query is not known.
    pub fn unattributed(mut self, mut other: Self) -> Self {
        let query = other.0.queries.remove(0);
        self.0.quality.set_unplaced(query.rows.sum().count, 0);
        self.0.non_query.insert(NonQuery::Unattributed, query.rows);
        self.0.unplaced_measures = query.measures;
        self
    }

    /// As a log of strace that has only counts.
    pub fn counts() -> Self {
        let mut example = Self::new().without(Instrument::Budgets);
        example.0.header.source = Source::Strace;
        example
    }

    pub fn summary(self) -> Summary {
        Summary::of(self.0, Selection::default())
    }

    pub fn severity(self, rule: &Rule) -> Option<Severity> {
        Some(self.conclusion(rule)?.severity)
    }

    pub fn ids(self) -> Vec<&'static str> {
        Vec::from_iter(
            self.summary()
                .findings
                .found
                .iter()
                .map(|finding| finding.id),
        )
    }

    pub fn conclusion(self, rule: &Rule) -> Option<Conclusion> {
        let mut found = self.summary().findings.found.into_iter();
        Some(found.find(|finding| finding.id == rule.id)?.conclusion)
    }
}

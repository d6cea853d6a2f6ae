//! The one rule for whether a figure can be known from a trace, and if not, why.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};

use crate::{
    aggregate::profile::Profile,
    model::{
        measure::{ReadSettings, RelationPath},
        part::Part,
        quality::{Instrument, NEEDS_EBPF, NEEDS_QUERIES, Quality, Shortfall},
        record::Header,
    },
};

const BEFORE_FORMAT_7: &str = "the capture is in a format before 7, which does not hold this";

/// A figure, or the reason why it is unknown, to follow "unavailable: ".
pub type Known<T> = Result<T, String>;

pub fn or_null<T: Serialize, S: Serializer>(figure: &Known<T>, out: S) -> Result<S::Ok, S::Error> {
    figure.as_ref().ok().serialize(out)
}

/// Something that a figure or a finding rests on, and that a trace may lack.
#[derive(Clone, Copy, Debug)]
pub enum Need {
    /// Which query each call is for.
    Queries,
    /// Time budgets, and all else that spans calls.
    Measures,
    /// Commits, wait events and a backend's own settings, which only the server's memory tells.
    ServerState,
    DeviceBytes,
    BlockLayer,
    Scheduler,
    /// Time outside syscalls, split into CPU, waiting for a CPU and blocked.
    CpuTime,
    IoUring,
    /// The calls of all the workers that the traced queries relied on.
    WorkerCalls,
    EveryRead,
    EveryRoundTrip,
    /// The time in this part, told apart from that in other calls.
    Part(Part),
    Ebpf,
    /// The operations of the disk under the WAL, second by second.
    DiskCounters,
    /// Commits by role and without an xid, and the unplaced time in pipelines.
    Transactions,
    /// Each statement's application, user and host.
    Clients,
    /// Which round trips make up each transaction.
    TransactionShapes,
    /// Who waits for whose lock, and checkpoints.
    Samples,
    /// The number of every error.
    Errnos,
}

pub struct Coverage {
    pub(super) header: Header,
    /// For the files whose tablespace was looked up, what is set there.
    pub(super) tablespaces: BTreeMap<RelationPath, ReadSettings>,
    quality: Quality,
    /// By the server's settings, or by its calls.
    pub uses_io_uring: bool,
    lacks_round_trips: bool,
    has_disk_counters: bool,
    lacks_errnos: bool,
}

impl Coverage {
    pub fn of(profile: &Profile) -> Self {
        let mut intervals = profile.intervals.iter();
        Self {
            uses_io_uring: profile.uses_io_uring,
            lacks_errnos: profile.totals().sum().known_errnos().is_none(),
            tablespaces: profile.tablespaces.clone(),
            lacks_round_trips: profile.queries.iter().any(|query| query.replies.is_none()),
            has_disk_counters: profile.header.storage.wal.is_some()
                && intervals.any(|interval| interval.disks.wal_writes.is_some()),
            ..Self::of_stream(&profile.header, &profile.quality)
        }
    }

    /// For running totals, which keep no list of queries or intervals.
    pub fn of_stream(header: &Header, quality: &Quality) -> Self {
        Self {
            header: header.clone(),
            quality: quality.clone(),
            uses_io_uring: header.server.uses_io_uring(),
            lacks_round_trips: header.server.setting("track_activities") == Some("off"),
            has_disk_counters: false,
            lacks_errnos: false,
            tablespaces: BTreeMap::new(),
        }
    }

    pub fn has(&self, need: Need) -> bool {
        self.why_not(need).is_none()
    }

    /// Fails with the reason for the first need that is not met.
    pub fn require(&self, needs: &[Need]) -> Known<()> {
        let reason = needs.iter().find_map(|&need| self.why_not(need));
        reason.map_or(Ok(()), |reason| Err(reason.into()))
    }

    pub fn why_not(&self, need: Need) -> Option<&str> {
        let (header, quality) = (&self.header, &self.quality);
        match need {
            Need::Queries => header.lacks(Instrument::Queries).and(Some(NEEDS_QUERIES)),
            Need::Measures => self.why_unusable(Instrument::Budgets),
            Need::ServerState => self.why_unusable(Instrument::ServerState),
            Need::DeviceBytes => self.why_unusable(Instrument::DeviceBytes),
            Need::BlockLayer => self.why_unusable(Instrument::BlockLayer),
            Need::Scheduler => self.why_unusable(Instrument::Scheduler),
            Need::CpuTime => self
                .why_not(Need::Scheduler)
                .or(header.cpus.is_none().then_some(BEFORE_FORMAT_7)),
            Need::IoUring => self.why_unusable(Instrument::IoUring),
            Need::WorkerCalls => {
                let cannot_follow = header.scope.pids.is_some() && !self.has(Need::Queries);
                (cannot_follow || quality.has(Shortfall::WorkersUntraced))
                    .then_some("queries relied on processes that were not traced")
            }
            Need::EveryRead => (self.why_not(Need::IoUring).filter(|_| self.uses_io_uring))
                .or(self.why_not(Need::WorkerCalls))
                .or((quality.has(Shortfall::ReadsUnclassified))
                    .then_some("some reads are of files whose class is unknown")),
            Need::EveryRoundTrip if !self.lacks_round_trips => None,
            Need::EveryRoundTrip if header.scope.imported => Some(self.why_no_round_trips()),
            Need::EveryRoundTrip => Some("track_activities was off for some queries"),
            Need::Part(part) => {
                let without_wait_events = header.lacks(Instrument::ServerState)?;
                match part {
                    // The worker that ends such a wait shows what the wait was for.
                    Part::IoWait => self.why_not(Need::WorkerCalls),
                    _ => part.needs_wait_events().then_some(without_wait_events),
                }
            }
            Need::Transactions => (!header.follows_transactions).then_some(BEFORE_FORMAT_7),
            Need::Clients => (self.why_not(Need::Transactions)).or(self.why_not(Need::Queries)),
            Need::TransactionShapes => [
                Need::Clients,
                Need::Ebpf,
                Need::Measures,
                Need::EveryRoundTrip,
            ]
            .into_iter()
            .find_map(|need| self.why_not(need)),
            Need::Samples => {
                (header.lacks(Instrument::ServerState)).or(self.why_not(Need::Transactions))
            }
            Need::Errnos => (self.lacks_errnos).then_some(match header.scope.imported {
                true => "a table of strace -c does not say which errors it counts",
                false => BEFORE_FORMAT_7,
            }),
            Need::Ebpf => header.is_inflated().then_some(NEEDS_EBPF),
            Need::DiskCounters => (!self.has_disk_counters)
                .then_some("there are no counters of one disk under the WAL"),
        }
    }

    /// Why an instrument's numbers are missing, or would mislead because some were lost.
    pub fn why_unusable(&self, instrument: Instrument) -> Option<&str> {
        let quality = &self.quality;
        let was_table_full = quality.listed_overflowed
            || quality.has(Shortfall::MeasuresDropped)
            || quality.has(Shortfall::CellsDropped);
        self.header.lacks(instrument).or(match instrument {
            // Device bytes are in the rows, whose losses the report counts.
            Instrument::DeviceBytes => None,
            Instrument::Budgets if quality.has(Shortfall::CallsUntimed) => {
                Some("some of the log's calls have no time or no duration")
            }
            Instrument::Budgets if quality.has(Shortfall::StretchesCut) => {
                Some("lines were cut out of the log")
            }
            _ if quality.listed_overflowed && self.header.is_inflated()
                || quality.has(Shortfall::StatementsPastLimit) =>
            {
                Some("there were too many distinct queries")
            }
            _ if was_table_full => Some("the kernel's table was full; raise --cells"),
            Instrument::IoUring if quality.has(Shortfall::IoUringRequestsDropped) => {
                Some("too many reads were in progress at once")
            }
            _ => None,
        })
    }

    /// For a query whose round trips were not seen.
    pub fn why_no_round_trips(&self) -> &'static str {
        match self.header.scope.imported {
            true => "the log lacks the server's replies",
            false => "track_activities was off",
        }
    }
}

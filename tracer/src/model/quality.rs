//! How far a trace's numbers can be trusted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A way in which a trace can fall short. Each is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shortfall {
    CellsDropped,
    ProcessesDropped,
    EventsDropped,
    ProbeRunsMissed,
    SlowCallsDropped,
    SlowCallsOmitted,
    StatusUnreadable,
    TextUnreadable,
    WaitEventUnreadable,
    FileUnreadable,
    HandleMismatch,
    OwnerUnreadable,
    MeasuresDropped,
    #[serde(rename = "ring_requests_dropped")]
    IoUringRequestsDropped,
    BlockRunsMissed,
    LinesDamaged,
    LinesForeign,
    CallsUntimed,
    #[serde(rename = "helpers_untraced")]
    WorkersUntraced,
    ReadsUnclassified,
    WorkerReadsAmbiguous,
    RequestsUnreadable,
    RequestsPreparedEarlier,
    RequestsPipelined,
    /// In the overflow account, but not at the expense of any query that is listed.
    CallsOfUnlistedQueries,
    SingleCallsDropped,
    SingleCallsOmitted,
    SingleCallsUntimed,
    StatementsUncertain,
    /// The round trips of the calls under overflow. No query has them.
    RoundTripsOverflowed,
    /// With eBPF, round trips whose statement's text was lost or unreadable.
    RoundTripsUnattributed,
    /// A log had too many processes without an exit line, so these were taken to have exited.
    ProcessesForgotten,
    /// In the overflow account, as the kernel's table was too full for a new statement.
    CallsPastCellLimit,
    /// Statements whose calls are in the overflow account, even if their query is listed.
    StatementsPastLimit,
    /// Texts of which only the start was read.
    TextsCut,
    /// Texts too long to keep whole.
    TextsShortened,
    /// Texts shortened further, as all texts together had reached their limit.
    TextsPastLimit,
    QueryIdsOmitted,
    FileReadsPastLimit,
    FileNamesPastLimit,
    PreparedNamesPastLimit,
    /// Places within a log where its author left lines out.
    StretchesCut,
}

/// A kind of measurement that a trace may have to do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Instrument {
    /// Time budgets, commits, and all else that spans calls.
    Budgets,
    DeviceBytes,
    /// Device operations inside a WAL sync.
    BlockLayer,
    /// Waits for a CPU.
    Scheduler,
    IoUring,
    /// What only the server's memory tells: commits, the causes of waits, a backend's settings.
    ServerState,
    /// Which query a call is for. Without it a trace is by role and process.
    Queries,
}

/// Why strace lacks an instrument.
pub const NEEDS_EBPF: &str = "it takes eBPF";

/// Why a trace by role and process lacks the others.
pub const NEEDS_QUERIES: &str = "query attribution is off";

/// Why a log of `perf trace` lacks the server's state. It is also what marks a capture as perf's.
pub const FROM_PERF: &str = "perf trace shows no wait events and no settings";

impl Instrument {
    pub const ALL: [Self; 7] = [
        Self::Budgets,
        Self::DeviceBytes,
        Self::BlockLayer,
        Self::Scheduler,
        Self::IoUring,
        Self::ServerState,
        Self::Queries,
    ];
}

impl Shortfall {
    /// Whether something that happened is missing, as opposed to being recorded with less detail.
    pub fn is_loss(self) -> bool {
        matches!(
            self,
            Self::CellsDropped
                | Self::ProcessesDropped
                | Self::EventsDropped
                | Self::ProbeRunsMissed
                | Self::SlowCallsDropped
                | Self::SingleCallsDropped
                | Self::IoUringRequestsDropped
                | Self::LinesDamaged
                | Self::StatementsPastLimit
        )
    }
}

/// Something that a source wants the reader to know.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub text: String,
    /// The trace misses something because of it.
    pub incomplete: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Quality {
    pub shortfalls: BTreeMap<Shortfall, u64>,
    pub notes: Vec<Note>,
    /// Calls that no query or fixed account could be found for, overflow included.
    pub unattributed_calls: u64,
    /// Some queries' calls went to the overflow account.
    pub overflowed: bool,
    /// Some of those calls may belong to queries that are listed, whose counts are then too low.
    pub listed_overflowed: bool,
    /// How long the server is known to have run untraced, as after a restart.
    pub gap_ns: u64,
    /// A note says that something is missing, and there is no telling how much.
    pub has_loss_of_unknown_size: bool,
    /// It sums captures of servers that were set up differently.
    pub mixed: bool,
}

impl Quality {
    /// Adds a remark that does not make the trace incomplete, once.
    pub fn note(&mut self, text: &str) {
        let (text, incomplete) = (text.to_owned(), false);
        self.push_once(Note { text, incomplete });
    }

    pub fn count(&mut self, shortfall: Shortfall, more: u64) {
        let count = self.shortfalls.entry(shortfall).or_default();
        *count = count.saturating_add(more);
    }

    pub fn add_note(&mut self, note: Note) {
        self.has_loss_of_unknown_size |= note.incomplete;
        self.push_once(note);
    }

    pub fn add_gap(&mut self, gap_ns: u64, text: String) {
        self.gap_ns = self.gap_ns.saturating_add(gap_ns);
        let incomplete = true;
        self.push_once(Note { text, incomplete });
    }

    fn push_once(&mut self, note: Note) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// Records how many calls have no known query, and how many found no room for theirs.
    pub fn set_unplaced(&mut self, unattributed: u64, overflow: u64) {
        self.unattributed_calls = unattributed.saturating_add(overflow);
        self.overflowed = overflow > 0;
        self.listed_overflowed = overflow > self.count_of(Shortfall::CallsOfUnlistedQueries);
    }

    pub fn count_of(&self, shortfall: Shortfall) -> u64 {
        self.shortfalls.get(&shortfall).copied().unwrap_or(0)
    }

    pub fn has(&self, shortfall: Shortfall) -> bool {
        self.count_of(shortfall) > 0
    }

    /// Whether every call is in the counts. A call that was lost only from a list still is.
    pub fn has_every_call(&self) -> bool {
        self.lost_events()
            == self
                .count_of(Shortfall::SlowCallsDropped)
                .saturating_add(self.count_of(Shortfall::SingleCallsDropped))
            && !self.notes.iter().any(|note| note.incomplete)
    }

    pub fn lost_events(&self) -> u64 {
        lost_events(&self.shortfalls)
    }

    pub fn is_complete(&self) -> bool {
        self.lost_events() == 0 && !self.notes.iter().any(|note| note.incomplete)
    }
}

pub fn lost_events(shortfalls: &BTreeMap<Shortfall, u64>) -> u64 {
    let losses = shortfalls.iter().filter(|entry| entry.0.is_loss());
    losses.fold(0, |sum, entry| sum.saturating_add(*entry.1))
}

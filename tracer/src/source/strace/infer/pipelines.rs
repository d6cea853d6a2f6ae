//! Whose time it was between a backend's calls, by `rules::pipeline` if its memory is read.

use bytemuck::Zeroable;
use pgstrace_ebpf::rules::{
    folding::Traits,
    pipeline::{self, Change, Evidence, Gap, Status},
    requests::{BUFFER, Received, Requests},
    shape::Shape,
};

use super::session::Data;
use crate::model::record::Owner;

/// The statement that a status entry shows.
#[derive(Clone, Copy)]
pub struct Shown {
    owner: Owner,
    /// The hash of its text, which is the same before and after it gets its query id.
    text: u64,
    is_string: bool,
}

impl Shown {
    pub fn of(owner: Owner, text: &[u8]) -> Self {
        let mut shape = Shape::SQL;
        Self {
            owner,
            text: shape.feed_all(text, false),
            is_string: shape.folder.traits.has(Traits::SEVERAL_STATEMENTS),
        }
    }
}

/// A backend's status entry during a call.
#[derive(Clone, Copy)]
pub struct Entry {
    pub status: Status,
    pub reports_plans: bool,
    /// `None` between round trips.
    pub statement: Option<Shown>,
}

/// What is known of the time outside syscalls before a call.
#[derive(Clone, Copy, Default)]
pub struct Placement {
    /// The statement that was running when it ended, even if the call itself is idle.
    pub statement: Option<Owner>,
    /// How much of it may be other statements'.
    pub unplaced_ns: u64,
}

pub struct Pipelines {
    requests: Requests,
    first_message: u8,
    is_buffer_full: bool,
    earlier: Option<Entry>,
    returned_ns: Option<u64>,
}

impl Default for Pipelines {
    fn default() -> Self {
        let mut requests = Requests::zeroed();
        // The trace may begin in the middle of a pipeline.
        requests.lose_track();
        Self {
            requests,
            first_message: 0,
            is_buffer_full: false,
            earlier: None,
            returned_ns: None,
        }
    }
}

impl Pipelines {
    /// `times_ns` are the call's start and end on the wall clock.
    pub fn place(&mut self, entry: Entry, times_ns: (u64, u64)) -> Placement {
        let since_ns = self.returned_ns.replace(times_ns.1).unwrap_or(times_ns.0);
        let (Some(earlier), Some(shown)) = (self.earlier.replace(entry), entry.statement) else {
            return Placement::default();
        };
        let gap = Gap {
            total_ns: times_ns.0.saturating_sub(since_ns),
            before_message_ns: pipeline::unix_ns(entry.status.activity_start)
                .saturating_sub(since_ns),
            follows_another: earlier.status.is_running
                && (earlier.statement)
                    .is_none_or(|seen| seen.owner != shown.owner && seen.text != shown.text),
            reports_plans: entry.reports_plans,
        };
        let change = Change::between(earlier.status, entry.status);
        Placement {
            statement: Some(shown.owner),
            unplaced_ns: change.unplaced_ns(gap, &mut Backend(self, shown)),
        }
    }

    /// Call it after `place`, for a receive from the client.
    pub fn receive(&mut self, data: Data<'_>) {
        let is_idle = self.earlier.is_none_or(|entry| !entry.status.is_running);
        if is_idle && !self.is_buffer_full && self.requests.received() == Received::Unreadable {
            self.requests.realign();
        }
        self.requests.read(data.visible);
        if data.visible.len() < data.size {
            self.requests.lose_track();
        }
        self.first_message = data.visible.first().copied().unwrap_or(0);
        self.is_buffer_full = data.size >= BUFFER as usize;
    }
}

struct Backend<'a>(&'a Pipelines, Shown);

impl Evidence for Backend<'_> {
    fn first_message(&mut self) -> u8 {
        self.0.first_message
    }

    fn received(&mut self) -> Received {
        self.0.requests.received()
    }

    fn is_string(&mut self) -> bool {
        self.1.is_string
    }
}

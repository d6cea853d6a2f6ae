//! Turns strace's lines into a record stream.

use super::{
    count::CallCounter,
    infer::{
        Inference, ProcessLookup,
        queue::{Call, Queued},
    },
    parse::{Context, Event, LineStatus, Parser, tracees::Tracee},
    syntax::{line::Line, notice::Notice},
};
use crate::{
    model::{
        quality::{Instrument, NEEDS_EBPF, Note, Shortfall},
        record::{Clock, Header, Pid, Record, Scope, ServerInfo, Source},
        role::Role,
        syscall::Architecture,
    },
    source::catalog::Catalog,
};

/// A call waits in the queue until this many more have been read, since a later call may show its
/// process's role or its file's class. Just under a power of two, so that the queue's capacity does
/// not double again.
const LOOK_AHEAD: usize = 8_000;

const MOST_ATTACHED: usize = 1 << 18;
const MOST_ERRORS: usize = 5;

/// strace's own messages, as opposed to the calls that it traced.
#[derive(Default)]
pub struct Notices {
    pub attached: Vec<u32>,
    pub errors: Vec<String>,
}

pub struct Pipeline {
    pub parser: Parser,
    pub inference: Inference,
    pub notices: Notices,
    pub header: Header,
    /// The lines of all processes come in the order in which things happened.
    pub is_ordered: bool,
    /// `None` until the header is complete.
    counter: Option<CallCounter>,
    is_header_sent: bool,
}

/// The parts of a header that are known before the first line is read.
pub fn header(server: ServerInfo, scope: Scope, why_no_state: Option<&str>) -> Header {
    let of_kernel = [
        Instrument::DeviceBytes,
        Instrument::BlockLayer,
        Instrument::Scheduler,
        Instrument::IoUring,
    ];
    let mut unavailable =
        Vec::from(of_kernel.map(|instrument| (instrument, NEEDS_EBPF.to_owned())));
    unavailable.extend(why_no_state.map(|reason| (Instrument::ServerState, reason.to_owned())));
    Header {
        architecture: Architecture::NATIVE.filter(|_| !scope.imported),
        cpus: None,
        recorded_as: None,
        source: Source::Strace,
        started_ns: 0,
        server,
        scope,
        unavailable: Some(unavailable),
        storage: Box::default(),
        clock: Clock::Unix,
        follows_transactions: true,
    }
}

impl Pipeline {
    pub fn new(
        header: Header,
        roles: &[(Pid, Role)],
        lookup: Option<Box<dyn ProcessLookup>>,
    ) -> Self {
        Self {
            parser: Parser::default(),
            inference: Inference::new(header.scope.raw_text, roles, lookup),
            notices: Notices::default(),
            header,
            is_ordered: true,
            counter: None,
            is_header_sent: false,
        }
    }

    pub fn catalog(&mut self) -> &mut Catalog {
        &mut self.inference.shared.statements.catalog
    }

    pub fn note(&mut self, text: String, incomplete: bool) {
        self.catalog().push(Record::Note(Note { text, incomplete }));
    }

    pub fn line(&mut self, text: &[u8], context: Context) -> LineStatus {
        let sink = &mut |event: Event<'_>| accept(event, &mut self.inference, &mut self.notices);
        self.parser.line(text, context, sink)
    }

    /// As `line`, for a text that is split already.
    #[inline(always)]
    pub fn split_line(&mut self, line: (&[u8], Line<'_>), context: Context) -> LineStatus {
        let sink = &mut |event: Event<'_>| accept(event, &mut self.inference, &mut self.notices);
        self.parser.split_line(line, context, sink)
    }

    pub fn has_calls(&self) -> bool {
        self.inference.shared.has_queued_any() || self.parser.has_unfinished_calls()
    }

    /// Counts the oldest calls if the queue is full, and returns whether it was.
    pub fn count_if_due(&mut self) -> bool {
        let is_due = self.inference.shared.queue.len() >= 2 * LOOK_AHEAD;
        if is_due {
            self.forget_silent_processes();
            self.count_oldest(LOOK_AHEAD);
        }
        is_due
    }

    /// Bounds memory, and the time of each review, when a log does not show its processes' exits.
    fn forget_silent_processes(&mut self) {
        let surplus = self
            .inference
            .surplus(|tracee| self.parser.is_in_call(tracee));
        (self.catalog()).add_shortfall(Shortfall::ProcessesForgotten, surplus.len() as u64);
        for tracee in surplus {
            self.parser.forget(tracee);
            self.inference.exit(tracee);
        }
    }

    /// For a live trace: counts the calls that ended before this time.
    pub fn count_until(&mut self, time_ns: u64) {
        let is_recent =
            |item: &Queued| matches!(item, Queued::Call(call) if call.ended_ns() >= Some(time_ns));
        let queue = &self.inference.shared.queue;
        let due = queue.iter().position(is_recent).unwrap_or(queue.len());
        let (counter, catalog) = self.count_oldest(due);
        counter.close_interval_before(time_ns, catalog);
    }

    fn count_oldest(&mut self, count: usize) -> (&mut CallCounter, &mut Catalog) {
        let review = self.inference.review();
        let shared = &mut self.inference.shared;
        let counter = self.counter.get_or_insert_with(|| {
            if self.header.scope.imported {
                let calls = shared.queue.iter().filter_map(Queued::as_call);
                complete(
                    &mut self.header,
                    calls,
                    !self.parser.summary.rows.is_empty(),
                );
            }
            CallCounter::new(&self.header, self.is_ordered)
        });
        counter.prepare(review);
        let catalog = &mut shared.statements.catalog;
        shared
            .queue
            .range(..count)
            .for_each(|item| counter.add(item, catalog));
        shared.queue.drain(..count);
        (counter, catalog)
    }

    /// No more lines will come. `end_ns` is the time now, for a live trace.
    pub fn flush(&mut self, end_ns: u64) {
        self.parser
            .finish(&mut |event| accept(event, &mut self.inference, &mut self.notices));
        self.inference.finish();
        let queue = &self.inference.shared.queue;
        let is_in_flight = |item: &Queued| {
            item.as_call()
                .is_some_and(|call| call.result.is_none() && call.duration_ns.is_none())
        };
        let returned = queue.iter().position(is_in_flight).unwrap_or(queue.len());
        let rest = queue.len() - returned;
        let end_ns = end_ns.max(self.parser.latest_ns());
        self.count_oldest(returned).0.advance(end_ns);
        self.count_oldest(rest);
    }

    /// Ends the last interval. Call `flush` first.
    pub fn close(&mut self) {
        let (counter, catalog) = self.count_oldest(0);
        counter.finish(catalog);
    }

    /// Returns nothing until the header is complete, since the header must come first.
    pub fn take_records(&mut self) -> Vec<Record> {
        if self.counter.is_none() {
            return Vec::new();
        }
        let mut records = self.catalog().take_records();
        if !std::mem::replace(&mut self.is_header_sent, true) {
            records.insert(0, Record::Header(self.header.clone()));
        }
        records
    }
}

fn accept(event: Event<'_>, inference: &mut Inference, notices: &mut Notices) {
    match event {
        Event::Call(call) => inference.call(call),
        Event::Fatal(call, lasted_ns) => inference.fatal_call(call, lasted_ns),
        Event::Exited(tracee) => inference.exit(tracee),
        Event::Identified(tracee, pid) => inference.identify(tracee, pid),
        Event::Notice(Notice::Attached(Some(pid))) => {
            inference.process(Tracee::Pid(pid));
            if notices.attached.len() < MOST_ATTACHED {
                notices.attached.push(pid);
            }
        }
        Event::Notice(Notice::Error(text)) if notices.errors.len() < MOST_ERRORS => {
            notices
                .errors
                .push(String::from_utf8_lossy(&text[..text.len().min(200)]).into());
        }
        Event::Notice(_) => {}
    }
}

/// Fills in what a log's first calls show: its clock, and whether it can give time budgets.
fn complete<'a>(
    header: &mut Header,
    calls: impl Iterator<Item = &'a Call> + Clone,
    has_table: bool,
) {
    let earliest = calls
        .clone()
        .filter_map(|call| call.started)
        .min_by_key(|time| time.ns);
    (header.clock, header.started_ns) =
        earliest.map_or((Clock::Absent, 0), |time| (time.clock, time.ns));
    let mut returned = calls.filter(|call| call.result.is_some());
    let lacks_durations =
        returned.clone().next().is_some() && returned.all(|call| call.duration_ns.is_none());
    let reason = match earliest {
        _ if has_table => "a table of strace -c holds only counts",
        _ if header.scope.syscalls.is_some() => "the log holds only the syscalls of -e",
        _ if lacks_durations => "the log was recorded without -T",
        Some(time) if time.is_precise => return,
        _ => "the log was recorded without -tt or -ttt",
    };
    header
        .unavailable
        .get_or_insert_default()
        .push((Instrument::Budgets, reason.into()));
}

//! Takes strace's lines, and gives a record stream.

use super::{
    books::Books,
    infer::{
        Inference, Machine,
        facts::{Call, Fact},
    },
    parse::{Context, Event, Parser, Verdict, speakers::Tracee},
    syntax::remark::Remark,
};
use crate::{
    model::{
        quality::{Instrument, NEEDS_EBPF, Note},
        record::{Clock, Header, Pid, Record, Scope, ServerInfo, Source},
        role::Role,
        syscall::Architecture,
    },
    source::catalog::Catalog,
};

/// A call is counted only once this many more have been read, which may tell what it was.
/// Just under a power of two, so that the queue never has to double again.
const LOOK_AHEAD: usize = 8_000;

const MOST_ATTACHED: usize = 1 << 18;
const MOST_COMPLAINTS: usize = 5;

/// What strace has said of itself.
#[derive(Default)]
pub struct Remarks {
    pub attached: Vec<u32>,
    pub complaints: Vec<String>,
}

pub struct Pipeline {
    pub parser: Parser,
    pub inference: Inference,
    pub remarks: Remarks,
    pub header: Header,
    /// The lines of all processes come in the order in which things happened.
    pub is_ordered: bool,
    /// `None` until the header is complete.
    books: Option<Books>,
    is_header_sent: bool,
}

/// The header of any trace by strace, as far as it is known beforehand.
pub fn header(server: ServerInfo, scope: Scope, why_no_state: Option<&str>) -> Header {
    let of_kernel = [
        Instrument::DeviceBytes,
        Instrument::BlockLayer,
        Instrument::Scheduler,
        Instrument::IoUring,
    ];
    let mut unavailable = Vec::from(of_kernel.map(|it| (it, NEEDS_EBPF.to_owned())));
    unavailable.extend(why_no_state.map(|it| (Instrument::ServerState, it.to_owned())));
    Header {
        architecture: Architecture::NATIVE.filter(|_| !scope.imported),
        source: Source::Strace,
        started_ns: 0,
        server,
        scope,
        unavailable: Some(unavailable),
        storage: Box::default(),
        clock: Clock::Unix,
    }
}

impl Pipeline {
    pub fn new(header: Header, roles: &[(Pid, Role)], machine: Option<Box<dyn Machine>>) -> Self {
        Self {
            parser: Parser::default(),
            inference: Inference::new(header.scope.raw_text, roles, machine),
            remarks: Remarks::default(),
            header,
            is_ordered: true,
            books: None,
            is_header_sent: false,
        }
    }

    pub fn catalog(&mut self) -> &mut Catalog {
        &mut self.inference.common.statements.catalog
    }

    pub fn note(&mut self, text: String, incomplete: bool) {
        self.catalog().push(Record::Note(Note { text, incomplete }));
    }

    pub fn line(&mut self, text: &[u8], context: Context) -> Verdict {
        let sink = &mut |event: Event<'_>| accept(event, &mut self.inference, &mut self.remarks);
        self.parser.line(text, context, sink)
    }

    /// Counts what has waited long enough, and says whether there was any.
    pub fn settle_if_due(&mut self) -> bool {
        let is_due = self.inference.common.queue.len() >= 2 * LOOK_AHEAD;
        if is_due {
            self.settle(LOOK_AHEAD);
        }
        is_due
    }

    /// For a live trace: counts the calls that ended before this time.
    pub fn settle_until(&mut self, time_ns: u64) {
        let is_recent =
            |it: &Fact| matches!(it, Fact::Call(call) if call.ended_ns() >= Some(time_ns));
        let queue = &self.inference.common.queue;
        let books = self.settle(queue.iter().position(is_recent).unwrap_or(queue.len()));
        books.0.close_interval_before(time_ns, books.1);
    }

    fn settle(&mut self, count: usize) -> (&mut Books, &mut Catalog) {
        let review = self.inference.review();
        let common = &mut self.inference.common;
        let books = self.books.get_or_insert_with(|| {
            if self.header.scope.imported {
                let calls = common.queue.iter().filter_map(Fact::as_call);
                complete(
                    &mut self.header,
                    calls,
                    !self.parser.summary.rows.is_empty(),
                );
            }
            Books::new(&self.header, self.is_ordered)
        });
        books.prepare(review);
        let catalog = &mut common.statements.catalog;
        common
            .queue
            .range(..count)
            .for_each(|it| books.enter(it, catalog));
        common.queue.drain(..count);
        (books, catalog)
    }

    /// No more lines will come. `end_ns` is the time now, for a live trace.
    pub fn flush(&mut self, end_ns: u64) {
        self.parser
            .finish(&mut |event| accept(event, &mut self.inference, &mut self.remarks));
        self.inference.finish();
        let queue = &self.inference.common.queue;
        let is_in_flight = |it: &Fact| it.as_call().is_some_and(|it| it.result.is_none());
        let returned = queue.iter().position(is_in_flight).unwrap_or(queue.len());
        let rest = queue.len() - returned;
        let end_ns = end_ns.max(self.parser.latest_ns());
        self.settle(returned).0.advance(end_ns);
        self.settle(rest);
    }

    /// Ends the last interval. It comes after `flush`.
    pub fn close(&mut self) {
        let (books, catalog) = self.settle(0);
        books.finish(catalog);
    }

    /// None until the header is complete, as that comes first.
    pub fn take_records(&mut self) -> Vec<Record> {
        if self.books.is_none() {
            return Vec::new();
        }
        let mut records = self.catalog().take_records();
        if !std::mem::replace(&mut self.is_header_sent, true) {
            records.insert(0, Record::Header(self.header.clone()));
        }
        records
    }
}

fn accept(event: Event<'_>, inference: &mut Inference, remarks: &mut Remarks) {
    match event {
        Event::Call(call) => inference.call(call),
        Event::Exited(tracee) => inference.exit(tracee),
        Event::Identified(tracee, pid) => inference.identify(tracee, pid),
        Event::Remark(Remark::Attached(Some(pid))) => {
            inference.member(Tracee::Pid(pid));
            if remarks.attached.len() < MOST_ATTACHED {
                remarks.attached.push(pid);
            }
        }
        Event::Remark(Remark::Complaint(text)) if remarks.complaints.len() < MOST_COMPLAINTS => {
            remarks
                .complaints
                .push(String::from_utf8_lossy(&text[..text.len().min(200)]).into());
        }
        Event::Remark(_) => {}
    }
}

/// Adds what a log's first calls show of how it was recorded.
fn complete<'a>(
    header: &mut Header,
    calls: impl Iterator<Item = &'a Call> + Clone,
    has_table: bool,
) {
    let earliest = calls
        .clone()
        .filter_map(|it| it.started)
        .min_by_key(|it| it.ns);
    (header.clock, header.started_ns) = earliest.map_or((Clock::Absent, 0), |it| (it.clock, it.ns));
    let mut returned = calls.filter(|it| it.result.is_some());
    let lacks_durations =
        returned.clone().next().is_some() && returned.all(|it| it.duration_ns.is_none());
    let reason = match earliest {
        _ if has_table => "a table of strace -c holds only counts",
        _ if header.scope.syscalls.is_some() => "the log holds only the syscalls of -e",
        _ if lacks_durations => "the log was recorded without -T",
        Some(moment) if moment.is_precise => return,
        _ => "the log was recorded without -tt or -ttt",
    };
    header
        .unavailable
        .get_or_insert_default()
        .push((Instrument::Budgets, reason.into()));
}

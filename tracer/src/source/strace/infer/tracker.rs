//! Follows one process, and queues each of its calls with an owner, a file and details.

use std::rc::Rc;

use pgstrace_ebpf::{abi::config::SyscallTraits, rules::round_trip};

use super::{
    Shared,
    files::{self, Descriptors, File},
    pipelines::{Pipelines, Placement},
    process::TracedProcess,
    queue::{Call, Detail, Queued, Snapshot},
    session::{Data, Session, Trip},
    signals::Signal,
};
use crate::{
    model::{
        calls::FileClass,
        measure::Advice,
        record::{Owner, Pid},
    },
    source::strace::{
        parse::{self, kinds::Action, tracees::Tracee},
        syntax::arguments,
    },
};

/// The most bytes of a buffer that are decoded: eight times a backend's own buffer.
const MOST_DATA: usize = 1 << 16;

pub struct Tracker {
    pub process: Rc<TracedProcess>,
    /// Taken when the process entered its current call.
    pub snapshot: Option<Box<Snapshot>>,
    /// The queue position of its latest call.
    pub seen_at: u64,
    host_pid: Option<u32>,
    descriptors: Descriptors,
    session: Session,
    pipelines: Pipelines,
    /// The `activity_start` of the last statement whose reply was counted.
    replied: u64,
}

/// A call's descriptor, and the arguments after it.
struct SplitArguments<'a> {
    descriptor: Option<u32>,
    rest: &'a [u8],
}

impl Tracker {
    pub fn new(tracee: Tracee, shared: &mut Shared) -> Self {
        let host_pid = match tracee {
            Tracee::Pid(pid) => Some(pid),
            Tracee::Nameless(_) => None,
        };
        let pid = host_pid.and_then(|pid| {
            shared
                .lookup
                .as_ref()
                .map_or(Some(Pid(pid)), |lookup| lookup.server_pid(pid))
        });
        let process = match pid {
            Some(pid) => shared.process_table.with_pid(pid),
            None => shared.process_table.nameless(),
        };
        pid.inspect(|&pid| shared.process_table.set_pid(&process, pid));
        process.is_traced.set(true);
        process.is_ignored.set(host_pid.is_some() && pid.is_none());
        let mut tracker = Self {
            process,
            snapshot: None,
            seen_at: shared.queued,
            host_pid,
            descriptors: Descriptors::default(),
            session: Session::default(),
            pipelines: Pipelines::default(),
            replied: 0,
        };
        tracker.ask_identity(shared);
        tracker
    }

    pub fn ask_identity(&mut self, shared: &mut Shared) -> Option<()> {
        let lookup = shared
            .lookup
            .as_ref()
            .filter(|_| !self.process.is_role_certain())?;
        let identity = lookup.identity(self.host_pid?)?;
        self.process.set_known_role(&identity.role);
        self.process.leader.replace(
            identity
                .leader
                .map(|leader| shared.process_table.with_pid(leader)),
        );
        self.session.requests.database = identity.database?.into_bytes();
        Some(())
    }

    pub fn is_in_request(&self, reads_next: bool) -> bool {
        self.session.working_on().is_some() && !(reads_next && self.session.has_likely_replied())
    }

    pub fn end(&mut self, shared: &mut Shared) {
        let trip = self.session.end();
        self.replied(trip, shared);
        self.process.review();
    }

    pub fn call(&mut self, parsed: parse::Call<'_>, shared: &mut Shared) {
        if self.process.is_ignored.get() {
            return;
        }
        if self.snapshot.is_none() {
            self.ask_identity(shared);
        }
        let result = parsed
            .outcome
            .map(|outcome| outcome.value.unwrap_or_else(|errno| -errno.number()));
        let (file, split) = self.file(&parsed, result, shared);
        let moves_bytes = parsed.kind.is(SyscallTraits::RETURNS_BYTES);
        let mut call = Call {
            process: self.process.clone(),
            started: parsed.started,
            duration_ns: parsed
                .outcome
                .and_then(|outcome| Some(outcome.duration?.ns)),
            bytes: result
                .filter(|_| moves_bytes)
                .map(|bytes| bytes.max(0).cast_unsigned()),
            kind: parsed.kind,
            result,
            file,
            detail: Detail::None,
            owner: None,
            next_owner: None,
            placement: Placement::default(),
            snapshot: self.snapshot.take(),
        };
        let trip = self.follow_session(&mut call, &split, shared);
        self.describe(&mut call, split.rest, shared);
        self.process.behaviour.borrow_mut().note(&call, split.rest);
        self.seen_at = shared.queued;
        shared.push(Queued::Call(call));
        self.replied(trip, shared);
    }

    fn replied(&self, trip: Option<Trip>, shared: &mut Shared) {
        if let Some((owner, replies)) = trip {
            shared.push(Queued::Replied(self.process.clone(), owner, replies));
        }
    }

    fn file<'a>(
        &mut self,
        call: &parse::Call<'a>,
        result: Option<i64>,
        shared: &mut Shared,
    ) -> (Option<Rc<File>>, SplitArguments<'a>) {
        let mut split = SplitArguments {
            descriptor: None,
            rest: call.arguments,
        };
        let (mut file, action) = (None, call.kind.action);
        if call.kind.is(SyscallTraits::TAKES_FD) {
            let Some((descriptor, rest)) = arguments::descriptor(call.arguments) else {
                return (Some(Rc::new(File::of_class(FileClass::Unknown))), split);
            };
            split = SplitArguments {
                descriptor: Some(descriptor.number),
                rest,
            };
            // A descriptor that was just closed may be another file's in /proc by now.
            let lookup = shared.lookup.as_ref().filter(|_| action != Action::Close);
            let found = self.descriptors.get(&descriptor, || {
                lookup?.file(self.host_pid?, descriptor.number)
            });
            if found.class.get() == FileClass::Unknown
                && let Some(class) =
                    files::class_by_behaviour(&call.kind, rest, &mut shared.scratch)
            {
                found.class.set(class);
            }
            if action == Action::Close {
                self.descriptors.close(descriptor.number, call.started);
            }
            file = Some(found);
        }
        if let (Some(new), Some(outcome)) = (result.and_then(|fd| fd.try_into().ok()), call.outcome)
        {
            match action {
                Action::Open => {
                    file = Some(self.descriptors.open(
                        new,
                        call.arguments,
                        outcome.rest,
                        &mut shared.scratch,
                    ))
                }
                Action::Create(class) => drop(self.descriptors.set(new, File::of_class(class))),
                _ => {}
            }
        }
        (file, split)
    }

    /// Finds the call's owner, and returns the round trip that it ends.
    fn follow_session(
        &mut self,
        call: &mut Call,
        split: &SplitArguments<'_>,
        shared: &mut Shared,
    ) -> Option<Trip> {
        let from_memory = call.snapshot.as_ref().and_then(|snapshot| snapshot.owner);
        let action = call.kind.action;
        let session = &mut self.session;
        let is_clients = split.descriptor.is_some_and(|fd| session.has_socket(fd));
        // Under `strace -z`, the failed read before a wait for the client is not in the log.
        shared.has_failed_call |= call.failed();
        let may_lack_read = !shared.has_failed_call && shared.lookup.is_none();
        if action == Action::Receive && is_clients
            || may_lack_read && action == Action::Poll && session.has_likely_replied()
        {
            let trip = session.begin_read().filter(|_| from_memory.is_none());
            self.replied(trip, shared);
        } else {
            session.continue_request();
        }
        let session = &mut self.session;
        call.owner = session.owner();
        let (from_messages, replies) = (session.working_on(), session.replies());
        let entry = call.snapshot.as_ref().and_then(|snapshot| snapshot.entry);
        let times_ns = call.started.map(|time| time.ns).zip(call.ended_ns());
        call.placement = match entry.zip(times_ns) {
            Some((entry, times_ns)) => self.pipelines.place(entry, times_ns),
            None if from_memory.is_some() => Placement::default(),
            None => Placement {
                statement: from_messages,
                unplaced_ns: if session.is_in_pipeline() {
                    u64::MAX
                } else {
                    0
                },
            },
        };
        if action == Action::Poll && session.awaits_client() {
            call.detail = Detail::AwaitsClient;
        }

        let mut trip = None;
        if let (Action::Receive | Action::Send, Some(socket), Some(moved @ 0..)) =
            (action, split.descriptor, call.result)
        {
            let (moved, behaviour) = (moved as usize, &mut *self.process.behaviour.borrow_mut());
            arguments::string(split.rest, MOST_DATA, &mut shared.scratch);
            let mut data = Data {
                socket,
                visible: &shared.scratch,
                size: moved,
            };
            if action == Action::Receive {
                if entry.is_some() {
                    self.pipelines.receive(data);
                }
                let shortfall = session.receive(data, behaviour, &mut shared.statements);
                shortfall
                    .filter(|_| from_memory.is_none())
                    .inspect(|&shortfall| shared.statements.catalog.add_shortfall(shortfall, 1));
            } else {
                data.size = bytes_offered(call, split.rest).unwrap_or(moved);
                trip = session.send(data, moved, behaviour);
            }
        }
        call.next_owner = session.working_on();

        let (Some(from_memory), Some(snapshot)) = (from_memory, &call.snapshot) else {
            return trip;
        };
        // The server keeps only the start of a long text, so prefer the client's message.
        let from_messages = from_messages
            .filter(|owner| snapshot.is_ambiguous && matches!(owner, Owner::Statement(_)));
        let owner = *call.owner.insert(from_messages.unwrap_or(from_memory));
        if action != Action::Receive || matches!(owner, Owner::Statement(_)) {
            call.next_owner = matches!(owner, Owner::Statement(_)).then_some(owner);
        }
        let activity_start = snapshot.replies_to?;
        let ends_trip =
            round_trip::is_all_sent(call.result?, bytes_offered(call, split.rest)? as u64)
                && round_trip::is_first_reply(&mut self.replied, activity_start);
        ends_trip.then_some((owner, replies))
    }

    /// Sets the call's `detail` from its arguments.
    fn describe(&mut self, call: &mut Call, rest: &[u8], shared: &mut Shared) -> Option<()> {
        let number =
            |place: usize| arguments::integer_from_end(rest, place).map(i64::cast_unsigned);
        if call.kind.is(SyscallTraits::TAKES_LENGTH) {
            call.bytes = if call.failed() { Some(0) } else { number(1) };
        }
        call.detail = match call.kind.action {
            Action::Read | Action::Write if call.kind.is(SyscallTraits::POSITIONED) => {
                Detail::Offset(number(place_of_offset(call, rest))?)
            }
            Action::Advise => {
                Detail::Advice(Advice::named(arguments::from_end(rest, 0)?)?, number(2)?)
            }
            Action::EnterIoUring
                if arguments::first_integer(arguments::after_first(rest)?)? > 0 =>
            {
                Detail::Submits
            }
            Action::Futex if arguments::after_first(rest)?.starts_with(b"FUTEX_WAKE") => {
                Detail::Releases
            }
            Action::Fork => {
                let child = shared.process_table.with_pid(Pid(call
                    .result?
                    .try_into()
                    .ok()
                    .filter(|&pid| pid > 0)?));
                child.behaviour.borrow_mut().was_forked = true;
                Detail::Forks(child)
            }
            Action::Kill if call.result == Some(0) => self.signal(call, rest, shared)?,
            Action::Poll => {
                self.process.last_poll.set(Some(shared.queued));
                let (by, sent_ns) = self
                    .process
                    .pending_wakeup
                    .take()
                    .filter(|_| call.result > Some(0))?;
                Some(Detail::WokenBy(by.upgrade()?, sent_ns))
                    .filter(|_| matches!(call.detail, Detail::None))?
            }
            _ => return None,
        };
        Some(())
    }

    fn signal(&self, call: &Call, rest: &[u8], shared: &mut Shared) -> Option<Detail> {
        let signal = Signal::named(arguments::from_end(rest, 0)?)?;
        let target = shared
            .process_table
            .with_pid(Pid(arguments::first_integer(rest)?.try_into().ok()?));
        shared.signals.note(&self.process, &target, signal);
        match signal {
            _ if target.id == self.process.id => return None,
            Signal::Usr1 => return Some(Detail::Notifies(target)),
            Signal::Usr2 => return None,
            Signal::Urg => {}
        }
        // The woken poll can return before the `kill` does, and so be in the queue already.
        let sent_ns = call.started.map(|time| time.ns);
        match target
            .last_poll
            .get()
            .and_then(|position| shared.waiting(position))
        {
            Some(Queued::Call(poll))
                if matches!(poll.detail, Detail::None)
                    && sent_ns.is_some()
                    && poll.ended_ns() > sent_ns =>
            {
                poll.detail = Detail::WokenBy(self.process.clone(), sent_ns);
            }
            _ => target
                .pending_wakeup
                .set(Some((Rc::downgrade(&self.process), sent_ns))),
        }
        Some(Detail::Wakes(target))
    }
}

/// Where the file offset is among a positioned call's arguments, counted from the last.
fn place_of_offset(call: &Call, rest: &[u8]) -> usize {
    match call.kind.syscall.0.ends_with("v2") {
        false => 0,
        // Flags follow it. Under `-e raw=`, so does its upper half, and no vector is shown.
        true if rest.contains(&b'[') => 1,
        true => 2,
    }
}

/// How many bytes a send asked the kernel to take.
fn bytes_offered(call: &Call, rest: &[u8]) -> Option<usize> {
    let place = if call.kind.syscall.0 == "send" { 1 } else { 3 };
    arguments::integer_from_end(rest, place)?.try_into().ok()
}

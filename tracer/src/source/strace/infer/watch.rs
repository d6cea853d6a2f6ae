//! Follows one process, and makes a fact of each of its calls.

use std::rc::Rc;

use pgstrace_ebpf::abi::config::SyscallTraits;

use super::{
    Common,
    conversation::{Conversation, Data, Trip},
    facts::{Call, Detail, Fact, Sighting},
    files::{self, Descriptors, File},
    member::Member,
    signals::Signal,
};
use crate::{
    model::{
        calls::FileClass,
        measure::Advice,
        record::{Owner, Pid},
    },
    source::strace::{
        parse::{self, kinds::Verb, speakers::Tracee},
        syntax::arguments,
    },
};

/// No more of a buffer is decoded. A backend's own is an eighth of this.
const MOST_DATA: usize = 1 << 16;

pub struct Watch {
    pub member: Rc<Member>,
    /// For the call that it is in.
    pub sighting: Option<Box<Sighting>>,
    host_pid: Option<u32>,
    descriptors: Descriptors,
    conversation: Conversation,
}

/// A call's descriptor, and the arguments after it.
struct Subject<'a> {
    descriptor: Option<u32>,
    rest: &'a [u8],
}

impl Watch {
    pub fn new(tracee: Tracee, common: &mut Common) -> Self {
        let host_pid = match tracee {
            Tracee::Pid(pid) => Some(pid),
            Tracee::Nameless(_) => None,
        };
        let pid = host_pid.and_then(|pid| {
            common
                .machine
                .as_ref()
                .map_or(Some(Pid(pid)), |it| it.server_pid(pid))
        });
        let member = match pid {
            Some(pid) => common.roster.with_pid(pid),
            None => common.roster.nameless(),
        };
        pid.inspect(|&pid| common.roster.admit(&member, pid));
        member.is_traced.set(true);
        member.is_ignored.set(host_pid.is_some() && pid.is_none());
        let mut watch = Self {
            member,
            sighting: None,
            host_pid,
            descriptors: Descriptors::default(),
            conversation: Conversation::default(),
        };
        watch.ask_identity(common);
        watch
    }

    pub fn ask_identity(&mut self, common: &mut Common) -> Option<()> {
        let machine = common
            .machine
            .as_ref()
            .filter(|_| !self.member.is_role_certain())?;
        let identity = machine.identity(self.host_pid?)?;
        self.member.state_role(&identity.role);
        self.member
            .leader
            .replace(identity.leader.map(|it| common.roster.with_pid(it)));
        self.conversation.requests.database = identity.database?.into_bytes();
        Some(())
    }

    pub fn end(&mut self, common: &mut Common) {
        let trip = self.conversation.end();
        self.replied(trip, common);
        self.member.review();
    }

    pub fn call(&mut self, parsed: parse::Call<'_>, common: &mut Common) {
        if self.member.is_ignored.get() {
            return;
        }
        if self.sighting.is_none() {
            self.ask_identity(common);
        }
        let result = parsed
            .outcome
            .map(|it| it.value.unwrap_or_else(|errno| -errno.number()));
        let (file, subject) = self.file(&parsed, result, common);
        let moves_bytes = parsed.kind.is(SyscallTraits::RETURNS_BYTES);
        let mut call = Call {
            process: self.member.clone(),
            started: parsed.started,
            duration_ns: parsed.outcome.and_then(|it| Some(it.duration?.ns)),
            bytes: result
                .filter(|_| moves_bytes)
                .map(|it| it.max(0).cast_unsigned()),
            kind: parsed.kind,
            result,
            file,
            detail: Detail::None,
            owner: None,
            then: None,
            sighting: self.sighting.take(),
        };
        let trip = self.converse(&mut call, &subject, common);
        self.describe(&mut call, subject.rest, common);
        self.member.habits.borrow_mut().note(&call, subject.rest);
        common.push(Fact::Call(call));
        self.replied(trip, common);
    }

    fn replied(&self, trip: Option<Trip>, common: &mut Common) {
        if let Some((owner, replies)) = trip {
            common.push(Fact::Replied(self.member.clone(), owner, replies));
        }
    }

    fn file<'a>(
        &mut self,
        call: &parse::Call<'a>,
        result: Option<i64>,
        common: &mut Common,
    ) -> (Option<Rc<File>>, Subject<'a>) {
        let mut subject = Subject {
            descriptor: None,
            rest: call.arguments,
        };
        let (mut file, verb) = (None, call.kind.verb);
        if call.kind.is(SyscallTraits::TAKES_FD) {
            let Some((descriptor, rest)) = arguments::descriptor(call.arguments) else {
                return (Some(Rc::new(File::of_class(FileClass::Unknown))), subject);
            };
            subject = Subject {
                descriptor: Some(descriptor.number),
                rest,
            };
            // One that was just closed may be another file by now.
            let machine = common.machine.as_ref().filter(|_| verb != Verb::Close);
            let found = self.descriptors.get(&descriptor, || {
                machine?.file(self.host_pid?, descriptor.number)
            });
            if found.class.get() == FileClass::Unknown
                && let Some(class) =
                    files::class_by_behaviour(&call.kind, rest, &mut common.scratch)
            {
                found.class.set(class);
            }
            if verb == Verb::Close {
                self.descriptors.close(descriptor.number, call.started);
            }
            file = Some(found);
        }
        if let (Some(new), Some(outcome)) = (result.and_then(|it| it.try_into().ok()), call.outcome)
        {
            match verb {
                Verb::Open => {
                    file = Some(self.descriptors.open(
                        new,
                        call.arguments,
                        outcome.rest,
                        &mut common.scratch,
                    ))
                }
                Verb::Create(class) => drop(self.descriptors.set(new, File::of_class(class))),
                _ => {}
            }
        }
        (file, subject)
    }

    /// Finds the call's owner, and returns the round trip that it ends.
    fn converse(
        &mut self,
        call: &mut Call,
        subject: &Subject<'_>,
        common: &mut Common,
    ) -> Option<Trip> {
        let seen = call.sighting.as_ref().and_then(|it| it.owner);
        let verb = call.kind.verb;
        let conversation = &mut self.conversation;
        let is_clients = subject
            .descriptor
            .is_some_and(|it| conversation.is_with(it));
        if verb == Verb::Receive && is_clients {
            let trip = conversation.listen().filter(|_| seen.is_none());
            self.replied(trip, common);
        } else {
            conversation.carry_on();
        }
        let conversation = &mut self.conversation;
        call.owner = conversation.owner();
        let (named, replies) = (conversation.working_on(), conversation.replies());
        if verb == Verb::Poll && conversation.is_listening() {
            call.detail = Detail::AwaitsClient;
        }

        let mut trip = None;
        if let (Verb::Receive | Verb::Send, Some(socket), Some(moved @ 0..)) =
            (verb, subject.descriptor, call.result)
        {
            let (moved, habits) = (moved as usize, &mut *self.member.habits.borrow_mut());
            arguments::string(subject.rest, MOST_DATA, &mut common.scratch);
            let mut data = Data {
                socket,
                visible: &common.scratch,
                size: moved,
            };
            if verb == Verb::Receive {
                let doubt = conversation.receive(data, habits, &mut common.statements);
                doubt
                    .filter(|_| seen.is_none())
                    .inspect(|&it| common.statements.catalog.add_shortfall(it, 1));
            } else {
                data.size = offered(call, subject.rest).unwrap_or(moved);
                trip = conversation.send(data, moved, habits);
            }
        }
        call.then = conversation.working_on();

        let (Some(seen), Some(sighting)) = (seen, &call.sighting) else {
            return trip;
        };
        // The server keeps only the start of a text, and its message may have had all of it.
        let named = named.filter(|it| sighting.is_vague && matches!(it, Owner::Statement(_)));
        let owner = *call.owner.insert(named.unwrap_or(seen));
        if verb != Verb::Receive || matches!(owner, Owner::Statement(_)) {
            call.then = matches!(owner, Owner::Statement(_)).then_some(owner);
        }
        let sent_all = offered(call, subject.rest).map(|it| it as i64) == call.result;
        (sighting.replies && sent_all).then_some((owner, replies))
    }

    /// Adds what the arguments say.
    fn describe(&mut self, call: &mut Call, rest: &[u8], common: &mut Common) -> Option<()> {
        let number =
            |place: usize| arguments::integer_from_end(rest, place).map(i64::cast_unsigned);
        if call.kind.is(SyscallTraits::TAKES_LENGTH) {
            call.bytes = if call.failed() { Some(0) } else { number(1) };
        }
        call.detail = match call.kind.verb {
            Verb::Read | Verb::Write if call.kind.is(SyscallTraits::POSITIONED) => {
                Detail::Offset(number(0)?)
            }
            Verb::Advise => {
                Detail::Advice(Advice::named(arguments::from_end(rest, 0)?)?, number(2)?)
            }
            Verb::EnterRing if arguments::first_integer(rest.strip_prefix(b",")?)? > 0 => {
                Detail::Submits
            }
            Verb::Futex if arguments::after_first(rest)?.starts_with(b"FUTEX_WAKE") => {
                Detail::Releases
            }
            Verb::Fork => {
                let child = common.roster.with_pid(Pid(call
                    .result?
                    .try_into()
                    .ok()
                    .filter(|&it| it > 0)?));
                child.habits.borrow_mut().was_forked = true;
                Detail::Forks(child)
            }
            Verb::Kill if call.result == Some(0) => self.signal(call, rest, common)?,
            Verb::Poll => {
                self.member.last_poll.set(Some(common.queued));
                let (by, sent_ns) = self
                    .member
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

    fn signal(&self, call: &Call, rest: &[u8], common: &mut Common) -> Option<Detail> {
        let signal = Signal::named(arguments::from_end(rest, 0)?)?;
        let target = common
            .roster
            .with_pid(Pid(arguments::first_integer(rest)?.try_into().ok()?));
        common.signals.note(&self.member, &target, signal);
        match signal {
            _ if target.id == self.member.id => return None,
            Signal::First => return Some(Detail::Notifies(target)),
            Signal::Second => return None,
            Signal::Urgent => {}
        }
        // The poll that it ended can return before the `kill` does.
        let sent_ns = call.started.map(|it| it.ns);
        match target.last_poll.get().and_then(|it| common.waiting(it)) {
            Some(Fact::Call(poll))
                if matches!(poll.detail, Detail::None)
                    && sent_ns.is_some()
                    && poll.ended_ns() > sent_ns =>
            {
                poll.detail = Detail::WokenBy(self.member.clone(), sent_ns);
            }
            _ => target
                .pending_wakeup
                .set(Some((Rc::downgrade(&self.member), sent_ns))),
        }
        Some(Detail::Wakes(target))
    }
}

/// How many bytes a send asked the kernel to take.
fn offered(call: &Call, rest: &[u8]) -> Option<usize> {
    let place = if call.kind.syscall.0 == "send" { 1 } else { 3 };
    arguments::integer_from_end(rest, place)?.try_into().ok()
}

//! Lines that hold a call, half of a call, a signal or an exit.

use std::rc::Rc;

use super::{
    Call, Context, Event, LineStatus, Parser,
    kinds::{Action, Kind},
    timestamps::Timestamp,
    tracees::Tracee,
};
use crate::source::strace::syntax::{
    arguments,
    line::{self, Body, Ending, Outcome, PidField, Prefix, Stamp},
};

/// The first half of a call.
pub(super) struct UnfinishedCall {
    kind: Rc<Kind>,
    arguments: Vec<u8>,
    started: Option<Timestamp>,
    /// Its line was already reported as stopping short, so its loss is not reported again.
    is_reported: bool,
    /// If strace gave `?` as its result, the latest time at which it was still under way.
    last_seen_ns: Option<u64>,
}

impl UnfinishedCall {
    /// `ended_ns` is when its process was gone, if that is known.
    fn report(self, tracee: Tracee, ended_ns: Option<u64>, sink: &mut impl FnMut(Event<'_>)) {
        let call = Call {
            tracee,
            kind: self.kind,
            arguments: &self.arguments,
            started: self.started,
            outcome: None,
        };
        sink(match self.last_seen_ns.max(ended_ns) {
            Some(ns) => Event::Fatal(
                call,
                self.started.map_or(0, |time| ns.saturating_sub(time.ns)),
            ),
            None => Event::Call(call),
        });
    }
}

const SPARE_BUFFERS: usize = 16;

impl Parser {
    pub(super) fn report_unfinished_calls(&mut self, sink: &mut impl FnMut(Event<'_>)) {
        let mut open: Vec<_> = self.open.drain().collect();
        open.sort_by_key(|&(tracee, _)| tracee);
        for (tracee, call) in open {
            call.report(tracee, None, sink);
        }
    }

    /// Under `-z` or `-Z`, the rest of an unfinished call follows it at once, with no prefix.
    pub(super) fn bare_second_half(
        &mut self,
        text: &[u8],
        context: Context,
        sink: &mut impl FnMut(Event<'_>),
    ) -> Option<LineStatus> {
        let tracee = self.just_unfinished.take()?;
        let kind = self.open.get(&tracee)?.kind.clone();
        let (arguments, ending) = line::ending(line::unindent(text));
        if !matches!(ending, Ending::Returned(_) | Ending::Never)
            || line::holds_call(text) && !text.contains(&b'"')
        {
            return None;
        }
        self.filter.holds_calls_back = true;
        let body = Body::Call {
            name: kind.syscall.0.as_bytes(),
            resumed: true,
            arguments,
            ending,
        };
        self.body(Prefix::default(), body, (context, Some(tracee)), sink)
    }

    /// `None` if the line only looks like a call.
    #[inline(always)]
    pub(super) fn body(
        &mut self,
        prefix: Prefix<'_>,
        body: Body<'_>,
        (context, held_tracee): (Context, Option<Tracee>),
        sink: &mut impl FnMut(Event<'_>),
    ) -> Option<LineStatus> {
        self.just_unfinished = None;
        let Body::Call {
            name,
            resumed,
            arguments,
            ending,
        } = body
        else {
            let tracee = self.tracee_of(prefix, context, None, sink);
            let stamped = prefix
                .stamp
                .and_then(|stamp| self.timestamps.place(stamp, 0));
            if body == Body::Exit {
                if let Some(call) = self
                    .open
                    .remove(&tracee)
                    .filter(|call| call.kind.action != Action::Exit)
                {
                    call.report(tracee, Some(stamped.map_or(0, |time| time.ns)), sink);
                }
                self.tracees.left(tracee);
                sink(Event::Exited(tracee));
            }
            return Some(LineStatus::Understood);
        };
        let is_worded = matches!(prefix.pid_field, Some(PidField::Word(_)));
        let is_plain = prefix.stamp.is_none() && (prefix.pid_field.is_none() || is_worded);
        let kind = self
            .kinds
            .of(name, !is_plain && ending != Ending::Missing)?;
        let ending = self.trusted(ending, &kind, arguments, context);
        // A sentence can begin with a word and a syscall's name, as in "then select(".
        if ending == Ending::Missing && is_plain && is_worded {
            return None;
        }
        let tracee = held_tracee
            .unwrap_or_else(|| self.tracee_of(prefix, context, Some((&kind, resumed)), sink));
        let duration_ns = match ending {
            Ending::Returned(outcome) => outcome.duration.map_or(0, |duration| duration.ns),
            _ => 0,
        };
        let stamp = prefix
            .stamp
            .filter(|stamp| context.pid.is_none() || !matches!(stamp, Stamp::SincePrevious(_)));
        let stamped = stamp.and_then(|stamp| {
            self.timestamps
                .place(stamp, if resumed { 0 } else { duration_ns })
        });

        let earlier = if self.open.is_empty() {
            None
        } else {
            self.open.remove(&tracee)
        };
        let (earlier, lost) = match earlier {
            Some(open) if resumed && open.kind.id == kind.id => (Some(open), false),
            other => (None, other.is_some_and(|open| !open.is_reported)),
        };
        let mut joined = Vec::new();
        let (arguments, started) = match earlier {
            Some(open) => {
                joined = open.arguments;
                joined.extend(arguments);
                (&joined[..], open.started)
            }
            None if resumed => (
                &[][..],
                stamped.map(|end| Timestamp {
                    ns: end.ns.saturating_sub(duration_ns),
                    ..end
                }),
            ),
            None => (arguments, stamped),
        };
        let is_echo = ending == Ending::Missing
            && kind.action == Action::Write
            && matches!(arguments::first_integer(arguments), Some(1 | 2));
        if is_echo {
            self.writing = Some((tracee, kind.clone()));
        }
        let is_reported = ending == Ending::Missing && !context.may_be_cut && !is_echo;
        match ending {
            Ending::Returned(outcome) => {
                self.has_durations |= outcome.duration.is_some();
                self.summary.saw_call();
                let is_in_order = !resumed && context.pid.is_none();
                let span_ns = stamped
                    .filter(|_| is_in_order)
                    .map(|time| (time.ns, time.ns + duration_ns));
                self.filter
                    .note((tracee, kind.action), outcome.value.is_err(), span_ns);
                if let (Action::Fork, Ok(child @ 1..)) = (kind.action, outcome.value) {
                    self.tracees.forked(child as u32);
                }
                let outcome = Some(outcome);
                sink(Event::Call(Call {
                    tracee,
                    kind,
                    arguments,
                    started,
                    outcome,
                }));
            }
            Ending::Never if kind.action == Action::Exit => {}
            Ending::Never | Ending::Unfinished | Ending::Missing => {
                let never_returns = ending == Ending::Never;
                self.just_unfinished = (ending == Ending::Unfinished).then_some(tracee);
                let mut copy = self.spare_buffers.pop().unwrap_or_default();
                copy.clear();
                copy.extend(arguments);
                let open = UnfinishedCall {
                    kind,
                    arguments: copy,
                    started,
                    is_reported: is_reported || never_returns,
                    last_seen_ns: never_returns.then(|| stamped.map_or(0, |time| time.ns)),
                };
                self.open.insert(tracee, open);
            }
        }
        if joined.capacity() > 0 && self.spare_buffers.len() < SPARE_BUFFERS {
            self.spare_buffers.push(joined);
        }
        Some(match (lost, is_reported) {
            (true, _) => LineStatus::Damaged,
            (_, true) => LineStatus::StopsShort,
            _ => LineStatus::Understood,
        })
    }

    /// Rejects a result that may really be part of a string, or a number whose last digits were
    /// cut.
    #[inline(always)]
    fn trusted<'a>(
        &self,
        ending: Ending<'a>,
        kind: &Kind,
        arguments: &[u8],
        context: Context,
    ) -> Ending<'a> {
        let Ending::Returned(outcome @ Outcome { duration: None, .. }) = ending else {
            return ending;
        };
        let holds_sql = matches!(kind.action, Action::Receive | Action::Send);
        // Counting quotes is safe: they pair up in a socket's label and in each half of a call.
        let is_data = (holds_sql || context.may_be_cut) && arguments::end_inside_string(arguments);
        let is_whole = match (outcome.value, kind.action) {
            _ if !context.may_be_cut => true,
            _ if self.has_durations => false,
            (Ok(-1), _) => false,
            // A result equal to the size requested is complete. A smaller one may be cut.
            (Ok(bytes), Action::Read | Action::Write | Action::Send | Action::Receive) => {
                (0..4).any(|place| arguments::integer_from_end(arguments, place) == Some(bytes))
            }
            _ => true,
        };
        if is_whole && !is_data {
            ending
        } else {
            Ending::Missing
        }
    }

    fn tracee_of(
        &mut self,
        prefix: Prefix<'_>,
        context: Context,
        call: Option<(&Kind, bool)>,
        sink: &mut impl FnMut(Event<'_>),
    ) -> Tracee {
        if let Some(PidField::Pid(pid)) = prefix.pid_field
            && let Some(nameless) = self.tracees.candidate_for(pid)
        {
            // If the process without a pid is in a call, such as a fork, then only a line that
            // resumes the call can be from it.
            let is_it = self.open.get(&nameless).is_none_or(|open| {
                call.is_some_and(|(kind, resumed)| resumed && kind.id == open.kind.id)
            });
            if is_it {
                self.tracees.identify(nameless, pid);
                sink(Event::Identified(nameless, pid));
            }
        }
        self.tracees
            .of(prefix.pid_field.or(context.pid.map(PidField::Pid)))
    }
}

//! The lines that are calls, or halves of calls, or news of a process.

use std::rc::Rc;

use super::{
    Call, Context, Event, Parser, Verdict,
    kinds::{Kind, Verb},
    speakers::Tracee,
    timekeeper::Moment,
};
use crate::source::strace::syntax::{
    arguments,
    line::{Body, Ending, Outcome, Prefix, Speaker, Stamp},
};

/// The first half of a call.
pub(super) struct Open {
    kind: Rc<Kind>,
    arguments: Vec<u8>,
    started: Option<Moment>,
    /// Its line was judged to stop short, so its loss is not news.
    is_reported: bool,
}

const SPARE_BUFFERS: usize = 16;

impl Parser {
    pub(super) fn report_open_calls(&mut self, sink: &mut impl FnMut(Event<'_>)) {
        let mut open: Vec<_> = self.open.drain().collect();
        open.sort_by_key(|it| it.0);
        for (
            tracee,
            Open {
                kind,
                arguments,
                started,
                ..
            },
        ) in open
        {
            let (arguments, outcome) = (&arguments[..], None);
            sink(Event::Call(Call {
                tracee,
                kind,
                arguments,
                started,
                outcome,
            }));
        }
    }

    /// `None` if it only looks like a call.
    #[inline(always)]
    pub(super) fn body(
        &mut self,
        prefix: Prefix<'_>,
        body: Body<'_>,
        (context, pinned): (Context, Option<Tracee>),
        sink: &mut impl FnMut(Event<'_>),
    ) -> Option<Verdict> {
        let Body::Call {
            name,
            resumed,
            arguments,
            ending,
        } = body
        else {
            let tracee = self.speaker(prefix, context, None, sink);
            prefix.stamp.and_then(|it| self.timekeeper.place(it, 0));
            if body == Body::Exit {
                self.open.remove(&tracee);
                self.speakers.left(tracee);
                sink(Event::Exited(tracee));
            }
            return Some(Verdict::Understood);
        };
        let is_worded = matches!(prefix.speaker, Some(Speaker::Word(_)));
        let is_plain = prefix.stamp.is_none() && (prefix.speaker.is_none() || is_worded);
        let kind = self
            .kinds
            .of(name, !is_plain && ending != Ending::Missing)?;
        let ending = self.trusted(ending, &kind, arguments, context);
        // A sentence can begin with a word and a syscall's name, as in "then select(".
        if ending == Ending::Missing && is_plain && is_worded {
            return None;
        }
        let tracee =
            pinned.unwrap_or_else(|| self.speaker(prefix, context, Some((&kind, resumed)), sink));
        let duration_ns = match ending {
            Ending::Returned(Outcome {
                duration: Some(it), ..
            }) => it.ns,
            _ => 0,
        };
        let stamp = prefix
            .stamp
            .filter(|it| context.pid.is_none() || !matches!(it, Stamp::SincePrevious(_)));
        let stamped = stamp.and_then(|it| {
            self.timekeeper
                .place(it, if resumed { 0 } else { duration_ns })
        });

        let earlier = if self.open.is_empty() {
            None
        } else {
            self.open.remove(&tracee)
        };
        let (earlier, lost) = match earlier {
            Some(open) if resumed && open.kind.id == kind.id => (Some(open), false),
            other => (None, other.is_some_and(|it| !it.is_reported)),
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
                stamped.map(|it| Moment {
                    ns: it.ns.saturating_sub(duration_ns),
                    ..it
                }),
            ),
            None => (arguments, stamped),
        };
        let is_echo = ending == Ending::Missing
            && kind.verb == Verb::Write
            && matches!(arguments::first_integer(arguments), Some(1 | 2));
        if is_echo {
            self.writing = Some((tracee, kind.clone()));
        }
        let is_reported = ending == Ending::Missing && !context.may_be_cut && !is_echo;
        match ending {
            Ending::Returned(outcome) => {
                self.has_durations |= outcome.duration.is_some();
                self.summary.saw_call();
                if let (Verb::Fork, Ok(child @ 1..)) = (kind.verb, outcome.value) {
                    self.speakers.forked(child as u32);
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
            Ending::Never => {}
            Ending::Unfinished | Ending::Missing => {
                let mut copy = self.spare_buffers.pop().unwrap_or_default();
                copy.clear();
                copy.extend(arguments);
                let open = Open {
                    kind,
                    arguments: copy,
                    started,
                    is_reported,
                };
                self.open.insert(tracee, open);
            }
        }
        if joined.capacity() > 0 && self.spare_buffers.len() < SPARE_BUFFERS {
            self.spare_buffers.push(joined);
        }
        Some(match (lost, is_reported) {
            (true, _) => Verdict::Damaged,
            (_, true) => Verdict::StopsShort,
            _ => Verdict::Understood,
        })
    }

    /// Takes back a result that may be a piece of data, or the first digits of a longer one.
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
        let holds_sql = matches!(kind.verb, Verb::Receive | Verb::Send);
        // The quotes in a socket's label pair up too, as do those in each half of a call.
        let is_data = (holds_sql || context.may_be_cut) && arguments::end_inside_string(arguments);
        let is_whole = match (outcome.value, kind.verb) {
            _ if !context.may_be_cut => true,
            _ if self.has_durations => false,
            (Ok(-1), _) => false,
            // All that was asked for is a whole number, and anything less may not be.
            (Ok(bytes), Verb::Read | Verb::Write | Verb::Send | Verb::Receive) => {
                (0..4).any(|it| arguments::integer_from_end(arguments, it) == Some(bytes))
            }
            _ => true,
        };
        if is_whole && !is_data {
            ending
        } else {
            Ending::Missing
        }
    }

    fn speaker(
        &mut self,
        prefix: Prefix<'_>,
        context: Context,
        call: Option<(&Kind, bool)>,
        sink: &mut impl FnMut(Event<'_>),
    ) -> Tracee {
        if let Some(Speaker::Pid(pid)) = prefix.speaker
            && let Some(nameless) = self.speakers.candidate_for(pid)
        {
            // If it is in a call, as when it forks, its next line resumes that.
            let is_it = self.open.get(&nameless).is_none_or(|open| {
                call.is_some_and(|(kind, resumed)| resumed && kind.id == open.kind.id)
            });
            if is_it {
                self.speakers.identify(nameless, pid);
                sink(Event::Identified(nameless, pid));
            }
        }
        self.speakers
            .of(prefix.speaker.or(context.pid.map(Speaker::Pid)))
    }
}

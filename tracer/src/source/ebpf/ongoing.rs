//! Calls and computations that have not ended yet, so that a live view shows a query that is stuck.

use pgstrace_ebpf::abi::task::Task;

use super::{
    computing::{self, LONG_ENOUGH_NS},
    names::RawRow,
    translate::Translator,
};
use crate::{
    model::{
        calls::RowKey,
        ongoing::Ongoing,
        part::Part,
        record::{PartialCall, Pid},
        syscall::Syscall,
    },
    server::Server,
};

/// The probes are running, so a task's entry may be half-written. But only tasks that have not
/// changed for `LONG_ENOUGH_NS` are reported.
pub fn of(
    server: &Server,
    translator: &mut Translator,
    tasks: &[Task],
    trace_ns: (u64, u64),
) -> Vec<Ongoing> {
    let (in_calls, others): (Vec<_>, Vec<_>) =
        tasks.iter().partition(|task| task.call.started_ns != 0);
    let computing = computing::tasks(server, translator, others.into_iter(), trace_ns);
    let blocked = in_calls.into_iter().map(|task| {
        let since_ns = task.call.started_ns.max(trace_ns.0);
        (task, task.call.owner, trace_ns.1.saturating_sub(since_ns))
    });
    let lasting = blocked
        .chain(computing)
        .filter(|&(_, _, observed_ns)| observed_ns >= LONG_ENOUGH_NS);
    let describe = |(task, owner_key, observed_ns): (&Task, _, _)| {
        let mut row = translator.names.row(RawRow::of(&task.call, task.role));
        let (mut part, mut since_ns) = (task.call.detail.part.get(), task.call.started_ns);
        if since_ns == 0 {
            (part, since_ns) = (Part::OutsideSyscalls, task.returned_ns);
            row = RowKey {
                syscall: Syscall::none(),
                wait_event: None,
                file_class: None,
                ..row
            };
        }
        let call = PartialCall {
            pid: Some(Pid(task.pid)),
            owner: translator.owner_of(owner_key),
            row,
            observed_ns,
            began_before_trace: since_ns < trace_ns.0,
            in_flight_at_end: true,
        };
        Ongoing { call, part }
    };
    lasting.map(describe).collect()
}

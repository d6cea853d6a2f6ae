//! Says in sentences what a reader must know before trusting the numbers.

use super::{coverage::Need, ratio, summary::Summary, total};
use crate::{
    model::{
        measure::Measure,
        quality::{Instrument, Shortfall},
        record::{NonQuery, Source},
        syscall::{Syscall, describe_stand_ins},
    },
    units,
};

pub fn about(summary: &Summary) -> Vec<String> {
    let quality = &summary.quality;
    let mut notes: Vec<_> = quality.notes.iter().map(|note| note.text.clone()).collect();
    if let Some(reason) = summary.header.lacks(Instrument::Queries) {
        let extent = if summary.queries.is_empty() {
            ""
        } else {
            " for a part of this report"
        };
        let workers = summary.header.scope.pids.as_ref().map_or(
            "",
            |_| " What workers did for the chosen backends is missing.",
        );
        notes.insert(0, format!(
            "Query attribution is off{extent}: {reason}. Its calls are counted by role and process, without \
             wait events.{workers} With --source strace, queries come from the clients' messages."
        ));
    }
    if summary.header.is_inflated()
        && !summary.header.is_from_perf()
        && (summary.totals().0.values()).any(|calls| calls.latency.total().is_some())
    {
        notes.push(
            "Times are inflated: strace stops a process twice in each call, which adds tens of \
             microseconds or more. Trust counts and long waits, and not short latencies."
                .into(),
        );
    }
    notes.extend(summary.untraced_ns.map(|time_ns| {
        format!(
            "Nothing was traced during {} of this range. The figures are those of the rest.",
            units::duration(time_ns)
        )
    }));
    let mut budgets = summary.queries.iter().flat_map(|query| &query.budget);
    if summary.range_offset_ns.is_some()
        && budgets.any(|budget| {
            budget.round_trips.total_ns() > total([budget.wall_ns, budget.wall_ns / 10, 50_000_000])
        })
    {
        notes.push(
            "Some round trips began before this range. Budgets leave that time out, so their figures \
             for each round trip are too low."
                .into(),
        );
    }
    if summary.range_offset_ns.is_some() && !summary.coverage.has(Need::Transactions) {
        notes.push(
            "The capture is in a format before 7, so a long wait counts wholly in the range in which \
             it ended."
                .into(),
        );
    }
    if let Some(chosen) = &summary.header.scope.syscalls {
        let totals = summary.totals();
        let was_made = |syscall: &Syscall| totals.0.keys().any(|key| key.syscall == *syscall);
        // `open` and `openat` stand in for each other, and the one that was typed comes first.
        let was_added = |syscall: &Syscall| {
            let mut earlier = chosen.iter().take_while(|&other| other != syscall);
            earlier.any(|other| syscall.stands_in_for(other))
        };
        let stand_ins =
            describe_stand_ins(chosen, |syscall| was_added(syscall) && was_made(syscall));
        notes.extend(
            stand_ins.map(|text| format!("The calls of -e include others, because {text}.")),
        );
    }
    let shortfalls = quality.shortfalls.iter();
    notes.extend(
        shortfalls.filter_map(|(&kind, count)| Some(format!("{}: {count}.", meaning(kind)?))),
    );

    let calls_in = |kind: NonQuery| summary.non_query.get(&kind).map(|rows| rows.sum().count);
    let unlisted = quality.count_of(Shortfall::CallsOfUnlistedQueries);
    // Before format 7, the limit that was reached was not recorded.
    let names_limit =
        quality.has(Shortfall::CallsPastCellLimit) || quality.has(Shortfall::StatementsPastLimit);
    if let Some(count) =
        calls_in(NonQuery::Overflow).filter(|_| quality.listed_overflowed && !names_limit)
    {
        let fix = match summary.header.source {
            Source::Ebpf => "Raise --cells; or, past",
            Source::Strace => "Past",
        };
        notes.push(format!(
            "There were more distinct queries than room for them, so some queries' calls and \
             round trips are too low. Calls under \"overflow\" instead: {}. {fix} \
             200,000 queries or 64 MB of text, trace for less time.",
            count - unlisted
        ));
    }
    let untracked = !summary.coverage.has(Need::EveryRoundTrip);
    if untracked && summary.header.scope.imported {
        notes.push(
            "The log lacks the server's replies (sendto), so round trips are unavailable.".into(),
        );
    } else if untracked || summary.header.server.setting("track_activities") == Some("off") {
        notes.push(
            "Where track_activities is off, round trips are unavailable and calls between a \
             statement's messages are unattributed. Turn it on."
                .into(),
        );
    }
    let names = summary.queries.iter().map(|query| &query.name);
    let cut = names
        .filter(|name| name.cut && name.query_id.is_none())
        .count();
    if cut > 0 && summary.header.scope.imported {
        notes.push(format!(
            "strace cut some statements short (see its -s). Queries marked as cut: {cut}. Each may \
             stand for several that begin alike."
        ));
    } else if cut > 0 {
        notes.push(format!(
            "Some long statements could not be read whole. Queries marked as cut: {cut}. Each may \
             stand for several that begin alike; query ids (compute_query_id=on) tell them apart."
        ));
    }
    let names = summary.queries.iter().map(|query| &query.name);
    let cut_lists = names.filter(|name| name.cut && name.query_ids.len() > 1);
    if let count @ 1.. = cut_lists.count() {
        notes.push(format!(
            "Some statements could be read only into a long list. Each such query is marked as \
             cut, and may stand for several that differ after the list: {count}."
        ));
    }
    if summary.coverage.uses_io_uring && !summary.header.has(Instrument::IoUring) {
        notes.push(
            "Reads made through io_uring show only as io_uring_enter calls: their number and \
             bytes are unavailable."
                .into(),
        );
    }
    let cut_calls = summary
        .partial_calls
        .iter()
        .filter(|partial| !partial.call.is_idle())
        .count();
    if cut_calls > 0 && summary.header.scope.most_events.is_some() {
        notes.push(format!(
            "Calls that an edge of the trace cut, which the report lists and the timeline lacks: {cut_calls}."
        ));
    }
    notes.extend(about_pipelines(summary));
    // Where something is missing, that is the likelier cause.
    notes.extend(why_empty(summary).filter(|_| quality.is_complete()));
    notes
}

/// Less than a hundredth of the queries' time is not worth a note.
fn about_pipelines(summary: &Summary) -> Option<String> {
    let unplaced_ns = summary.measures.time_ns(Measure::Unplaced);
    let budgets = summary.queries.iter().flat_map(|query| &query.budget);
    let share = ratio(unplaced_ns, total(budgets.map(|budget| budget.wall_ns)));
    let share = share.filter(|&share| share >= 0.01)?;
    Some(format!(
        "{} ({} of the queries' time) passed in pipelines, batches or multi-statement strings, where \
         one statement can follow another with no syscall between them. It is in the row \
         \"[pipelines: ...]\", so those statements' own times are too low, and some may be missing. \
         pg_stat_statements has each one's time.",
        units::duration(unplaced_ns),
        units::percent(share)
    ))
}

fn why_empty(summary: &Summary) -> Option<String> {
    let (server, scope) = (&summary.header.server, &summary.header.scope);
    // Then queries may well have run, and other notes say why they are not known.
    if scope.imported
        || !summary.header.has(Instrument::Queries)
        || summary.header.is_inflated() && summary.quality.unattributed_calls > 0
    {
        return None;
    }
    if summary.queries.is_empty() {
        let port = server.port.map(|port| format!(" (port {port})"));
        let advice = match scope.pids {
            Some(_) => "The backends chosen with -p were idle; use -D to trace them all.".into(),
            None => format!(
                "This server{} was idle or down, or the client connected to another. Run the workload \
                 while tracing, or put it after `--`.",
                port.unwrap_or_default()
            ),
        };
        let what = if summary.header.is_inflated() {
            "made a syscall"
        } else {
            "ran"
        };
        return Some(format!("No query {what} during the trace. {advice}"));
    }
    let silent = summary.queries.iter().all(|query| query.rows.0.is_empty());
    let note = match scope.syscalls {
        Some(_) => {
            "Queries ran, but finished none of the syscalls chosen with -e. Leave -e out to see \
             what they did make."
        }
        None => "Queries ran, but finished no syscall: they were computing, or blocked throughout.",
    };
    silent.then(|| note.into())
}

/// `None` for one that its source has a note about.
fn meaning(shortfall: Shortfall) -> Option<&'static str> {
    Some(match shortfall {
        Shortfall::CellsDropped => {
            "Counts lost because the kernel's table was full, so totals are too low (raise --cells)"
        }
        Shortfall::ProcessesDropped => "Processes not traced because there were too many",
        Shortfall::EventsDropped => {
            "Statement texts and process events lost because they came too fast, so some calls \
             may be unattributed (raise --buffer)"
        }
        Shortfall::ProbeRunsMissed => {
            "Probe runs that the kernel skipped, on any process, so counts may be too low"
        }
        Shortfall::SlowCallsDropped => {
            "Slow calls counted but lost from the list (raise --slow or --buffer)"
        }
        Shortfall::SlowCallsOmitted => {
            "Slow calls counted but not listed, in favour of slower ones (raise --slow)"
        }
        Shortfall::StatusUnreadable => {
            "Calls unattributed because the process's status was unmapped, by NUMA balancing or \
             swapping (see `pgstrace doctor`)"
        }
        Shortfall::StatementsUncertain => {
            "Times that calls may have been charged to a process's previous statement, because its \
             status was unmapped (see `pgstrace doctor`)"
        }
        Shortfall::TextUnreadable => "Statements unattributed because their text was unreadable",
        Shortfall::WaitEventUnreadable => "Calls whose wait event is unavailable",
        Shortfall::FileUnreadable => "Calls whose file class is unavailable",
        Shortfall::HandleMismatch => {
            "Reads unattributed because the io worker's request did not match the call"
        }
        Shortfall::OwnerUnreadable => {
            "Calls by an io worker that could not read its backend's status, charged by what the \
             backend ran at its last syscall"
        }
        Shortfall::MeasuresDropped => {
            "Measurements lost because the kernel's table was full, so budgets and commits are \
             unavailable (raise --cells)"
        }
        Shortfall::IoUringRequestsDropped => {
            "Reads through io_uring not counted because too many were in progress at once"
        }
        Shortfall::BlockRunsMissed => {
            "Block layer events that the kernel skipped, on any disk, so device operations per \
             sync may be too low"
        }
        Shortfall::LinesDamaged | Shortfall::LinesForeign | Shortfall::StretchesCut => return None,
        Shortfall::CallsUntimed => "Calls that lack the time or the duration that the others have",
        Shortfall::WorkersUntraced => {
            "Reads are missing if io workers or parallel workers made them. Times that a query \
             relied on a process that was not traced"
        }
        Shortfall::ReadsUnclassified => "Reads of whole blocks from files whose class is unknown",
        Shortfall::WorkerReadsAmbiguous => {
            "Reads by io workers, unattributed because it is not certain which query asked"
        }
        Shortfall::RequestsUnreadable => {
            "Requests unattributed because their text is encrypted or was not recorded"
        }
        Shortfall::RequestsPreparedEarlier => {
            "Requests unattributed because their statement was prepared before the trace"
        }
        Shortfall::CallsOfUnlistedQueries => {
            "There were more distinct queries than --max-queries, so the later ones are not listed. \
             The totals include them. Their calls, summed under \"overflow\""
        }
        Shortfall::RoundTripsOverflowed => "Round trips of the queries under \"overflow\"",
        Shortfall::ProcessesForgotten => {
            "The log has too many processes with no exit line, as under strace -qq. One that was \
             silent for long and then goes on counts as a new process. Taken to have exited"
        }
        Shortfall::RoundTripsUnattributed => "Round trips whose query is not known",
        Shortfall::SingleCallsDropped => {
            "Calls counted but lost from the timeline because they came too fast (raise --buffer)"
        }
        Shortfall::SingleCallsOmitted => {
            "Calls counted but not in the timeline, which was full by then (raise --max-events)"
        }
        Shortfall::SingleCallsUntimed => {
            "Calls counted but not in the timeline, which takes strace's -ttt and -T"
        }
        Shortfall::CallsPastCellLimit => {
            "The kernel's table was too full for new queries, so some queries' calls and round \
             trips are too low (raise --cells). Calls under \"overflow\" instead"
        }
        Shortfall::StatementsPastLimit => {
            "There were too many distinct texts, so some queries' calls and round trips are too \
             low (raise --max-queries above 50,000, or trace for less time). Texts whose calls are \
             under \"overflow\" instead"
        }
        Shortfall::TextsCut => return None,
        Shortfall::TextsShortened => {
            "No figure is affected, but texts over 4 kB are shown without their middle \
             (pg_stat_statements or the server's log has it). Such texts"
        }
        Shortfall::TextsPastLimit => {
            "No figure is affected, but after 16 MB of text only 256 bytes of each new one are \
             kept (trace for less time, or with -p). Such texts"
        }
        Shortfall::QueryIdsOmitted => {
            "No figure is affected, but a folded query lists only its first 1,000 ids (give \
             --query a part of its text). Ids left out"
        }
        Shortfall::FileReadsPastLimit => {
            "Reads counted for their query but not for their file, as there were too many pairs \
             of the two (trace for less time, or with -p)"
        }
        Shortfall::FileNamesPastLimit => {
            "Files whose later reads are summed as other files, as only the 100,000 that were \
             used last keep their names (trace for less time)"
        }
        Shortfall::PreparedNamesPastLimit => {
            "Prepared statements and portals not followed, so their requests are unattributed, as \
             a connection had 10,000 already (close them, or trace with eBPF)"
        }
        Shortfall::RequestsPipelined => {
            "Requests unattributed because they may hold several statements"
        }
    })
}

//! `--format perfetto`: the timeline as Trace Event JSON, with a track for each process.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use serde_json::{Value, json};

use super::{escape, text};
use crate::{
    aggregate::profile::NamedOwner,
    analysis::{
        handoffs::{self, end_ns},
        summary::Summary,
    },
    model::{record::SingleCall, role::Role},
};

const LONGEST_NAME: usize = 120;

/// The format counts in microseconds.
fn time(ns: i64) -> f64 {
    ns as f64 / 1e3
}

fn name(owner: &NamedOwner) -> String {
    escape::line(&String::from_iter(
        text::owner(owner).chars().take(LONGEST_NAME),
    ))
}

/// Viewers drop what begins before 0, as a call can that the trace's start cut.
struct Timeline<'a> {
    summary: &'a Summary,
    origin_ns: i64,
}

pub fn write(out: &mut impl Write, summary: &Summary) -> io::Result<()> {
    let origin_ns = summary
        .events
        .first()
        .map_or(0, |first| first.call.1.start_ns.min(0));
    let timeline = Timeline { summary, origin_ns };
    let about = json!({
        "server": escape::line(&summary.header.server.title()),
        "complete": summary.quality.is_complete() && summary.events.len() as u64 == summary.totals().sum().count,
        "notes": Vec::from_iter(summary.notes.iter().map(|note| escape::lines(note))),
    });
    write!(
        out,
        r#"{{"displayTimeUnit":"ns","metadata":{about},"traceEvents":["#
    )?;
    // Notes go on the timeline too, since a viewer hides the metadata.
    let notes = summary
        .notes
        .iter()
        .map(|note| json!({"ph": "i", "s": "g", "ts": 0, "name": escape::line(note)}));
    let events = (notes.chain(timeline.tracks()).chain(timeline.queries()))
        .chain(timeline.calls())
        .chain(timeline.arrows());
    for (index, event) in events.enumerate() {
        write!(out, "{}\n{event}", if index == 0 { "" } else { "," })?;
    }
    writeln!(out, "]}}")
}

impl Timeline<'_> {
    fn at(&self, call: &SingleCall, ns: i64, mut event: Value) -> Value {
        let pid = call.pid.map_or(0, |pid| pid.0);
        (event["pid"], event["tid"]) = (pid.into(), pid.into());
        event["ts"] = time(ns.saturating_sub(self.origin_ns)).into();
        event
    }

    fn tracks(&self) -> impl Iterator<Item = Value> {
        let roles = self
            .summary
            .events
            .iter()
            .map(|event| (event.call.1.pid.map_or(0, |pid| pid.0), &event.call.0.role));
        BTreeMap::from_iter(roles).into_iter().flat_map(|(pid, role)| {
            let rank = [Role::CLIENT_BACKEND, Role::PARALLEL_WORKER, Role::IO_WORKER].iter().position(|name| *name == role.0);
            let name = json!({"name": escape::line(&role.0)});
            [("process_name", name.clone()), ("thread_name", name), ("process_sort_index", json!({"sort_index": rank.unwrap_or(3)}))]
                .map(|(kind, args)| json!({"ph": "M", "name": kind, "pid": pid, "tid": pid, "args": args}))
        })
    }

    /// One slice over each run of calls that a process made for a query.
    fn queries(&self) -> impl Iterator<Item = Value> {
        let mut ordered = Vec::from_iter(&self.summary.events);
        ordered.sort_by_key(|event| event.call.1.pid);
        let runs = ordered.chunk_by(|a, b| a.call.1.pid == b.call.1.pid && a.owner == b.owner);
        let slices = runs
            .filter(|run| matches!(run[0].owner, NamedOwner::Query(_)))
            .map(|run| {
                let (first, last) = (&run[0].call.1, &run[run.len() - 1].call.1);
                let length = time(end_ns(last).saturating_sub(first.start_ns));
                self.at(
                    first,
                    first.start_ns,
                    json!({"ph": "X", "cat": "query", "name": name(&run[0].owner), "dur": length}),
                )
            });
        Vec::from_iter(slices).into_iter()
    }

    fn calls(&self) -> impl Iterator<Item = Value> {
        self.summary.events.iter().map(|event| {
            let (row, call) = &event.call;
            let args = json!({
                "for": name(&event.owner),
                "wait_event": row.wait_event.as_ref().map(|event| escape::line(&event.0)),
                "file_class": row.file_class,
                "result": call.result,
            });
            let (name, length) = (escape::line(&row.syscall.0), call.duration_ns as f64 / 1e3);
            self.at(
                call,
                call.start_ns,
                json!({"ph": "X", "cat": "syscall", "name": name, "dur": length, "args": args}),
            )
        })
    }

    /// Each end belongs to the slice that it lies in.
    fn arrows(&self) -> impl Iterator<Item = Value> {
        handoffs::find(self.summary).into_iter().flat_map(|handoff| {
            let [from, to] = [handoff.signal, handoff.effect].map(|place| &self.summary.events[place].call.1);
            let (name, reached_ns) = match handoff.is_read {
                true => ("wakes to read", to.start_ns.saturating_add(1)),
                false => ("wakes", end_ns(to).saturating_sub(1)),
            };
            let end = |phase: &str| json!({"ph": phase, "bp": "e", "cat": "wake-up", "name": name, "id": handoff.signal});
            [self.at(from, from.start_ns.saturating_add(1), end("s")), self.at(to, reached_ns, end("f"))]
        })
    }
}

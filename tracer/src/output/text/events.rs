//! `report --events`: a line for each call, much as strace would print it. Lines are not cut.

use std::io::{self, Write};

use nix::errno::Errno;

use super::{moment, single_calls};
use crate::{analysis::summary::Summary, model::record::Clock, output::escape, units};

const LONGEST_QUERY: usize = 200;

pub fn write(out: &mut impl Write, summary: &Summary) -> io::Result<()> {
    for line in summary.notes.iter().flat_map(|note| note.lines()) {
        writeln!(out, "# {}", escape::line(line))?;
    }
    for event in &summary.events {
        let (row, call) = &event.call;
        let time = match summary.header.clock {
            Clock::Unix | Clock::TimeOfDay => {
                units::timestamp(summary.header.clock_ns_at(call.start_ns))[11..26].into()
            }
            _ => format!("{:.6}", call.start_ns as f64 / 1e9),
        };
        let object = match (call.woken, row.file_class) {
            (Some(pid), _) => format!("{}, SIGURG", pid.0),
            (_, class) => class.map_or("", |class| class.name()).into(),
        };
        let wait_event = super::rows::wait_event_suffix(row);
        let query = String::from_iter(
            single_calls::label(&event.owner)
                .chars()
                .take(LONGEST_QUERY),
        );
        let line = format!(
            "{time} {:>7} {:<14} {}({object}) = {} <{}>{}  {query}",
            moment::pid(call.pid),
            row.role.0,
            row.syscall.0,
            result(call.result),
            units::duration(call.duration_ns),
            wait_event,
        );
        writeln!(out, "{}", escape::line(&line))?;
    }
    Ok(())
}

fn result(value: i64) -> String {
    match value {
        // A signal cut it short, and the kernel has yet to decide how it ends.
        -516..=-512 => "? ERESTART".into(),
        -4095..0 => match Errno::from_raw(-value as i32) {
            Errno::UnknownErrno => value.to_string(),
            known => format!("-1 {known:?}"),
        },
        _ => value.to_string(),
    }
}

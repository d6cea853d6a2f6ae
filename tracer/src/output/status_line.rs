//! The live line on standard error.
//!
//! It sits on the terminal's last row, outside the scrolling region, so that a command running
//! under the trace can write to the same terminal undisturbed.

use std::{
    io::{self, Write},
    time::Duration,
};

use terminal_size::{Height, Width, terminal_size_of};

use super::progress;
use crate::{aggregate::fold::Progress, model::record::ServerInfo, units};

const REDRAW_EVERY: Duration = Duration::from_millis(250);
const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";
const CLEAR_LINE: &str = "\x1b[2K";

pub struct StatusLine {
    planned: Option<Duration>,
    /// The row that is reserved, if one is.
    row: Option<u16>,
    drawn_at: Duration,
}

impl StatusLine {
    /// Says that the probes are live. Without a terminal, that is all it says.
    pub fn announce(server: &ServerInfo, planned: Option<Duration>, has_command: bool) -> Self {
        let until = match planned {
            Some(duration) => format!("for {}", humantime::format_duration(duration)),
            None if has_command => "until the command ends".into(),
            None => "until Ctrl-C".into(),
        };
        progress(&format!("Tracing {} {until}", server.title()));
        let mut line = Self {
            planned,
            row: None,
            drawn_at: Duration::ZERO,
        };
        // Before the command starts, as making room moves the cursor.
        line.draw("tracing");
        line
    }

    pub fn update(&mut self, elapsed: Duration, so_far: Progress) {
        if elapsed < self.drawn_at + REDRAW_EVERY {
            return;
        }
        self.drawn_at = elapsed;
        let planned = self
            .planned
            .map(|planned| format!(" of {}s", planned.as_secs_f64()));
        self.draw(&format!(
            "tracing {}s{} | {} | {} | {} lost | Ctrl-C ends it",
            elapsed.as_secs(),
            planned.unwrap_or_default(),
            units::counted(so_far.calls, "call", "calls"),
            units::counted(so_far.statements as u64, "statement", "statements"),
            units::count(so_far.lost_events),
        ));
    }

    fn draw(&mut self, text: &str) {
        let capable = std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        let size = terminal_size_of(io::stderr()).filter(|_| capable);
        let Some((Width(columns), Height(rows @ 3..))) = size else {
            return;
        };
        // Down and up again scrolls if the cursor is on the row about to be reserved.
        let make_room = if self.row == Some(rows) {
            ""
        } else {
            "\x1bD\x1b[A"
        };
        self.row = Some(rows);
        let (above, width) = (rows - 1, usize::from(columns).saturating_sub(1));
        send(&format!(
            "{make_room}{SAVE_CURSOR}\x1b[1;{above}r\x1b[{rows};1H{CLEAR_LINE}{text:.width$}\
             {RESTORE_CURSOR}"
        ));
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        if let Some(row) = self.row {
            // The new line is for the echo of Ctrl-C, or a prompt that the command left.
            send(&format!(
                "{SAVE_CURSOR}\x1b[r\x1b[{row};1H{CLEAR_LINE}{RESTORE_CURSOR}\n"
            ));
        }
    }
}

/// In one write, so that the command's output cannot land in the middle.
fn send(codes: &str) {
    let _ = io::stderr().write_all(codes.as_bytes());
}

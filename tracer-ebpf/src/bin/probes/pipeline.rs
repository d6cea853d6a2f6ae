//! Gathers the evidence for `rules::pipeline`, from the status entry and the receive buffer.

use pgstrace_ebpf::{
    abi::{
        config::{Server, State},
        owner::OwnerKey,
        task::{Flag, Session, Task, TaskNumber},
    },
    rarely,
    rules::{
        folding::Traits,
        pipeline::{self, Evidence, Gap},
        requests::{BUFFER, Received},
    },
};

use crate::{
    memory::{pointer, user},
    settings, tasks, text,
};

/// How many bytes of the receive buffer one read copies.
const PIECE: u32 = 32;

/// Enough for a full buffer of the shortest executions, with two messages each.
const MOST_PIECES: usize = 1024;

/// How much of the time before the current call cannot be charged to the session's statement.
#[inline(always)]
pub fn unplaced_ns(task: &Task) -> u64 {
    if task.session.change.is_within_statement() || task.session.client_fd < 0 {
        return 0;
    }
    core::hint::cold_path();
    find_unplaced(task.number.0)
}

/// For a receive that is about to overwrite the buffer. The next one may start inside a message.
#[inline(always)]
pub fn before_receive(task: &mut Task) {
    let session = &task.session;
    let is_answered = session.has_answered.get() || session.activity_start == 0;
    if session.received_len == 0 {
        return;
    }
    if rarely(!task.call.owner.is_idle() && session.state == State::RUNNING) {
        // COPY data, which can be a message for each row.
        task.requests.lose_track();
    } else if is_answered && session.state != State::RUNNING && session.received_len < BUFFER {
        task.requests.realign();
    } else {
        core::hint::cold_path();
        read_requests(task.number.0);
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn find_unplaced(task: u32) -> u64 {
    let (Some(task), Some(server)) = (tasks::numbered(TaskNumber(task)), settings::server()) else {
        return 0;
    };
    let (session, call) = (&task.session, &task.call);
    let began_ns = pipeline::unix_ns(session.activity_start).wrapping_sub(server.unix_offset_ns);
    let gap = Gap {
        total_ns: call.gap_ns,
        before_message_ns: began_ns.saturating_sub(call.started_ns.wrapping_sub(call.gap_ns)),
        follows_another: session.change.was_running.get() && !is_same_statement(session),
        reports_plans: server.layout.reports_plans != 0,
    };
    let change = session.change;
    change.unplaced_ns(gap, &mut Backend { task, server })
}

/// Whether the running statement is the only one that the backend has received.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn is_only_statement(task: u32) -> u64 {
    let (Some(task), Some(server)) = (tasks::numbered(TaskNumber(task)), settings::server()) else {
        return 0;
    };
    let mut backend = Backend { task, server };
    let is_one = backend.received() == Received::OneStatement
        && tasks::numbered(backend.task.number)
            .is_some_and(|task| task.requests.is_one_execution());
    // A cut text may go on with other statements.
    let is_single =
        |text: text::Text| !text.is_cut() && !text.traits.has(Traits::SEVERAL_STATEMENTS);
    let text = || pointer(server.globals.query_string).and_then(text::hash_sql);
    (is_one && text().is_some_and(is_single)).into()
}

/// A statement has no query id until it has been parsed, so its text may have to tell.
#[inline(always)]
fn is_same_statement(session: &Session) -> bool {
    session.statement == session.earlier_statement
        || session.text_key != OwnerKey::NONE && session.text_key == session.earlier_text_key
}

struct Backend<'a> {
    task: &'a mut Task,
    server: &'a Server,
}

impl Evidence for Backend<'_> {
    #[inline(always)]
    fn first_message(&mut self) -> u8 {
        user(self.task.session.received).unwrap_or(0)
    }

    #[inline(always)]
    fn received(&mut self) -> Received {
        if self.task.session.received_len == 0 {
            return Received::Unreadable;
        }
        let number = self.task.number;
        read_requests(number.0);
        // Looked up again, as that call has changed it.
        tasks::numbered(number).map_or(Received::Unreadable, |task| task.requests.received())
    }

    #[inline(always)]
    fn is_string(&mut self) -> bool {
        if self.task.session.string_checked != self.task.session.activity_start {
            // After the message, the status entry has only the start of a long text.
            let address = match pointer(self.server.globals.query_string) {
                Some(whole) => whole,
                None if self.is_one_query() => self.task.session.received + 5,
                None => self.task.session.activity,
            };
            let text = text::hash_sql(address);
            let session = &mut self.task.session;
            session.is_string =
                Flag::new(text.is_some_and(|text| text.traits.has(Traits::SEVERAL_STATEMENTS)));
            session.string_checked = session.activity_start;
        }
        self.task.session.is_string.get()
    }
}

impl Backend<'_> {
    /// Whether the receive buffer holds one whole Query message, and no other.
    #[inline(always)]
    fn is_one_query(&mut self) -> bool {
        let session = &self.task.session;
        let length = session.received_len.wrapping_sub(1).to_be();
        user(session.received + 1) == Some(length) && self.first_message() == b'Q'
    }
}

/// Shows the latest receive's bytes to the task's `requests`, unless that has been done.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn read_requests(number: u32) -> u64 {
    let Some(task) = tasks::numbered(TaskNumber(number)) else {
        return 0;
    };
    let session = &mut task.session;
    if core::mem::replace(&mut session.has_unread_requests, Flag::NO).get() {
        task.requests.begin_receive();
        let mut at = 0;
        for _ in 0..MOST_PIECES {
            at = read_piece(number, at);
            if at >= task.session.received_len {
                return 0;
            }
        }
        task.requests.lose_track();
    }
    0
}

/// Returns the offset of the next byte that matters.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn read_piece(number: u32, at: u32) -> u32 {
    let Some(task) = tasks::numbered(TaskNumber(number)) else {
        return u32::MAX;
    };
    let len = task.session.received_len;
    let mut at = at.wrapping_add(task.requests.skip(len.saturating_sub(at)));
    if at >= len {
        return at;
    }
    let Some(piece) = user::<[u8; PIECE as usize]>(task.session.received + u64::from(at)) else {
        task.requests.lose_track();
        return len;
    };
    for &byte in &piece {
        at += 1;
        if read_byte(number, byte.into()) == 0 || at >= len {
            break;
        }
    }
    at
}

/// Returns whether the next byte matters too.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn read_byte(number: u32, byte: u32) -> u32 {
    tasks::numbered(TaskNumber(number)).map_or(0, |task| {
        task.requests.feed(byte as u8);
        task.requests.wants_byte().into()
    })
}

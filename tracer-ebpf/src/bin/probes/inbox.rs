//! Recovers a long statement's whole text from the bytes that the client sent.
//!
//! A statement that makes no syscall while it executes is first seen at its commit or its reply.
//! By then `debug_query_string` is NULL and the status entry holds only a prefix, but the message
//! is still in the receive buffer. Anything ambiguous there, TLS included, finds nothing.

use aya_ebpf::bindings::BPF_ANY;
use pgstrace_ebpf::{charge::Charge, mix, task::Task};

use crate::{
    maps::PREPARED,
    memory::user,
    text::{self, Text},
};

/// Close, Parse, Describe, Bind, Describe, Execute and Sync, with one to spare.
const MOST_MESSAGES: usize = 8;

/// A type byte and a length.
const HEADER: u64 = 5;

/// A named statement whose Parse message was seen.
#[repr(C)]
pub struct Prepared {
    key: Charge,
    /// The hash of its text as the status entry cuts it.
    prefix: u64,
}

pub enum Found {
    /// `prepares` identifies the name that the text is being prepared under, or is 0.
    Text {
        whole: Text,
        prepares: u64,
    },
    Key(Charge),
    Nothing,
}

/// Looks for the statement of which `prefix` is the start.
#[inline(always)]
pub fn find(task: &Task, prefix: &Text) -> Found {
    search(task, prefix).unwrap_or(Found::Nothing)
}

#[inline(always)]
pub fn remember(name: u64, key: Charge, prefix: u64) {
    // On failure the statement is shown as cut.
    let _ = PREPARED.insert(name, Prepared { key, prefix }, BPF_ANY.into());
}

#[inline(always)]
fn search(task: &Task, prefix: &Text) -> Option<Found> {
    let message = sole_statement_message(task.session.inbox, task.session.inbox_len.into());
    let kind: u8 = user(message)?;
    let mut body = message + HEADER;
    let mut name = 0;
    if kind != b'Q' {
        let mut field = text::hash_name(body)?;
        if kind == b'B' {
            // That was the portal's name.
            field = text::hash_name(body + field.len + 1)?;
        }
        name = mix(task.id.0, field.hash);
        body = field.address + field.len + 1;
    }
    if kind == b'B' {
        // SAFETY: entries are replaced whole and never changed in place.
        let prepared = unsafe { PREPARED.get(name) }?;
        return (prepared.prefix == prefix.hash).then_some(Found::Key(prepared.key));
    }
    let agree = |at: u64| Some(user::<u64>(body + at)? == user::<u64>(prefix.address + at)?);
    if !(agree(0)? && agree(prefix.len / 2)? && agree(prefix.len - 8)?) {
        return None;
    }
    Some(Found::Text {
        whole: text::hash_sql(body)?,
        prepares: name,
    })
}

/// The address of the Query or Parse message in a buffer, or else of its Bind. It is 0 unless the
/// buffer holds whole messages about one statement.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn sole_statement_message(buffer: u64, len: u64) -> u64 {
    let (mut at, end) = (buffer, buffer + len);
    let (mut with_text, mut bind) = (0, 0);
    for _ in 0..MOST_MESSAGES {
        match user::<u8>(at).unwrap_or(0) {
            b'Q' | b'P' if with_text == 0 && bind == 0 => with_text = at,
            b'B' if bind == 0 => bind = at,
            b'C' | b'D' | b'E' | b'H' | b'S' => {}
            _ => return 0,
        }
        at += 1 + u64::from(u32::from_be(user(at + 1).unwrap_or(u32::MAX)));
        if at > end {
            return 0;
        }
        if at == end {
            return if with_text == 0 { bind } else { with_text };
        }
    }
    0
}

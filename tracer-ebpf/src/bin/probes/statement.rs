//! Gives the running statement its key, and sends the text of each new key to user space.

use aya_ebpf::bindings::BPF_ANY;
use pgstrace_ebpf::{
    charge::Charge,
    config::{Server, State},
    counter::Counter,
    event::{EventKind, Link, Statement, TEXT_LIMIT},
    mix,
    task::{Flag, Task},
};

use crate::{
    inbox,
    maps::{self, ANNOUNCED, EVENTS, QUIETLY, count, emit},
    memory::{member, pointer, user, user_string},
    text::{self, Text},
};

/// The key of the statement that the task's status entry shows.
#[inline(always)]
pub fn current(task: &mut Task) -> Charge {
    if task.session.statement == Charge::NONE {
        task.session.statement = Charge(identify_statement());
    }
    task.session.statement
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn identify_statement() -> u64 {
    let key = maps::server().and_then(|server| identify(maps::current_task(server)?, server));
    key.unwrap_or_else(|| {
        count(Counter::TextUnreadable);
        Charge::UNATTRIBUTED
    })
    .0
}

#[inline(always)]
fn identify(task: &mut Task, server: &Server) -> Option<Charge> {
    let database: u32 = member(task.session.status, server.layout.status_database)?;
    let query_id = task.session.query_id;

    if query_id != 0 && !task.session.unlinked.get() {
        // The usual case with query ids, which needs no look at the text.
        let key = Charge::statement(mix(mix(1, database.into()), query_id));
        if !is_announced(key) {
            let text = find_text(task, server)?;
            announce(task, server, key, query_id, &text);
        }
        return Some(key);
    }

    if task.session.text_key == Charge::NONE {
        task.session.text_key = key_by_text(task, server, database)?;
    }
    let text_key = task.session.text_key;
    task.session.unlinked = Flag::new(query_id == 0);
    if query_id == 0 || !text_key.is_dynamic() {
        return Some(text_key);
    }
    // Parse analysis ran before the id was known. The link lets user space join the two.
    let key = Charge::statement(mix(text_key.0, query_id));
    let link = Link {
        kind: EventKind::LINK,
        key,
        text_key,
        query_id,
    };
    if !is_announced(key) && emit(&link) {
        mark_announced(key);
    }
    Some(key)
}

#[inline(always)]
fn key_by_text(task: &Task, server: &Server, database: u32) -> Option<Charge> {
    let mut text = find_text(task, server)?;
    // Replication workers run with no text. From a client it is an empty statement.
    if text.len == 0 && task.session.client_fd < 0 {
        return Some(Charge::BACKGROUND);
    }
    let mut name = inbox::Name::NONE;
    if is_too_long_for_status(&text, server) {
        let prefix = status_text(task, server)?;
        let message = inbox::Message::last(task);
        name = message.name(&prefix);
        if text.address == prefix.address {
            if let Some(key) = message.key_of_prepared(name) {
                return Some(key);
            }
            match text::hash_sql(message.text_starting_as(&prefix)) {
                Some(whole) => text = whole,
                None => name = inbox::Name::NONE,
            }
        }
    }
    let traits = u64::from(text.cut) | u64::from(task.session.state == State::UNTRACKED) << 1;
    let key = Charge::statement(mix(text.hash, u64::from(database) << 2 | traits));
    if !is_announced(key) {
        announce(task, server, key, 0, &text);
    }
    name.remember(key);
    Some(key)
}

/// The whole text while a message is being processed, and else the status entry's copy.
#[inline(always)]
fn find_text(task: &Task, server: &Server) -> Option<Text> {
    match pointer(server.globals.query_string) {
        Some(whole) => text::hash_sql(whole),
        None => status_text(task, server),
    }
}

#[inline(always)]
fn status_text(task: &Task, server: &Server) -> Option<Text> {
    let mut text = text::hash_sql(member(task.session.status, server.layout.status_activity)?)?;
    text.cut |= is_too_long_for_status(&text, server);
    Some(text)
}

#[inline(always)]
fn is_too_long_for_status(text: &Text, server: &Server) -> bool {
    text.len + 1 >= server.layout.activity_size.into()
}

#[inline(always)]
fn is_announced(key: Charge) -> bool {
    ANNOUNCED.get_ptr(key).is_some()
}

#[inline(always)]
fn mark_announced(key: Charge) {
    // On failure the key is announced once more, which is harmless.
    let _ = ANNOUNCED.insert(key, 1, BPF_ANY.into());
}

#[repr(C)]
struct WithText<const SIZE: usize> {
    statement: Statement,
    text: [u8; SIZE],
}

#[inline(always)]
fn announce(task: &Task, server: &Server, key: Charge, query_id: u64, text: &Text) {
    // A reservation's size must be a constant.
    let sent = if text.len < 512 {
        send::<512>(task, server, key, query_id, text)
    } else if text.len < 4096 {
        send::<4096>(task, server, key, query_id, text)
    } else {
        send::<{ TEXT_LIMIT + 8 }>(task, server, key, query_id, text)
    };
    match sent {
        Some(()) => mark_announced(key),
        None => count(Counter::EventDropped),
    }
}

#[inline(always)]
fn send<const SIZE: usize>(
    task: &Task,
    server: &Server,
    key: Charge,
    query_id: u64,
    text: &Text,
) -> Option<()> {
    let mut entry = EVENTS.reserve::<WithText<SIZE>>(0)?;
    // SAFETY: the ring's memory is initialised, and every bit pattern is a `WithText`.
    let event = unsafe { entry.assume_init_mut() };
    if user_string(text.address, &mut event.text[..SIZE.min(TEXT_LIMIT + 1)]).is_none() {
        entry.discard(QUIETLY);
        return None;
    }
    let statement = &mut event.statement;
    statement.kind = EventKind::STATEMENT;
    statement.key = key;
    statement.query_id = query_id;
    statement.cut = Flag::new(text.cut);
    statement.untracked = Flag::new(task.session.state == State::UNTRACKED);
    statement.standard_strings = user(server.globals.standard_strings).unwrap_or(Flag::YES);
    statement.database_oid =
        member(task.session.status, server.layout.status_database).unwrap_or(0);
    statement.database[0] = 0;
    let port = pointer(server.globals.port);
    if let Some(name) = port.and_then(|port| member(port, server.layout.port_database)) {
        user_string(name, &mut statement.database);
    }
    entry.submit(QUIETLY);
    Some(())
}

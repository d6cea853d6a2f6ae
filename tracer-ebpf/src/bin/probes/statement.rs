//! Gives the running statement its key, and sends the text of each new key to user space.

use aya_ebpf::{
    bindings::BPF_ANY,
    btf_maps::{LruHashMap, PerCpuArray},
    macros::btf_map,
};
use pgstrace_ebpf::{
    abi::{
        config::{Server, State},
        counter::Counter,
        event::{EventKind, Link, Statement, TEXT_LIMIT},
        owner::OwnerKey,
        task::{Flag, RoleKey, Session, Task, TaskNumber},
    },
    mix,
    rules::shape::Shape,
};

use crate::{
    events::{EVENTS, NO_WAKEUP, emit},
    failures::count,
    memory::{member, pointer, user, user_string},
    protocol, settings, tasks,
    text::{self, Text},
};

/// Statement keys that user space has been told about. An evicted key is just announced again.
#[btf_map]
static ANNOUNCED: LruHashMap<OwnerKey, Announcement, 32768> = LruHashMap::new();

/// A cache of the `FINAL` keys in `ANNOUNCED`. Each entry is mixed with the current second, so it
/// expires. The next look-up then tells the LRU table that the key is still in use.
#[btf_map]
static ANNOUNCED_CACHE: PerCpuArray<[u64; 1024], 1> = PerCpuArray::new();

/// The key of the statement that the task's status entry shows.
#[inline(always)]
pub fn current(task: &mut Task) -> OwnerKey {
    if task.session.statement == OwnerKey::NONE {
        task.session.statement = OwnerKey(identify_statement(task.number.0));
    }
    task.session.statement
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn identify_statement(task: u32) -> u64 {
    let key =
        settings::server().and_then(|server| identify(tasks::numbered(TaskNumber(task))?, server));
    key.unwrap_or_else(|| {
        count(Counter::TextUnreadable);
        OwnerKey::UNATTRIBUTED
    })
    .0
}

#[inline(always)]
fn identify(task: &mut Task, server: &Server) -> Option<OwnerKey> {
    let database = task.session.database;
    let query_id = task.session.query_id;
    let follows_early_calls = task.session.early_key != OwnerKey::NONE;
    if (query_id == 0 || follows_early_calls) && task.session.text_key == OwnerKey::NONE {
        task.session.text_key = key_by_text(task, server, database)?;
    }
    if query_id == 0 {
        return Some(key_without_id(task, server));
    }
    let session = &mut task.session;
    if follows_early_calls && session.early_text_key == session.text_key {
        link(session);
    }
    session.early_key = OwnerKey::NONE;
    key_by_id(task, server, database)
}

/// A statement has no query id until parse analysis ends. If it may get one, its calls until then
/// get a key for this execution alone, which is linked to the id later.
#[inline(always)]
fn key_without_id(task: &mut Task, server: &Server) -> OwnerKey {
    let session = &mut task.session;
    let may_get_id = session.client_fd >= 0 && session.state == State::RUNNING;
    if !(may_get_id && session.text_key.is_dynamic() && computes_query_ids(server)) {
        return session.text_key;
    }
    let key = OwnerKey::statement(mix(
        mix(session.text_key.0, task.id.0),
        session.activity_start,
    ));
    (session.early_key, session.early_text_key) = (key, session.text_key);
    link(session);
    key
}

#[inline(always)]
fn computes_query_ids(server: &Server) -> bool {
    const OFF: u32 = 0;
    const AUTO: u32 = 2;
    match user(server.globals.compute_query_id).unwrap_or(AUTO) {
        OFF => false,
        AUTO => user::<u8>(server.globals.query_id_enabled).unwrap_or(0) != 0,
        _ => true,
    }
}

#[inline(always)]
fn link(session: &Session) {
    emit(&Link {
        kind: EventKind::LINK,
        key: session.early_key,
        text_key: session.text_key,
        query_id: session.query_id,
        database_oid: session.database,
        padding: 0,
    });
}

/// Reads the text only if user space has not been sent it yet.
#[inline(always)]
fn key_by_id(task: &Task, server: &Server, database: u32) -> Option<OwnerKey> {
    let query_id = task.session.query_id;
    let key = OwnerKey::statement(mix(mix(1, database.into()), query_id));
    let before = announcement(key, task);
    if before != Announcement::FINAL {
        let text = find_text(task, server)?;
        if before == Announcement::NONE || !text.has_several_statements {
            announce(task, server, key, query_id, &text);
        }
    }
    Some(key)
}

#[inline(always)]
fn key_by_text(task: &Task, server: &Server, database: u32) -> Option<OwnerKey> {
    let mut text = find_text(task, server)?;
    // Replication workers run with no text. From a client it is an empty statement.
    if text.len == 0 && task.session.client_fd < 0 {
        return Some(OwnerKey::BACKGROUND);
    }
    let mut name = protocol::Name::NONE;
    if is_too_long_for_status(&text, server) {
        let is_prefix = message_text(task, server).is_none();
        let prefix = if is_prefix {
            text
        } else {
            status_text(task, server)?
        };
        let message = protocol::Message::last(task);
        name = message.name_from_now_on(&prefix);
        if is_prefix {
            if let Some(key) = message.key_of_prepared(&prefix) {
                name.remember(key);
                return Some(key);
            }
            match text::hash_sql(message.text_starting_as(&prefix)) {
                Some(whole) => text = whole,
                None => name = protocol::Name::NONE,
            }
        }
    }
    let traits = u64::from(text.cut) | u64::from(task.session.state == State::UNTRACKED) << 1;
    let key = OwnerKey::statement(mix(text.hash, u64::from(database) << 2 | traits));
    if announcement(key, task) == Announcement::NONE {
        announce(task, server, key, 0, &text);
    }
    name.remember(key);
    Some(key)
}

/// Hashes the whole text while a message is being processed, and otherwise the status entry's copy,
/// which may be cut short.
#[inline(always)]
fn find_text(task: &Task, server: &Server) -> Option<Text> {
    match message_text(task, server) {
        Some(whole) => text::hash_sql(whole),
        None => status_text(task, server),
    }
}

#[inline(always)]
fn message_text(task: &Task, server: &Server) -> Option<u64> {
    let is_between_messages = task.session.state.is_idle() && task.session.client_fd >= 0;
    match is_between_messages {
        true => None,
        false => pointer(server.globals.query_string),
    }
}

#[inline(always)]
fn status_text(task: &Task, server: &Server) -> Option<Text> {
    let start = if is_sql(task, server) {
        Shape::SQL
    } else {
        Shape::VERBATIM
    };
    let mut text = text::hash(task.session.activity, start)?;
    text.cut |= is_too_long_for_status(&text, server);
    Some(text)
}

#[inline(always)]
fn is_too_long_for_status(text: &Text, server: &Server) -> bool {
    text.len + 1 >= server.layout.activity_size.into()
}

#[inline(always)]
fn is_sql(task: &Task, server: &Server) -> bool {
    task.role != RoleKey(server.layout.type_autovacuum)
}

/// What user space has been told of a key.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq)]
struct Announcement(u8);

impl Announcement {
    const NONE: Self = Self(0);
    /// The text sent was a string of several statements. The statement alone replaces it when seen.
    const PROVISIONAL: Self = Self(1);
    const FINAL: Self = Self(2);
}

#[inline(always)]
fn announcement(key: OwnerKey, task: &Task) -> Announcement {
    let Some(cache) = ANNOUNCED_CACHE.get_ptr_mut(0) else {
        return Announcement::NONE;
    };
    // SAFETY: only the entry program uses it, one run at a time: see `preemption`.
    let cache = unsafe { &mut *cache };
    let recent = &mut cache[key.0 as usize % cache.len()];
    let mark = key.0 ^ (task.returned_ns >> 30 << 10);
    if *recent == mark {
        return Announcement::FINAL;
    }
    // SAFETY: entries are replaced whole and never changed in place.
    let told = unsafe { ANNOUNCED.get(key) }.map_or(Announcement::NONE, |told| *told);
    if told == Announcement::FINAL {
        *recent = mark;
    }
    told
}

#[repr(C)]
struct WithText<const SIZE: usize> {
    statement: Statement,
    text: [u8; SIZE],
}

#[inline(always)]
fn announce(task: &Task, server: &Server, key: OwnerKey, query_id: u64, text: &Text) {
    // A reservation's size must be a constant.
    let sent = if text.len < 512 {
        send::<512>(task, server, key, query_id, text)
    } else if text.len < 4096 {
        send::<4096>(task, server, key, query_id, text)
    } else {
        send::<{ TEXT_LIMIT + 8 }>(task, server, key, query_id, text)
    };
    if sent.is_none() {
        return count(Counter::EventDropped);
    }
    let told = if text.has_several_statements {
        Announcement::PROVISIONAL
    } else {
        Announcement::FINAL
    };
    // On failure the key is announced once more, which is harmless.
    let _ = ANNOUNCED.insert(key, told, BPF_ANY.into());
}

#[inline(always)]
fn send<const SIZE: usize>(
    task: &Task,
    server: &Server,
    key: OwnerKey,
    query_id: u64,
    text: &Text,
) -> Option<()> {
    let mut entry = EVENTS.reserve::<WithText<SIZE>>(0)?;
    // SAFETY: the buffer's memory is initialised, and every bit pattern is a `WithText`.
    let event = unsafe { entry.assume_init_mut() };
    if user_string(text.address, &mut event.text[..SIZE.min(TEXT_LIMIT + 1)]).is_none() {
        entry.discard(NO_WAKEUP);
        return None;
    }
    let statement = &mut event.statement;
    statement.kind = EventKind::STATEMENT;
    statement.key = key;
    statement.query_id = query_id;
    statement.cut = Flag::new(text.cut);
    statement.is_sql = Flag::new(is_sql(task, server));
    statement.untracked = Flag::new(task.session.state == State::UNTRACKED);
    statement.standard_strings = user(server.globals.standard_strings).unwrap_or(Flag::YES);
    statement.database_oid = task.session.database;
    statement.database[0] = 0;
    let port = pointer(server.globals.port);
    if let Some(name) = port.and_then(|port| member(port, server.layout.port_database)) {
        user_string(name, &mut statement.database);
    }
    entry.submit(NO_WAKEUP);
    Some(())
}

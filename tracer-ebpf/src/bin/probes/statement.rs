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
        task::{Flag, RoleKey, Task, TaskNumber},
    },
    mix,
    rules::folding::{Command, Traits},
    usually,
};

use crate::{
    asm::opaque,
    client,
    events::{EVENTS, NO_WAKEUP, emit},
    failures::count,
    memory::{member, pointer, user, user_string},
    prepared, protocol, settings, tasks,
    text::{self, Text},
};

/// Statement keys that user space has been told about. An evicted key is just announced again.
#[btf_map]
static ANNOUNCED: LruHashMap<OwnerKey, Announcement, 32768> = LruHashMap::new();

/// A cache of the `FINAL` keys in `ANNOUNCED`. Each entry is mixed with the current second, so it
/// expires. The next look-up then tells the LRU table that the key is still in use.
#[btf_map]
static ANNOUNCED_CACHE: PerCpuArray<[u64; 1024], 1> = PerCpuArray::new();

/// For the key of a query id, the key of the folded statement that the id is one of.
#[btf_map]
static FOLDED: LruHashMap<OwnerKey, OwnerKey, 8192> = LruHashMap::new();

/// The pairs of a folded statement and a query id that user space has been told about.
#[btf_map]
static LISTED_IDS: LruHashMap<OwnerKey, Flag, 8192> = LruHashMap::new();

/// The key of the statement that the task's status entry shows.
#[inline(always)]
pub fn current(task: &mut Task) -> OwnerKey {
    if task.session.statement == OwnerKey::NONE {
        client::follow_client(task.number.0);
        set_key(task, OwnerKey(identify_statement(task.number.0)));
    }
    task.session.statement
}

/// The same for a task whose client is up to date. It makes no call for a query id seen lately.
#[inline(always)]
pub fn current_of_client(task: &mut Task) -> OwnerKey {
    let session = &task.session;
    if session.statement == OwnerKey::NONE {
        let key = key_of_id(session.database, session.query_id);
        let is_known = session.query_id != 0
            && session.early_key == OwnerKey::NONE
            && cached_announcement(key).is_some_and(|cached| *cached == mark(key, task));
        let key = match usually(is_known) {
            true => key,
            false => OwnerKey(identify_statement(task.number.0)),
        };
        set_key(task, key);
    }
    task.session.statement
}

#[inline(always)]
fn set_key(task: &mut Task, key: OwnerKey) {
    task.session.statement = key.for_client(task.client.number);
}

#[inline(always)]
fn key_of_id(database: u32, query_id: u64) -> OwnerKey {
    OwnerKey::statement(mix(mix(1, database.into()), query_id))
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn identify_statement(task: u32) -> u64 {
    let key = match (settings::server(), tasks::numbered(TaskNumber(task))) {
        (Some(server), Some(task)) => identify(task, server),
        _ => None,
    };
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
        task.session.text_key = key_by_text(task, server)?;
    }
    if query_id == 0 {
        return Some(key_without_id(task, server));
    }
    if follows_early_calls && task.session.early_text_key == task.session.text_key {
        let session = &task.session;
        link(
            task,
            session.early_key,
            session.text_key,
            search_path(server),
        );
    }
    task.session.early_key = OwnerKey::NONE;
    key_by_id(task, server, database)
}

/// A statement has no query id until parse analysis ends. If it may get one, its calls until then
/// get a key for this execution alone, which is linked to the id later.
#[inline(always)]
fn key_without_id(task: &mut Task, server: &Server) -> OwnerKey {
    let session = &mut task.session;
    let may_get_id = session.client_fd >= 0
        && session.state == State::RUNNING
        && session.text_key != session.prepared_key;
    if !(may_get_id && session.text_key.is_dynamic() && computes_query_ids(server)) {
        return session.text_key;
    }
    let key = OwnerKey::statement(mix(
        mix(session.text_key.0, task.id.0),
        session.activity_start,
    ));
    (session.early_key, session.early_text_key) = (key, session.text_key);
    link(task, key, task.session.text_key, 0);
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
fn link(task: &Task, key: OwnerKey, text_key: OwnerKey, search_path: u64) {
    send_link(task.number.0, key.0, text_key.0, search_path);
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_link(task: u32, key: u64, text_key: u64, search_path: u64) -> u64 {
    if let Some(task) = tasks::numbered(TaskNumber(task)) {
        emit(&Link {
            kind: EventKind::LINK,
            key: OwnerKey(key),
            text_key: OwnerKey(text_key),
            query_id: task.session.query_id,
            search_path,
            database_oid: task.session.database,
            padding: 0,
        });
    }
    opaque(0)
}

/// The same text names other tables under another search path.
#[inline(always)]
fn search_path(server: &Server) -> u64 {
    let path = pointer(server.globals.search_path).and_then(text::hash_name);
    path.map_or(1, |path| path.hash)
}

/// Reads the text only if the id is new, or does not say enough.
#[inline(always)]
fn key_by_id(task: &mut Task, server: &Server, database: u32) -> Option<OwnerKey> {
    let query_id = task.session.query_id;
    let key = key_of_id(database, query_id);
    let before = announcement(key, task);
    if before == Announcement::FINAL {
        return Some(key);
    }
    // SAFETY: entries are replaced whole and never changed in place.
    if let Some(&folded) = unsafe { FOLDED.get(key) }
        && announcement(folded, task) == Announcement::FINAL
    {
        return Some(folded);
    }
    let mut text = find_text(task, server)?;
    if text.is_cut() && message_text(task, server).is_none() {
        let whole = protocol::Message::last(task).text_starting_as(&text);
        text = text::hash_sql(whole).unwrap_or(text);
    }
    let (command, by_text) = (text.command(), key_of_text(task, &text));
    if let Some(prepared) = prepared::follow(task, command, by_text) {
        // The id of a PREPARE is not that of the statement.
        match command {
            Command::Prepare(_) => announce_once(task, server, prepared, (0, 0), &text),
            _ => list_id(task, prepared, 0),
        }
        return Some(prepared);
    }
    let search_path = search_path(server);
    if !text.traits.overrides_id() {
        let told = match is_provisional(&text) {
            true => Announcement::PROVISIONAL,
            false => Announcement::FINAL,
        };
        if before != told {
            announce(task, server, key, (query_id, search_path), &text, told);
        }
        return Some(key);
    }
    // A cut text may go on with other statements, and this id may be one of theirs.
    let folded = OwnerKey::statement(mix(by_text.0, search_path));
    let own_id = if text.is_cut() { 0 } else { query_id };
    announce_once(task, server, folded, (own_id, search_path), &text);
    list_id(task, folded, search_path);
    if !text.is_cut() && command == Command::Other {
        // On failure the text is read again.
        let _ = FOLDED.insert(key, folded, BPF_ANY.into());
    }
    Some(folded)
}

/// Tells user space, once, that the task's query id is one of those of `key`.
#[inline(always)]
fn list_id(task: &Task, key: OwnerKey, search_path: u64) {
    let pair = OwnerKey::statement(mix(key.0, task.session.query_id));
    if LISTED_IDS.get_ptr(pair).is_none() {
        link(task, key, key, search_path);
        // On failure it is told again.
        let _ = LISTED_IDS.insert(pair, Flag::YES, BPF_ANY.into());
    }
}

#[inline(always)]
fn key_by_text(task: &mut Task, server: &Server) -> Option<OwnerKey> {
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
    let own = key_of_text(task, &text);
    let prepared = prepared::follow(task, text.command(), own);
    task.session.prepared_key = prepared.unwrap_or(OwnerKey::NONE);
    let key = prepared.unwrap_or(own);
    if key == own {
        announce_once(task, server, key, (0, 0), &text);
    }
    name.remember(key);
    Some(key)
}

#[inline(always)]
fn key_of_text(task: &Task, text: &Text) -> OwnerKey {
    let session = &task.session;
    // A list of one item has the hash of a longer one, but its text does not show that it varies.
    let traits = u64::from(text.is_cut())
        | u64::from(session.state == State::UNTRACKED) << 1
        | u64::from(text.traits.has(Traits::FOLDED)) << 2;
    OwnerKey::statement(mix(text.hash, u64::from(session.database) << 3 | traits))
}

/// Whether its query id may also come with another text, or its text must be read each time.
#[inline(always)]
fn is_provisional(text: &Text) -> bool {
    text.traits.has(Traits::SEVERAL_STATEMENTS) || text.command() != Command::Other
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
    let capacity = u64::from(server.layout.activity_size).saturating_sub(1);
    text::hash(task.session.activity, is_sql(task, server), capacity)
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
    /// The text sent was a string of several statements, or an `EXECUTE`. The statement alone
    /// replaces it when seen.
    const PROVISIONAL: Self = Self(1);
    const FINAL: Self = Self(2);
}

#[inline(always)]
fn cached_announcement(key: OwnerKey) -> Option<&'static mut u64> {
    // SAFETY: only the entry program uses it, one run at a time: see `preemption`.
    let cache = unsafe { &mut *ANNOUNCED_CACHE.get_ptr_mut(0)? };
    Some(&mut cache[key.0 as usize % cache.len()])
}

#[inline(always)]
fn mark(key: OwnerKey, task: &Task) -> u64 {
    key.0 ^ (task.returned_ns >> 30 << 10)
}

#[inline(always)]
fn announcement(key: OwnerKey, task: &Task) -> Announcement {
    let Some(recent) = cached_announcement(key) else {
        return Announcement::NONE;
    };
    let mark = mark(key, task);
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

/// A query id and the hash of a search path, either of which may be 0.
type Ids = (u64, u64);

#[inline(always)]
fn announce_once(task: &Task, server: &Server, key: OwnerKey, ids: Ids, text: &Text) {
    if announcement(key, task) == Announcement::NONE {
        announce(task, server, key, ids, text, Announcement::FINAL);
    }
}

#[inline(always)]
fn announce(
    task: &Task,
    server: &Server,
    key: OwnerKey,
    ids: Ids,
    text: &Text,
    told: Announcement,
) {
    // A reservation's size must be a constant.
    let sent = if text.len < 512 {
        send::<512>(task, server, key, ids, text)
    } else if text.len < 4096 {
        send::<4096>(task, server, key, ids, text)
    } else {
        send::<{ TEXT_LIMIT + 8 }>(task, server, key, ids, text)
    };
    if sent.is_none() {
        return count(Counter::EventDropped);
    }
    // On failure the key is announced once more, which is harmless.
    let _ = ANNOUNCED.insert(key, told, BPF_ANY.into());
}

#[inline(always)]
fn send<const SIZE: usize>(
    task: &Task,
    server: &Server,
    key: OwnerKey,
    (query_id, search_path): Ids,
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
    statement.search_path = search_path;
    statement.cut = Flag::new(text.is_cut());
    statement.is_sql = Flag::new(is_sql(task, server));
    statement.untracked = Flag::new(task.session.state == State::UNTRACKED);
    statement.standard_strings = user(server.globals.standard_strings).unwrap_or(Flag::YES);
    statement.database_oid = task.session.database;
    statement.client = task.client.number;
    statement.database[0] = 0;
    let port = pointer(server.globals.port);
    if let Some(name) = port.and_then(|port| member(port, server.layout.port_database)) {
        user_string(name, &mut statement.database);
    }
    entry.submit(NO_WAKEUP);
    Some(())
}

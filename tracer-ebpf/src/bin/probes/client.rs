//! Gives each application, user and host a number, which goes into the keys of their statements.

use aya_ebpf::{
    bindings::BPF_ANY,
    btf_maps::{HashMap, Stack},
    macros::btf_map,
};
use pgstrace_ebpf::{
    abi::{
        config::Server,
        event::{Client, EventKind, NAME_SIZE},
        owner::ClientNumber,
        task::{Task, TaskNumber},
    },
    mix, rarely,
    rules::reply::Ending,
};

use crate::{
    asm::opaque,
    events::{EVENTS, try_emit_in_place},
    memory::{member, pointer, user_into, user_string},
    settings, tasks, text,
};

const NUMBERS: usize = ClientNumber::ASSIGNED.end as usize;

/// By a hash of the three names. User space removes those that no task holds.
#[btf_map]
static CLIENT_NUMBERS: HashMap<u64, ClientNumber, NUMBERS> = HashMap::new();

#[btf_map]
static FREE_CLIENT_NUMBERS: Stack<ClientNumber, NUMBERS> = Stack::new();

/// For a reply. The server reports a new `application_name` in it, so a reply that reports none
/// needs no read. An extension can set the name without that, so it is still read about once a second.
#[inline(always)]
pub fn follow_at_reply(task: &mut Task, ending: Ending) {
    /// 2 to this power is about the microseconds in a second.
    const SECOND_BITS: u32 = 20;
    let session = &task.session;
    let checked_at = core::mem::replace(&mut task.client.checked_at, session.activity_start);
    if rarely(ending != Ending::Completion)
        || rarely((checked_at ^ session.activity_start) >> SECOND_BITS != 0)
    {
        follow_client(task.number.0);
    }
}

/// For a send that `follow_at_reply` does not see, and that may report a new name.
#[inline(always)]
pub fn doubt_name(task: &mut Task) {
    task.client.checked_at = 0;
}

/// Brings the task's number up to date. A pooler changes `application_name` between statements.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn follow_client(task: u32) -> u64 {
    let Some(client) = tasks::numbered(TaskNumber(task)).map(|task| &mut task.client) else {
        return 0;
    };
    let mut name = [0u64; NAME_SIZE / 8];
    let is_read = user_into(client.name_address, &mut name);
    let difference = (name.iter().zip(&client.name)).fold(0, |bits, (now, was)| bits | now ^ was);
    if is_read && difference != 0 || client.number == ClientNumber::UNSET {
        client.name = name;
        client.number = ClientNumber(number_client(task));
    }
    opaque(0)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn number_client(task: u32) -> u32 {
    let number =
        settings::server().and_then(|server| number(tasks::numbered(TaskNumber(task))?, server));
    number.unwrap_or(ClientNumber::OTHER).0
}

#[inline(always)]
fn number(task: &Task, server: &Server) -> Option<ClientNumber> {
    let port = pointer(server.globals.port).unwrap_or(0);
    if port == 0 && task.client.name[0] as u8 == 0 {
        return Some(ClientNumber::NONE);
    }
    let user = member(port, server.layout.port_user).unwrap_or(0);
    let host = member(port, server.layout.port_host).unwrap_or(0);
    let hash = mix(
        mix(hash_string(task.client.name_address), hash_string(user)),
        hash_string(host),
    );
    // SAFETY: entries are replaced whole and never changed in place.
    if let Some(&number) = unsafe { CLIENT_NUMBERS.get(&hash) } {
        return Some(number);
    }
    let number = FREE_CLIENT_NUMBERS.pop().ok()??;
    let sent = try_emit_in_place(&EVENTS, |event: &mut Client| {
        (event.kind, event.hash, event.number) = (EventKind::CLIENT, hash, number);
        (event.application[0], event.user[0], event.host[0]) = (0, 0, 0);
        user_string(task.client.name_address, &mut event.application);
        user_string(user, &mut event.user);
        user_string(host, &mut event.host);
    });
    // If either of these fails, the number is only wasted.
    if sent.is_none() {
        let _ = FREE_CLIENT_NUMBERS.push(&number, 0);
        return None;
    }
    let _ = CLIENT_NUMBERS.insert(&hash, &number, BPF_ANY.into());
    Some(number)
}

#[inline(always)]
fn hash_string(address: u64) -> u64 {
    text::hash_name(address).map_or(0, |name| name.hash)
}

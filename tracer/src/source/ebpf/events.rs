//! Decodes what the probes put in their ring buffers.

use bytemuck::Pod;
use pgstrace_ebpf::abi::{
    event::{
        Client, EventKind, File, Link, Resolved, RoleKnown, SingleCall, SlowCall, SlowTrip,
        Statement, TaskEvent, TransactionShape,
    },
    owner::{ClientNumber, OwnerKey},
};

use crate::{
    model::record::{DatabaseOid, QueryId, SearchPath},
    pg::sql::Backslash,
    server::activity::RawStatement,
};

pub enum Event {
    /// Its client is known only by number as yet.
    Statement(OwnerKey, RawStatement, ClientNumber),
    Client(Box<Client>),
    TransactionShape(Box<TransactionShape>),
    Link(Link),
    Resolved(Resolved),
    RoleKnown(Box<RoleKnown>),
    Exited(TaskEvent),
    Woke(TaskEvent),
    Slow(Box<SlowCall>),
    Single(SingleCall),
    File(Box<File>),
    SlowTrip(Box<SlowTrip>),
    /// Only a mismatch between the probes and this program could cause it.
    Garbled,
}

impl Event {
    pub fn decode(bytes: &[u8]) -> Self {
        let decoded = read(bytes).and_then(|kind| match kind {
            EventKind::STATEMENT => statement(bytes),
            EventKind::LINK => read(bytes).map(Self::Link),
            EventKind::RESOLVED => read(bytes).map(Self::Resolved),
            EventKind::ROLE_KNOWN => read(bytes).map(Box::new).map(Self::RoleKnown),
            EventKind::EXITED => read(bytes).map(Self::Exited),
            EventKind::WOKE => read(bytes).map(Self::Woke),
            EventKind::FILE => read(bytes).map(Box::new).map(Self::File),
            EventKind::SLOW_TRIP => read(bytes).map(Box::new).map(Self::SlowTrip),
            EventKind::CLIENT => read(bytes).map(Box::new).map(Self::Client),
            EventKind::TRANSACTION_SHAPE => read(bytes).map(Box::new).map(Self::TransactionShape),
            _ => None,
        });
        decoded.unwrap_or(Self::Garbled)
    }

    pub fn decode_single_call(bytes: &[u8]) -> Self {
        read(bytes).map_or(Self::Garbled, Self::Single)
    }

    pub fn decode_slow_call(bytes: &[u8]) -> Self {
        read(bytes).map_or(Self::Garbled, |call| Self::Slow(Box::new(call)))
    }
}

/// What precedes the first NUL. The rest is left over from earlier events.
pub fn c_string(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

fn read<T: Pod>(bytes: &[u8]) -> Option<T> {
    Some(bytemuck::pod_read_unaligned(bytes.get(..size_of::<T>())?))
}

fn statement(bytes: &[u8]) -> Option<Event> {
    let event: Statement = read(bytes)?;
    let statement = RawStatement {
        query_id: QueryId::from_server(event.query_id),
        database_oid: Some(DatabaseOid(event.database_oid)),
        database: c_string(&event.database).to_vec(),
        text: c_string(&bytes[size_of::<Statement>()..]).to_vec(),
        backslash: Some(Backslash::for_setting(event.standard_strings.get())),
        search_path: SearchPath::from_probes(event.search_path),
        is_sql: event.is_sql.get(),
        cut: event.cut.get(),
        untracked: event.untracked.get(),
        client: None,
    };
    Some(Event::Statement(event.key, statement, event.client))
}

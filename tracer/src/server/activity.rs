//! What one of the server's processes is doing now, read from its memory.

use std::{collections::BTreeSet, sync::Arc};

use pgstrace_ebpf::{
    abi::event::{NAME_SIZE, TEXT_LIMIT, WORKER_TYPE_SIZE},
    rules::{folding::Command, shape::Shape},
};

use super::{Server, internals::Internals};
use crate::{
    host::{
        memory::{Address, Memory},
        process::HostPid,
    },
    model::{
        client::Client,
        record::{DatabaseOid, QueryId, SearchPath, Statement},
        role::Role,
    },
    pg::{
        layout::{BackendState, Layout},
        sql,
        sql::{Backslash, Normalised},
        title::Titles,
    },
};

#[derive(Default)]
pub struct Activity {
    /// `None` for a new process that has not set its backend type yet.
    pub role: Option<Role>,
    pub wait_event: u32,
    pub has_client: bool,
    /// The process number, or before 17 the backend id.
    pub slot: Option<u32>,
    /// For a parallel worker, the slot of its leader.
    pub leader_slot: Option<u32>,
    pub status: Option<Status>,
}

/// A process's row of `pg_stat_activity`.
pub struct Status {
    pub state: Option<BackendState>,
    pub activity_start: u64,
    pub query_id: u64,
    /// The backend is processing a client's message, and not waiting for the next one.
    pub in_message: bool,
    /// What the process is running, if anything.
    pub statement: Option<RawStatement>,
}

/// A statement as the server holds it, literals and all.
#[derive(Clone)]
pub struct RawStatement {
    pub query_id: Option<QueryId>,
    pub database_oid: Option<DatabaseOid>,
    /// Empty if unknown.
    pub database: Vec<u8>,
    pub text: Vec<u8>,
    /// Autovacuum describes its work in a text that is not SQL, and has no literals.
    pub is_sql: bool,
    /// `None` for a text from a client's message, which does not say.
    pub backslash: Option<Backslash>,
    pub search_path: Option<SearchPath>,
    pub cut: bool,
    pub untracked: bool,
    pub client: Option<Arc<Client>>,
}

impl RawStatement {
    pub fn into_statement(self, keep_raw_text: bool) -> Statement {
        self.into_parts(keep_raw_text).0
    }

    /// The one place where a statement's text enters the record stream.
    pub fn into_parts(self, keep_raw_text: bool) -> (Statement, Command) {
        let mut statement = Statement {
            database_oid: self.database_oid,
            database: (!self.database.is_empty()).then(|| sql::decode(&self.database)),
            raw_text: keep_raw_text.then(|| sql::decode(&self.text)),
            cut: self.cut,
            untracked: self.untracked,
            client: self.client,
            ..Statement::default()
        };
        if !self.is_sql {
            statement.text = sql::decode(&self.text);
            return (statement.with_id(self.query_id, None), Command::Other);
        }
        let normalised = Normalised::of(&self.text, self.backslash, self.cut);
        (statement.text, statement.text_hash) = (normalised.text, normalised.text_hash);
        statement.folding = normalised.folding;
        match normalised.command {
            // Its text is that of the statement that it prepares, but its id is not.
            command @ Command::Prepare(_) => (statement, command),
            command => (statement.with_id(self.query_id, self.search_path), command),
        }
    }
}

impl Activity {
    pub fn read(server: &Internals, pid: HostPid) -> Option<Self> {
        let (memory, globals) = (Memory::of(pid).ok()?, &server.globals);
        let number = |address: Address| u32::try_from(memory.read::<i32>(address)?).ok();
        let wait_event = memory.pointer(globals.wait_event);
        Some(Self {
            role: role(server, &memory),
            wait_event: wait_event.and_then(|at| memory.read(at)).unwrap_or(0),
            has_client: memory.pointer(globals.port).is_some(),
            slot: number(globals.slot),
            leader_slot: number(globals.leader_slot),
            status: status(server, &memory),
        })
    }
}

/// A process's status, whether it is running a statement or has finished one.
pub struct LastActivity {
    pub state: Option<BackendState>,
    /// 0 outside a transaction.
    pub transaction_start: u64,
    pub statement_start: u64,
    pub statement: Option<RawStatement>,
}

impl LastActivity {
    /// `None` unless the process knows itself as `own_pid`.
    pub fn read(server: &Internals, pid: HostPid, own_pid: u32) -> Option<Self> {
        let (memory, offsets) = (Memory::of(pid).ok()?, &server.layout.status);
        let entry = memory.pointer(server.globals.status)?;
        let change_count: u32 = memory.read(entry)?;
        memory
            .read(entry.plus(offsets.pid))
            .filter(|&pid: &u32| pid == own_pid)?;
        let state = memory.read(entry.plus(offsets.state))?;
        let state = server.layout.states.get(&state).copied();
        let query_id = memory.read(entry.plus(offsets.query_id))?;
        let transaction_start = memory.read(entry.plus(offsets.transaction_start()))?;
        let statement_start = memory.read(entry.plus(offsets.activity_start))?;
        let mut statement = statement(server, &memory, entry, (state, query_id));
        // See `status` for why changed text is dropped.
        if memory.read(entry) != Some(change_count) || !change_count.is_multiple_of(2) {
            statement = None;
        }
        // The statement that it finished may have changed the setting.
        if let Some(statement) = statement
            .as_mut()
            .filter(|_| state != Some(BackendState::Running))
        {
            statement.backslash = None;
        }
        Some(Self {
            state,
            transaction_start,
            statement_start,
            statement,
        })
    }
}

pub fn roles_now(server: &Server) -> BTreeSet<Role> {
    let (children, titles) = (server.cluster.postmaster.children(), Titles::default());
    let roles = children
        .into_iter()
        .filter_map(|child| role_of(server, child, &titles));
    roles.collect()
}

/// `None` for a new process that has no role yet.
pub fn role_of(server: &Server, process: HostPid, titles: &Titles) -> Option<Role> {
    match server.internals() {
        Some(internals) => role(internals, &Memory::of(process).ok()?),
        None => Some(titles.parse(&process.title()?)?.role),
    }
}

/// Faults the shared status array into an io worker's page tables. The probes read that array in
/// the worker, and cannot fault pages in themselves. Returns `None` for any other process.
pub fn expose_statuses_to_io_worker(server: &Internals, pid: HostPid) -> Option<()> {
    let memory = Memory::of(pid).ok()?;
    role(server, &memory).filter(|role| role.0 == Role::IO_WORKER)?;
    let size = u64::from(server.layout.status.size);
    let own_slot = memory.read::<u32>(server.globals.slot)?.min(server.slots);
    let own = memory.pointer(server.globals.status)?;
    let first = own.minus(u64::from(own_slot) * size);
    memory.fault_in(first, u64::from(server.slots) * size);
    Some(())
}

pub fn role(server: &Internals, memory: &Memory) -> Option<Role> {
    let backend_type: u32 = memory.read(server.globals.backend_type)?;
    let role = server.layout.backend_types.get(&backend_type)?;
    if role.0 != Role::BACKGROUND_WORKER {
        return Some(role.clone());
    }
    let worker = memory.pointer(server.globals.bgworker)?;
    let name = memory.string(worker.plus(server.layout.bgworker_type), WORKER_TYPE_SIZE)?;
    Some(Role(sql::decode(&name)))
}

fn status(server: &Internals, memory: &Memory) -> Option<Status> {
    let (globals, offsets) = (&server.globals, &server.layout.status);
    let entry = memory.pointer(globals.status)?;
    if memory.read::<u32>(entry.plus(offsets.pid))? != memory.read::<u32>(globals.pid)? {
        return None;
    }
    let change_count: u32 = memory.read(entry)?;
    let state: u32 = memory.read(entry.plus(offsets.state))?;
    let mut status = Status {
        state: server.layout.states.get(&state).copied(),
        activity_start: memory.read(entry.plus(offsets.activity_start))?,
        query_id: memory.read(entry.plus(offsets.query_id))?,
        in_message: memory.pointer(globals.query_string).is_some(),
        statement: None,
    };
    if status.in_message || status.state == Some(BackendState::Running) {
        status.statement = statement(server, memory, entry, (status.state, status.query_id));
    }
    // Text that changed while it was read may mix two statements. Its quotes could then pair up
    // wrongly and expose a literal, so it is dropped.
    let is_unchanged = memory.read(entry) == Some(change_count) && change_count.is_multiple_of(2);
    let same_start = memory.read(entry.plus(offsets.activity_start));
    let same_message = status.in_message && memory.pointer(globals.query_string).is_some();
    if !(is_unchanged || same_message && same_start == Some(status.activity_start)) {
        status.statement = None;
    }
    Some(status)
}

/// From the names in a process's memory, of which a background process has at most the first.
pub fn client([application, user, host]: [&[u8]; 3]) -> Option<Arc<Client>> {
    let known = |name: &[u8]| (!name.is_empty()).then(|| sql::decode(name));
    let client = || Client {
        application: Some(sql::decode(application)),
        user: known(user),
        host: known(host),
    };
    (!application.is_empty() || !user.is_empty()).then(|| Arc::new(client()))
}

pub(super) fn statement(
    server: &Internals,
    memory: &Memory,
    entry: Address,
    (state, query_id): (Option<BackendState>, u64),
) -> Option<RawStatement> {
    let (globals, layout) = (&server.globals, &server.layout);
    let (address, limit) = match memory.pointer(globals.query_string) {
        Some(whole) => (whole, TEXT_LIMIT),
        None => (
            memory.pointer(entry.plus(layout.status.activity))?,
            TEXT_LIMIT.min((server.activity_size as usize).saturating_sub(1)),
        ),
    };
    let text = memory
        .string(address, limit)
        .filter(|text| !text.is_empty())?;
    let name_at = |pointer| memory.string(memory.pointer(pointer)?, NAME_SIZE - 1);
    let port = memory.pointer(globals.port);
    let [database, user, host] = [layout.port_database, layout.port_user(), Layout::PORT_HOST]
        .map(|offset| name_at(port?.plus(offset)));
    let application = name_at(entry.plus(layout.status.application()));
    Some(RawStatement {
        client: client(
            [&application, &user, &host].map(|name| name.as_deref().unwrap_or_default()),
        ),
        query_id: QueryId::from_server(query_id),
        database_oid: Some(DatabaseOid(
            memory.read(entry.plus(layout.status.database))?,
        )),
        database: database.unwrap_or_default(),
        is_sql: role(server, memory)?.0 != Role::AUTOVACUUM_WORKER,
        cut: text.len() == limit,
        text,
        backslash: Some(Backslash::for_setting(match globals.standard_strings {
            Some(setting) => memory.read::<u8>(setting)? != 0,
            None => true,
        })),
        search_path: (globals.search_path.filter(|_| query_id != 0))
            .and_then(|setting| memory.string(memory.pointer(setting)?, TEXT_LIMIT))
            .map(|path| SearchPath(Shape::of_name(&path))),
        untracked: state == Some(BackendState::Untracked),
    })
}

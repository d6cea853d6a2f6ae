//! Reads a process's statement and wait event from its memory as it enters a call.

use std::{rc::Rc, sync::Arc};

use pgstrace_ebpf::{
    abi::{
        config::{State, SyscallTraits},
        owner::OwnerKey,
    },
    rules::{folding::Command, owner::BackendCall, round_trip},
};
use rustc_hash::FxHashMap;

use crate::{
    host::process::HostPid,
    model::{
        calls::WaitEvent,
        measure::ReadSettings,
        part::Part,
        record::{NonQuery, Owner, Pid},
    },
    pg::waits,
    server::{
        backend_state::{BackendMemory, IoRequest, Status},
        internals::Internals,
    },
    source::{
        classify,
        strace::{
            infer::{
                pipelines::{Entry, Shown},
                process::{RoleGroup, TracedProcess},
                queue::{Snapshot, Wait},
                requests::MOST_NAMES,
                statements::Statements,
            },
            parse::kinds::{Action, Kind},
        },
    },
};

const UNATTRIBUTED: Owner = Owner::NonQuery(NonQuery::Unattributed);

#[derive(Clone, Copy)]
struct KnownStatement {
    owner: Owner,
    /// The text is cut, and there is no query id to tell it from others with the same start.
    is_ambiguous: bool,
    shown: Shown,
}

struct Backend {
    process: Rc<TracedProcess>,
    memory: BackendMemory,
    socket: Option<u32>,
    /// Its latest statement, and its status when that was read.
    known: Option<(Status, KnownStatement)>,
    /// The `activity_start` of the latest statement whose reply is complete.
    answered: Option<u64>,
    /// The `activity_start` of the latest statement for which the settings were read.
    settings_read_in: u64,
    /// It has read from its client and not gone on to wait, so the read found a message.
    has_message: bool,
    has_waited_for_wal: bool,
    /// The owners of I/O requests that were still in flight when their statement ended.
    late_requests: FxHashMap<IoRequest, Owner>,
    /// What `PREPARE` has prepared, by the hash of its name.
    prepared: FxHashMap<u64, Owner>,
    /// A `PREPARE` that has been neither answered nor refused.
    preparing: Option<(u64, Owner)>,
}

pub struct Entering<'a> {
    pub host_pid: HostPid,
    pub process: &'a Rc<TracedProcess>,
    pub kind: &'a Kind,
    pub descriptor: Option<u32>,
}

pub struct Inspector {
    server: Arc<Internals>,
    is_whole_cluster: bool,
    backends: FxHashMap<Pid, Backend>,
    waits: FxHashMap<u32, Option<Rc<Wait>>>,
}

impl Inspector {
    pub fn new(server: Arc<Internals>, is_whole_cluster: bool) -> Self {
        Self {
            server,
            is_whole_cluster,
            backends: FxHashMap::default(),
            waits: FxHashMap::default(),
        }
    }

    /// Forgets processes that have exited.
    pub fn prune(&mut self) {
        self.backends
            .retain(|_, backend| !backend.process.has_exited.get());
    }

    /// Opens the process's memory, unless it is open already.
    pub fn open(&mut self, host_pid: HostPid, process: &Rc<TracedProcess>) -> Option<Pid> {
        let pid = process.pid.get()?;
        if self
            .backends
            .get(&pid)
            .is_none_or(|known| known.process.id != process.id)
        {
            let backend = Backend {
                process: process.clone(),
                memory: BackendMemory::open(host_pid)?,
                socket: None,
                known: None,
                answered: None,
                settings_read_in: 0,
                has_message: false,
                has_waited_for_wal: true,
                late_requests: FxHashMap::default(),
                prepared: FxHashMap::default(),
                preparing: None,
            };
            self.backends.insert(pid, backend);
        }
        Some(pid)
    }

    /// `None` if the process's memory cannot be read.
    pub fn inspect(
        &mut self,
        call: &Entering<'_>,
        statements: &mut Statements,
    ) -> Option<Snapshot> {
        let pid = self.open(call.host_pid, call.process)?;
        let (server, backend) = (&*self.server, self.backends.get_mut(&pid)?);
        let info = backend.memory.wait_event(server)?;
        let wait = self.waits.entry(info).or_insert_with(|| {
            let event = server.layout.wait_event(info)?;
            Some(Rc::new(Wait {
                info,
                part: waits::part_of(&event),
                event,
            }))
        });
        let mut snapshot = Snapshot {
            wait: wait.clone(),
            ..Snapshot::default()
        };
        let wait_event = wait.as_ref().map(|wait| &wait.event);
        match call.process.role_group() {
            RoleGroup::IoWorker => {
                let served = backend.memory.served_request(server);
                let owner =
                    served.map(|(request, pid)| self.statement_of(pid, Some(request), statements));
                snapshot.is_for_untraced = !self.is_whole_cluster && owner.flatten().is_none();
                snapshot.owner = Some(match owner {
                    Some(owner) => owner.unwrap_or(UNATTRIBUTED),
                    None if call.kind.is(SyscallTraits::POSITIONED) => UNATTRIBUTED,
                    None => Owner::NonQuery(NonQuery::Background),
                });
            }
            RoleGroup::ParallelWorker => {
                snapshot.settings = backend.settings_if_due(call.kind, 1, server);
                snapshot.owner = self.statement_of(pid, None, statements);
            }
            // A WAL sender has a statement even while it has nothing to send.
            _ if wait_event.is_some_and(WaitEvent::is_wait_for_work) => {
                snapshot.owner = Some(Owner::NonQuery(NonQuery::Background));
                // A replication worker's first call after a commit can be its wait for more.
                let status = backend.memory.status(server);
                if status.is_some_and(|status| status.has_database) {
                    snapshot.wal = backend.memory.wal(server);
                }
            }
            _ => drop(backend.inspect(call, &mut snapshot, server, statements)),
        }
        Some(snapshot)
    }

    /// The owner of work that a worker does for process `pid`. `None` if `pid` is not traced.
    fn statement_of(
        &mut self,
        pid: Pid,
        request: Option<IoRequest>,
        statements: &mut Statements,
    ) -> Option<Owner> {
        let backend = self.backends.get(&pid)?;
        if let Some(&owner) = request.and_then(|request| backend.late_requests.get(&request)) {
            return Some(owner);
        }
        let leader = backend
            .process
            .leader
            .borrow()
            .as_ref()
            .and_then(|leader| leader.pid.get());
        let backend = self.backends.get_mut(&leader.unwrap_or(pid))?;
        let status = backend.memory.status(&self.server);
        let Some(status) = status.filter(|status| status.is_running()) else {
            return Some(Owner::NonQuery(match backend.process.role_group() {
                RoleGroup::Background => NonQuery::Background,
                _ if status.is_none_or(|status| status.activity_start == 0) => NonQuery::Connection,
                _ => NonQuery::Unattributed,
            }));
        };
        Some(
            backend
                .statement(status, &self.server, statements)
                .map_or(UNATTRIBUTED, |known| known.owner),
        )
    }
}

impl Backend {
    fn statement(
        &mut self,
        status: Status,
        server: &Internals,
        statements: &mut Statements,
    ) -> Option<KnownStatement> {
        if let Some((_, known)) = self.known.filter(|&(earlier, _)| status.continues(earlier)) {
            return Some(known);
        }
        let raw = self.memory.statement(server, status)?;
        let (owner, command) = statements.define_from_memory(&raw);
        let mut known = KnownStatement {
            owner,
            shown: Shown::of(owner, &raw.text),
            is_ambiguous: raw.cut && raw.query_id.is_none(),
        };
        self.preparing = None;
        match command {
            Command::Prepare(name) => self.preparing = Some((name, owner)),
            Command::Execute(name) => {
                known.owner = *self.prepared.get(&name).unwrap_or(&owner);
                known.shown = Shown::of(known.owner, &raw.text);
                if let (Owner::Statement(statement), Some(id)) = (known.owner, raw.query_id) {
                    statements.catalog.list_id(statement, id);
                }
            }
            Command::Deallocate(name) => drop(self.prepared.remove(&name)),
            Command::ForgetAll => self.prepared.clear(),
            Command::Other => {}
        }
        self.known = Some((status, known));
        Some(known)
    }

    /// Reads the settings at the first call of an execution that may fetch data.
    fn settings_if_due(
        &mut self,
        kind: &Kind,
        execution: u64,
        server: &Internals,
    ) -> Option<ReadSettings> {
        let reads = matches!(
            kind.action,
            Action::Advise | Action::EnterIoUring | Action::Kill | Action::Poll
        ) || kind.action == Action::Read && kind.is(SyscallTraits::POSITIONED);
        (reads && std::mem::replace(&mut self.settings_read_in, execution) != execution)
            .then(|| self.memory.read_settings(server))
    }

    /// Fills in the snapshot of a process that runs its own statements.
    fn inspect(
        &mut self,
        call: &Entering<'_>,
        snapshot: &mut Snapshot,
        server: &Internals,
        statements: &mut Statements,
    ) -> Option<()> {
        self.socket = self.socket.or_else(|| self.memory.client_socket(server));
        snapshot.owner = self.socket.map(|_| Owner::NonQuery(NonQuery::Connection));
        let status = self.memory.status(server)?;
        let action = call.kind.action;
        let with_client = self.socket.is_some() && call.descriptor == self.socket;
        let is_send = action == Action::Send && with_client;
        let receives = action == Action::Receive && with_client;
        let event = snapshot.wait.as_ref().map(|wait| wait.event.0.as_str());
        let awaits_client = receives || event == Some("Client:ClientRead");
        let (state, start) = (classify::state(status.state), status.activity_start);
        if awaits_client {
            self.has_message = receives;
            // A backend that reads from its client has finished its reply.
            if !status.is_running() {
                self.answered = Some(start);
            }
        }
        let backend_call = BackendCall {
            state,
            has_client: self.socket.is_some(),
            awaits_client,
            has_run_statement: start != 0,
            // A backend that was idle when the trace began is not replying unless it sends.
            is_still_replying: self.answered.map_or(is_send, |answered| answered != start),
        };
        let non_query = backend_call.non_query_owner(
            || status.is_in_message(),
            || self.memory.is_exiting(server),
            || self.has_message && event.is_some_and(|event| !event.starts_with("Client:")),
            || OwnerKey::CONNECTION,
        );
        let is_at_work = non_query == OwnerKey::NONE;
        let replies = is_at_work && is_send && round_trip::is_reply(state);
        snapshot.replies_to = replies.then_some(start);

        let part = snapshot.wait.as_ref().and_then(|wait| wait.part);
        let may_commit = part.is_some_and(Part::makes_durable) || action == Action::Sleep;
        // Where no reply will show a commit that did not wait, every call must look for one.
        let has_no_reply = match self.socket {
            None => status.has_database,
            Some(_) => non_query == OwnerKey::CONNECTION || state == State::UNTRACKED && is_send,
        };
        if may_commit || self.has_waited_for_wal || replies || has_no_reply {
            snapshot.wal = self.memory.wal(server);
            self.has_waited_for_wal =
                (may_commit || self.has_waited_for_wal) && is_at_work && !replies;
        }
        // With `track_activities` off, the client's messages tell more than memory does.
        if state == State::UNTRACKED && (!is_at_work || is_send) {
            snapshot.owner = None;
            return None;
        }
        let is_paused = !is_at_work && state == State::RUNNING;
        let known = (is_at_work || is_paused)
            .then(|| self.statement(status, server, statements))
            .flatten();
        snapshot.entry = self.socket.map(|_| Entry {
            status: status.for_pipelines(),
            reports_plans: server.layout.status.has_plan_id(),
            statement: known.map(|known| known.shown),
        });
        if !is_at_work {
            snapshot.owner = self
                .socket
                .map(|_| Owner::NonQuery(classify::non_query(non_query)));
            return None;
        }
        let owner = *snapshot
            .owner
            .insert(known.map_or(UNATTRIBUTED, |known| known.owner));
        snapshot.is_ambiguous = known.is_none_or(|known| known.is_ambiguous);
        snapshot.settings = self.settings_if_due(call.kind, start, server);
        // An error is sent before the backend goes idle.
        if let Some((name, owner)) = self.preparing.take_if(|_| is_send)
            && replies
            && self.prepared.len() < MOST_NAMES
        {
            self.prepared.insert(name, owner);
        }
        if replies {
            let in_flight = self
                .memory
                .requests_in_flight(server)
                .unwrap_or_default()
                .into_iter();
            self.late_requests = in_flight
                .map(|request| (request, *self.late_requests.get(&request).unwrap_or(&owner)))
                .collect();
        }
        Some(())
    }
}

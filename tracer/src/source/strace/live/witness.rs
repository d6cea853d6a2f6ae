//! Looks into a process as it enters a call, for its statement and its wait event.

use std::{rc::Rc, sync::Arc};

use pgstrace_ebpf::abi::config::SyscallTraits;
use rustc_hash::FxHashMap;

use crate::{
    host::process::HostPid,
    model::{
        calls::WaitEvent,
        measure::ReadSettings,
        part::Part,
        record::{NonQuery, Owner, Pid},
    },
    pg::{layout::BackendState, waits},
    server::{
        backend_state::{IoRequest, Lens, Stage},
        internals::Internals,
    },
    source::strace::{
        infer::{
            facts::{Sighting, Wait},
            member::{Job, Member},
            statements::Statements,
        },
        parse::kinds::{Kind, Verb},
    },
};

const UNATTRIBUTED: Owner = Owner::NonQuery(NonQuery::Unattributed);

#[derive(Clone, Copy)]
struct Named {
    owner: Owner,
    is_vague: bool,
}

struct Observed {
    member: Rc<Member>,
    lens: Lens,
    socket: Option<u32>,
    /// Its latest statement, and the stage at which that was read.
    named: Option<(Stage, Named)>,
    /// The start of the latest statement whose reply it has sent.
    answered: Option<u64>,
    /// The start of the latest whose settings were read.
    sampled: u64,
    has_waited_for_wal: bool,
    /// Requests that outlasted their statement.
    stragglers: FxHashMap<IoRequest, Owner>,
}

pub struct Entering<'a> {
    pub host_pid: HostPid,
    pub member: &'a Rc<Member>,
    pub kind: &'a Kind,
    pub descriptor: Option<u32>,
}

pub struct Witness {
    server: Arc<Internals>,
    is_whole_cluster: bool,
    observed: FxHashMap<Pid, Observed>,
    waits: FxHashMap<u32, Option<Rc<Wait>>>,
}

impl Witness {
    pub fn new(server: Arc<Internals>, is_whole_cluster: bool) -> Self {
        Self {
            server,
            is_whole_cluster,
            observed: FxHashMap::default(),
            waits: FxHashMap::default(),
        }
    }

    /// Lets go of those that have exited.
    pub fn prune(&mut self) {
        self.observed.retain(|_, it| !it.member.has_exited.get());
    }

    pub fn meet(&mut self, host_pid: HostPid, member: &Rc<Member>) -> Option<Pid> {
        let pid = member.pid.get()?;
        if self
            .observed
            .get(&pid)
            .is_none_or(|it| it.member.id != member.id)
        {
            let observed = Observed {
                member: member.clone(),
                lens: Lens::on(host_pid)?,
                socket: None,
                named: None,
                answered: None,
                sampled: 0,
                has_waited_for_wal: true,
                stragglers: FxHashMap::default(),
            };
            self.observed.insert(pid, observed);
        }
        Some(pid)
    }

    /// `None` if its memory cannot be read.
    pub fn look(&mut self, call: &Entering<'_>, statements: &mut Statements) -> Option<Sighting> {
        let pid = self.meet(call.host_pid, call.member)?;
        let (server, observed) = (&*self.server, self.observed.get_mut(&pid)?);
        let info = observed.lens.wait_event(server)?;
        let wait = self.waits.entry(info).or_insert_with(|| {
            let event = server.layout.wait_event(info)?;
            Some(Rc::new(Wait {
                info,
                part: waits::part_of(&event),
                event,
            }))
        });
        let mut sighting = Sighting {
            wait: wait.clone(),
            ..Sighting::default()
        };
        let wait_event = wait.as_ref().map(|it| &it.event);
        match call.member.job() {
            Job::IoWorker => {
                let served = observed.lens.served_request(server);
                let owner =
                    served.map(|(request, pid)| self.statement_of(pid, Some(request), statements));
                sighting.is_foreign = !self.is_whole_cluster && owner.flatten().is_none();
                sighting.owner = Some(match owner {
                    Some(owner) => owner.unwrap_or(UNATTRIBUTED),
                    None if call.kind.is(SyscallTraits::POSITIONED) => UNATTRIBUTED,
                    None => Owner::NonQuery(NonQuery::Background),
                });
            }
            Job::ParallelWorker => {
                sighting.settings = observed.settings_if_due(call.kind, 1, server);
                sighting.owner = self.statement_of(pid, None, statements);
            }
            // A WAL sender has a statement even while it has nothing to send.
            _ if wait_event.is_some_and(WaitEvent::is_wait_for_work) => {
                sighting.owner = Some(Owner::NonQuery(NonQuery::Background))
            }
            _ => drop(observed.look(call, &mut sighting, server, statements)),
        }
        Some(sighting)
    }

    /// What a helper's work for this process goes to. `None` for one that is not traced.
    fn statement_of(
        &mut self,
        pid: Pid,
        request: Option<IoRequest>,
        statements: &mut Statements,
    ) -> Option<Owner> {
        let observed = self.observed.get(&pid)?;
        if let Some(&owner) = request.and_then(|it| observed.stragglers.get(&it)) {
            return Some(owner);
        }
        let leader = observed
            .member
            .leader
            .borrow()
            .as_ref()
            .and_then(|it| it.pid.get());
        let observed = self.observed.get_mut(&leader.unwrap_or(pid))?;
        let stage = observed.lens.stage(&self.server);
        let Some(stage) = stage.filter(|it| it.is_running()) else {
            return Some(Owner::NonQuery(match observed.member.job() {
                Job::Background => NonQuery::Background,
                _ if stage.is_none_or(|it| it.activity_start == 0) => NonQuery::Connection,
                _ => NonQuery::Unattributed,
            }));
        };
        Some(
            observed
                .name(stage, &self.server, statements)
                .map_or(UNATTRIBUTED, |it| it.owner),
        )
    }
}

impl Observed {
    fn name(
        &mut self,
        stage: Stage,
        server: &Internals,
        statements: &mut Statements,
    ) -> Option<Named> {
        if let Some((_, named)) = self.named.filter(|it| stage.continues(it.0)) {
            return Some(named);
        }
        let raw = self.lens.statement(server, stage)?;
        let named = Named {
            owner: statements.held(&raw),
            is_vague: raw.cut && raw.query_id.is_none(),
        };
        self.named = Some((stage, named));
        Some(named)
    }

    /// Once for each execution that reads.
    fn settings_if_due(
        &mut self,
        kind: &Kind,
        execution: u64,
        server: &Internals,
    ) -> Option<ReadSettings> {
        let reads = matches!(
            kind.verb,
            Verb::Advise | Verb::EnterRing | Verb::Kill | Verb::Poll
        ) || kind.verb == Verb::Read && kind.is(SyscallTraits::POSITIONED);
        (reads && std::mem::replace(&mut self.sampled, execution) != execution)
            .then(|| self.lens.read_settings(server))
    }

    /// For a process that runs statements of its own.
    fn look(
        &mut self,
        call: &Entering<'_>,
        sighting: &mut Sighting,
        server: &Internals,
        statements: &mut Statements,
    ) -> Option<()> {
        self.socket = self.socket.or_else(|| self.lens.client_socket(server));
        sighting.owner = self.socket.map(|_| Owner::NonQuery(NonQuery::Connection));
        let stage = self.lens.stage(server)?;
        let verb = call.kind.verb;
        let with_client = self.socket.is_some() && call.descriptor == self.socket;
        let is_send = verb == Verb::Send && with_client;
        let listens = verb == Verb::Receive && with_client
            || sighting
                .wait
                .as_ref()
                .is_some_and(|it| it.event.0 == "Client:ClientRead");
        let start = stage.activity_start;
        // Until its first read, there is no telling whether an idle backend has replied.
        if listens && !stage.is_running() {
            self.answered = Some(start);
        }
        let is_unanswered = self.socket.is_some() && start != 0 && self.answered != Some(start);
        let is_at_work = match stage.state {
            _ if stage.is_in_message() => true,
            Some(BackendState::Running) => !listens,
            Some(BackendState::Idle | BackendState::IdleInTransaction) => {
                is_unanswered && (is_send || self.answered.is_some())
            }
            _ => false,
        };
        sighting.replies = is_at_work && is_send && !stage.is_running();

        let part = sighting.wait.as_ref().and_then(|it| it.part);
        let may_commit = part.is_some_and(Part::makes_durable) || verb == Verb::Sleep;
        if may_commit || self.has_waited_for_wal || sighting.replies {
            sighting.wal = self.lens.wal(server);
            self.has_waited_for_wal =
                (may_commit || self.has_waited_for_wal) && is_at_work && !sighting.replies;
        }
        // Its messages show more than its memory does.
        if stage.state == Some(BackendState::Untracked) && (!is_at_work || is_send) {
            sighting.owner = None;
            return None;
        }
        if !is_at_work {
            sighting.owner = self
                .socket
                .map(|_| Owner::NonQuery(self.account(stage, listens, server)));
            return None;
        }
        let named = self.name(stage, server, statements);
        let owner = *sighting
            .owner
            .insert(named.map_or(UNATTRIBUTED, |it| it.owner));
        sighting.is_vague = named.is_none_or(|it| it.is_vague);
        sighting.settings = self.settings_if_due(call.kind, start, server);
        if sighting.replies {
            let in_flight = self
                .lens
                .requests_in_flight(server)
                .unwrap_or_default()
                .into_iter();
            self.stragglers = in_flight
                .map(|it| (it, *self.stragglers.get(&it).unwrap_or(&owner)))
                .collect();
        }
        Some(())
    }

    fn account(&self, stage: Stage, listens: bool, server: &Internals) -> NonQuery {
        match stage.state {
            None => NonQuery::Connection,
            _ if !listens
                && (self.answered.is_none() && stage.activity_start == 0
                    || self.lens.is_exiting(server)) =>
            {
                NonQuery::Connection
            }
            Some(BackendState::Fastpath) => NonQuery::Unattributed,
            Some(BackendState::IdleInTransaction) => NonQuery::IdleInTransaction,
            Some(_) => NonQuery::Idle,
        }
    }
}

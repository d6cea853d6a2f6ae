//! Brings the probes up to date with the processes that are already running.
//!
//! The probes learn all they need at a process's next syscall. User space fills in for those
//! that stay asleep: what each is blocked in, and for which statement.

use anyhow::{Context, Result};
use bytemuck::Zeroable;
use pgstrace_ebpf::{
    abi::{
        config::SyscallTraits,
        owner::OwnerKey,
        part::Part,
        task::{Caller, Flag, RoleKey, Slot, Task, TaskId, TaskKind, stamp},
    },
    mix,
    rules::{
        file_class::{FileClass, STANDARD_ERROR},
        part::CallFacts,
    },
};

use super::{Options, config::event_part, names::RawRow, probes::Probes, translate::Translator};
use crate::{
    host::{
        process::{BriefStatus, FileIdentity, HostPid},
        syscall_table,
    },
    model::{
        record::{PartialCall, Pid, Scope},
        role::Role,
    },
    pg::layout::BackendState,
    server::{Server, activity, activity::Activity, status_array::StatusArray},
    source::{
        classify::{class_of_path, traits_of},
        require_own_work,
    },
};

/// A process that was blocked in a call when the trace began.
pub struct Sleeper {
    pub task: TaskId,
    pub pid: HostPid,
    pub call: PartialCall,
    pub owner_key: OwnerKey,
    pub caller: Caller,
    pub part: Part,
}

pub struct Attached {
    pub sleepers: Vec<Sleeper>,
    /// The chosen backends.
    pub watched: Vec<TaskId>,
    /// For `find_idle_sleepers`.
    pub idle: Vec<(HostPid, Task)>,
}

struct Attacher<'a> {
    server: &'a Server,
    scope: &'a Scope,
    probes: &'a mut Probes,
    translator: &'a mut Translator,
}

pub fn follow_cluster(
    server: &Server,
    options: &Options,
    statuses: Option<&StatusArray>,
    probes: &mut Probes,
    translator: &mut Translator,
) -> Result<Attached> {
    let mut attacher = Attacher {
        server,
        scope: &options.scope,
        probes,
        translator,
    };
    // The postmaster goes first, so each child is either in the list or seen at its fork.
    let parent = server.cluster.postmaster;
    const STOPPED: &str = "the server stopped before the trace could begin";
    let program = FileIdentity::of(&parent.path("exe")).context(STOPPED)?;
    let were_idle = statuses.and_then(StatusArray::idle).unwrap_or_default();
    let mut follow = |pid: HostPid, status: BriefStatus| {
        let is_wanted = options.backends.is_empty() || options.backends.contains(&pid);
        let process = Found {
            pid,
            status,
            is_client: were_idle.contains(&status.own_pid),
            is_selected: is_wanted && options.ignored != Some(pid),
        };
        attacher.follow(process, program)
    };
    let postmaster = follow(parent, parent.brief_status().context(STOPPED)?)?.context(STOPPED)?;
    let mut processes = vec![(parent, postmaster)];
    for (child, status) in parent.children_with_status() {
        processes.extend(follow(child, status)?.map(|task| (child, task)));
    }

    let mut watched = Vec::new();
    for backend in &options.backends {
        let found = processes.iter().find(|process| process.0 == *backend);
        let gone = || format!("process {backend} exited before the trace could begin");
        let (_, task) = found.with_context(gone)?;
        let role = attacher.translator.names.role(task.role);
        require_own_work(*backend, &role)?;
        watched.push(task.id);
    }

    // Parallel workers go last, as they take their leaders' statements.
    processes.sort_by_key(|(_, task)| attacher.is_parallel_worker(task));
    let are_idle = statuses.and_then(StatusArray::idle).unwrap_or_default();
    let (idle, others): (Vec<_>, _) = processes
        .into_iter()
        .partition(|(_, task)| are_idle.contains(&task.pid));
    log::debug!(
        "probes: {} idle backends are left until the trace has begun",
        idle.len()
    );
    let mut sleepers = Vec::new();
    for (pid, task) in others {
        sleepers.extend(attacher.fill_in(pid, &task, Publish::Yes)?);
    }
    Ok(Attached {
        sleepers,
        watched,
        idle,
    })
}

/// Idle backends are most of a large server's processes. No worker serves them, and a wait for a
/// client matters only if it lasts the whole trace, so they can be looked at after it has begun.
pub fn find_idle_sleepers(
    server: &Server,
    scope: &Scope,
    idle: Vec<(HostPid, Task)>,
    probes: &mut Probes,
    translator: &mut Translator,
) -> Result<Vec<Sleeper>> {
    let mut attacher = Attacher {
        server,
        scope,
        probes,
        translator,
    };
    let found = (idle.iter()).map(|(pid, task)| attacher.fill_in(*pid, task, Publish::No));
    found.filter_map(Result::transpose).collect()
}

#[derive(Clone, Copy)]
struct Found {
    pid: HostPid,
    status: BriefStatus,
    /// It is known to be a client backend.
    is_client: bool,
    is_selected: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Publish {
    Yes,
    No,
}

impl Attacher<'_> {
    /// `None` for a process that is gone, is not PostgreSQL's, or is followed already.
    fn follow(&mut self, process: Found, program: FileIdentity) -> Result<Option<Task>> {
        let Found { pid, status, .. } = process;
        let (postmaster, own_pid) = (self.server.cluster.postmaster, status.own_pid);
        let is_ours = || FileIdentity::of(&pid.path("exe")) == Some(program);
        let role = match process.is_client {
            true => Some(Role(Role::CLIENT_BACKEND.into())),
            false if !is_ours() => return Ok(None),
            false => activity::role_of(self.server, pid, &self.translator.names.titles),
        };
        let threads = match status.threads {
            1 => Vec::new(),
            _ => pid.extra_threads(),
        };
        let mut task = Task::zeroed();
        task.id = TaskId::new(own_pid, 0);
        task.pid = own_pid;
        task.unseen_since_start = Flag::YES;
        task.scheduling = super::scheduler::counters_with(pid, status).unwrap_or(task.scheduling);
        task.shares_files = Flag::new(!threads.is_empty());
        task.selected = Flag::new(process.is_selected);
        if pid == postmaster {
            (task.kind, task.role) = (TaskKind::POSTMASTER, RoleKey::POSTMASTER);
        } else if let Some(role) = &role {
            task.role = self.translator.names.key_of(role);
        }
        if !self.probes.tasks.follow(own_pid, task)? {
            return Ok(None);
        }
        // If it exited or ran another program just now, the probes did not see that.
        if !is_ours() {
            self.probes.tasks.unfollow(own_pid);
            return Ok(None);
        }
        let (process, selected) = (Pid(own_pid), task.selected.get());
        self.translator
            .learn_task(task.id, process, task.role, selected);

        for thread in threads {
            let Some(tid) = thread.in_own_namespace() else {
                continue;
            };
            let (id, kind) = (TaskId::new(tid, 0), TaskKind::THREAD);
            self.probes.tasks.follow(tid, Task { id, kind, ..task })?;
            self.translator.learn_task(id, process, task.role, false);
            if thread.stat().is_none() {
                self.probes.tasks.unfollow(tid);
            }
        }
        if let Some(internals) = self.server.internals()
            && self.translator.names.is_io_worker(task.role)
        {
            activity::expose_statuses_to_io_worker(internals, pid);
        }
        Ok(Some(task))
    }

    fn is_parallel_worker(&self, task: &Task) -> bool {
        self.translator.names.role(task.role).0 == Role::PARALLEL_WORKER
    }

    /// Publishes a sleeping process's statement for its workers, and notes the call it is in.
    fn fill_in(&mut self, pid: HostPid, task: &Task, publish: Publish) -> Result<Option<Sleeper>> {
        let internals = self.server.internals();
        let activity = internals.map_or(Some(Activity::default()), |internals| {
            Activity::read(internals, pid)
        });
        let (Some(mut activity), blocked) = (activity, pid.blocked_call()) else {
            return Ok(None);
        };
        // The probes drop a process that has exited or run another program since.
        let Some(current) = self.probes.tasks.get(task.pid) else {
            return Ok(None);
        };
        // The probes report an idle backend's new statements themselves, in the order in which they ran.
        if publish == Publish::No && !current.unseen_since_start.get() {
            return Ok(None);
        }
        let slot = self.slot_for(task, &mut activity);
        // Once the probes know its kind, they publish its slot themselves.
        let is_unseen = current.kind == TaskKind::STARTING && publish == Publish::Yes;
        if let Some(number) = activity
            .slot
            .filter(|&number| is_unseen && number < self.server.slots)
        {
            self.probes.publish(number, slot)?;
        }

        let Some(blocked) =
            blocked.filter(|_| current.unseen_since_start.get() && slot.selected.get())
        else {
            return Ok(None);
        };
        let syscall = syscall_table::name_of(blocked.number);
        if !self.scope.includes(&syscall) {
            return Ok(None);
        }
        let file = std::fs::read_link(pid.path(&format!("fd/{}", blocked.first_argument)));
        let file = file
            .ok()
            .filter(|_| traits_of(&syscall).has(SyscallTraits::TAKES_FD));
        let file_class = file.map_or(FileClass::NONE, |path| {
            match blocked.first_argument.try_into() {
                Ok(STANDARD_ERROR) => FileClass::LOG,
                _ => class_of_path(&path),
            }
        });
        let row = self.translator.names.row(RawRow {
            role: task.role,
            syscall: blocked.number,
            wait_event: activity.wait_event,
            file_class,
        });
        let names = &self.translator.names;
        let owner_key = if row.waits_for_work() || names.is_background_by_title(task.role) {
            OwnerKey::BACKGROUND
        } else if internals.is_none() {
            OwnerKey::UNATTRIBUTED
        } else {
            self.idle_owner(&activity).unwrap_or(slot.owner)
        };
        let call = PartialCall {
            pid: Some(Pid(task.pid)),
            owner: self.translator.owner_of(owner_key),
            row,
            observed_ns: 0,
            began_before_trace: true,
            in_flight_at_end: false,
        };
        let part = Part::of(CallFacts {
            traits: traits_of(&syscall),
            file_class,
            by_event: internals.map_or(Part::OutsideSyscalls, |internals| {
                event_part(&internals.layout, activity.wait_event)
            }),
            has_event: activity.wait_event != 0,
            submits: false,
            previous: Part::Other,
            follows_poll: false,
        });
        Ok(Some(Sleeper {
            task: task.id,
            pid,
            call,
            owner_key,
            caller: self.translator.names.caller(task.role),
            part,
        }))
    }

    /// What the process would publish at its next syscall.
    fn slot_for(&mut self, task: &Task, activity: &mut Activity) -> Slot {
        let mut slot = Slot::zeroed();
        slot.selected = task.selected;
        if self.is_parallel_worker(task) {
            if let Some(leader) = activity
                .leader_slot
                .and_then(|number| self.probes.slot(number))
            {
                slot.owner = leader.owner;
                slot.selected = Flag::new(task.selected.get() || leader.selected.get());
                slot.fixed = Flag::YES;
            }
            return slot;
        }
        let is_io_worker = activity.role.as_ref().is_some_and(Role::serves_a_backend);
        slot.owner = match &activity.status {
            None if activity.has_client => OwnerKey::CONNECTION,
            _ if activity.has_client || is_io_worker => OwnerKey::UNATTRIBUTED,
            _ => OwnerKey::BACKGROUND,
        };
        if let Some(status) = &mut activity.status {
            slot.stamp = stamp(status.activity_start, status.query_id);
            // Another backend's text must stay out of a capture that is not about it.
            if let Some(statement) = status.statement.take().filter(|_| slot.selected.get()) {
                slot.owner = OwnerKey::statement(mix(task.id.0, slot.stamp));
                slot.open = Flag::YES;
                self.translator.learn_statement(slot.owner, statement);
            }
        }
        slot
    }

    /// The owner of the wait, if the backend is waiting for its client's next message.
    fn idle_owner(&self, activity: &Activity) -> Option<OwnerKey> {
        let status = activity
            .status
            .as_ref()
            .filter(|status| !status.in_message)?;
        let awaits_client =
            Some(activity.wait_event) == self.server.internals()?.layout.client_read();
        awaits_client.then_some(match status.state {
            Some(BackendState::IdleInTransaction) => OwnerKey::IDLE_IN_TRANSACTION,
            _ => OwnerKey::IDLE,
        })
    }
}

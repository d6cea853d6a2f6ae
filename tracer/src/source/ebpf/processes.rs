//! Which process each of the probes' tasks belongs to.

use std::collections::HashMap;

use pgstrace_ebpf::task::{RoleKey, TaskId};

use super::names::Names;
use crate::{
    model::record::{Pid, Process, ProcessId, Record},
    source::catalog::{Catalog, MOST_LISTED, MOST_SHORT_LIVED},
};

/// A task's last cells arrive in the interval of its exit, or in the next.
const INTERVALS_AFTER_EXIT: u64 = 3;

struct Known {
    pid: Pid,
    role: RoleKey,
    /// Its process's first thread.
    leader: TaskId,
    listed_as: Option<ProcessId>,
    exited_in: Option<u64>,
}

#[derive(Default)]
pub struct Processes {
    tasks: HashMap<TaskId, Known>,
    leaders: HashMap<Pid, TaskId>,
    listed: usize,
}

impl Processes {
    pub fn introduce(
        &mut self,
        (task, pid, role): (TaskId, Pid, RoleKey),
        names: &Names,
        catalog: &mut Catalog,
    ) {
        if task.tid() == pid.0 {
            self.leaders.insert(pid, task);
        }
        let known = self.tasks.entry(task).or_insert(Known {
            pid,
            role,
            leader: self.leaders.get(&pid).copied().unwrap_or(task),
            listed_as: None,
            exited_in: None,
        });
        if std::mem::replace(&mut known.role, role) != role
            && let Some(id) = known.listed_as
        {
            catalog.push(Record::Process(id, known.describe(names)));
        }
    }

    pub fn role(&self, task: TaskId) -> Option<RoleKey> {
        self.tasks.get(&task).map(|known| known.role)
    }

    /// The process that a task's calls are listed under. `role` is used if the task is unknown.
    pub fn entry(
        &mut self,
        task: TaskId,
        role: RoleKey,
        names: &Names,
        catalog: &mut Catalog,
    ) -> ProcessId {
        let leader = self.tasks.get(&task).map_or(task, |known| known.leader);
        match self.tasks.get_mut(&leader) {
            Some(Known {
                listed_as: Some(id),
                ..
            }) => *id,
            Some(known) if self.listed < known.most_listed() => {
                self.listed += 1;
                let id = catalog.define_process(known.describe(names));
                *known.listed_as.insert(id)
            }
            _ => catalog.merged_process(&names.role(role)),
        }
    }

    pub fn exited(&mut self, task: TaskId, interval: u64) {
        if let Some(known) = self.tasks.get_mut(&task) {
            known.exited_in = Some(interval);
        }
    }

    pub fn forget_exited(&mut self, interval: u64) {
        let recent = |exited: u64| exited + INTERVALS_AFTER_EXIT > interval;
        self.tasks
            .retain(|_, known| known.exited_in.is_none_or(recent));
        self.leaders.retain(|_, task| self.tasks.contains_key(task));
    }
}

impl Known {
    fn most_listed(&self) -> usize {
        self.exited_in.map_or(MOST_LISTED, |_| MOST_SHORT_LIVED)
    }

    fn describe(&self, names: &Names) -> Process {
        Process {
            pid: Some(self.pid),
            role: names.role(self.role),
        }
    }
}

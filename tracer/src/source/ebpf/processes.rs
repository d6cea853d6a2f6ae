//! Which process each of the probes' tasks belongs to.

use std::{cmp::Reverse, collections::BinaryHeap};

use pgstrace_ebpf::abi::task::{RoleKey, TaskId};
use rustc_hash::FxHashMap;

use super::names::Names;
use crate::{
    model::{
        record::{Pid, Process, ProcessId, Record},
        role::Role,
    },
    source::catalog::{Catalog, MOST_LISTED, MOST_SHORT_LIVED},
};

/// A task's last cells arrive in the interval of its exit, or in the next.
const INTERVALS_AFTER_EXIT: u64 = 3;

struct TaskInfo {
    pid: Pid,
    role: RoleKey,
    main_thread: TaskId,
    listed_as: Option<ProcessId>,
    exited_in: Option<u64>,
    calls: u64,
}

#[derive(Default)]
pub struct Processes {
    tasks: FxHashMap<TaskId, TaskInfo>,
    main_threads: FxHashMap<Pid, TaskId>,
    listed: usize,
    /// Those that are listed and have exited, with the fewest calls first.
    exited: BinaryHeap<Reverse<(u64, ProcessId, Role)>>,
}

impl Processes {
    pub fn learn_task(
        &mut self,
        (task, pid, role): (TaskId, Pid, RoleKey),
        names: &Names,
        catalog: &mut Catalog,
    ) {
        if task.tid() == pid.0 {
            self.main_threads.insert(pid, task);
        }
        let known = self.tasks.entry(task).or_insert(TaskInfo {
            pid,
            role,
            main_thread: self.main_threads.get(&pid).copied().unwrap_or(task),
            listed_as: None,
            exited_in: None,
            calls: 0,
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

    pub fn is_main_thread(&self, task: TaskId) -> bool {
        self.tasks
            .get(&task)
            .is_some_and(|known| known.main_thread == task)
    }

    /// The process that a task's calls are listed under. `role` is used if the task is unknown.
    pub fn entry(
        &mut self,
        task: TaskId,
        role: RoleKey,
        names: &Names,
        catalog: &mut Catalog,
    ) -> ProcessId {
        let main_thread = self
            .tasks
            .get(&task)
            .map_or(task, |known| known.main_thread);
        match self.tasks.get_mut(&main_thread) {
            Some(TaskInfo {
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

    pub fn count(&mut self, task: TaskId, calls: u64) {
        if let Some(known) = self.tasks.get_mut(&task) {
            known.calls += calls;
        }
    }

    pub fn exited(&mut self, task: TaskId, interval: u64) {
        if let Some(known) = self.tasks.get_mut(&task) {
            known.exited_in = Some(interval);
        }
    }

    /// Call it between two intervals.
    pub fn forget_exited(&mut self, interval: u64, names: &Names, catalog: &mut Catalog) {
        let is_gone = |exited: u64| exited + INTERVALS_AFTER_EXIT <= interval;
        let gone = (self.tasks).extract_if(|_, known| known.exited_in.is_some_and(is_gone));
        for (_, known) in gone {
            // An io worker's busy share is lost in a sum.
            let is_worker = names.is_io_worker(known.role);
            let weight = if is_worker { u64::MAX } else { known.calls };
            let entry = |id| Reverse((weight, id, names.role(known.role)));
            self.exited.extend(known.listed_as.map(entry));
        }
        while self.exited.len() > MOST_SHORT_LIVED
            && let Some(Reverse((_, id, role))) = self.exited.pop()
        {
            catalog.retire(id, &role);
            self.listed -= 1;
        }
        self.main_threads
            .retain(|_, task| self.tasks.contains_key(task));
    }
}

impl TaskInfo {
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

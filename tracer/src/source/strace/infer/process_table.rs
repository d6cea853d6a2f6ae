//! The processes of a trace, by the pid that their lines and signals use.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::process::{ProcessKey, TracedProcess};
use crate::model::{record::Pid, role::Role};

#[derive(Default)]
pub struct ProcessTable {
    by_pid: FxHashMap<Pid, Rc<TracedProcess>>,
    created: u64,
    /// The roles that the user gave, each with whether its process has appeared.
    stated_roles: FxHashMap<Pid, (Role, bool)>,
}

impl ProcessTable {
    pub fn new(roles: &[(Pid, Role)]) -> Self {
        Self {
            stated_roles: roles
                .iter()
                .map(|(pid, role)| (*pid, (role.clone(), false)))
                .collect(),
            ..Self::default()
        }
    }

    pub fn nameless(&mut self) -> Rc<TracedProcess> {
        self.created += 1;
        Rc::new(TracedProcess::new(ProcessKey(self.created)))
    }

    /// Finds or adds a process, which may never have a line of its own.
    pub fn with_pid(&mut self, pid: Pid) -> Rc<TracedProcess> {
        if let Some(known) = self.by_pid.get(&pid) {
            return known.clone();
        }
        let process = self.nameless();
        process.identify(pid);
        self.stated_roles
            .get(&pid)
            .inspect(|(role, _)| process.set_known_role(role));
        self.by_pid.insert(pid, process.clone());
        process
    }

    /// Notes that the process has lines of its own under this pid.
    pub fn set_pid(&mut self, process: &Rc<TracedProcess>, pid: Pid) {
        process.identify(pid);
        self.by_pid.insert(pid, process.clone());
        if let Some((role, is_used)) = self.stated_roles.get_mut(&pid) {
            process.set_known_role(role);
            *is_used = true;
        }
    }

    pub fn remove(&mut self, process: &TracedProcess) {
        process.has_exited.set(true);
        process.pid.get().and_then(|pid| self.by_pid.remove(&pid));
    }

    /// Forgets processes that nothing refers to, except recent forks, which may yet have lines.
    pub fn prune(&mut self) {
        self.by_pid.retain(|_, process| {
            Rc::strong_count(process) > 1
                || process.behaviour.borrow().was_forked && self.created - process.id.0 < 1_000
        });
    }

    pub fn stated_pids_seen(&self) -> impl Iterator<Item = Pid> {
        self.stated_roles
            .iter()
            .filter(|&(_, &(_, was_seen))| was_seen)
            .map(|(&pid, _)| pid)
    }
}

//! The processes of a trace, by the pid that their lines and signals use.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::member::{Member, MemberId};
use crate::model::{record::Pid, role::Role};

#[derive(Default)]
pub struct Roster {
    by_pid: FxHashMap<Pid, Rc<Member>>,
    enrolled: u64,
    /// What the user said, and whether that process has turned up.
    stated_roles: FxHashMap<Pid, (Role, bool)>,
}

impl Roster {
    pub fn new(roles: &[(Pid, Role)]) -> Self {
        Self {
            stated_roles: roles
                .iter()
                .map(|(pid, role)| (*pid, (role.clone(), false)))
                .collect(),
            ..Self::default()
        }
    }

    pub fn nameless(&mut self) -> Rc<Member> {
        self.enrolled += 1;
        Rc::new(Member::new(MemberId(self.enrolled)))
    }

    /// It may never have a line of its own.
    pub fn with_pid(&mut self, pid: Pid) -> Rc<Member> {
        if let Some(known) = self.by_pid.get(&pid) {
            return known.clone();
        }
        let member = self.nameless();
        member.identify(pid);
        self.stated_roles
            .get(&pid)
            .inspect(|it| member.state_role(&it.0));
        self.by_pid.insert(pid, member.clone());
        member
    }

    /// It has a line of its own under this pid.
    pub fn admit(&mut self, member: &Rc<Member>, pid: Pid) {
        member.identify(pid);
        self.by_pid.insert(pid, member.clone());
        if let Some((role, is_used)) = self.stated_roles.get_mut(&pid) {
            member.state_role(role);
            *is_used = true;
        }
    }

    pub fn bury(&mut self, member: &Member) {
        member.has_exited.set(true);
        member.pid.get().and_then(|it| self.by_pid.remove(&it));
    }

    /// Forgets those that were only signalled, once nothing refers to them.
    pub fn prune(&mut self) {
        self.by_pid.retain(|_, it| {
            Rc::strong_count(it) > 1
                || it.habits.borrow().was_forked && self.enrolled - it.id.0 < 1_000
        });
    }

    pub fn stated_pids_met(&self) -> impl Iterator<Item = Pid> {
        self.stated_roles.iter().filter(|it| it.1.1).map(|it| *it.0)
    }
}

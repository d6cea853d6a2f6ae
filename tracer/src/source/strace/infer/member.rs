//! One of the traced processes.

use std::{
    cell::{Cell, Ref, RefCell},
    rc::{Rc, Weak},
};

use super::habits::Habits;
use crate::model::{record::Pid, role::Role};

/// The roles that attribution tells apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Job {
    #[default]
    Unknown,
    Client,
    IoWorker,
    ParallelWorker,
    Background,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct MemberId(pub u64);

pub struct Member {
    pub id: MemberId,
    pub pid: Cell<Option<Pid>>,
    /// False for one that is only known from a signal sent to it.
    pub is_traced: Cell<bool>,
    /// It is no part of the server, as a program that the server runs is not.
    pub is_ignored: Cell<bool>,
    pub has_exited: Cell<bool>,
    pub habits: RefCell<Habits>,
    /// The backend that a parallel worker reports to.
    pub leader: RefCell<Option<Rc<Member>>>,
    /// The place in the queue of its latest poll.
    pub last_poll: Cell<Option<u64>>,
    /// Who has signalled it since then, and when.
    pub pending_wakeup: Cell<Option<(Weak<Member>, Option<u64>)>>,
    role: RefCell<Role>,
    job: Cell<Job>,
    /// The user or the process itself said so.
    is_role_certain: Cell<bool>,
    revision: Cell<u32>,
}

impl Member {
    pub fn new(id: MemberId) -> Self {
        Self {
            id,
            pid: Cell::default(),
            is_traced: Cell::default(),
            is_ignored: Cell::default(),
            has_exited: Cell::default(),
            habits: RefCell::default(),
            leader: RefCell::default(),
            last_poll: Cell::default(),
            pending_wakeup: Cell::default(),
            role: Role::unknown().into(),
            job: Cell::default(),
            is_role_certain: Cell::default(),
            revision: Cell::default(),
        }
    }

    pub fn role(&self) -> Ref<'_, Role> {
        self.role.borrow()
    }

    pub fn job(&self) -> Job {
        self.job.get()
    }

    /// It changes whenever the role or the pid does.
    pub fn revision(&self) -> u32 {
        self.revision.get()
    }

    pub fn identify(&self, pid: Pid) {
        self.pid.set(Some(pid));
        self.revision.update(|it| it.wrapping_add(1));
    }

    pub fn is_role_certain(&self) -> bool {
        self.is_role_certain.get()
    }

    pub fn state_role(&self, role: &Role) {
        self.is_role_certain.set(true);
        self.set_role(&role.0);
    }

    /// Infers the role from all that has been seen so far.
    pub fn review(&self) {
        if !self.is_role_certain() {
            self.set_role(self.habits.borrow().role(self.leader.borrow().is_some()));
        }
    }

    fn set_role(&self, name: &str) {
        if self.role().0 == name {
            return;
        }
        self.role.replace(Role::named(name));
        self.revision.update(|it| it.wrapping_add(1));
        self.job.set(match name {
            Role::CLIENT_BACKEND => Job::Client,
            Role::IO_WORKER => Job::IoWorker,
            Role::PARALLEL_WORKER => Job::ParallelWorker,
            Role::UNKNOWN => Job::Unknown,
            _ => Job::Background,
        });
    }
}

//! A process of the server, and what is known of it so far.

use std::{
    cell::{Cell, Ref, RefCell},
    rc::{Rc, Weak},
};

use super::behaviour::Behaviour;
use crate::model::{record::Pid, role::Role};

/// The roles that attribution tells apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RoleGroup {
    #[default]
    Unknown,
    Client,
    IoWorker,
    ParallelWorker,
    Background,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ProcessKey(pub u64);

pub struct TracedProcess {
    pub id: ProcessKey,
    pub pid: Cell<Option<Pid>>,
    /// False if it is known only from a signal sent to it.
    pub is_traced: Cell<bool>,
    /// It is not a PostgreSQL process, such as an `archive_command`.
    pub is_ignored: Cell<bool>,
    pub has_exited: Cell<bool>,
    pub behaviour: RefCell<Behaviour>,
    /// The backend that a parallel worker reports to.
    pub leader: RefCell<Option<Rc<TracedProcess>>>,
    /// The queue position of its latest poll.
    pub last_poll: Cell<Option<u64>>,
    /// Who has set its latch since that poll, and when.
    pub pending_wakeup: Cell<Option<(Weak<TracedProcess>, Option<u64>)>>,
    role: RefCell<Role>,
    role_group: Cell<RoleGroup>,
    /// The role comes from the user or from the process's title, and was not inferred.
    is_role_certain: Cell<bool>,
    revision: Cell<u32>,
}

impl TracedProcess {
    pub fn new(id: ProcessKey) -> Self {
        Self {
            id,
            pid: Cell::default(),
            is_traced: Cell::default(),
            is_ignored: Cell::default(),
            has_exited: Cell::default(),
            behaviour: RefCell::default(),
            leader: RefCell::default(),
            last_poll: Cell::default(),
            pending_wakeup: Cell::default(),
            role: Role::unknown().into(),
            role_group: Cell::default(),
            is_role_certain: Cell::default(),
            revision: Cell::default(),
        }
    }

    pub fn role(&self) -> Ref<'_, Role> {
        self.role.borrow()
    }

    pub fn role_group(&self) -> RoleGroup {
        self.role_group.get()
    }

    pub fn is_io_worker(&self) -> bool {
        self.role_group() == RoleGroup::IoWorker
    }

    /// A number that changes whenever the role or the pid does.
    pub fn revision(&self) -> u32 {
        self.revision.get()
    }

    pub fn identify(&self, pid: Pid) {
        self.pid.set(Some(pid));
        self.revision.update(|revision| revision.wrapping_add(1));
    }

    pub fn is_role_certain(&self) -> bool {
        self.is_role_certain.get()
    }

    pub fn set_known_role(&self, role: &Role) {
        self.is_role_certain.set(true);
        self.set_role(&role.0);
    }

    /// Infers the role from all that has been seen so far.
    pub fn review(&self) {
        if !self.is_role_certain() {
            self.set_role(self.behaviour.borrow().role(self.leader.borrow().is_some()));
        }
    }

    fn set_role(&self, name: &str) {
        if self.role().0 == name {
            return;
        }
        self.role.replace(Role::named(name));
        self.revision.update(|revision| revision.wrapping_add(1));
        self.role_group.set(match name {
            Role::CLIENT_BACKEND => RoleGroup::Client,
            Role::IO_WORKER => RoleGroup::IoWorker,
            Role::PARALLEL_WORKER => RoleGroup::ParallelWorker,
            Role::UNKNOWN => RoleGroup::Unknown,
            _ => RoleGroup::Background,
        });
    }
}

//! Who wakes whom, which shows roles, the cause of a wait, and who else uses the io workers.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::process::{ProcessKey, RoleGroup, TracedProcess};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// Sets a latch, since PostgreSQL 14.
    Urg,
    /// Announces a message, such as a parallel worker's to its leader.
    Usr1,
    Usr2,
}

impl Signal {
    pub fn named(name: &[u8]) -> Option<Self> {
        match name {
            b"SIGURG" => Some(Self::Urg),
            b"SIGUSR1" => Some(Self::Usr1),
            b"SIGUSR2" => Some(Self::Usr2),
            _ => None,
        }
    }
}

type Pairs = FxHashMap<(ProcessKey, ProcessKey), [Rc<TracedProcess>; 2]>;

#[derive(Default)]
pub struct Signals {
    /// The pairs of sender and receiver since the last review, and in the period before it.
    pairs: [Pairs; 2],
}

impl Signals {
    pub fn note(&mut self, from: &Rc<TracedProcess>, to: &Rc<TracedProcess>, signal: Signal) {
        if from.id == to.id {
            return;
        }
        let (mut sender, mut receiver) = (from.behaviour.borrow_mut(), to.behaviour.borrow_mut());
        // From 19 an io worker asks the postmaster for another.
        sender.notifies |= signal == Signal::Usr1 && !receiver.is_postmaster;
        match signal {
            Signal::Urg => {
                receiver.is_woken_by_client |= sender.has_client;
                sender.clients_woken += u64::from(receiver.has_client);
                self.pairs[0]
                    .entry((from.id, to.id))
                    .or_insert_with(|| [from.clone(), to.clone()]);
            }
            Signal::Usr1
                if receiver.has_client
                    && !sender.has_client
                    && !sender.is_postmaster
                    && sender.was_forked =>
            {
                from.leader.borrow_mut().get_or_insert_with(|| to.clone());
            }
            Signal::Usr1 => {}
            Signal::Usr2 => sender.reports_to_launcher = true,
        }
    }

    /// Marks the processes that exchange wake-ups with backends or io workers, as candidates for io
    /// worker. Returns whether it marked a new one.
    fn find_io_workers(&self) -> bool {
        let mut found_new = false;
        for [from, to] in self.pairs.iter().flat_map(FxHashMap::values) {
            let other = match (from.role_group(), to.role_group()) {
                (RoleGroup::Client | RoleGroup::IoWorker, _) => to,
                (_, RoleGroup::Client) => from,
                _ => continue,
            };
            if !std::mem::replace(&mut other.behaviour.borrow_mut().may_be_io_worker, true) {
                other.review();
                found_new = true;
            }
        }
        found_new
    }

    /// Returns whether an io worker has recently exchanged wake-ups with a process whose statements
    /// are unknown, and starts a new period.
    pub fn review(&mut self) -> bool {
        while self.find_io_workers() {}
        let has_unknown_statements = |process: &TracedProcess| {
            let is_unfollowed = matches!(
                process.role_group(),
                RoleGroup::Unknown | RoleGroup::Background
            );
            !process.is_traced.get()
                || is_unfollowed && process.behaviour.borrow().may_request_reads()
        };
        let mut pairs = self.pairs.iter().flat_map(FxHashMap::values);
        let found = pairs.any(|[from, to]| {
            from.is_io_worker() && has_unknown_statements(to)
                || to.is_io_worker() && has_unknown_statements(from)
        });
        self.pairs.swap(0, 1);
        self.pairs[0].clear();
        found
    }
}

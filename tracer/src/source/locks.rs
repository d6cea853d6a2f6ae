//! Turns a sample of the lock tables into `LockWaits`.

use std::collections::{BTreeMap, HashMap};

use pgstrace_ebpf::rules::pipeline::unix_ns;

use super::blocking::{self, Chain, Wait};
use crate::{
    host::{clock, process::HostPid},
    model::{
        locks::{
            Blocking, LastStatement, Lock, LockTree, LockWaits, Session, SessionState, TreeEntry,
        },
        record::{Pid, Scope},
    },
    pg::{layout::BackendState, sql::shorten},
    server::{activity::LastActivity, internals::Internals, lock_table::ContendedLock},
};

/// These bound what a busy second adds to a capture.
const MOST_IN_A_TREE: usize = 50;
const MOST_BLOCKERS_LISTED: usize = 100;
const LONGEST_TEXT: usize = 300;

/// After this long, a session counts as a long holder whether or not it has waited.
const REMEMBERED_NS: u64 = 2_000_000_000;

/// Reads sessions by the pids that the server knows them by.
pub struct Sessions {
    postmaster: HostPid,
    scope: Scope,
    /// Empty if those are the host's pids too.
    host_pids: HashMap<Pid, HostPid>,
    /// What this sample has read.
    read: HashMap<Pid, Session>,
    /// The latest time at which each session may have been waiting, for as long as `REMEMBERED_NS`.
    waited_at: HashMap<Pid, u64>,
    /// Those that waited in the sample before, and so perhaps until just now.
    last_waiters: Vec<Pid>,
}

impl Sessions {
    pub fn new(postmaster: HostPid, scope: Scope) -> Self {
        Self {
            postmaster,
            scope,
            host_pids: HashMap::new(),
            read: HashMap::new(),
            waited_at: HashMap::new(),
            last_waiters: Vec::new(),
        }
    }

    /// `stands_for_ns` is the time since the sample before.
    pub fn waits_in(
        &mut self,
        server: &Internals,
        locks: &[ContendedLock],
        stands_for_ns: u64,
    ) -> LockWaits {
        self.read.clear();
        let waits = blocking::waits(locks);
        self.find_host_pids(locks);
        let now_ns = clock::unix_ns();
        (self.waited_at).retain(|_, at_ns| now_ns.saturating_sub(*at_ns) < REMEMBERED_NS);
        for pid in std::mem::replace(&mut self.last_waiters, waits.keys().copied().collect()) {
            self.waited_at
                .entry(pid)
                .and_modify(|at_ns| *at_ns = now_ns);
        }
        self.waited_at
            .extend(waits.keys().map(|&pid| (pid, now_ns)));
        let mut chains = blocking::chains(&waits, |root| match self.get(server, root) {
            root if root.state == SessionState::Prepared => u64::MAX,
            root => root.holding_ns.unwrap_or(0),
        });
        // An idle session holds only advisory locks, so it has committed since the tables were read.
        chains.retain(|_, chain| {
            self.get(server, chain.root).state != SessionState::Idle
                || self.asked_for(waits[&chain.last]).kind == "advisory"
        });
        self.keep_chosen(&mut chains);
        let mut blockings = Vec::new();
        for (&waiter, chain) in &chains {
            if self.is_chosen(waiter) {
                blockings.push(Blocking {
                    waiter: self.get(server, waiter).statement,
                    lock: self.asked_for(waits[&waiter]),
                    root: self.get(server, chain.root),
                    root_lock: self.asked_for(waits[&chain.last]),
                    sampled_ns: stands_for_ns,
                });
            }
        }
        let worst = (!chains.is_empty()).then(|| self.tree(server, &waits, &chains));
        LockWaits { blockings, worst }
    }

    fn is_chosen(&self, pid: Pid) -> bool {
        self.scope
            .pids
            .as_ref()
            .is_none_or(|pids| pids.contains(&pid))
    }

    /// Under `-p`, keeps only the chosen waiters and those between them and their roots.
    fn keep_chosen(&self, chains: &mut BTreeMap<Pid, Chain>) {
        if let Some(chosen) = &self.scope.pids {
            let mut all = std::mem::take(chains);
            for mut waiter in chosen.iter().copied() {
                while let Some(chain) = all.remove(&waiter) {
                    chains.insert(waiter, chain);
                    waiter = chain.next;
                }
            }
        }
    }

    fn asked_for(&self, wait: Wait<'_>) -> Lock {
        (wait.lock).asked_for(wait.lock.queue[wait.place].mode, self.scope.raw_text)
    }

    fn tree(
        &mut self,
        server: &Internals,
        waits: &BTreeMap<Pid, Wait<'_>>,
        chains: &BTreeMap<Pid, Chain>,
    ) -> LockTree {
        let (mut behind, mut sizes) = (
            BTreeMap::<Pid, Vec<Pid>>::new(),
            BTreeMap::<Pid, u64>::new(),
        );
        for (&waiter, chain) in chains {
            behind.entry(chain.next).or_default().push(waiter);
            *sizes.entry(chain.root).or_default() += 1;
        }
        // A stack, so the root with the most waiters goes last.
        let mut pending = Vec::from_iter(sizes.keys().map(|&root| (root, 0)));
        pending.sort_by_key(|(root, _)| sizes[root]);
        let mut sessions = Vec::new();
        while let Some((pid, depth)) = pending.pop().filter(|_| sessions.len() < MOST_IN_A_TREE) {
            let wait = waits.get(&pid).copied();
            let blockers = wait.into_iter().flat_map(Wait::blockers);
            sessions.push(TreeEntry {
                session: self.get(server, pid),
                depth,
                waits_for: wait.map(|wait| self.asked_for(wait)),
                blocked_by: blockers.take(MOST_BLOCKERS_LISTED).collect(),
            });
            let waiters = behind.remove(&pid).unwrap_or_default().into_iter();
            pending.extend(waiters.rev().map(|waiter| (waiter, depth + 1)));
        }
        LockTree {
            unix_ns: clock::unix_ns(),
            sessions,
            waiting: chains.len() as u64,
        }
    }

    /// For a server in a container, lists its processes again if one in `locks` is new.
    fn find_host_pids(&mut self, locks: &[ContendedLock]) {
        let mut holders = locks.iter().flat_map(|lock| &lock.holders);
        let is_new = |pid: Pid| pid.0 != 0 && !self.host_pids.contains_key(&pid);
        if holders.any(|holder| is_new(holder.pid))
            && self.postmaster.in_own_namespace() != Some(self.postmaster.0.cast_unsigned())
        {
            let children = self.postmaster.children_with_status();
            self.host_pids = children
                .map(|(child, status)| (Pid(status.own_pid), child))
                .collect();
        }
    }

    fn get(&mut self, server: &Internals, pid: Pid) -> Session {
        if let Some(session) = self.read.get(&pid) {
            return session.clone();
        }
        let session = self.read_session(server, pid).unwrap_or(Session {
            pid,
            state: if pid.0 == 0 {
                SessionState::Prepared
            } else {
                SessionState::Unknown
            },
            transaction_age_ns: None,
            statement: None,
            holding_ns: None,
            client: None,
        });
        self.read.insert(pid, session.clone());
        session
    }

    fn read_session(&self, server: &Internals, pid: Pid) -> Option<Session> {
        let host_pid = match self.host_pids.is_empty() {
            true => HostPid(pid.0.cast_signed()),
            false => *self.host_pids.get(&pid)?,
        };
        let activity = LastActivity::read(server, host_pid, pid.0)?;
        // Another backend's text must stay out of a capture that is not about it.
        let raw = activity.statement.filter(|_| self.is_chosen(pid));
        let client = raw.as_ref().and_then(|raw| raw.client.clone());
        let statement = raw.map(|raw| {
            let statement = raw.into_statement(self.scope.raw_text);
            let (text_key, query_id) = (statement.text_key(), statement.query_id);
            let mut text = statement.raw_text.unwrap_or(statement.text);
            shorten(&mut text, LONGEST_TEXT);
            LastStatement {
                text,
                text_key,
                query_id,
            }
        });
        let known = |time: u64| (time != 0).then(|| unix_ns(time));
        let (began_ns, now_ns) = (known(activity.transaction_start), clock::unix_ns());
        let held_since_ns = (began_ns.or(known(activity.statement_start)))
            .map(|since_ns| since_ns.max(self.waited_at.get(&pid).copied().unwrap_or(0)));
        Some(Session {
            pid,
            state: match activity.state {
                Some(BackendState::Running | BackendState::Fastpath) => SessionState::Active,
                Some(BackendState::IdleInTransaction) => SessionState::IdleInTransaction,
                Some(BackendState::Idle) => SessionState::Idle,
                Some(BackendState::Untracked) | None => SessionState::Unknown,
            },
            transaction_age_ns: began_ns.map(|began_ns| now_ns.saturating_sub(began_ns)),
            holding_ns: held_since_ns.map(|since_ns| now_ns.saturating_sub(since_ns)),
            statement,
            client,
        })
    }
}

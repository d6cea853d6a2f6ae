//! Follows each waiter for a lock to the session at the root of its chain.

use std::collections::{BTreeMap, BTreeSet};

use crate::{model::record::Pid, server::lock_table::ContendedLock};

/// A waiter's lock, and its place in that lock's queue.
#[derive(Clone, Copy)]
pub struct Wait<'a> {
    pub lock: &'a ContendedLock,
    pub place: usize,
}

impl Wait<'_> {
    /// What `pg_blocking_pids()` returns.
    pub fn blockers(self) -> BTreeSet<Pid> {
        let holders = self.lock.blocking_holders(self.place);
        holders
            .chain(self.lock.blocking_waiters(self.place))
            .collect()
    }
}

/// A waiter's way to its root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chain {
    pub next: Pid,
    /// The waiter next to the root.
    pub last: Pid,
    pub root: Pid,
}

pub fn waits(locks: &[ContendedLock]) -> BTreeMap<Pid, Wait<'_>> {
    let each = locks.iter().flat_map(|lock| {
        (lock.queue.iter().enumerate())
            .map(move |(place, waiter)| (waiter.pid, Wait { lock, place }))
    });
    each.collect()
}

/// Where several roots block a waiter, it goes to the one for which `age` is highest, as that is
/// the likeliest to outlast the others. Waiters in or behind a deadlock have no chain.
pub fn chains(
    waits: &BTreeMap<Pid, Wait<'_>>,
    mut age: impl FnMut(Pid) -> u64,
) -> BTreeMap<Pid, Chain> {
    let mut blocked: BTreeMap<Pid, Vec<Pid>> = BTreeMap::new();
    for (&waiter, wait) in waits {
        let mut blockers = Vec::from_iter(wait.lock.blocking_holders(wait.place));
        if blockers.is_empty() {
            blockers.extend(wait.lock.blocking_waiters(wait.place).next());
        }
        for blocker in blockers {
            blocked.entry(blocker).or_default().push(waiter);
        }
    }
    let mut roots = Vec::from_iter(
        blocked
            .keys()
            .copied()
            .filter(|pid| !waits.contains_key(pid)),
    );
    roots.sort_by_cached_key(|&root| std::cmp::Reverse(age(root)));
    let mut chains = BTreeMap::<Pid, Chain>::new();
    for root in roots {
        let mut reached = std::collections::VecDeque::from([root]);
        while let Some(next) = reached.pop_front() {
            let last = chains.get(&next).map(|chain| chain.last);
            for &waiter in blocked.get(&next).into_iter().flatten() {
                chains.entry(waiter).or_insert_with(|| {
                    reached.push_back(waiter);
                    let last = last.unwrap_or(waiter);
                    Chain { next, last, root }
                });
            }
        }
    }
    chains
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::locks::LockMode::{self, *},
        server::lock_table::{Holder, Waiter},
    };

    fn lock(holders: &[(u32, LockMode)], queue: &[(u32, LockMode)]) -> ContendedLock {
        let holders = holders.iter().map(|&(pid, mode)| Holder {
            pid: Pid(pid),
            modes: mode.bit(),
        });
        let queue = queue.iter().map(|&(pid, mode)| Waiter {
            pid: Pid(pid),
            mode,
        });
        ContendedLock::example(holders.collect(), queue.collect())
    }

    /// Each waiter with its next blocker and its root. Lower pids are older.
    fn followed(locks: &[ContendedLock]) -> Vec<[u32; 3]> {
        let chains = chains(&waits(locks), |pid| 100 - u64::from(pid.0));
        Vec::from_iter(
            chains
                .iter()
                .map(|(pid, chain)| [pid.0, chain.next.0, chain.root.0]),
        )
    }

    #[test]
    fn readers_behind_an_alter_go_to_the_oldest_holder() {
        let held = [(2, AccessShareLock), (1, AccessShareLock)];
        let queue = [
            (3, AccessExclusiveLock),
            (4, AccessShareLock),
            (5, AccessShareLock),
        ];
        let locks = [lock(&held, &queue)];
        assert_eq!(followed(&locks), [[3, 1, 1], [4, 3, 1], [5, 3, 1]]);
        assert_eq!(waits(&locks)[&Pid(3)].blockers(), [Pid(1), Pid(2)].into());
        assert_eq!(waits(&locks)[&Pid(5)].blockers(), [Pid(3)].into());
    }

    #[test]
    fn a_pile_up_on_a_row_goes_past_the_first_waiter() {
        let transaction = lock(&[(9, ExclusiveLock)], &[(1, ShareLock)]);
        let row = lock(
            &[(1, ExclusiveLock)],
            &[(2, ExclusiveLock), (3, ExclusiveLock)],
        );
        assert_eq!(
            followed(&[transaction, row]),
            [[1, 9, 9], [2, 1, 9], [3, 1, 9]]
        );
    }

    #[test]
    fn a_deadlock_has_no_root_and_nobody_blocks_itself() {
        let [one, other] = [(1, 2), (2, 1)]
            .map(|(holder, waiter)| lock(&[(holder, ExclusiveLock)], &[(waiter, ShareLock)]));
        assert!(followed(&[one, other]).is_empty());
        let upgrade = lock(&[(1, ShareLock), (2, ShareLock)], &[(1, ExclusiveLock)]);
        assert_eq!(followed(&[upgrade]), [[1, 2, 2]]);
    }
}

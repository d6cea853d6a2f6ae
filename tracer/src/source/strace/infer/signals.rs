//! Who wakes whom, which shows roles, the cause of a wait, and who else uses the io workers.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::member::{Job, Member, MemberId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// It sets a latch, from PostgreSQL 14.
    Urgent,
    /// It brings news, such as a parallel worker's for its leader.
    First,
    Second,
}

impl Signal {
    pub fn named(name: &[u8]) -> Option<Self> {
        match name {
            b"SIGURG" => Some(Self::Urgent),
            b"SIGUSR1" => Some(Self::First),
            b"SIGUSR2" => Some(Self::Second),
            _ => None,
        }
    }
}

type Pairs = FxHashMap<(MemberId, MemberId), [Rc<Member>; 2]>;

#[derive(Default)]
pub struct Signals {
    /// The pairs of sender and receiver since the last review, and in the period before it.
    pairs: [Pairs; 2],
}

impl Signals {
    pub fn note(&mut self, from: &Rc<Member>, to: &Rc<Member>, signal: Signal) {
        if from.id == to.id {
            return;
        }
        let (mut sender, mut receiver) = (from.habits.borrow_mut(), to.habits.borrow_mut());
        // From 19 an io worker asks the postmaster for another.
        sender.notifies |= signal == Signal::First && !receiver.leads_cluster;
        match signal {
            Signal::Urgent => {
                receiver.is_woken_by_client |= sender.has_client;
                sender.clients_woken += u64::from(receiver.has_client);
                self.pairs[0]
                    .entry((from.id, to.id))
                    .or_insert_with(|| [from.clone(), to.clone()]);
            }
            Signal::First
                if receiver.has_client
                    && !sender.has_client
                    && !sender.leads_cluster
                    && sender.was_forked =>
            {
                from.leader.borrow_mut().get_or_insert_with(|| to.clone());
            }
            Signal::First => {}
            Signal::Second => sender.reports_to_launcher = true,
        }
    }

    /// An io worker is known by its company, from backends outwards. Returns whether any process
    /// has newly been found in that company.
    fn find_io_workers(&self) -> bool {
        let mut is_news = false;
        for [from, to] in self.pairs.iter().flat_map(FxHashMap::values) {
            let other = match (from.job(), to.job()) {
                (Job::Client | Job::IoWorker, _) => to,
                (_, Job::Client) => from,
                _ => continue,
            };
            if !std::mem::replace(&mut other.habits.borrow_mut().meets_readers, true) {
                other.review();
                is_news = true;
            }
        }
        is_news
    }

    /// Whether io workers have lately dealt with a process whose statements are not known. It also
    /// begins a new period.
    pub fn review(&mut self) -> bool {
        while self.find_io_workers() {}
        let is_stranger = |it: &Member| {
            let is_unfollowed = matches!(it.job(), Job::Unknown | Job::Background);
            !it.is_traced.get() || is_unfollowed && it.habits.borrow().may_request_reads()
        };
        let mut pairs = self.pairs.iter().flat_map(FxHashMap::values);
        let found = pairs.any(|[from, to]| {
            from.job() == Job::IoWorker && is_stranger(to)
                || to.job() == Job::IoWorker && is_stranger(from)
        });
        self.pairs.swap(0, 1);
        self.pairs[0].clear();
        found
    }
}

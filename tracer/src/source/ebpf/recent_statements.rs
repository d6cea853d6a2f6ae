//! The statements of a trace that may go on for months, and which of them are in the catalog.
//!
//! The probes send a key's text once, so the text is kept here even while the catalog has no room
//! for it. A full catalog is emptied, and the heaviest statements are defined again. A text is
//! forgotten only after its key has been withdrawn from the probes.

use std::{cell::Cell, cmp::Reverse, collections::HashMap, rc::Rc};

use pgstrace_ebpf::abi::owner::OwnerKey;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    model::{
        recent_time::{MARGIN, RecentTime},
        record::{NonQuery, Owner, Record, Statement},
    },
    source::catalog::Catalog,
    units::SECOND_NS,
};

/// How long light queries may have to wait for room. Emptying the catalog takes time.
const WAIT_FOR_ROOM_NS: u64 = 10 * SECOND_NS;
/// A query with this rate does not wait. One execution of 100 ms reaches it.
const HEAVY_RATE: f64 = 0.003;
/// The catalog is emptied at least this often, which drops idle queries and the files of old tables.
const LONGEST_IDLE_NS: u64 = 600 * SECOND_NS;

const KEYS_PER_QUERY: usize = 4;
const TEXT_BYTES_PER_KEY: usize = 512;
/// The probes cache a key for about a second, and its cells arrive up to a second later.
const WITHDRAWAL_NS: u64 = 3 * SECOND_NS;

const OVERFLOW: Owner = Owner::NonQuery(NonQuery::Overflow);

const SOME_CALLS_OVERFLOWED: &str = "Idle and light queries were retired to make room for others. A \
    light query may have had some of its calls summed under \"overflow\" (raise --max-queries).";

struct Entry {
    statement: Rc<Statement>,
    time: Cell<RecentTime>,
    /// What the catalog answered, if it has been asked since it was last emptied.
    owner: Cell<Option<Owner>>,
}

impl Entry {
    fn owner(&self, catalog: &mut Catalog) -> Owner {
        let define = || catalog.define_statement((*self.statement).clone());
        let owner = self.owner.get().unwrap_or_else(define);
        self.owner.set(Some(owner));
        owner
    }

    /// Returns whether it is the first addition at this time.
    fn add_time(&self, time_ns: u64, now_ns: u64) -> bool {
        let mut time = self.time.get();
        let is_first = time.idle_ns(now_ns) != Some(0);
        time.add(time_ns, now_ns);
        self.time.set(time);
        is_first
    }

    fn rate(&self, now_ns: u64) -> f64 {
        self.time.get().rate(now_ns)
    }
}

struct Key {
    entry: Rc<Entry>,
    used_ns: u64,
    is_withdrawn: bool,
}

#[derive(Default)]
pub struct RecentStatements {
    most_queries: usize,
    keys: FxHashMap<OwnerKey, Key>,
    /// Many keys can stand for one statement.
    entries: HashMap<Rc<Statement>, Rc<Entry>>,
    text_bytes: usize,
    /// Those that ran in the latest interval.
    active: Vec<Rc<Entry>>,
    now_ns: u64,
    renumbered_ns: Option<u64>,
    /// The rate of the last statement that was kept when the catalog was last emptied.
    lightest_kept: f64,
    /// Since then, some statement has been given `overflow` as its owner.
    has_overflowed: bool,
    /// `None` if no withdrawn key waits to be forgotten.
    withdrawn_ns: Option<u64>,
}

impl RecentStatements {
    pub fn new(most_queries: usize) -> Self {
        Self {
            most_queries,
            ..Self::default()
        }
    }

    /// The most keys, and the most bytes of text. Past either, the least recently used keys are
    /// withdrawn until half is left. The probes remember 32,768 keys, so more would be of no use.
    fn limits(&self) -> (usize, usize) {
        let keys = (self.most_queries * KEYS_PER_QUERY).clamp(1024, 65_536);
        (keys, keys * TEXT_BYTES_PER_KEY)
    }

    pub fn learn(&mut self, key: OwnerKey, statement: Statement) {
        let entry = (self.entries.entry(Rc::new(statement))).or_insert_with_key(|statement| {
            self.text_bytes += statement.text.len();
            Rc::new(Entry {
                statement: statement.clone(),
                time: Cell::default(),
                owner: Cell::default(),
            })
        });
        let known = Key {
            entry: entry.clone(),
            used_ns: self.now_ns,
            is_withdrawn: false,
        };
        self.keys.insert(key, known);
    }

    fn use_key(&mut self, key: OwnerKey) -> Option<Rc<Entry>> {
        let known = self.keys.get_mut(&key)?;
        (known.used_ns, known.is_withdrawn) = (self.now_ns, false);
        Some(known.entry.clone())
    }

    pub fn statement(&mut self, key: OwnerKey) -> Option<Statement> {
        Some((*self.use_key(key)?.statement).clone())
    }

    /// Defines the key's statement if need be. `None` if it is not a known statement's key.
    pub fn owner(&mut self, key: OwnerKey, catalog: &mut Catalog) -> Option<Owner> {
        let owner = self.use_key(key)?.owner(catalog);
        self.has_overflowed |= owner == OVERFLOW;
        Some(owner)
    }

    /// Takes the time that each key has used in an interval, and defines the new statements,
    /// heaviest first. Returns whether it is time for `renumber`.
    pub fn weigh(
        &mut self,
        times_ns: impl Iterator<Item = (OwnerKey, u64)>,
        now_ns: u64,
        catalog: &mut Catalog,
    ) -> bool {
        self.now_ns = now_ns;
        self.active.clear();
        for (key, time_ns) in times_ns {
            let entry = self.use_key(key);
            self.active
                .extend(entry.filter(|entry| entry.add_time(time_ns, now_ns)));
        }
        let refused = self.define_active(catalog);
        let longest_ns = match refused {
            Some(rate) if rate > HEAVY_RATE.max(MARGIN * self.lightest_kept) => 0,
            _ if refused.is_some() || self.has_overflowed => WAIT_FOR_ROOM_NS,
            _ => LONGEST_IDLE_NS,
        };
        now_ns - *self.renumbered_ns.get_or_insert(now_ns) >= longest_ns && catalog.can_renumber()
    }

    /// Returns the highest rate among those that found no room.
    fn define_active(&self, catalog: &mut Catalog) -> Option<f64> {
        let waiting = (self.active.iter())
            .filter(|entry| entry.owner.get().is_none_or(|owner| owner == OVERFLOW));
        let waiting = heaviest_first(waiting, self.now_ns).into_iter();
        let refused = waiting.filter(|(_, entry)| entry.owner(catalog) == OVERFLOW);
        refused.map(|(rate, _)| rate).reduce(f64::max)
    }

    /// Empties the catalog, and gives half of its room to the heaviest statements. `running` has the
    /// statements that are under way, each with its time that `weigh` has not been given.
    pub fn renumber(
        &mut self,
        running: impl Iterator<Item = (OwnerKey, u64)>,
        catalog: &mut Catalog,
    ) {
        let now_ns = self.now_ns;
        for (key, time_ns) in running {
            if let Some(entry) = self.use_key(key) {
                entry.add_time(time_ns.min(WAIT_FOR_ROOM_NS), now_ns);
            }
        }
        if std::mem::take(&mut self.has_overflowed) {
            catalog.push(Record::note(SOME_CALLS_OVERFLOWED.into()));
        }
        catalog.renumber();
        self.entries
            .values()
            .for_each(|entry| entry.owner.set(None));
        let recent = self.entries.values().filter(|entry| {
            (entry.time.get().idle_ns(now_ns)).is_some_and(|idle_ns| idle_ns < LONGEST_IDLE_NS)
        });
        let kept = heaviest_first(recent, now_ns).into_iter();
        for (rate, entry) in kept.take(self.most_queries.div_ceil(2)) {
            entry.owner(catalog);
            self.lightest_kept = rate;
        }
        self.define_active(catalog);
        self.renumbered_ns = Some(now_ns);
    }

    /// `Some` if there is work to do: withdraw these keys from the probes, and then call
    /// `forget_withdrawn`.
    pub fn keys_to_withdraw(&mut self) -> Option<FxHashSet<OwnerKey>> {
        if self.withdrawn_ns.is_some() {
            return self.is_withdrawal_over().then(FxHashSet::default);
        }
        let (most_keys, most_bytes) = self.limits();
        if self.keys.len().max(self.entries.len()) <= most_keys && self.text_bytes <= most_bytes {
            return None;
        }
        self.withdrawn_ns = Some(self.now_ns);
        let mut newest_first = Vec::from_iter(&mut self.keys);
        newest_first.sort_unstable_by_key(|(_, known)| Reverse(known.used_ns));
        let (mut texts, mut bytes) = (FxHashSet::default(), 0);
        let mut withdrawn = FxHashSet::default();
        for (place, (&key, known)) in newest_first.into_iter().enumerate() {
            if texts.insert(Rc::as_ptr(&known.entry)) {
                bytes += known.entry.statement.text.len();
            }
            known.is_withdrawn = place >= most_keys / 2 || bytes > most_bytes / 2;
            withdrawn.extend(known.is_withdrawn.then_some(key));
        }
        Some(withdrawn)
    }

    fn is_withdrawal_over(&self) -> bool {
        (self.withdrawn_ns).is_some_and(|began_ns| self.now_ns - began_ns >= WITHDRAWAL_NS)
    }

    /// Keeps the keys that tasks still hold, and those that were used after their withdrawal.
    pub fn forget_withdrawn(&mut self, held: impl Iterator<Item = OwnerKey>) {
        held.for_each(|key| drop(self.use_key(key)));
        if self.is_withdrawal_over() {
            self.withdrawn_ns = None;
            self.keys.retain(|_, known| !known.is_withdrawn);
            self.entries.retain(|_, entry| Rc::strong_count(entry) > 1);
            self.text_bytes = self
                .entries
                .keys()
                .map(|statement| statement.text.len())
                .sum();
        }
    }
}

/// Each with its rate.
fn heaviest_first<'a>(
    entries: impl Iterator<Item = &'a Rc<Entry>>,
    now_ns: u64,
) -> Vec<(f64, &'a Rc<Entry>)> {
    let mut rated = Vec::from_iter(entries.map(|entry| (entry.rate(now_ns), entry)));
    rated.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
    rated
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    struct Trace {
        recent: RecentStatements,
        catalog: Catalog,
        /// The keys that the probes would not announce again.
        announced: FxHashSet<OwnerKey>,
        held: Vec<OwnerKey>,
        text_bytes: usize,
        renumberings: u64,
    }

    impl Trace {
        fn new(most_queries: usize) -> Self {
            Self {
                recent: RecentStatements::new(most_queries),
                catalog: Catalog::for_queries(most_queries),
                announced: FxHashSet::default(),
                held: Vec::new(),
                text_bytes: 1,
                renumberings: 0,
            }
        }

        /// In one second, each of these queries runs for a time. Returns those that overflowed.
        fn second(&mut self, runs: impl IntoIterator<Item = (u64, u64)>) -> Vec<u64> {
            let runs = Vec::from_iter(runs);
            let text_of = |query: u64| query.to_string() + &" ".repeat(self.text_bytes);
            for &(query, _) in &runs {
                if self.announced.insert(OwnerKey(query)) {
                    let statement = Statement {
                        text: text_of(query),
                        ..Statement::default()
                    };
                    self.recent.learn(OwnerKey(query), statement);
                }
            }
            let times_ns = runs.iter().map(|&(query, ns)| (OwnerKey(query), ns));
            let now_ns = self.recent.now_ns + SECOND_NS;
            if self.recent.weigh(times_ns, now_ns, &mut self.catalog) {
                let running = self.held.iter().map(|&key| (key, SECOND_NS));
                self.recent.renumber(running, &mut self.catalog);
                self.renumberings += 1;
            }
            if let Some(keys) = self.recent.keys_to_withdraw() {
                self.announced.retain(|key| !keys.contains(key));
                self.recent.forget_withdrawn(self.held.iter().copied());
            }
            let queries = runs.iter().map(|&(query, _)| query);
            let overflowed = queries.filter(|&query| {
                let owner = self.recent.owner(OwnerKey(query), &mut self.catalog);
                if let Some(Owner::Statement(id)) = owner {
                    assert_eq!(self.catalog.statement(id).text, text_of(query));
                }
                owner.expect("the key is known") == OVERFLOW
            });
            let overflowed = overflowed.collect();
            self.catalog.take_records();
            overflowed
        }
    }

    /// Light queries that never run again.
    fn one_offs(second: u64, count: u64) -> impl Iterator<Item = (u64, u64)> {
        (0..count).map(move |index| (1000 + second * count + index, MS / 100))
    }

    #[test]
    fn a_heavy_query_finds_room_at_once_and_a_steady_one_keeps_its_place() {
        let mut trace = Trace::new(7);
        for second in 0..95 {
            let heavy = (second == 53).then_some((2, 200 * MS));
            let overflowed = trace.second(one_offs(second, 31).chain([(1, MS)]).chain(heavy));
            assert!(overflowed.len() >= 31 - 6 && overflowed.iter().all(|&query| query >= 1000));
        }
        assert_eq!(trace.renumberings, 10);
    }

    #[test]
    fn a_query_that_was_refused_gets_the_place_of_an_idle_one() {
        let mut trace = Trace::new(3);
        assert_eq!(trace.second([(1, MS), (2, MS), (3, MS), (4, 1)]), [4]);
        let refusals = (0..60).take_while(|_| trace.second([(4, 1)]) == [4]);
        assert_eq!(refusals.count(), 9);
    }

    #[test]
    fn a_slow_turnover_never_overflows() {
        let mut trace = Trace::new(101);
        assert!((0..2000).all(|second| trace.second(one_offs(second, 3)).is_empty()));
    }

    #[test]
    fn endless_statements_take_bounded_memory_and_no_key_in_use_is_lost() {
        for (count, text_bytes) in [(47, 1), (5, 4000)] {
            let mut trace = Trace::new(7);
            (trace.text_bytes, trace.held) = (text_bytes, vec![OwnerKey(1)]);
            trace.second([(1, MS), (2, MS)]);
            for second in 0..70 {
                trace.second(one_offs(second, count));
                let recent = &trace.recent;
                let (most_keys, most_bytes) = recent.limits();
                assert!(recent.keys.len().max(recent.entries.len()) < most_keys * 5 / 4);
                assert!(recent.text_bytes < most_bytes * 5 / 4);
            }
            let stuck = trace.recent.owner(OwnerKey(1), &mut trace.catalog);
            assert!(matches!(stuck, Some(Owner::Statement(_))));
            assert!(trace.recent.statement(OwnerKey(2)).is_none());
            assert_eq!(trace.second([(2, SECOND_NS * 60)]), [0; 0]);
        }
    }
}

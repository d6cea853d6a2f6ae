//! Gives a bounded number of queries sums of their own: those that have lately taken most time.

use std::collections::{BTreeMap, HashMap};

use lru::LruCache;

use crate::model::{
    calls::merge,
    measure::Measures,
    recent_time::{MARGIN, RecentTime},
    record::Statement,
};

/// How many of the queries that have left the list keep their sums, in case they come back.
const MOST_DEPARTED: usize = 10_000;

/// The same on every machine that runs the query.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct QueryKey {
    /// Its id, or else `text-` and a hash of its normalised text.
    pub query: String,
    pub database: String,
}

impl QueryKey {
    fn of(statement: &Statement) -> Self {
        let by_text = || format!("text-{:016x}", statement.text_key());
        let by_oid =
            || (statement.database_oid).map_or(String::new(), |oid| format!("oid {}", oid.0));
        Self {
            query: (statement.query_id).map_or_else(by_text, |id| id.0.to_string()),
            database: statement.database.clone().unwrap_or_else(by_oid),
        }
    }
}

/// Never used for a second query.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueryNumber(u64);

/// What was counted while a query was listed.
#[derive(Default)]
pub struct QuerySums {
    pub calls: u64,
    pub round_trips: u64,
    /// Only its budget, round trips and reads.
    pub measures: Measures,
}

impl QuerySums {
    fn add(&mut self, more: Self) {
        self.calls += more.calls;
        self.round_trips += more.round_trips;
        merge(&mut self.measures.0, more.measures.0);
    }
}

/// The sums of a query that is in the list.
struct Listing {
    /// What scrapes have shown. `None` if none has shown the query.
    published: Option<QuerySums>,
    /// What was counted since the last scrape. If the query leaves the list first, this goes to the
    /// sum of the others, or no scrape would ever show it.
    unpublished: QuerySums,
}

pub struct ListedQuery {
    pub key: QueryKey,
    pub text: String,
    /// Its round trips cannot be seen.
    pub untracked: bool,
    listing: Option<Box<Listing>>,
    time: RecentTime,
    /// How many statements refer to it. Without one, it is dropped as soon as it is not listed.
    statements: usize,
}

pub struct TopQueries {
    most: usize,
    all: BTreeMap<QueryNumber, ListedQuery>,
    numbers: HashMap<QueryKey, QueryNumber>,
    latest: QueryNumber,
    /// The published sums of queries that have left the list, so that their counters do not fall.
    departed: LruCache<QueryKey, QuerySums>,
    /// Of all the queries that are not listed.
    pub others: QuerySums,
    now_ns: u64,
}

impl TopQueries {
    pub fn new(most: usize) -> Self {
        Self {
            most,
            all: BTreeMap::new(),
            numbers: HashMap::new(),
            latest: QueryNumber::default(),
            departed: LruCache::unbounded(),
            others: QuerySums::default(),
            now_ns: 0,
        }
    }

    /// Brings the sums of `listed` up to date. Call it for each scrape, and at no other time.
    pub fn publish(&mut self) {
        for listing in (self.all.values_mut()).filter_map(|query| query.listing.as_deref_mut()) {
            let more = std::mem::take(&mut listing.unpublished);
            listing.published.get_or_insert_default().add(more);
        }
    }

    pub fn listed(&self) -> impl Iterator<Item = (&ListedQuery, &QuerySums)> {
        (self.all.values())
            .filter_map(|query| Some((query, query.listing.as_ref()?.published.as_ref()?)))
    }

    /// The statement's query. Call `release` when the statement is gone.
    pub fn number(&mut self, statement: Statement) -> QueryNumber {
        let key = QueryKey::of(&statement);
        let number = *self.numbers.entry(key.clone()).or_insert_with(|| {
            self.latest.0 += 1;
            self.latest
        });
        let query = self.all.entry(number).or_insert(ListedQuery {
            key,
            text: statement.text,
            untracked: false,
            listing: None,
            time: RecentTime::default(),
            statements: 0,
        });
        query.untracked |= statement.untracked;
        query.statements += 1;
        number
    }

    pub fn release(&mut self, number: QueryNumber) {
        if let Some(query) = self.all.get_mut(&number) {
            query.statements -= 1;
        }
    }

    /// Adds the wall time that each query has used in the last `passed_ns`, and then chooses which
    /// are listed.
    pub fn choose(&mut self, times_ns: impl Iterator<Item = (QueryNumber, u64)>, passed_ns: u64) {
        self.now_ns += passed_ns;
        for (number, time_ns) in times_ns {
            if let Some(query) = self.all.get_mut(&number) {
                query.time.add(time_ns, self.now_ns);
            }
        }
        let scored = self.all.values_mut().filter_map(|query| {
            let rates = [RecentTime::latest_rate, RecentTime::rate];
            let rates = rates.map(|rate| rate(&query.time, self.now_ns));
            match query.listing {
                Some(_) => Some((rates.map(|rate| rate * MARGIN), query)),
                None => (rates[1] > 0.0).then_some((rates, query)),
            }
        });
        let mut candidates = Vec::from_iter(scored);
        if candidates.len() > self.most {
            // Half of the places go by the last minute alone, so that queries that were heavy a
            // few minutes ago cannot keep out one that is heavy now.
            let half = self.most.div_ceil(2);
            candidates.select_nth_unstable_by(half, |a, b| b.0[0].total_cmp(&a.0[0]));
            candidates[half..]
                .select_nth_unstable_by(self.most - half, |a, b| b.0[1].total_cmp(&a.0[1]));
        }
        for (place, (_, query)) in candidates.into_iter().enumerate() {
            if place < self.most {
                query.listing.get_or_insert_with(|| {
                    Box::new(Listing {
                        published: self.departed.pop(&query.key),
                        unpublished: QuerySums::default(),
                    })
                });
            } else if let Some(listing) = query.listing.take() {
                self.others.add(listing.unpublished);
                if let Some(sums) = listing.published {
                    self.departed.put(query.key.clone(), sums);
                }
            }
        }
        self.forget();
    }

    fn forget(&mut self) {
        while self.departed.len() > MOST_DEPARTED {
            self.departed.pop_lru();
        }
        self.all.retain(|_, query| {
            let is_needed = query.statements > 0 || query.listing.is_some();
            if !is_needed {
                self.numbers.remove(&query.key);
            }
            is_needed
        });
    }

    /// Where a query's counts go now. `None` is for one that is not known.
    pub fn sums(&mut self, query: Option<QueryNumber>) -> &mut QuerySums {
        let listing = query.and_then(|number| self.all.get_mut(&number)?.listing.as_deref_mut());
        listing.map_or(&mut self.others, |listing| &mut listing.unpublished)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    fn number(top: &mut TopQueries, text: &str) -> QueryNumber {
        top.number(Statement {
            text: text.into(),
            ..Statement::default()
        })
    }

    /// After a pause, the query makes one call.
    fn run(top: &mut TopQueries, query: QueryNumber, time_ns: u64, pause_s: u64) {
        top.choose([(query, time_ns)].into_iter(), pause_s * SECOND);
        top.sums(Some(query)).calls += 1;
    }

    /// The calls of each listed query, and of the others.
    fn scrape(top: &mut TopQueries) -> String {
        top.publish();
        let listed = (top.listed()).map(|(query, sums)| format!("{} {}, ", query.text, sums.calls));
        format!("{}other {}", String::from_iter(listed), top.others.calls)
    }

    #[test]
    fn a_heavier_query_takes_a_place_and_one_that_returns_goes_on_counting() {
        let mut top = TopQueries::new(1);
        let [first, second] = ["first", "second"].map(|text| number(&mut top, text));
        run(&mut top, first, 100, 0);
        assert_eq!(scrape(&mut top), "first 1, other 0");
        run(&mut top, second, 150, 0);
        assert_eq!(scrape(&mut top), "first 1, other 1");
        top.release(first);
        run(&mut top, second, 150, 0);
        assert_eq!(scrape(&mut top), "second 1, other 1");
        assert_eq!(top.all.len(), 1);
        let first = number(&mut top, "first");
        run(&mut top, first, 100, 3600);
        assert_eq!(scrape(&mut top), "first 2, other 1");
    }

    #[test]
    fn what_no_scrape_showed_of_a_query_that_leaves_goes_to_the_others() {
        let mut top = TopQueries::new(1);
        let [first, second] = ["first", "second"].map(|text| number(&mut top, text));
        run(&mut top, first, 1, 1);
        assert_eq!(scrape(&mut top), "first 1, other 0");
        (0..7).for_each(|_| run(&mut top, first, 1, 1));
        run(&mut top, second, 100, 1);
        assert_eq!(scrape(&mut top), "second 1, other 7");
        run(&mut top, first, 1000, 1);
        assert_eq!(scrape(&mut top), "first 2, other 7");
    }

    #[test]
    fn three_times_the_last_entrys_time_is_listed_within_a_minute() {
        let mut top = TopQueries::new(1);
        let [old, new] = ["old", "new"].map(|text| number(&mut top, text));
        (0..7200).for_each(|_| top.choose([(old, 100)].into_iter(), SECOND));
        (0..60).for_each(|_| top.choose([(old, 100), (new, 300)].into_iter(), SECOND));
        assert_eq!(scrape(&mut top), "new 0, other 0");
    }

    #[test]
    fn the_heaviest_query_now_is_listed_within_a_minute_though_heavier_ones_ran_before() {
        let mut top = TopQueries::new(2);
        let [most, old, new] = ["most", "old", "new"].map(|text| number(&mut top, text));
        (0..7200).for_each(|_| top.choose([(most, 900), (old, 200)].into_iter(), SECOND));
        (0..60).for_each(|_| top.choose([(new, 300)].into_iter(), SECOND));
        assert_eq!(scrape(&mut top), "most 0, new 0, other 0");
    }

    #[test]
    fn endless_queries_take_bounded_memory() {
        let mut top = TopQueries::new(3);
        for index in 0..MOST_DEPARTED + 101 {
            let query = number(&mut top, &index.to_string());
            run(&mut top, query, SECOND, 600);
            top.release(query);
            top.publish();
        }
        let sizes = [top.all.len(), top.numbers.len(), top.departed.len()];
        assert_eq!(sizes, [3, 3, MOST_DEPARTED]);
    }
}

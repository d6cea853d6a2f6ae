//! Gives a bounded number of queries sums of their own: those that have lately taken most time.

use std::collections::HashMap;

use pgstrace_ebpf::rules::shape::Shape;

use crate::model::{measure::Measures, record::Statement};

/// In the ranking, time that was used this long ago counts half.
const HALF_LIFE_NS: f64 = 300e9;

/// A query enters the list when it has used this many times as much time as the list's last entry.
/// A margin is needed, since each change of the list gives Prometheus new series.
const MARGIN: f64 = 2.0;

/// The same on every machine that runs the query.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct QueryKey {
    /// Its id, or else `text-` and a hash of its normalised text.
    pub query: String,
    pub database: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct QueryNumber(u32);

/// What was counted while a query was listed.
#[derive(Default)]
pub struct QuerySums {
    pub calls: u64,
    pub round_trips: u64,
    /// Only its budget, round trips and reads.
    pub measures: Measures,
}

pub struct ListedQuery {
    pub key: QueryKey,
    pub text: String,
    /// Its round trips cannot be seen.
    pub untracked: bool,
    /// Kept when the query leaves the list, so that its counters do not fall if it comes back.
    pub sums: Option<Box<QuerySums>>,
    is_listed: bool,
    weight: f64,
}

pub struct TopQueries {
    most: usize,
    all: Vec<ListedQuery>,
    numbers: HashMap<QueryKey, QueryNumber>,
    /// Of all the queries that are not listed.
    pub others: QuerySums,
    weighed_at_ns: u64,
}

impl TopQueries {
    pub fn new(most: usize) -> Self {
        Self {
            most,
            all: Vec::new(),
            numbers: HashMap::new(),
            others: QuerySums::default(),
            weighed_at_ns: 0,
        }
    }

    pub fn listed(&self) -> impl Iterator<Item = (&ListedQuery, &QuerySums)> {
        let listed = self.all.iter().filter(|query| query.is_listed);
        listed.filter_map(|query| Some((query, query.sums.as_deref()?)))
    }

    pub fn number(&mut self, statement: Statement) -> QueryNumber {
        let by_text = || {
            format!(
                "text-{:016x}",
                Shape::VERBATIM.of(statement.text.as_bytes())
            )
        };
        let by_oid = || {
            statement
                .database_oid
                .map_or(String::new(), |oid| format!("oid {}", oid.0))
        };
        let key = QueryKey {
            query: statement
                .query_id
                .map_or_else(by_text, |id| id.0.to_string()),
            database: statement.database.unwrap_or_else(by_oid),
        };
        let number = *self.numbers.entry(key).or_insert_with_key(|key| {
            let (key, text) = (key.clone(), statement.text);
            self.all.push(ListedQuery {
                key,
                text,
                untracked: false,
                sums: None,
                is_listed: false,
                weight: 0.0,
            });
            QueryNumber(self.all.len() as u32 - 1)
        });
        self.all[number.0 as usize].untracked |= statement.untracked;
        number
    }

    /// Drops the queries that have never been listed. Every `QueryNumber` becomes invalid.
    pub fn forget_never_listed(&mut self) {
        self.all.retain(|query| query.sums.is_some());
        let numbered = self.all.iter().zip(0..);
        self.numbers = numbered
            .map(|(query, number)| (query.key.clone(), QueryNumber(number)))
            .collect();
    }

    /// Adds the wall time that each query has just used, and then chooses which are listed.
    pub fn choose(&mut self, times_ns: impl Iterator<Item = (QueryNumber, u64)>, now_ns: u64) {
        let passed_ns = now_ns.saturating_sub(std::mem::replace(&mut self.weighed_at_ns, now_ns));
        let decay = 0.5f64.powf(passed_ns as f64 / HALF_LIFE_NS);
        self.all.iter_mut().for_each(|query| query.weight *= decay);
        for (number, time_ns) in times_ns {
            self.all[number.0 as usize].weight += time_ns as f64;
        }
        let score = |query: &ListedQuery| query.weight * if query.is_listed { MARGIN } else { 1.0 };
        let mut candidates: Vec<_> = self
            .all
            .iter_mut()
            .filter(|query| query.is_listed || query.weight > 0.0)
            .collect();
        if candidates.len() > self.most {
            candidates.select_nth_unstable_by(self.most, |a, b| score(b).total_cmp(&score(a)));
        }
        for (place, candidate) in candidates.into_iter().enumerate() {
            candidate.is_listed = place < self.most;
            if candidate.is_listed {
                candidate.sums.get_or_insert_default();
            }
        }
    }

    /// Where a query's counts go now. `None` is for one that is not known.
    pub fn sums(&mut self, query: Option<QueryNumber>) -> &mut QuerySums {
        let listed = query
            .map(|number| &mut self.all[number.0 as usize])
            .filter(|query| query.is_listed);
        listed
            .and_then(|query| query.sums.as_deref_mut())
            .unwrap_or(&mut self.others)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heavier_query_takes_a_place_and_one_that_returns_goes_on_counting() {
        let mut top = TopQueries::new(1);
        let [first, second] = ["first", "second"].map(|text| {
            top.number(Statement {
                text: text.into(),
                ..Statement::default()
            })
        });
        let mut run = |query, time_ns, minute: u64| {
            top.choose([(query, time_ns)].into_iter(), minute * 60_000_000_000);
            top.sums(Some(query)).calls += 1;
            let listed = Vec::from_iter(
                top.listed()
                    .map(|(query, sums)| (query.text.clone(), sums.calls)),
            );
            (listed, top.others.calls)
        };
        assert_eq!(run(first, 100, 0), (vec![("first".into(), 1)], 0));
        assert_eq!(run(second, 150, 0), (vec![("first".into(), 1)], 1));
        assert_eq!(run(second, 150, 0), (vec![("second".into(), 1)], 1));
        assert_eq!(run(first, 100, 60), (vec![("first".into(), 2)], 1));
    }
}

//! Joins the sums of statements into those of queries, after the last record.

use std::{collections::BTreeMap, rc::Rc};

use anyhow::{Context, Result, ensure};

use super::Fold;
use crate::{
    aggregate::{
        clients::{self, Texts},
        finish, grouping,
        profile::{NamedOwner, Profile, Query, QueryName, WithOwner},
    },
    model::{
        calls::{Rows, merge},
        client::ClientFilter,
        measure::{Measure, Measures},
        quality::Note,
        record::{NonQuery, Owner, Statement, StatementId},
    },
    units::{self, SECOND_NS},
};

const CLIENTS_UNKNOWN: &str = "Some queries were run by clients whose names are unknown, or were too \
    many to keep. They are left out, but may be those of --application or --user.";

impl Fold {
    pub fn finish(self) -> Result<Profile> {
        self.finish_for(&ClientFilter::default())
    }

    /// The statements of clients that `filter` does not keep are summed as one query.
    pub fn finish_for(mut self, filter: &ClientFilter) -> Result<Profile> {
        self.close_stream(None);
        self.keep_slowest();
        let header = self.header.take().context("it has no header")?;
        ensure!(
            header.follows_transactions || !filter.narrows(),
            "the capture is in a format before 7, which holds no applications or users; trace again, \
             or leave out --application and --user"
        );
        let (mut queries, mut query_of) = grouping::group(&self.statements, &self.query_ids);
        let names = query_of.iter().map(|&index| queries[index].name.clone());
        let texts = Texts::new(
            self.statements
                .iter()
                .map(|(statement, _)| statement)
                .zip(names),
        );
        if filter.narrows() {
            self.set_other_clients_apart(filter, &mut queries, &mut query_of);
        }

        let (mut measures, mut transactions) = (Measures::default(), Vec::new());
        let mut add_to_whole = |own: &Measures| {
            let shared = own
                .0
                .iter()
                .filter(|(measure, _)| !matches!(measure, Measure::File(..)));
            shared.for_each(|(measure, calls)| measures.add(measure.clone(), calls));
        };
        for (number, (statement, replies)) in (0..).zip(&self.statements) {
            let (owner, query) = (
                Owner::Statement(StatementId(number)),
                &mut queries[query_of[number as usize]],
            );
            let rows = self.rows.remove(&owner).unwrap_or_default();
            let mut own = self.measures.remove(&owner).unwrap_or_default();
            transactions.extend(texts.take_transactions(Some((&query.name, statement)), &mut own));
            add_to_whole(&own);
            if !rows.0.is_empty() || !own.0.is_empty() || replies.round_trips > 0 {
                query
                    .clients
                    .reserve_exact(usize::from(query.clients.is_empty()));
                query.clients.push(clients::sums(
                    statement.client.clone(),
                    *replies,
                    &rows,
                    &own,
                ));
            }
            merge(&mut query.rows.0, rows.0);
            merge(&mut query.measures.0, own.0);
        }
        let [
            mut unplaced_measures,
            mut outside_commits,
            mut outside_files,
        ] = [(); 3].map(|()| Measures::default());
        let mut non_query = BTreeMap::new();
        for kind in NonQuery::ALL {
            non_query.extend(
                self.rows
                    .remove(&Owner::NonQuery(kind))
                    .map(|rows| (kind, rows)),
            );
            let mut own = self
                .measures
                .remove(&Owner::NonQuery(kind))
                .unwrap_or_default();
            transactions.extend(texts.take_transactions(None, &mut own));
            add_to_whole(&own);
            for (measure, calls) in &own.0 {
                match measure {
                    Measure::Commit(_) => outside_commits.add(measure.clone(), calls),
                    Measure::File(..) => outside_files.add(measure.clone(), calls),
                    _ => {}
                }
            }
            if kind.is_unplaced() {
                unplaced_measures.add_all(&own);
            }
        }
        for trip in self.slowest_trips.values().flatten() {
            trip.join(&mut queries[query_of[trip.statement.0 as usize]].slowest_trips);
        }
        for (statement, row, time_ns) in self.before_range {
            queries[query_of[statement.0 as usize]]
                .before_range_ns
                .push((row, time_ns));
        }
        if self.statistics.len() != self.costs.len() {
            self.statistics.clear();
        }
        let calls_of = |kind| {
            non_query
                .get(&kind)
                .map_or(0, |rows: &Rows| rows.sum().count)
        };
        (self.quality).set_unplaced(
            calls_of(NonQuery::Unattributed),
            calls_of(NonQuery::Overflow),
        );

        // A range has a note of its own.
        if header.recorded_as.is_some() && self.range_offset_ns.is_none() {
            let ends_ns = (self.intervals.iter()).map(|interval| {
                interval
                    .duration_ns
                    .saturating_add_signed(interval.start_ns)
            });
            let known_ns = self.earlier_duration_ns.saturating_add(self.quality.gap_ns);
            if let between_ns @ SECOND_NS.. = ends_ns.max().unwrap_or(0).saturating_sub(known_ns) {
                self.quality.note(&format!(
                    "Nothing was traced during {} between these captures. The figures are those of the rest.",
                    units::duration(between_ns)
                ));
            }
        }

        let named = |owner: Owner| match owner {
            Owner::NonQuery(kind) => NamedOwner::NonQuery(kind),
            Owner::Statement(id) => {
                NamedOwner::Query(queries[query_of[id.0 as usize]].name.clone())
            }
        };
        self.slow_calls.sort_by_key(|call| call.start_ns);
        let slow_calls = with_owners(self.slow_calls, |call| named(call.owner));
        let partial_calls = with_owners(self.partial_calls, |call| named(call.owner));

        self.events.sort_by_key(|(_, _, call)| call.start_ns);
        let events = self.events.into_iter().map(|(owner, row, call)| WithOwner {
            owner: named(owner),
            call: (row, call),
        });
        let events = events.collect();

        let mut profile = Profile {
            header,
            duration_ns: self.earlier_duration_ns,
            quality: self.quality,
            queries,
            non_query,
            processes: self.processes,
            slow_calls,
            partial_calls,
            events,
            measures,
            unplaced_measures,
            outside_commits,
            outside_files,
            transactions,
            intervals: self.intervals,
            names_by_text: texts.into_names(),
            range_offset_ns: self.range_offset_ns,
            untraced_ns: self.untraced_ns,
            relations: self.relations,
            tablespaces: self.tablespaces,
            statistics: self.statistics,
            pg_settings: self.pg_settings,
            lock_waits: self.lock_waits,
            locked_relations: self.locked_relations,
            checkpoints: self.checkpoints,
            uses_io_uring: false,
            cost: (self.costs.into_iter().reduce(|a, b| Some(a?.plus(b?)))).flatten(),
        };
        finish::finish(&mut profile, &self.statements, filter);
        Ok(profile)
    }

    fn set_other_clients_apart(
        &mut self,
        filter: &ClientFilter,
        queries: &mut Vec<Query>,
        query_of: &mut [usize],
    ) {
        let mut others = Query::named(Rc::new(QueryName {
            text: Statement::OTHER_CLIENTS.into(),
            ..QueryName::default()
        }));
        for ((number, (statement, replies)), index) in (0..).zip(&self.statements).zip(query_of) {
            let is_kept = filter.keeps(statement.client.as_deref());
            if is_kept == Some(true) {
                continue;
            }
            if let Some(sum) = &mut queries[*index].replies {
                sum.round_trips = sum.round_trips.saturating_sub(replies.round_trips);
                sum.prepares = sum.prepares.saturating_sub(replies.prepares);
            }
            *index = queries.len();
            others.replies.iter_mut().for_each(|sum| sum.add(*replies));
            if is_kept.is_none()
                && self
                    .rows
                    .contains_key(&Owner::Statement(StatementId(number)))
            {
                let text = CLIENTS_UNKNOWN.into();
                self.quality.add_note(Note {
                    text,
                    incomplete: true,
                });
            }
        }
        queries.push(others);
    }
}

fn with_owners<T>(calls: Vec<T>, owner: impl Fn(&T) -> NamedOwner) -> Vec<WithOwner<T>> {
    let charged = calls.into_iter().map(|call| WithOwner {
        owner: owner(&call),
        call,
    });
    charged.collect()
}

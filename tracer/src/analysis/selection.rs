//! Narrows a summary to a query, a client or a role, and ranks its queries.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashSet},
    rc::Rc,
};

use anyhow::{Result, ensure};

use super::{
    findings::Findings,
    summary::{Summary, groups::GroupBy, transactions::Step},
};
use crate::{
    aggregate::profile::{NamedOwner, QueryName},
    model::{calls::Rows, client::ClientFilter, record::QueryId, role::Role},
    pg::{
        layout::Layout,
        sql::{self, Backslash},
    },
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum SortKey {
    /// Time in syscalls, the backend's plus its workers'
    #[default]
    Time,
    /// Wall time in the backend, computing included
    Wall,
    /// Number of syscalls
    #[value(alias = "count")]
    Calls,
    /// Bytes read from and written to the database's files
    Bytes,
    /// The slowest single call
    Max,
    /// Number of round trips
    #[value(alias = "round_trips")]
    RoundTrips,
}

#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub query: Option<String>,
    pub role: Option<String>,
    /// The profile must have been made with the same filter.
    pub clients: ClientFilter,
    pub by: Option<GroupBy>,
    pub sort: SortKey,
    /// How many queries to show. Each format has a default of its own.
    pub top: Option<usize>,
}

impl Selection {
    /// Refuses a role that no server has, since a typo would otherwise read as a count of zero.
    pub fn check_role(&self, seen: impl FnOnce() -> BTreeSet<Role>) -> Result<()> {
        let Some(typed) = &self.role else {
            return Ok(());
        };
        let (seen, built_in) = (seen(), Layout::all_roles());
        ensure!(
            seen.iter()
                .chain(&built_in)
                .any(|role| self.keeps_role(role)),
            "unknown role {typed:?}; the roles here are: {}",
            list(&seen)
        );
        Ok(())
    }

    pub fn narrows(&self) -> bool {
        self.narrows_queries() || self.role.is_some()
    }

    pub fn narrows_queries(&self) -> bool {
        self.query.is_some() || self.clients.narrows()
    }

    pub(super) fn apply(self, summary: &mut Summary) {
        let names = summary.queries.iter().map(|query| &query.name);
        let names = HashSet::from_iter(names.filter(|name| !name.is_of_other_clients()).cloned());
        let had_queries = names.len();
        let mut note =
            (names.is_empty() && self.clients.narrows()).then(|| self.no_such_client(summary));
        let matching = match &self.query {
            Some(typed) => Some(matching(names, typed)),
            None => self.clients.narrows().then_some(names),
        };
        // Findings rest on all of a query's calls, and on those outside queries.
        let judged = summary.queries.iter().filter(|query| {
            matching
                .as_ref()
                .is_none_or(|names| names.contains(&query.name))
                && (self.role.is_none()
                    || query.rows.0.keys().any(|key| self.keeps_role(&key.role)))
        });
        summary.findings = Findings::of(summary, judged.collect());
        if let Some(typed) = &self.role {
            let seen = list(&summary.totals().0.into_keys().map(|key| key.role).collect());
            self.narrow_to_role(summary);
            let is_empty = summary.totals().0.is_empty();
            note =
                note.or(is_empty.then(|| format!("No call was made by {typed:?}. Seen: {seen}.")));
        }
        if let Some(names) = &matching {
            narrow_to_queries(summary, names);
            if summary.queries.is_empty() && had_queries > 0 {
                note = note.or(Some(format!(
                    "None of the {had_queries} queries matches --query. Leave it out to see them."
                )));
            }
        }
        if self.narrows() && summary.queries.is_empty() {
            summary.findings.found.clear();
        }
        summary.queries.sort_by_cached_key(|query| {
            Reverse((
                query.sort_value(self.sort).unwrap_or(0),
                query.rows.sum().count,
            ))
        });
        summary.notes.extend(note);
        summary.selection = self;
    }

    fn no_such_client(&self, summary: &Summary) -> String {
        const MOST_NAMED: usize = 10;
        let sums = summary.queries.iter().flat_map(|query| &query.clients);
        let seen = BTreeSet::from_iter(sums.filter_map(|sums| {
            let client = sums.client.as_ref()?;
            Some(format!(
                "\"{}\" as \"{}\"",
                client.application.as_ref()?,
                client.user.as_ref()?
            ))
        }));
        let seen = Vec::from_iter(seen.into_iter().take(MOST_NAMED)).join(", ");
        let seen = if seen.is_empty() { "none" } else { &seen };
        format!("No query matches --application and --user, which take whole names. Seen: {seen}.")
    }

    fn keeps_role(&self, role: &Role) -> bool {
        (self.role.as_deref()).is_none_or(|typed| role.is_typed_as(typed))
    }

    fn narrow_to_role(&self, summary: &mut Summary) {
        let narrow = |rows: &mut Rows| {
            rows.0.retain(|key, _| self.keeps_role(&key.role));
            !rows.0.is_empty()
        };
        summary.queries.retain_mut(|query| {
            (query.partial_calls).retain(|call| self.keeps_role(&call.row.role));
            narrow(&mut query.rows)
        });
        summary.non_query.retain(|_, rows| narrow(rows));
        (summary.processes).retain(|entry| self.keeps_role(&entry.process.role));
        (summary.slow_calls).retain(|slow| self.keeps_role(&slow.call.row.role));
        (summary.events).retain(|event| self.keeps_role(&event.call.0.role));
        (summary.partial_calls).retain(|partial| self.keeps_role(&partial.call.row.role));
    }
}

fn matching(all: HashSet<Rc<QueryName>>, typed: &str) -> HashSet<Rc<QueryName>> {
    // A statement pasted with its literals should find its normalised self.
    let normalised = sql::normalise(typed.as_bytes(), Backslash::Ordinary, true);
    let id = typed.trim().parse().ok().map(QueryId);
    let names = || all.iter();
    let id = id.filter(|&id| names().any(|name| name.query_ids.contains(&id)));
    let (typed, normalised) = (typed.to_lowercase(), without_numbers(&normalised));
    let matches = |name: &QueryName| match id {
        Some(id) => name.query_ids.contains(&id),
        None => {
            name.shown_text().to_lowercase().contains(&typed)
                || normalised.contains(char::is_alphabetic)
                    && without_numbers(&name.text).contains(&normalised)
        }
    };
    names().filter(|name| matches(name)).cloned().collect()
}

fn narrow_to_queries(summary: &mut Summary, kept: &HashSet<Rc<QueryName>>) {
    let is_kept =
        |owner: &NamedOwner| matches!(owner, NamedOwner::Query(name) if kept.contains(name));
    summary.queries.retain(|query| kept.contains(&query.name));
    summary.slow_calls.retain(|slow| is_kept(&slow.owner));
    summary
        .partial_calls
        .retain(|partial| is_kept(&partial.owner));
    summary.events.retain(|event| is_kept(&event.owner));
    summary.non_query.clear();
    summary.outside_commits.0.clear();
    summary.outside_files.0.clear();
    if let Ok(all) = &mut summary.transactions {
        let texts: HashSet<_> = kept.iter().map(|name| name.text.as_str()).collect();
        all.retain(|sum| {
            let steps = &sum.shape.statements;
            let is_of_others = sum.shape.queries().any(|name| name.is_of_other_clients());
            !is_of_others
                && steps
                    .iter()
                    .any(|step| *step != Step::Unlisted && texts.contains(step.text()))
        });
    }
    // A process's sums are not kept by query.
    summary.processes.clear();
}

/// Lower case, with `$12` as `$`, since a fragment numbers its parameters differently, and with
/// lists of any length alike.
fn without_numbers(text: &str) -> String {
    let text = text.replace(" /*, ... */", "");
    let mut parts = text.split('$');
    let first = parts.next().into_iter();
    let rest = parts.map(|part| part.trim_start_matches(|c: char| c.is_ascii_digit()));
    first
        .chain(rest)
        .collect::<Vec<_>>()
        .join("$")
        .to_lowercase()
}

fn list(roles: &BTreeSet<Role>) -> String {
    let names: Vec<_> = roles.iter().map(|role| role.0.as_str()).collect();
    if names.is_empty() {
        "no calls".into()
    } else {
        names.join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        analysis::findings::example::*,
        model::measure::{ReadKind, Reader},
    };

    #[test]
    fn bytes_read_through_io_uring_rank_a_query() {
        let by_io_uring = ReadKind {
            reader: Reader::IoUring,
            ..SCATTERED
        };
        let example =
            (Example::new().row(Role::CLIENT_BACKEND, "pread64", moving(BLOCK, timed(1, US))))
                .query("reads more")
                .reads(by_io_uring, 2);
        let selection = Selection {
            sort: SortKey::Bytes,
            ..Selection::default()
        };
        assert_eq!(
            Summary::of(example.0, selection).queries[0].name.text,
            "reads more"
        );
    }
}

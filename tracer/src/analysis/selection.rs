//! Narrows a profile to a query or a role, and ranks its queries.

use std::{cmp::Reverse, collections::BTreeSet};

use anyhow::{Result, ensure};

use crate::{
    aggregate::profile::{NamedOwner, Profile, Query, QueryName},
    model::{
        calls::Rows,
        record::{PartialCall, QueryId},
        role::Role,
        syscall::Syscall,
    },
    pg::{layout::Layout, sql, sql::Backslash},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum SortKey {
    /// Time in syscalls, the backend's plus its workers'
    #[default]
    Time,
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
    pub sort: SortKey,
}

impl Selection {
    /// Refuses a role that no server has, since a typo would otherwise read as a count of zero.
    pub fn check_role(&self, seen: impl FnOnce() -> BTreeSet<Role>) -> Result<()> {
        let Some(typed) = &self.role else {
            return Ok(());
        };
        let (seen, built_in) = (seen(), Layout::all_roles());
        ensure!(
            seen.iter().chain(&built_in).any(|it| self.keeps_role(it)),
            "unknown role {typed:?}; the roles here are: {}",
            list(&seen)
        );
        Ok(())
    }

    pub fn narrows(&self) -> bool {
        self.query.is_some() || self.role.is_some()
    }

    /// Returns a note if nothing is left.
    pub fn apply(&self, profile: &mut Profile) -> Option<String> {
        let had_queries = profile.queries.len();
        let mut note = None;
        if let Some(typed) = &self.role {
            let seen = profile.roles();
            self.narrow_to_role(profile);
            if profile.totals().0.is_empty() {
                note = Some(format!(
                    "No call was made by {typed:?}. Seen: {}.",
                    list(&seen)
                ));
            }
        }
        if let Some(typed) = &self.query {
            narrow_to_query(profile, typed);
            if profile.queries.is_empty() && had_queries > 0 {
                note = note.or(Some(format!(
                    "None of the {had_queries} queries matches --query. Leave it out to see them."
                )));
            }
        }
        let uncounted = profile.partial_calls_by_query();
        let rank = |query: &Query| {
            let uncounted = uncounted.get(&query.name).map_or(&[][..], Vec::as_slice);
            Reverse((self.measure(query, uncounted), query.rows.sum().count))
        };
        profile.queries.sort_by_cached_key(rank);
        note
    }

    fn keeps_role(&self, role: &Role) -> bool {
        (self.role.as_deref()).is_none_or(|typed| role.is_typed_as(typed))
    }

    fn narrow_to_role(&self, profile: &mut Profile) {
        let narrow = |rows: &mut Rows| {
            rows.0.retain(|key, _| self.keeps_role(&key.role));
            !rows.0.is_empty()
        };
        profile.queries.retain_mut(|query| narrow(&mut query.rows));
        profile.non_query.retain(|_, rows| narrow(rows));
        (profile.processes).retain(|it| self.keeps_role(&it.process.role));
        (profile.slow_calls).retain(|it| self.keeps_role(&it.call.row.role));
        (profile.events).retain(|it| self.keeps_role(&it.call.0.role));
        (profile.partial_calls).retain(|it| self.keeps_role(&it.call.row.role));
    }

    /// Calls in flight count towards time, or a query that is stuck would rank last.
    fn measure(&self, query: &Query, uncounted: &[PartialCall]) -> u64 {
        let observed = uncounted.iter().map(|call| call.observed_ns);
        let bytes = |moves: fn(&Syscall) -> bool| query.storage_bytes(moves).unwrap_or(0);
        match self.sort {
            SortKey::Time => observed.fold(query.rows.sum().latency.total_ns, u64::saturating_add),
            SortKey::Calls => query.rows.sum().count,
            SortKey::Bytes => bytes(Syscall::reads).saturating_add(bytes(Syscall::writes)),
            SortKey::Max => observed.fold(query.rows.sum().latency.max_ns, u64::max),
            SortKey::RoundTrips => query.replies.map_or(0, |it| it.round_trips),
        }
    }
}

fn narrow_to_query(profile: &mut Profile, typed: &str) {
    // A statement pasted with its literals should find its normalised self.
    let normalised = sql::normalise(typed.as_bytes(), Backslash::Ordinary, true);
    let id = typed.trim().parse().ok().map(QueryId);
    let id = id.filter(|&id| {
        profile
            .queries
            .iter()
            .any(|it| it.name.query_id == Some(id))
    });
    let (typed, normalised) = (typed.to_lowercase(), without_numbers(&normalised));
    let matches = |name: &QueryName| match id {
        Some(_) => name.query_id == id,
        None => {
            name.shown_text().to_lowercase().contains(&typed)
                || normalised.contains(char::is_alphabetic)
                    && without_numbers(&name.text).contains(&normalised)
        }
    };
    let names = profile.queries.iter().map(|query| &query.name);
    let kept: Vec<_> = names.filter(|name| matches(name)).cloned().collect();

    let is_kept = |owner: &NamedOwner| matches!(owner, NamedOwner::Query(it) if kept.contains(it));
    let mut in_order = kept.iter().peekable();
    (profile.queries).retain(|query| in_order.next_if(|name| **name == query.name).is_some());
    profile.slow_calls.retain(|it| is_kept(&it.owner));
    profile.partial_calls.retain(|it| is_kept(&it.owner));
    profile.events.retain(|it| is_kept(&it.owner));
    profile.non_query.clear();
    // A process's sums are not kept by query.
    profile.processes.clear();
}

/// Lower case, with `$12` as `$`, since a fragment numbers its parameters differently.
fn without_numbers(text: &str) -> String {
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

//! The figures of `serve`'s running totals, under the same rules as a report's.

use std::collections::BTreeMap;

use super::{Summary, budget::Budget, commits::Commits, reads::Reads, wal::Wal};
use crate::{
    aggregate::{
        counters::Counters,
        top_queries::{ListedQuery, QuerySums},
    },
    analysis::{
        coverage::{Coverage, Known, Need},
        findings::Severity,
    },
    model::{ongoing::Ongoing, record::Header, role::Role},
};

pub struct Metrics<'a> {
    pub coverage: Coverage,
    pub commits: Known<Commits>,
    pub wal: Known<Wal>,
    pub queries: Vec<QueryMetrics<'a>>,
    pub applications: Vec<ApplicationMetrics<'a>>,
}

pub struct ApplicationMetrics<'a> {
    pub name: &'a str,
    pub round_trips: Known<u64>,
    pub budget: Known<Budget>,
    pub commits: Known<Commits>,
}

pub struct QueryMetrics<'a> {
    /// `None` for the sum of all the queries that have no series of their own.
    pub query: Option<&'a ListedQuery>,
    pub calls: u64,
    pub round_trips: Known<u64>,
    pub budget: Known<Budget>,
    pub reads: Known<Reads>,
}

impl<'a> Metrics<'a> {
    pub fn of(counters: &'a Counters, header: &Header) -> Self {
        let coverage = Coverage::of_stream(header, &counters.quality);
        let of_query = |query: Option<&'a ListedQuery>, sums: &QuerySums| {
            let is_untracked =
                query.map_or(!coverage.has(Need::EveryRoundTrip), |query| query.untracked);
            let round_trips = match is_untracked {
                true => Err(coverage.why_no_round_trips().into()),
                false => Ok(sums.round_trips),
            };
            QueryMetrics {
                query,
                calls: sums.calls,
                budget: Budget::of(&coverage, &sums.measures, &round_trips),
                reads: Reads::of(&coverage, &sums.measures),
                round_trips,
            }
        };
        let listed = counters
            .queries
            .listed()
            .map(|(query, sums)| of_query(Some(query), sums));
        let all = listed.chain([of_query(None, &counters.queries.others)]);
        let commits = Commits::of(&coverage, &counters.measures, false);
        let applications = counters.applications.sums.iter().map(|(name, sums)| {
            let round_trips = coverage
                .require(&[Need::EveryRoundTrip])
                .map(|()| sums.round_trips);
            ApplicationMetrics {
                name,
                budget: Budget::of(&coverage, &sums.measures, &round_trips),
                commits: Commits::of(&coverage, &sums.measures, false),
                round_trips,
            }
        });
        Self {
            applications: applications.collect(),
            queries: all.filter(|_| coverage.has(Need::Queries)).collect(),
            wal: Wal::of(
                &coverage,
                &counters.measures,
                commits.as_ref().map_or(0, Commits::synced),
            ),
            commits,
            coverage,
        }
    }
}

/// What `serve` shows besides its running totals.
#[derive(Clone, Default, PartialEq)]
pub struct Recent {
    pub findings: Vec<FindingMetric>,
    /// By wait event, which is empty for calls without one.
    pub in_calls: BTreeMap<String, SessionsInCall>,
}

/// Sessions whose call has not returned, and so is in no counter yet.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct SessionsInCall {
    pub count: u64,
    pub oldest_ns: u64,
}

impl SessionsInCall {
    pub fn by_wait_event(all: &[Ongoing]) -> BTreeMap<String, Self> {
        // One entry is always there, so that none in a call differs from not measured.
        let mut found = BTreeMap::from([(String::new(), Self::default())]);
        for Ongoing { call, .. } in all {
            if call.row.role.0 == Role::CLIENT_BACKEND && !call.row.syscall.is_none() {
                let event = call.row.wait_event.as_ref().map_or("", |event| &event.0);
                let sessions = found.entry(event.into()).or_default();
                sessions.count += 1;
                sessions.oldest_ns = sessions.oldest_ns.max(call.observed_ns);
            }
        }
        found
    }
}

/// The findings of one kind and severity, which outlive the summary that they came from.
#[derive(Clone, Copy, PartialEq)]
pub struct FindingMetric {
    pub id: &'static str,
    pub severity: Severity,
    pub stake_ns: u64,
}

impl FindingMetric {
    pub fn all(summary: &Summary) -> Vec<Self> {
        let mut stakes = BTreeMap::<_, u64>::new();
        for finding in &summary.findings.found {
            let sum = stakes
                .entry((finding.id, finding.conclusion.severity))
                .or_default();
            *sum = sum.saturating_add(finding.conclusion.stake_ns);
        }
        Vec::from_iter(stakes.into_iter().map(|((id, severity), stake_ns)| Self {
            id,
            severity,
            stake_ns,
        }))
    }
}

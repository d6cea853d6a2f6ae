//! The queries' work, summed by application, user, client host or database.

use std::{cmp::Reverse, collections::BTreeMap, rc::Rc};

use serde::Serialize;

use super::{QuerySummary, Summary, budget::Parts};
use crate::{
    aggregate::profile::{ClientSums, QueryName},
    analysis::{
        coverage::{Known, Need},
        total,
    },
    model::client::Client,
};

/// What `--by` takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum GroupBy {
    Application,
    User,
    /// The client's host
    Client,
    Database,
    /// Bytes and time for each table and index, in all processes
    Table,
    /// The shape of the transaction
    Transaction,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GroupName {
    Named(String),
    Unknown,
    /// The work of background processes, such as autovacuum.
    NoClient,
}

impl GroupName {
    fn of(client: Option<&Client>, name: fn(&Client) -> &Option<String>) -> Self {
        client.map_or(Self::NoClient, |client| {
            name(client).clone().map_or(Self::Unknown, Self::Named)
        })
    }

    pub fn known(&self) -> Option<&str> {
        match self {
            Self::Named(name) => Some(name),
            _ => None,
        }
    }
}

pub struct Group {
    pub name: GroupName,
    /// Only where applications are told apart by user.
    pub user: Option<GroupName>,
    pub parts_ns: Option<Parts>,
    pub round_trips: Option<u64>,
    pub commits: Option<u64>,
    pub calls: u64,
    pub read_bytes: Option<u64>,
    pub written_bytes: u64,
    /// The one with the most wall time, or without times the most calls.
    pub top_query: Rc<QueryName>,
}

impl Group {
    pub fn wall_ns(&self) -> Option<u64> {
        self.parts_ns.as_ref().map(Parts::total_ns)
    }
}

type Key = (GroupName, Option<GroupName>);
type Member<'a> = (&'a QuerySummary, &'a ClientSums);

pub fn by_application_and_user(summary: &Summary) -> Known<Vec<Group>> {
    summary.coverage.require(&[Need::Clients])?;
    Ok(group(summary, |_, client| {
        let user = GroupName::of(client, |client| &client.user);
        (
            GroupName::of(client, |client| &client.application),
            Some(user),
        )
    }))
}

/// `None` for tables and transactions, which have figures of their own.
pub fn by(summary: &Summary, by: GroupBy) -> Option<Known<Vec<Group>>> {
    let name: fn(&Client) -> &Option<String> = match by {
        GroupBy::Application => |client| &client.application,
        GroupBy::User => |client| &client.user,
        GroupBy::Client => |client| &client.host,
        GroupBy::Database => return Some(by_database(summary)),
        GroupBy::Table | GroupBy::Transaction => return None,
    };
    let groups = || group(summary, |_, client| (GroupName::of(client, name), None));
    Some(
        summary
            .coverage
            .require(&[Need::Clients])
            .map(|()| groups()),
    )
}

fn by_database(summary: &Summary) -> Known<Vec<Group>> {
    summary.coverage.require(&[Need::Queries])?;
    Ok(group(summary, |query, _| {
        let name =
            (query.database.clone()).or(query.database_oid.map(|oid| format!("oid {}", oid.0)));
        (name.map_or(GroupName::Unknown, GroupName::Named), None)
    }))
}

/// The most wall time first.
fn group(summary: &Summary, key_of: impl Fn(&QueryName, Option<&Client>) -> Key) -> Vec<Group> {
    let mut members: BTreeMap<Key, Vec<Member<'_>>> = BTreeMap::new();
    for query in &summary.queries {
        for sums in &query.clients {
            members
                .entry(key_of(&query.name, sums.client.as_deref()))
                .or_default()
                .push((query, sums));
        }
    }
    let mut groups = Vec::from_iter(
        members
            .into_iter()
            .filter_map(|(key, members)| sum(summary, key, &members)),
    );
    groups.sort_by_key(|group| Reverse((group.wall_ns(), group.calls)));
    groups
}

fn sum(summary: &Summary, (name, user): Key, members: &[Member<'_>]) -> Option<Group> {
    let all =
        |is_known: &dyn Fn(&QuerySummary) -> bool| members.iter().all(|(query, _)| is_known(query));
    let sum = |figure: fn(&ClientSums) -> u64| total(members.iter().map(|(_, sums)| figure(sums)));
    let weight = |members: &[Member<'_>]| {
        let parts_ns = members.iter().flat_map(|(_, sums)| &sums.parts_ns);
        (
            total(parts_ns.map(|&(_, time_ns)| time_ns)),
            total(members.iter().map(|(_, sums)| sums.calls)),
        )
    };
    let by_query = members.chunk_by(|one, other| std::ptr::eq(one.0, other.0));
    let parts_ns = Vec::from_iter(
        members
            .iter()
            .flat_map(|(_, sums)| sums.parts_ns.iter().copied()),
    );
    Some(Group {
        top_query: by_query.max_by_key(|members| weight(members))?[0]
            .0
            .name
            .clone(),
        parts_ns: all(&|query| query.budget.is_ok())
            .then(|| Parts::of_list(&summary.coverage, &parts_ns)),
        round_trips: all(&|query| query.replies.is_ok()).then(|| sum(|sums| sums.round_trips)),
        commits: all(&|query| query.commits.is_ok()).then(|| sum(|sums| sums.commits)),
        calls: sum(|sums| sums.calls),
        read_bytes: all(&|query| query.read_bytes(&summary.coverage).is_ok())
            .then(|| sum(|sums| sums.read_bytes)),
        written_bytes: sum(|sums| sums.written_bytes),
        name,
        user,
    })
}

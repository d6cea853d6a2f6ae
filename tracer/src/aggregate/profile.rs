//! A whole trace, summed: what a summary is made from.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    rc::Rc,
    sync::Arc,
};

use crate::model::{
    calls::{Calls, RowKey, Rows},
    client::Client,
    cost::Cost,
    locks::{LockWaits, RelationId},
    measure::{Measures, ReadSettings, RelationPath},
    part::Part,
    quality::Quality,
    record::{
        Checkpoint, Clock, DatabaseOid, Header, NonQuery, PartialCall, Process, QueryId, Replies,
        SingleCall, SlowCall, SlowTrip, Statement,
    },
    role::Role,
    statistics::IoStatistics,
    storage::IntervalTotals,
    syscall::Syscall,
    transaction::Ending,
};

#[derive(Clone, Debug)]
pub struct Profile {
    pub header: Header,
    /// Of no meaning without a clock: see `duration`.
    pub duration_ns: u64,
    pub quality: Quality,
    /// Each call is in one query or one kind.
    pub queries: Vec<Query>,
    pub non_query: BTreeMap<NonQuery, Rows>,
    pub processes: Vec<ProcessCalls>,
    pub slow_calls: Vec<WithOwner<SlowCall>>,
    pub partial_calls: Vec<WithOwner<PartialCall>>,
    /// In the order in which they began. Empty without `--events`.
    pub events: Vec<WithOwner<(Rc<RowKey>, SingleCall)>>,
    /// Of all queries and non_query together, files aside. No selection narrows it.
    pub measures: Measures,
    /// The part of `measures` that belongs to the calls of `unplaced`.
    pub unplaced_measures: Measures,
    /// The commits among them that are no query's.
    pub outside_commits: Measures,
    /// The reads and writes of files that are no query's.
    pub outside_files: Measures,
    pub transactions: Vec<TransactionSums>,
    pub intervals: Vec<IntervalTotals>,
    /// The queries that intervals name, by `text_key`.
    pub names_by_text: BTreeMap<u64, Rc<QueryName>>,
    /// For a range of a capture, how long after the capture's start it begins.
    pub range_offset_ns: Option<u64>,
    /// How much of that range no capture covers, if any.
    pub untraced_ns: Option<u64>,
    /// The names of tables and indexes. These three are empty without `--dsn`.
    pub relations: BTreeMap<RelationPath, String>,
    pub tablespaces: BTreeMap<RelationPath, ReadSettings>,
    /// One for each capture.
    pub statistics: Vec<IoStatistics>,
    /// The last capture's. Empty without `--dsn`.
    pub pg_settings: Vec<(String, String)>,
    pub lock_waits: LockWaits,
    /// Empty without `--dsn`.
    pub locked_relations: BTreeMap<RelationId, String>,
    pub checkpoints: Vec<Checkpoint>,
    /// Whether the server's settings or its calls show that it reads through io_uring.
    pub uses_io_uring: bool,
    /// `None` for a log, and for a capture in format 3 or earlier.
    pub cost: Option<Cost>,
}

impl Profile {
    pub fn duration(&self) -> Option<u64> {
        (self.header.clock != Clock::Absent).then_some(self.duration_ns)
    }

    /// The calls whose query is not known, or was not kept, as if they were one query.
    pub fn unplaced(&self) -> Query {
        let kinds = self.non_query.iter().filter(|(kind, _)| kind.is_unplaced());
        Query {
            rows: Rows::merged(kinds.map(|(_, rows)| rows)),
            measures: self.unplaced_measures.clone(),
            ..Query::named(Rc::default())
        }
    }

    pub fn roles(&self) -> BTreeSet<Role> {
        self.totals().0.into_keys().map(|key| key.role).collect()
    }

    pub fn partial_calls_by_query(&self) -> HashMap<Rc<QueryName>, Vec<PartialCall>> {
        let mut by_query: HashMap<_, Vec<_>> = HashMap::new();
        for WithOwner { owner, call } in &self.partial_calls {
            if let NamedOwner::Query(name) = owner {
                by_query.entry(name.clone()).or_default().push(call.clone());
            }
        }
        by_query
    }

    /// Every traced call, once.
    pub fn totals(&self) -> Rows {
        let of_queries = self.queries.iter().map(|query| &query.rows);
        Rows::merged(of_queries.chain(self.non_query.values()))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct QueryName {
    pub query_id: Option<QueryId>,
    /// The ids that were folded into it, `query_id` first.
    pub query_ids: Vec<QueryId>,
    pub database: Option<String>,
    pub database_oid: Option<DatabaseOid>,
    pub text: String,
    /// See `Statement::text_key`.
    pub text_key: u64,
    pub raw_text: Option<String>,
    pub cut: bool,
}

impl QueryName {
    /// Whether its first word is in a list of words separated by spaces.
    pub fn starts_with(&self, words: &str) -> bool {
        let first = self
            .text
            .split(|c: char| !c.is_ascii_alphabetic())
            .find(|word| !word.is_empty());
        words
            .split(' ')
            .any(|word| first.is_some_and(|first| first.eq_ignore_ascii_case(word)))
    }

    /// Whether it is a procedure or a script, which can commit many times in one round trip.
    pub fn may_commit_often(&self) -> bool {
        self.starts_with("call do") || self.text.trim_end_matches([';', ' ']).contains(';')
    }

    pub fn is_commit(&self) -> bool {
        self.starts_with("commit end") && !self.may_commit_often()
    }

    /// Whether it is the row for time in pipelines, and no statement.
    pub fn is_pipeline_row(&self) -> bool {
        self.text == Statement::PIPELINES
    }

    pub fn is_of_other_clients(&self) -> bool {
        self.text == Statement::OTHER_CLIENTS && self.database_oid.is_none()
    }

    pub fn shown_text(&self) -> &str {
        self.raw_text.as_ref().unwrap_or(&self.text)
    }
}

#[derive(Clone, Debug)]
pub struct Query {
    pub name: Rc<QueryName>,
    /// `None` where they could not be seen.
    pub replies: Option<Replies>,
    pub rows: Rows,
    pub measures: Measures,
    /// Slowest first.
    pub slowest_trips: Vec<SlowTrip>,
    /// A client can have several entries.
    pub clients: Vec<ClientSums>,
    /// In a range, the time in `rows` that long calls spent before the range began.
    pub before_range_ns: Vec<(RowKey, u64)>,
}

/// What one client had a query do.
#[derive(Clone, Debug)]
pub struct ClientSums {
    pub client: Option<Arc<Client>>,
    pub parts_ns: Vec<(Part, u64)>,
    pub round_trips: u64,
    pub calls: u64,
    pub commits: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
}

/// One client's transactions of one shape.
#[derive(Clone, Debug)]
pub struct TransactionSums {
    /// As in `TransactionShape`, with `None` for statements that are not known.
    pub earlier: Option<Vec<Option<Rc<QueryName>>>>,
    pub last: Option<Rc<QueryName>>,
    pub client: Option<Arc<Client>>,
    pub ending: Ending,
    pub began_before_trace: bool,
    /// Its amount is their WAL.
    pub wall: Calls,
    /// `None` if each was one round trip.
    pub round_trips: Option<u64>,
    pub idle_ns: u64,
    pub commit_wait_ns: u64,
}

impl Query {
    pub fn named(name: Rc<QueryName>) -> Self {
        Self {
            name,
            replies: Some(Replies::default()),
            rows: Rows::default(),
            measures: Measures::default(),
            slowest_trips: Vec::new(),
            clients: Vec::new(),
            before_range_ns: Vec::new(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct ProcessCalls {
    pub process: Process,
    pub calls: BTreeMap<Syscall, Calls>,
    /// An io worker's time outside its wait for work.
    pub busy_ns: Option<u64>,
}

impl ProcessCalls {
    pub fn of(process: Process) -> Self {
        Self {
            process,
            calls: BTreeMap::new(),
            busy_ns: None,
        }
    }
}

/// An `Owner`, with statements joined into queries.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum NamedOwner {
    Query(Rc<QueryName>),
    NonQuery(NonQuery),
}

/// A single call, with what its owner stands for.
#[derive(Clone, Debug)]
pub struct WithOwner<T> {
    pub owner: NamedOwner,
    pub call: T,
}

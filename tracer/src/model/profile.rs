//! A whole trace, summed: what every output is made from.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    rc::Rc,
};

use super::{
    calls::{Calls, RowKey, Rows},
    quality::Quality,
    record::{Account, DatabaseOid, Header, PartialCall, Process, QueryId, Replies, SlowCall},
    role::Role,
    syscall::Syscall,
};

#[derive(Clone, Debug)]
pub struct Profile {
    pub header: Header,
    pub duration_ns: u64,
    pub quality: Quality,
    /// Each call is in one query or one account.
    pub queries: Vec<Query>,
    pub accounts: BTreeMap<Account, Rows>,
    pub processes: Vec<ProcessCalls>,
    pub slow_calls: Vec<Charged<SlowCall>>,
    pub partial_calls: Vec<Charged<PartialCall>>,
}

impl Profile {
    /// The wall-clock time of a moment in the trace.
    pub fn unix_ns_at(&self, offset_ns: i64) -> u64 {
        self.header.started_unix_ns.saturating_add_signed(offset_ns)
    }

    pub fn roles(&self) -> BTreeSet<Role> {
        self.totals().0.into_keys().map(|key| key.role).collect()
    }

    pub fn partial_calls_by_query(&self) -> HashMap<Rc<QueryName>, Vec<PartialCall>> {
        let mut by_query: HashMap<_, Vec<_>> = HashMap::new();
        for Charged { subject, call } in &self.partial_calls {
            if let Subject::Query(name) = subject {
                by_query.entry(name.clone()).or_default().push(call.clone());
            }
        }
        by_query
    }

    /// Every traced call, once.
    pub fn totals(&self) -> Rows {
        let of_queries = self.queries.iter().map(|query| &query.rows);
        Rows::merged(of_queries.chain(self.accounts.values()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct QueryName {
    pub query_id: Option<QueryId>,
    pub database: Option<String>,
    pub database_oid: DatabaseOid,
    pub text: String,
    pub raw_text: Option<String>,
    pub cut: bool,
}

impl QueryName {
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
}

impl Query {
    /// The calls of the process that ran it.
    pub fn own_calls(&self) -> Calls {
        self.rows.sum_where(|key| !key.role.is_helper())
    }

    /// The calls made on its behalf. They overlap its own in time.
    pub fn helper_calls(&self) -> Calls {
        self.rows.sum_where(|key| key.role.is_helper())
    }

    /// Bytes moved to or from the database's files by the syscalls that `moves` picks.
    pub fn storage_bytes(&self, moves: fn(&Syscall) -> bool) -> Option<u64> {
        let on_storage = |key: &RowKey| key.file_class.is_some_and(|class| class.is_storage());
        let wanted = |key: &RowKey| moves(&key.syscall) && on_storage(key);
        self.rows.sum_where(wanted).bytes
    }
}

#[derive(Clone, Debug)]
pub struct ProcessCalls {
    pub process: Process,
    pub calls: BTreeMap<Syscall, Calls>,
}

/// An `Owner`, with statements joined into queries.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Query(Rc<QueryName>),
    Account(Account),
}

/// A single call, with what its owner stands for.
#[derive(Clone, Debug)]
pub struct Charged<T> {
    pub subject: Subject,
    pub call: T,
}

//! Folds a record stream, or several, into a `Profile`.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};

use super::{
    calls::{Calls, Rows},
    grouping,
    profile::{Charged, ProcessCalls, Profile, Query, Subject},
    quality::{Note, Quality, Shortfall},
    record::{
        Account, DatabaseOid, Header, Interval, Owner, PartialCall, ProcessId, Record, Replies,
        Series, SlowCall, Statement, StatementId,
    },
};

/// Beyond this many slow calls, only the slowest are kept.
const MOST_SLOW_CALLS: usize = 10_000;

#[derive(Default)]
pub struct Fold {
    header: Option<Header>,
    stream: Option<Stream>,
    earlier_duration_ns: u64,
    quality: Quality,
    calls: u64,
    statements: Vec<(Statement, Replies)>,
    rows: HashMap<Owner, Rows>,
    processes: Vec<ProcessCalls>,
    slow_calls: Vec<SlowCall>,
    partial_calls: Vec<PartialCall>,
}

/// What only holds within one stream, since each numbers its definitions from 0.
#[derive(Default)]
struct Stream {
    first_statement: usize,
    /// How much later than the first stream it began.
    delay_ns: i64,
    series: Vec<(Series, Calls)>,
    processes: HashMap<ProcessId, usize>,
    duration_ns: u64,
    ended: bool,
}

/// A running count, for a status line.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub calls: u64,
    pub statements: usize,
    pub lost_events: u64,
}

impl Fold {
    /// Fails if the record refers to something that its stream has not defined.
    pub fn push(&mut self, record: Record) -> Result<()> {
        if let Record::Header(header) = record {
            return self.begin(header);
        }
        let stream = self.stream.as_mut().context("it has no header")?;
        let known = self.statements.len();
        match record {
            Record::Header(_) => {}
            Record::Statement(statement) => self.statements.push((statement, Replies::default())),
            Record::Process(id, process) => match stream.processes.get(&id) {
                Some(&index) => self.processes[index].process = process,
                None => {
                    stream.processes.insert(id, self.processes.len());
                    let calls = BTreeMap::new();
                    self.processes.push(ProcessCalls { process, calls });
                }
            },
            Record::Series(mut series) => {
                match &mut series {
                    Series::Row(owner, _) => stream.renumber(owner, known)?,
                    Series::Process(id, _) => {
                        ensure!(stream.processes.contains_key(id), "a process is undefined");
                    }
                }
                stream.series.push((series, Calls::default()));
            }
            Record::Interval(interval) => self.add(&interval)?,
            Record::Slow(mut call) => {
                stream.renumber(&mut call.owner, known)?;
                call.start_ns = call.start_ns.saturating_add(stream.delay_ns);
                self.slow_calls.push(call);
                if self.slow_calls.len() >= 2 * MOST_SLOW_CALLS {
                    self.keep_slowest();
                }
            }
            Record::Partial(mut call) => {
                stream.renumber(&mut call.owner, known)?;
                self.partial_calls.push(call);
            }
            Record::Note(note) => self.quality.notes.push(note),
            Record::End => stream.ended = true,
        }
        Ok(())
    }

    pub fn progress(&self) -> Progress {
        Progress {
            calls: self.calls,
            statements: self.statements.len(),
            lost_events: self.quality.lost_events(),
        }
    }

    fn begin(&mut self, header: Header) -> Result<()> {
        self.close_stream();
        let first = self.header.get_or_insert_with(|| header.clone());
        if first.scope.syscalls != header.scope.syscalls {
            bail!("it traced other syscalls (-e) than the first capture, so sums would mislead");
        }
        let (ours, theirs) = (&first.server, &header.server);
        let same_server = ours.version == theirs.version && ours.settings == theirs.settings;
        if !same_server {
            self.quality
                .note("The captures differ in version or settings. The first's are shown.");
        }
        if first.scope != header.scope {
            self.quality
                .note("The captures were made with different -p, --slow or --raw-text.");
            first.scope.widen(&header.scope);
        }
        let delay_ns = header.started_unix_ns.wrapping_sub(first.started_unix_ns);
        self.stream = Some(Stream {
            first_statement: self.statements.len(),
            delay_ns: delay_ns.cast_signed(),
            ..Stream::default()
        });
        Ok(())
    }

    fn add(&mut self, interval: &Interval) -> Result<()> {
        let stream = self.stream.as_mut().context("it has no header")?;
        stream.duration_ns = interval.end_ns;
        for (id, calls) in &interval.calls {
            let found = stream.series.get_mut(id.0 as usize);
            let (series, sum) = found.context("a series is undefined")?;
            sum.add(calls);
            if matches!(series, Series::Row(..)) {
                self.calls = self.calls.saturating_add(calls.count);
            }
        }
        for &(id, replies) in &interval.replies {
            let index = stream.first_statement + id.0 as usize;
            let found = self.statements.get_mut(index);
            found.context("a statement is undefined")?.1.add(replies);
        }
        for &(shortfall, count) in &interval.shortfalls {
            self.quality.count(shortfall, count);
        }
        Ok(())
    }

    fn keep_slowest(&mut self) {
        let omitted = keep_slowest(&mut self.slow_calls, MOST_SLOW_CALLS);
        if omitted > 0 {
            self.quality.count(Shortfall::SlowCallsOmitted, omitted);
        }
    }

    fn close_stream(&mut self) {
        let Some(stream) = self.stream.take() else {
            return;
        };
        self.earlier_duration_ns = self.earlier_duration_ns.saturating_add(stream.duration_ns);
        if !stream.ended {
            self.quality.notes.push(Note {
                text: "The capture stops short of its end: pgstrace was killed or is still \
                       running, or the file was cut. It is read up to its last whole interval."
                    .into(),
                incomplete: true,
            });
        }
        for (series, calls) in stream.series.into_iter().filter(|it| it.1.count > 0) {
            match series {
                Series::Row(owner, key) => self.rows.entry(owner).or_default().add(&key, &calls),
                Series::Process(id, syscall) => {
                    let process = &mut self.processes[stream.processes[&id]];
                    process.calls.entry(syscall).or_default().add(&calls);
                }
            }
        }
        name_databases(&mut self.statements[stream.first_statement..]);
    }

    pub fn finish(mut self) -> Result<Profile> {
        self.close_stream();
        self.keep_slowest();
        let (mut queries, query_of) = grouping::group(&self.statements);
        let mut accounts = BTreeMap::new();
        for (owner, rows) in self.rows {
            match owner {
                Owner::Account(account) => drop(accounts.insert(account, rows)),
                Owner::Statement(id) => {
                    let query = &mut queries[query_of[id.0 as usize]];
                    rows.0.iter().for_each(|row| query.rows.add(row.0, row.1));
                }
            }
        }
        let unplaced = [Account::Unattributed, Account::Overflow];
        let unplaced = Rows::merged(unplaced.iter().filter_map(|it| accounts.get(it)));
        self.quality.unattributed_calls = unplaced.sum().count;

        let subject = |owner: Owner| match owner {
            Owner::Account(account) => Subject::Account(account),
            Owner::Statement(id) => Subject::Query(queries[query_of[id.0 as usize]].name.clone()),
        };
        self.slow_calls.sort_by_key(|call| call.start_ns);
        let slow_calls = charge(self.slow_calls, |call| subject(call.owner));
        let partial_calls = charge(self.partial_calls, |call| subject(call.owner));

        let mut profile = Profile {
            header: self.header.context("it has no header")?,
            duration_ns: self.earlier_duration_ns,
            quality: self.quality,
            queries,
            accounts,
            processes: self.processes,
            slow_calls,
            partial_calls,
        };
        drop_empty_queries(&mut profile, &self.statements);
        Ok(profile)
    }
}

/// A query with no calls shows that it was running, unless they moved to its id or were lost.
fn drop_empty_queries(profile: &mut Profile, statements: &[(Statement, Replies)]) {
    let uncounted = profile.partial_calls_by_query();
    let has_calls = |query: &Query| {
        !query.rows.0.is_empty()
            || query.replies.is_some_and(|it| it != Replies::default())
            || uncounted.contains_key(&query.name)
    };
    let with_ids = statements.iter().filter(|it| it.0.query_id.is_some());
    let texts_with_ids: HashSet<_> = with_ids.map(|it| &it.0.text).collect();
    let complete = profile.quality.is_complete();
    profile.queries.retain(|query| {
        let superseded = query.name.query_id.is_none() && texts_with_ids.contains(&query.name.text);
        !superseded && complete || has_calls(query)
    });
}

impl Stream {
    /// Makes an owner's statement id an index among the `known` statements of all streams.
    fn renumber(&self, owner: &mut Owner, known: usize) -> Result<()> {
        if let Owner::Statement(id) = owner {
            let index = self.first_statement + id.0 as usize;
            ensure!(index < known, "a statement is undefined");
            *id = StatementId(index.try_into()?);
        }
        Ok(())
    }
}

/// Returns how many calls it dropped.
pub fn keep_slowest(calls: &mut Vec<SlowCall>, most: usize) -> u64 {
    let omitted = calls.len().saturating_sub(most);
    if omitted > 0 {
        calls.sort_by_key(|call| std::cmp::Reverse(call.duration_ns));
        calls.truncate(most);
    }
    omitted as u64
}

fn charge<T>(calls: Vec<T>, subject: impl Fn(&T) -> Subject) -> Vec<Charged<T>> {
    let charged = calls.into_iter().map(|call| Charged {
        subject: subject(&call),
        call,
    });
    charged.collect()
}

/// Autovacuum does not know its database's name, but a client in the same database does.
fn name_databases(statements: &mut [(Statement, Replies)]) {
    let names: HashMap<DatabaseOid, String> = statements
        .iter()
        .filter_map(|(it, _)| Some((it.database_oid, it.database.clone()?)))
        .collect();
    for (statement, _) in statements.iter_mut().filter(|it| it.0.database.is_none()) {
        statement.database = names.get(&statement.database_oid).cloned();
    }
}

//! Folds a record stream, or several, into a `Profile`.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};

use super::{
    calls::{Calls, Rows, add_known},
    grouping,
    measure::{Measure, Measures, RelationPath},
    profile::{Charged, ProcessCalls, Profile, Query, Subject},
    quality::{Instrument, Note, Quality, Shortfall},
    record::{
        Account, Clock, DatabaseOid, Header, Interval, Owner, PartialCall, ProcessId, Record,
        Replies, Scope, Series, SlowCall, SlowTrip, Source, Statement, StatementId,
    },
    statistics::IoStatistics,
    storage::{Storage, Tick},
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
    measures: HashMap<Owner, Measures>,
    slowest_trips: BTreeMap<StatementId, Vec<SlowTrip>>,
    ticks: Vec<Tick>,
    relations: BTreeMap<RelationPath, String>,
    statistics: Vec<IoStatistics>,
    streams: usize,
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
                    self.processes.push(ProcessCalls {
                        process,
                        calls: BTreeMap::new(),
                        busy_ns: None,
                    });
                }
            },
            Record::Series(mut series) => {
                match &mut series {
                    Series::Row(owner, _) | Series::Measure(owner, _) => {
                        stream.renumber(owner, known)?;
                    }
                    Series::Process(id, _) | Series::Busy(id) => {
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
            Record::Note(note) if self.quality.notes.contains(&note) => {}
            Record::Note(note) => self.quality.notes.push(note),
            Record::End => stream.ended = true,
            Record::SlowTrip(mut trip) => {
                trip.statement = stream.index_of(trip.statement, known)?;
                trip.start_ns = trip.start_ns.saturating_add(stream.delay_ns);
                trip.join(self.slowest_trips.entry(trip.statement).or_default());
            }
            Record::Relation(path, name) => drop(self.relations.insert(path, name)),
            Record::Statistics(rise) => self.statistics.push(rise),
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
            self.quality.mixed = true;
            self.quality
                .note("The captures differ in version or settings. The first's are shown.");
        }
        if first.source != header.source {
            (first.source, self.quality.mixed) = (Source::Strace, true);
            (self.quality).note("Some of the captures were made with strace, and some not.");
        }
        if first.clock != header.clock {
            first.clock = first.clock.max(header.clock).max(Clock::Elapsed);
        }
        if first.scope != header.scope {
            self.quality
                .note("The captures were made with different -p, --slow or --raw-text.");
            first.scope.widen(&header.scope);
        }
        // A sum is unknown if any of its terms is.
        let lacking = Instrument::ALL.into_iter().filter_map(|instrument| {
            let reason = first.lacks(instrument).or(header.lacks(instrument))?;
            Some((instrument, reason.to_owned()))
        });
        first.unavailable = Some(lacking.collect());
        if first.storage != header.storage {
            *first.storage = Storage::default();
            (self.quality)
                .note("The captures differ in their storage or its limits, so neither is shown.");
        }
        self.streams += 1;
        let delay_ns = header.started_ns.wrapping_sub(first.started_ns);
        self.stream = Some(Stream {
            first_statement: self.statements.len(),
            delay_ns: delay_ns.cast_signed(),
            ..Stream::default()
        });
        Ok(())
    }

    fn add(&mut self, interval: &Interval) -> Result<()> {
        let stream = self.stream.as_mut().context("it has no header")?;
        let mut tick = Tick {
            duration_ns: interval.end_ns.saturating_sub(stream.duration_ns),
            disks: interval.disks.clone(),
            ..Tick::default()
        };
        stream.duration_ns = interval.end_ns;
        for (id, calls) in &interval.calls {
            let found = stream.series.get_mut(id.0 as usize);
            let (series, sum) = found.context("a series is undefined")?;
            sum.add(calls);
            match series {
                Series::Row(..) => self.calls = self.calls.saturating_add(calls.count),
                Series::Measure(_, measure) => tick.add(measure, calls),
                _ => {}
            }
        }
        self.ticks.push(tick);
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
        for (series, calls) in stream.series {
            match series {
                Series::Measure(owner, measure) => {
                    self.measures.entry(owner).or_default().add(measure, &calls);
                }
                Series::Busy(id) => {
                    let busy_ns = &mut self.processes[stream.processes[&id]].busy_ns;
                    *busy_ns = add_known(*busy_ns, Some(calls.latency.total_ns));
                }
                _ if calls.count == 0 => {}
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
        let mut measures = Measures::default();
        for (owner, mut own) in self.measures {
            if let Owner::Statement(id) = owner {
                queries[query_of[id.0 as usize]].measures.absorb(&own);
            }
            own.0.retain(|it, _| !matches!(it, Measure::File(..)));
            measures.absorb(&own);
        }
        for trip in self.slowest_trips.values().flatten() {
            trip.join(&mut queries[query_of[trip.statement.0 as usize]].slowest_trips);
        }
        if self.statistics.len() != self.streams {
            self.statistics.clear();
        }
        self.quality.overflowed = accounts.contains_key(&Account::Overflow);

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
            measures,
            ticks: self.ticks,
            relations: self.relations,
            statistics: self.statistics,
            uses_io_uring: false,
        };
        let totals = profile.totals();
        profile.uses_io_uring = profile.header.server.uses_io_uring()
            || totals.0.keys().any(|key| key.syscall.0 == "io_uring_enter");
        profile.quality.unattributed_calls = profile.unplaced().sum().count;
        drop_empty_queries(&mut profile, &self.statements);
        if lacks_replies(&profile.header.scope, &totals) {
            profile.queries.iter_mut().for_each(|it| it.replies = None);
        }
        if !profile.header.has(Instrument::DeviceBytes) {
            forget_device_bytes(&mut profile);
        }
        Ok(profile)
    }
}

/// Whether it is a log from which strace's `-e` left out what ends a round trip.
fn lacks_replies(scope: &Scope, totals: &Rows) -> bool {
    let calls = |names: &str| totals.sum_where(|key| key.syscall.is_among(names));
    let requests = calls("recv recvfrom");
    let has_had_several =
        requests.count.saturating_sub(requests.errors) > 1 || scope.syscalls.is_some();
    scope.imported && calls("send sendto").count == 0 && has_had_several
}

/// Only some of the summed captures may have them, and a partial sum would read as the whole.
fn forget_device_bytes(profile: &mut Profile) {
    let of_queries = profile.queries.iter_mut().map(|query| &mut query.rows);
    let rows = of_queries.chain(profile.accounts.values_mut());
    let of_processes = profile
        .processes
        .iter_mut()
        .flat_map(|it| it.calls.values_mut());
    for calls in rows
        .flat_map(|rows| rows.0.values_mut())
        .chain(of_processes)
    {
        calls.device_bytes = None;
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
    // strace defines each text that it reads, and may then charge a better one, or none.
    let defines_unused = profile.header.source == Source::Strace;
    profile.queries.retain(|query| {
        if defines_unused && query.measures.0.is_empty() {
            return has_calls(query);
        }
        let superseded = query.name.query_id.is_none() && texts_with_ids.contains(&query.name.text);
        !superseded && complete || has_calls(query)
    });
}

impl Stream {
    /// Makes an owner's statement id an index among the `known` statements of all streams.
    fn renumber(&self, owner: &mut Owner, known: usize) -> Result<()> {
        if let Owner::Statement(id) = owner {
            *id = self.index_of(*id, known)?;
        }
        Ok(())
    }

    fn index_of(&self, id: StatementId, known: usize) -> Result<StatementId> {
        let index = self.first_statement + id.0 as usize;
        ensure!(index < known, "a statement is undefined");
        Ok(StatementId(index.try_into()?))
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
        .filter_map(|(it, _)| Some((it.database_oid?, it.database.clone()?)))
        .collect();
    for (statement, _) in statements.iter_mut().filter(|it| it.0.database.is_none()) {
        statement.database = statement
            .database_oid
            .and_then(|it| names.get(&it).cloned());
    }
}

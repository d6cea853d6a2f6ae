//! Divides an endless record stream into captures that each open on their own. Each interval is in
//! one of them.

use std::path::PathBuf;

use anyhow::Context;

use super::{
    ongoing,
    pruning::{self, Pruner, Start},
    recorder::Recorder,
};
use crate::{
    capture::directory::RecordingDirectory,
    model::{ongoing::Ongoing, quality::Instrument, record::Record},
    units::SECOND_NS,
};

const LONGEST_FILE_NS: u64 = 3600 * SECOND_NS;

/// A file ends at this fraction of the space, so that deleting one loses little.
const FILES_KEPT: u64 = 10;

/// After a failure, as on a full disk.
const RETRY_NS: u64 = 5 * SECOND_NS;

struct OpenFile {
    recorder: Recorder,
    path: PathBuf,
    /// When it began, in the whole stream.
    start_ns: u64,
}

impl OpenFile {
    fn bytes(&self) -> u64 {
        (self.recorder.capture.iter().flatten()).fold(0, |_, file| file.written_bytes())
    }
}

pub struct Rotation {
    directory: RecordingDirectory,
    keep_bytes: u64,
    start: Start,
    pruner: Pruner<'static>,
    file: Option<OpenFile>,
    /// When writing last failed, in the whole stream.
    failed_ns: Option<u64>,
    /// What has happened since `take_events`.
    events: Vec<Event>,
}

pub enum Event {
    Saved(PathBuf),
    /// Records are dropped until `Resumed`.
    Failed(anyhow::Error),
    Resumed,
}

impl Rotation {
    pub fn new(directory: RecordingDirectory, keep_bytes: u64) -> Self {
        Self {
            directory,
            keep_bytes,
            start: Start::default(),
            pruner: Pruner::default(),
            file: None,
            failed_ns: None,
            events: Vec::new(),
        }
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    /// A header begins a file, and `Record::End` ends it.
    pub fn push(&mut self, records: Vec<Record>) {
        for record in records {
            self.start.move_past(&record);
            match self.pruner.learn_owned(record) {
                Some(Record::Header(_)) => self.open(),
                Some(Record::End) => self.close(),
                Some(record) => self.copy(record),
                None => {}
            }
        }
        self.write();
        let is_due = |failed_ns: u64| self.start.time_ns.abs_diff(failed_ns) >= RETRY_NS;
        if self.file.is_none() && self.start.header.is_some() && self.failed_ns.is_some_and(is_due)
        {
            self.open();
        }
    }

    /// Whether the file has grown large or old enough for `rotate`.
    pub fn is_due(&self) -> bool {
        self.file.as_ref().is_some_and(|file| {
            file.bytes() >= self.keep_bytes / FILES_KEPT
                || self.start.time_ns - file.start_ns >= LONGEST_FILE_NS
        })
    }

    /// Call it just after an interval. The time that `in_flight` have spent so far goes into the file
    /// that ends, since a reader of the next leaves out what lies before that file's start.
    pub fn rotate(&mut self, mut in_flight: Vec<Ongoing>) {
        let Some(length_ns) = self
            .file
            .as_ref()
            .map(|file| self.start.time_ns - file.start_ns)
        else {
            return;
        };
        for Ongoing { call, .. } in &mut in_flight {
            call.began_before_trace |= call.observed_ns > length_ns;
            call.observed_ns = call.observed_ns.min(length_ns);
        }
        let has_budgets =
            (self.start.header.as_ref()).is_some_and(|header| header.has(Instrument::Budgets));
        ongoing::add(
            &mut self.pruner,
            in_flight,
            has_budgets.then_some(length_ns),
        );
        (self.pruner.copy).retain(
            |record| !matches!(record, Record::Partial(call) if call.row.syscall.is_none()),
        );
        self.end_file();
        self.open();
    }

    fn copy(&mut self, mut record: Record) {
        let Some(file) = &self.file else {
            return;
        };
        // A call that was blocked when the whole stream began has been seen since then.
        if let Record::Partial(call) = &mut record
            && !call.in_flight_at_end
        {
            call.observed_ns = call.observed_ns.saturating_sub(file.start_ns);
        }
        // These two count from the start of the whole stream.
        if file.start_ns == 0 || !matches!(record, Record::Cost(_) | Record::SlowTrip(_)) {
            pruning::shift(&mut record, file.start_ns);
            self.pruner.push(record);
        }
    }

    fn open(&mut self) {
        let mut records = Vec::from_iter(self.start.clone().into_records());
        let Some(Record::Header(header)) = records.first_mut() else {
            return;
        };
        match self.directory.create(header) {
            Ok((capture, path)) => {
                let (recorder, start_ns) = (Recorder::new(Some(capture)), self.start.time_ns);
                self.file = Some(OpenFile {
                    recorder,
                    path,
                    start_ns,
                });
                self.pruner.begin_copy();
                self.pruner.copy = records;
                self.write();
            }
            Err(error) => self.fail(error),
        }
    }

    fn write(&mut self) {
        let records = std::mem::take(&mut self.pruner.copy);
        let Some(file) = self.file.as_mut().filter(|_| !records.is_empty()) else {
            return;
        };
        let has_interval = records
            .iter()
            .any(|record| matches!(record, Record::Interval(_)));
        let written = file
            .recorder
            .push(records)
            .context("cannot sum the trace")
            .and_then(|()| {
                let capture = std::mem::replace(&mut file.recorder.capture, Ok(None))?;
                file.recorder.capture = Ok(capture);
                // Room is made for what the file may yet grow to, so that the total never passes the limit.
                let reserved = file.bytes() + self.keep_bytes / FILES_KEPT;
                self.directory
                    .shrink_to(self.keep_bytes.saturating_sub(reserved))
            });
        match written {
            Err(error) => self.fail(error),
            Ok(()) if has_interval => self
                .events
                .extend(self.failed_ns.take().map(|_| Event::Resumed)),
            Ok(()) => {}
        }
    }

    /// Old files are not deleted to make room, since they may show why the disk is full.
    fn fail(&mut self, error: anyhow::Error) {
        if let Some(file) = self.file.take() {
            self.directory.add_finished(file.path);
        }
        if self.failed_ns.replace(self.start.time_ns).is_none() {
            self.events.push(Event::Failed(error));
        }
    }

    fn end_file(&mut self) {
        self.pruner.copy.push(Record::End);
        self.write();
        if let Some(file) = self.file.take() {
            self.directory.add_finished(file.path.clone());
            self.events.push(Event::Saved(file.path));
        }
    }

    fn close(&mut self) {
        self.end_file();
        self.start = Start::default();
    }
}

//! Measures calls on tables and indexes: whether a read was prefetched, and whether it was next to
//! a recent one.

use std::{hash::BuildHasher, rc::Rc};

use pgstrace_ebpf::rules::adjacency;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::sums::{Histogram, Sums};
use crate::{
    model::{
        measure::{Advice, FileUse, Measure, ReadKind, Reader},
        record::Owner,
    },
    source::strace::{
        infer::{
            files::File,
            queue::{Call, Detail},
        },
        parse::kinds::Action,
    },
};

/// Bounds the `posix_fadvise` calls remembered, since some are never followed by a read.
const MOST_ADVICE: usize = 1 << 16;

/// Each owner hashes to one of this many tables of its recent reads' starts and ends.
const TABLES: usize = 64;
const BOUNDS: usize = 64;

pub struct Reads {
    /// When each file offset was passed to `posix_fadvise`.
    advised: FxHashMap<u64, Option<u64>>,
    bounds: Box<[[u64; BOUNDS]; TABLES]>,
    /// Each process hashes to one of these.
    last_reads: [u64; TABLES],
}

impl Default for Reads {
    fn default() -> Self {
        Self {
            advised: FxHashMap::default(),
            bounds: Box::new([[0; _]; _]),
            last_reads: [0; _],
        }
    }
}

impl Reads {
    pub fn measure(&mut self, call: &Call, file: &Rc<File>, owner: Owner, sums: &mut Sums) {
        // Without a path, only its descriptor tells one file from another.
        let place = |offset: u64| {
            FxBuildHasher.hash_one((
                file.id,
                file.path.is_none().then_some(Rc::as_ptr(file)),
                offset,
            ))
        };
        let started_ns = call.started.map(|time| time.ns);
        match (call.kind.action, &call.detail) {
            (Action::Advise, &Detail::Advice(advice, offset)) => {
                sums.measure_call(owner, Measure::Advice(advice), call, Histogram::Kept);
                if self.advised.len() >= MOST_ADVICE {
                    self.advised.clear();
                }
                if advice == Advice::WILL_NEED && !call.failed() {
                    self.advised.insert(place(offset), started_ns);
                }
            }
            (Action::Read, detail) => {
                let offset = match *detail {
                    Detail::Offset(offset) => Some(offset),
                    _ => None,
                };
                let advice = offset
                    .filter(|_| !self.advised.is_empty())
                    .and_then(|offset| self.advised.remove(&place(offset)));
                if let Some((advised_ns, read_ns)) = advice.flatten().zip(started_ns) {
                    sums.time(
                        owner,
                        Measure::AdviceLead,
                        read_ns.saturating_sub(advised_ns),
                    );
                }
                let adjacent = offset.is_some_and(|offset| {
                    self.is_adjacent(owner, file, offset, call.bytes.unwrap_or(0))
                });
                let last =
                    &mut self.last_reads[FxBuildHasher.hash_one(call.process.id) as usize % TABLES];
                let out_of_order =
                    offset.is_some_and(|offset| adjacency::is_out_of_order(last, place(0), offset));
                let kind = ReadKind {
                    reader: if call.process.is_io_worker() {
                        Reader::Worker
                    } else {
                        Reader::Backend
                    },
                    advised: advice.is_some(),
                    adjacent,
                    out_of_order: out_of_order && !adjacent && !call.process.is_io_worker(),
                };
                sums.measure_call(owner, Measure::Read(kind), call, Histogram::Kept);
                sums.use_file(owner, FileUse::Read, call);
            }
            (Action::Write, _) => sums.use_file(owner, FileUse::Write, call),
            _ => {}
        }
    }

    fn is_adjacent(&mut self, owner: Owner, file: &File, offset: u64, bytes: u64) -> bool {
        let bounds = &mut self.bounds[FxBuildHasher.hash_one(owner) as usize % TABLES];
        // The bits of the hash that are used decide which reads evict each other from the table.
        let [start, end] = [offset, offset.wrapping_add(bytes)]
            .map(|bound| FxBuildHasher.hash_one((file.id, bound)) >> 7);
        adjacency::note_read(bounds, start, end)
    }
}

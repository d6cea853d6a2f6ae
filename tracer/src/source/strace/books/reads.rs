//! What a call on a table or an index was like: advised or not, and scattered or not.

use std::{hash::BuildHasher, rc::Rc};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::tally::{Shape, Tally};
use crate::{
    model::{
        measure::{Advice, FileUse, Measure, ReadKind, Reader},
        record::Owner,
    },
    source::strace::{
        infer::{
            facts::{Call, Detail},
            files::File,
            member::Job,
        },
        parse::kinds::Verb,
    },
};

/// Advice that no read follows would otherwise pile up.
const MOST_ADVICE: usize = 1 << 16;

/// Owners share this many lists of the places where their latest reads began and ended.
const LISTS: usize = 64;
const EDGES: usize = 64;

pub struct Reads {
    /// When each place was announced.
    advised: FxHashMap<u64, Option<u64>>,
    edges: Box<[[u64; EDGES]; LISTS]>,
}

impl Default for Reads {
    fn default() -> Self {
        Self {
            advised: FxHashMap::default(),
            edges: Box::new([[0; _]; _]),
        }
    }
}

impl Reads {
    pub fn measure(&mut self, call: &Call, file: &Rc<File>, owner: Owner, tally: &mut Tally) {
        // Without a path, only its descriptor tells one file from another.
        let place = |offset: u64| {
            FxBuildHasher.hash_one((
                file.id,
                file.path.is_none().then_some(Rc::as_ptr(file)),
                offset,
            ))
        };
        let started_ns = call.started.map(|it| it.ns);
        match (call.kind.verb, &call.detail) {
            (Verb::Advise, &Detail::Advice(advice, offset)) => {
                tally.measure_call(owner, Measure::Advice(advice), call, Shape::Kept);
                if self.advised.len() >= MOST_ADVICE {
                    self.advised.clear();
                }
                if advice == Advice::WILL_NEED && !call.failed() {
                    self.advised.insert(place(offset), started_ns);
                }
            }
            (Verb::Read, detail) => {
                let offset = match *detail {
                    Detail::Offset(offset) => Some(offset),
                    _ => None,
                };
                let advice = offset
                    .filter(|_| !self.advised.is_empty())
                    .and_then(|it| self.advised.remove(&place(it)));
                if let Some((advised_ns, read_ns)) = advice.flatten().zip(started_ns) {
                    tally.time(
                        owner,
                        Measure::AdviceLead,
                        read_ns.saturating_sub(advised_ns),
                    );
                }
                let kind = ReadKind {
                    reader: if call.process.job() == Job::IoWorker {
                        Reader::Worker
                    } else {
                        Reader::Backend
                    },
                    advised: advice.is_some(),
                    adjacent: offset.is_some_and(|it| {
                        self.is_adjacent(owner, file, it, call.bytes.unwrap_or(0))
                    }),
                };
                tally.measure_call(owner, Measure::Read(kind), call, Shape::Kept);
                tally.use_file(owner, FileUse::Read, call);
            }
            (Verb::Write, _) => tally.use_file(owner, FileUse::Write, call),
            _ => {}
        }
    }

    /// On either side, since asynchronous reads finish in any order.
    fn is_adjacent(&mut self, owner: Owner, file: &File, offset: u64, bytes: u64) -> bool {
        const AS_END: u64 = 1;
        let edges = &mut self.edges[FxBuildHasher.hash_one(owner) as usize % LISTS];
        let [start, end] =
            [offset, offset.wrapping_add(bytes)].map(|it| FxBuildHasher.hash_one((file.id, it)));
        let mut swap =
            |edge: u64| std::mem::replace(&mut edges[(edge >> 8) as usize % EDGES], edge);
        let follows = swap(start & !AS_END) == start | AS_END;
        let precedes = swap(end | AS_END) == end & !AS_END;
        follows || precedes
    }
}

//! What the probes' client numbers stand for, and taking back those that are no longer used.

use std::sync::Arc;

use anyhow::Result;
use aya::{
    Ebpf,
    maps::{HashMap, MapData, Stack},
};
use pgstrace_ebpf::abi::{event, owner::ClientNumber};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Tracer, events::c_string, probes::take};
use crate::{model::client::Client, server::activity, source::clients::MaybeClient};

/// With fewer numbers in use, none is taken back.
const CROWDED: usize = 256;

/// A number's last cells arrive well within this many intervals of its last use.
const INTERVALS_BETWEEN_SWEEPS: u64 = 4;

/// The kernel's side.
pub struct ClientTables {
    by_hash: HashMap<MapData, u64, u32>,
    free: Stack<MapData, u32>,
}

impl ClientTables {
    pub fn new(ebpf: &mut Ebpf) -> Result<Self> {
        let mut free: Stack<_, u32> = take(ebpf, "FREE_CLIENT_NUMBERS")?;
        for number in ClientNumber::ASSIGNED.rev() {
            free.push(number, 0)?;
        }
        let by_hash = take(ebpf, "CLIENT_NUMBERS")?;
        Ok(Self { by_hash, free })
    }
}

struct Entry {
    client: MaybeClient,
    hash: u64,
    /// No task held it at the last sweep, and the probes can no longer find it.
    is_withdrawn: bool,
}

#[derive(Default)]
pub struct ClientNumbers {
    entries: FxHashMap<ClientNumber, Entry>,
    intervals: u64,
}

impl ClientNumbers {
    pub fn learn(&mut self, event: &event::Client) {
        let names = [&event.application, &event.user, &event.host];
        let entry = Entry {
            client: activity::client(names.map(|name| c_string(name))),
            hash: event.hash,
            is_withdrawn: false,
        };
        self.entries.insert(event.number, entry);
    }

    pub fn get(&self, number: ClientNumber) -> MaybeClient {
        match self.entries.get(&number) {
            Some(entry) => entry.client.clone(),
            None => (number != ClientNumber::NONE).then(|| Arc::new(Client::other())),
        }
    }
}

impl Tracer {
    /// Frees a number once no task has held it at two sweeps in a row. Call it in each interval.
    pub(super) fn sweep_client_numbers(&mut self) -> Result<()> {
        let (numbers, tables) = (&mut self.translator.clients, &mut self.probes.clients);
        numbers.intervals += 1;
        if numbers.entries.len() < CROWDED
            || !numbers.intervals.is_multiple_of(INTERVALS_BETWEEN_SWEEPS)
        {
            return Ok(());
        }
        let tasks = self.probes.tasks.all()?;
        let held = FxHashSet::from_iter(tasks.iter().map(|task| task.client.number));
        let mut freed = Vec::new();
        for (number, entry) in &mut numbers.entries {
            let was_withdrawn = std::mem::replace(&mut entry.is_withdrawn, !held.contains(number));
            if entry.is_withdrawn && was_withdrawn {
                freed.push(*number);
            } else if entry.is_withdrawn
                && tables.by_hash.get(&entry.hash, 0).ok() == Some(number.0)
            {
                tables.by_hash.remove(&entry.hash)?;
            }
        }
        for number in freed {
            numbers.entries.remove(&number);
            tables.free.push(number.0, 0)?;
        }
        Ok(())
    }
}

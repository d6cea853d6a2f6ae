//! Keeps the probes in step with `RecentStatements`, so that they use no key that it has forgotten.

use anyhow::Result;
use aya::{
    Ebpf,
    maps::{HashMap, MapData},
};
use pgstrace_ebpf::abi::{
    cell::{Cell, CellKey},
    config::State,
    owner::OwnerKey,
    task::Task,
};
use rustc_hash::FxHashSet;

use super::{
    Tracer, now_ns,
    probes::{Plain, take},
};

/// A table that changes under a listing can start it again, so a listing needs a limit.
const MOST_LISTED: usize = 1 << 16;

/// The kernel's tables of keys that the probes use without sending their text.
pub struct AnnouncedKeys {
    announced: HashMap<MapData, Plain<OwnerKey>, u8>,
    /// Through the protocol, and by `PREPARE`.
    prepared: [HashMap<MapData, u64, Plain<OwnerKey>>; 2],
}

impl AnnouncedKeys {
    pub fn new(ebpf: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            announced: take(ebpf, "ANNOUNCED")?,
            prepared: [take(ebpf, "PREPARED")?, take(ebpf, "PREPARED_BY_SQL")?],
        })
    }

    /// The probes will send the text of each of these again when they next meet it.
    fn withdraw(&mut self, keys: &FxHashSet<OwnerKey>) {
        if keys.is_empty() {
            return;
        }
        // A removal fails only if the kernel has evicted the entry already.
        for &key in keys {
            let _ = self.announced.remove(&Plain(key));
        }
        for table in &mut self.prepared {
            let prepared = table.iter().take(MOST_LISTED).flatten();
            for (name, _) in Vec::from_iter(prepared.filter(|(_, key)| keys.contains(&key.0))) {
                let _ = table.remove(&name);
            }
        }
    }
}

impl Tracer {
    /// Takes the cells that are about to be added. Does nothing unless the trace retires queries.
    pub(super) fn retire_queries(&mut self, cells: &[(CellKey, Cell)]) -> Result<()> {
        let now_ns = now_ns()?;
        if self.translator.weigh(cells, now_ns) {
            let tasks = self.probes.tasks.all()?;
            let asleep = self.sleepers.iter().map(|sleeper| (sleeper.owner_key, 0));
            let running = tasks.iter().filter_map(running_since).chain(asleep);
            self.translator.renumber(running.map(|(key, since_ns)| {
                (
                    key.without_client(),
                    now_ns.saturating_sub(since_ns.max(self.started_ns)),
                )
            }));
            for sleeper in
                (self.sleepers.iter_mut()).filter(|sleeper| sleeper.call.owner.is_query())
            {
                sleeper.call.owner = self.translator.owner_of(sleeper.owner_key);
            }
        }
        if let Some(recent) = &mut self.translator.recent
            && let Some(keys) = recent.keys_to_withdraw()
        {
            self.probes.announced.withdraw(&keys);
            // After the withdrawal, so that a task that took one of the keys just before is seen.
            let tasks = self.probes.tasks.all()?;
            let asleep = self.sleepers.iter().map(|sleeper| sleeper.owner_key);
            recent.forget_withdrawn(tasks.iter().flat_map(keys_held_by).chain(asleep));
        }
        Ok(())
    }
}

/// The owner of the task's call or computation, and when that began.
fn running_since(task: &Task) -> Option<(OwnerKey, u64)> {
    match task.call.started_ns {
        0 => (task.session.state == State::RUNNING)
            .then_some((task.session.statement, task.returned_ns)),
        started_ns => Some((task.call.owner, started_ns)),
    }
}

fn keys_held_by(task: &Task) -> [OwnerKey; 6] {
    let session = &task.session;
    [
        task.call.owner,
        session.statement,
        session.text_key,
        session.early_key,
        session.early_text_key,
        session.preparing_key,
    ]
    .map(OwnerKey::without_client)
}

//! Each major version's offsets and names. `cargo xtask layouts` generates the tables.

use std::{collections::BTreeMap, ops::RangeInclusive, sync::LazyLock};

use serde::Deserialize;

use crate::model::{calls::WaitEvent, role::Role};

const TABLES: [(u32, &str); 6] = [
    (14, include_str!("layouts/14.json")),
    (15, include_str!("layouts/15.json")),
    (16, include_str!("layouts/16.json")),
    (17, include_str!("layouts/17.json")),
    (18, include_str!("layouts/18.json")),
    (19, include_str!("layouts/19.json")),
];

#[derive(Clone, Debug, Deserialize)]
pub struct Layout {
    pub status: StatusOffsets,
    pub port_socket: u32,
    pub port_database: u32,
    pub bgworker_type: u32,
    pub locks: LockOffsets,
    /// `None` before 18.
    pub aio: Option<AioOffsets>,
    pub states: BTreeMap<u32, BackendState>,
    pub backend_types: BTreeMap<u32, Role>,
    wait_classes: BTreeMap<u32, WaitClass>,
}

/// Offsets in `PgBackendStatus`.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct StatusOffsets {
    pub pid: u32,
    pub backend_type: u32,
    pub activity_start: u32,
    pub database: u32,
    pub state: u32,
    pub activity: u32,
    pub query_id: u32,
    pub size: u32,
}

impl StatusOffsets {
    pub fn transaction_start(&self) -> u32 {
        self.activity_start - 8
    }

    pub fn application(&self) -> u32 {
        self.activity - 8
    }

    /// From 18 on, a plan id follows the query id.
    pub fn has_plan_id(&self) -> bool {
        self.size >= self.query_id + 16
    }
}

/// Offsets in `PGPROC`, or in the struct that the field's prefix names: `header` for `PROC_HDR`,
/// `lock` for `LOCK` and `holder` for `PROCLOCK`.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct LockOffsets {
    pub header_count: u32,
    pub lock_holders: u32,
    pub lock_queue: u32,
    pub holder_leader: u32,
    pub holder_modes: u32,
    pub holder_link: u32,
    pub pid: u32,
    pub queue_link: u32,
    pub wait_lock: u32,
    pub wait_holder: u32,
    pub wait_mode: u32,
    pub size: u32,
}

/// Offsets in `PgAioHandle`, or in the struct that the field's prefix names, as in
/// `control_handles`.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct AioOffsets {
    pub error_context_arg: u32,
    pub control_handle_count: u32,
    pub control_handles: u32,
    pub backend_in_flight: u32,
    pub owner: u32,
    pub generation: u32,
    pub fd: u32,
    pub offset: u32,
    pub size: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BackendState {
    Idle,
    Running,
    IdleInTransaction,
    Fastpath,
    /// `track_activities` is off.
    Untracked,
}

#[derive(Clone, Debug, Deserialize)]
struct WaitClass {
    name: String,
    events: EventNames,
}

/// The names of one class's wait events, by their numbers in the class.
pub type EventNames = BTreeMap<u32, String>;

impl Layout {
    /// The offset of `remote_host` in `Port`.
    pub const PORT_HOST: u32 = 288;

    pub fn port_user(&self) -> u32 {
        self.port_database + 8
    }

    pub fn of(major: u32) -> Option<Self> {
        let (_, json) = TABLES.iter().find(|table| table.0 == major)?;
        serde_json::from_str(json).ok()
    }

    pub fn majors() -> RangeInclusive<u32> {
        TABLES[0].0..=TABLES[TABLES.len() - 1].0
    }

    /// Each class's name and events, for correcting them to those of one server.
    pub fn wait_classes_mut(&mut self) -> impl Iterator<Item = (&str, &mut EventNames)> {
        let classes = self.wait_classes.values_mut();
        classes.map(|class| (class.name.as_str(), &mut class.events))
    }

    /// Drops the events' names, for a server that may number them differently. Classes and
    /// `ClientRead` keep their names, because their numbers are the same in every version.
    pub fn forget_event_names(&mut self) {
        for class in self.wait_classes.values_mut() {
            class.events.retain(|_, name| name == "ClientRead");
        }
    }

    /// The built-in roles of every version.
    pub fn all_roles() -> Vec<Role> {
        // Cached, because it parses every table and each `Titles` needs it.
        static ALL: LazyLock<Vec<Role>> = LazyLock::new(|| {
            let layouts = Layout::majors().filter_map(Layout::of);
            let types = layouts.flat_map(|layout| layout.backend_types.into_values());
            let more = [Role::postmaster(), Role::unknown()];
            let parallel = Role(Role::PARALLEL_WORKER.into());
            types.chain(more).chain([parallel]).collect()
        });
        ALL.clone()
    }

    pub fn backend_type(&self, role: &str) -> Option<u32> {
        let found = self.backend_types.iter().find(|entry| entry.1.0 == role);
        found.map(|entry| *entry.0)
    }

    /// Names a `wait_event_info`. An unknown event, such as an extension's, is shown as a number.
    pub fn wait_event(&self, info: u32) -> Option<WaitEvent> {
        let (class_number, number) = (info >> 24, info & 0xff_ffff);
        let name = match self.wait_classes.get(&class_number) {
            _ if info == 0 => return None,
            None => format!("{class_number}:{number}"),
            Some(class) => match class.events.get(&number) {
                Some(event) => format!("{}:{event}", class.name),
                None => format!("{}:{number}", class.name),
            },
        };
        Some(WaitEvent(name))
    }

    /// A lock's type, as in `pg_locks`. Its wait event has the same number and name.
    pub fn lock_type(&self, number: u8) -> String {
        const LOCK_CLASS: u32 = 3;
        let class = self.wait_classes.get(&LOCK_CLASS);
        let name = class.and_then(|class| class.events.get(&number.into()));
        name.cloned().unwrap_or_else(|| number.to_string())
    }

    /// The `wait_event_info` of a backend that waits for its client.
    pub fn client_read(&self) -> Option<u32> {
        self.wait_event_info("Client:ClientRead")
    }

    pub fn wal_sender_wait(&self) -> Option<u32> {
        self.wait_event_info(WaitEvent::WAL_SENDER_WAIT)
    }

    /// Case is ignored, as 17 changed it in many names.
    fn wait_event_info(&self, name: &str) -> Option<u32> {
        let (class, event) = name.split_once(':')?;
        let (number, class) = self
            .wait_classes
            .iter()
            .find(|(_, known)| known.name == class)?;
        let mut events = class.events.iter();
        let (event, _) = events.find(|(_, name)| name.eq_ignore_ascii_case(event))?;
        Some(number << 24 | event)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_table_has_what_the_probes_need() {
        for (major, _) in TABLES {
            let layout = Layout::of(major).unwrap();
            let client_read = layout.wait_event(layout.client_read().unwrap());
            assert_eq!(client_read.unwrap().0, "Client:ClientRead");
            assert!(layout.wal_sender_wait().is_some());
            assert!(layout.backend_type(Role::CLIENT_BACKEND).is_some());
            assert_eq!(layout.backend_type(Role::IO_WORKER).is_some(), major >= 18);
            assert_eq!(layout.status.has_plan_id(), major >= 18);
            assert!(layout.states.keys().all(|&state| state < 8));
            assert_eq!(layout.wait_classes[&5].name, "Activity");
        }
    }

    #[test]
    fn an_unknown_wait_event_goes_by_number() {
        let layout = Layout::of(18).unwrap();
        assert_eq!(layout.wait_event(0), None);
        assert_eq!(layout.wait_event(0x0700_0009).unwrap().0, "Extension:9");
        assert_eq!(layout.wait_event(0x2000_0001).unwrap().0, "32:1");
    }
}

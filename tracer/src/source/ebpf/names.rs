//! Turns the probes' numbers into the model's names.

use std::{collections::HashMap, sync::Arc};

use lru::LruCache;
use pgstrace_ebpf::{
    abi::{
        cell::{CellKey, WAIT_EVENT_UNREADABLE},
        config::SyscallTraits,
        event,
        task::{Call, Caller, RoleKey},
    },
    rules::{file_class as shared, file_class::FileId, shape::Shape},
};
use rustc_hash::FxHashMap;

use super::events::c_string;
use crate::{
    host::syscall_table,
    model::{
        calls::{FileClass, RowKey, WaitEvent},
        measure::RelationPath,
        role::Role,
        syscall::Syscall,
    },
    pg::{sql::decode, title::Titles},
    server::{Server, internals::Internals},
    source::classify::{file_class, traits_of},
};

/// Bounds memory on a server that keeps making new tables. The least recently used are forgotten.
const MOST_RELATION_FILES: usize = 100_000;

/// A `RowKey`, still in numbers.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RawRow {
    pub role: RoleKey,
    pub syscall: u16,
    pub wait_event: u32,
    pub file_class: shared::FileClass,
}

impl RawRow {
    pub fn of_cell(key: &CellKey) -> Self {
        Self {
            role: key.role,
            syscall: key.syscall,
            wait_event: key.wait_event,
            file_class: key.file_class,
        }
    }

    pub fn of_single(call: &event::SingleCall, role: RoleKey) -> Self {
        Self {
            role,
            syscall: call.syscall,
            wait_event: call.wait_event,
            file_class: call.file_class,
        }
    }

    pub fn of(call: &Call, role: RoleKey) -> Self {
        Self {
            role,
            syscall: call.syscall,
            wait_event: call.wait_event,
            file_class: call.file_class,
        }
    }
}

/// A server's titles can name endless users and databases, and its extensions endless workers.
const MOST_ROLE_KEYS: usize = 100_000;

pub struct Names {
    internals: Option<Arc<Internals>>,
    /// What names the roles without `internals`.
    pub titles: Titles,
    roles: HashMap<RoleKey, Role>,
    data_directory: String,
    syscalls: FxHashMap<u16, (Syscall, SyscallTraits)>,
    relation_paths: LruCache<FileId, RelationPath>,
}

impl Names {
    pub fn new(server: &Server) -> Self {
        let built_in = server.internals().into_iter();
        let built_in = built_in.flat_map(|internals| &internals.layout.backend_types);
        let built_in = built_in.map(|(&number, role)| (RoleKey(number), role.clone()));
        let directory = server.cluster.data_directory.file_name();
        Self {
            internals: server.internals.clone().ok(),
            titles: Titles::default(),
            roles: built_in
                .chain([(RoleKey::POSTMASTER, Role::postmaster())])
                .collect(),
            data_directory: directory.unwrap_or_default().display().to_string(),
            syscalls: FxHashMap::default(),
            relation_paths: LruCache::unbounded(),
        }
    }

    /// From a background worker's type, or from a title.
    pub fn learn_role(&mut self, key: RoleKey, name: &[u8]) {
        if self.roles.len() >= MOST_ROLE_KEYS || self.roles.contains_key(&key) {
            return;
        }
        let role = match self.internals {
            Some(_) => Some(Role(decode(
                &name[..name.len().min(event::WORKER_TYPE_SIZE)],
            ))),
            None => self.titles.parse(&decode(name)).map(|title| title.role),
        };
        self.roles.extend(role.map(|role| (key, role)));
    }

    /// Whether calls of this role are the server's own work, which the probes could not tell.
    pub fn is_background_by_title(&self, key: RoleKey) -> bool {
        self.internals.is_none() && {
            let role = self.role(key);
            role.runs_no_queries()
                && ![Role::IO_WORKER, Role::BACKGROUND_WORKER].contains(&role.0.as_str())
        }
    }

    /// The key that the probes give a process of this role.
    pub fn key_of(&mut self, role: &Role) -> RoleKey {
        if let Some(known) = self.roles.iter().find(|entry| entry.1 == role) {
            return *known.0;
        }
        let key = RoleKey::named(Shape::VERBATIM.of(role.0.as_bytes()));
        self.roles.insert(key, role.clone());
        key
    }

    pub fn role(&self, key: RoleKey) -> Role {
        self.roles.get(&key).cloned().unwrap_or_else(Role::unknown)
    }

    pub fn is_io_worker(&self, key: RoleKey) -> bool {
        self.roles
            .get(&key)
            .is_some_and(|role| role.0 == Role::IO_WORKER)
    }

    /// The kind of caller that the probes take a process of this role for.
    pub fn caller(&self, key: RoleKey) -> Caller {
        match self.role(key).0.as_str() {
            Role::IO_WORKER => Caller::IO_WORKER,
            Role::PARALLEL_WORKER => Caller::PARALLEL_WORKER,
            _ => Caller::BACKEND,
        }
    }

    pub fn row(&self, raw: RawRow) -> RowKey {
        RowKey {
            role: self.role(raw.role),
            syscall: syscall_table::name_of(raw.syscall),
            wait_event: match raw.wait_event {
                WAIT_EVENT_UNREADABLE => Some(WaitEvent("unavailable".into())),
                info => (self.internals.as_ref())
                    .and_then(|internals| internals.layout.wait_event(info)),
            },
            file_class: file_class(raw.file_class),
        }
    }

    pub fn syscall(&mut self, number: u16) -> &(Syscall, SyscallTraits) {
        self.syscalls.entry(number).or_insert_with(|| {
            let syscall = syscall_table::name_of(number);
            let traits = traits_of(&syscall);
            (syscall, traits)
        })
    }

    /// Returns whether there was room for it without forgetting another.
    pub fn learn_relation_file(&mut self, file: &event::File) -> bool {
        if let Some(path) = self.file(&file.path, shared::FileClass::RELATION) {
            self.relation_paths.put(file.id, RelationPath(path));
        }
        let has_room = self.relation_paths.len() <= MOST_RELATION_FILES;
        if !has_room {
            self.relation_paths.pop_lru();
        }
        has_room
    }

    pub fn relation_path(&mut self, file: FileId) -> RelationPath {
        let known = self.relation_paths.get(&file).cloned();
        known.unwrap_or_else(RelationPath::others)
    }

    /// A file's path, relative to the data directory where it lies in there.
    pub fn file(&self, path: &event::Path, class: shared::FileClass) -> Option<String> {
        let parts = path.iter().map(|part| decode(c_string(part)));
        let mut parts: Vec<_> = parts
            .take_while(|part| !part.is_empty() && part != "/")
            .collect();
        let class = file_class(class).filter(|&class| class != FileClass::Socket)?;
        let name = parts.first()?;
        if class == FileClass::Wal {
            return Some(format!("pg_wal/{name}"));
        }
        let under = |directory: &str| parts.iter().skip(1).position(|part| part == directory);
        if let Some(depth) = under(&self.data_directory) {
            parts.truncate(depth + 1);
        } else if parts.len() > 1 {
            parts.push("...".into());
        }
        parts.reverse();
        Some(parts.join("/"))
    }
}

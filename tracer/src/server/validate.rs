//! Checks a layout table against the live server, since wrong offsets would give wrong numbers.

use anyhow::{Result, ensure};
use log::debug;

use super::internals::{Internals, IoHandles};
use crate::{
    host::{
        memory::{Address, Memory},
        process::HostPid,
    },
    model::role::Role,
    pg::title::Titles,
};

/// Processes that can be recognised by their titles. Each entry has the title, the `BackendType`,
/// and the start of the name of the wait event that the process shows when idle.
const KNOWN_PROCESSES: [(&str, &str, &str); 7] = [
    (Role::CHECKPOINTER, Role::CHECKPOINTER, "checkpointer"),
    ("background writer", "background writer", "bgwriter"),
    (Role::WAL_WRITER, Role::WAL_WRITER, "walwriter"),
    (Role::IO_WORKER, Role::IO_WORKER, "ioworker"),
    ("startup", "startup", "recovery"),
    ("autovacuum launcher", "autovacuum launcher", "autovacuum"),
    (
        "logical replication launcher",
        Role::BACKGROUND_WORKER,
        "logicallauncher",
    ),
];

/// Only this many children are looked at. More would slow the start and prove nothing new.
const MOST_CHECKED: usize = 64;

/// Whether the postmaster has started a process that uses shared memory: any child, other than the
/// logger, that has set its own title. The title need not be one that pgstrace knows.
pub(super) fn is_up(postmaster: HostPid) -> bool {
    let inherited = postmaster.title();
    let mut titles = postmaster.children().filter_map(HostPid::title);
    titles.any(|title| Some(&title) != inherited.as_ref() && !title.trim_end().ends_with("logger"))
}

pub(super) fn structures(server: &Internals, postmaster: HostPid, memory: &Memory) -> Result<()> {
    let children = Vec::from_iter(postmaster.children());
    let fits = |&child: &HostPid| status_fits(server, &Memory::of(child).ok()?);
    // One match is enough. A process that is starting or exiting fails even with the right layout.
    ensure!(
        logged(
            "PgBackendStatus",
            children.iter().any(|child| fits(child) == Some(true))
        ),
        "its PgBackendStatus is laid out otherwise"
    );
    ensure!(
        server.io_handles.is_none_or(|handles| logged(
            "PgAioHandle",
            handles_fit(server, handles, memory) == Some(true)
        )),
        "its PgAioHandle is laid out otherwise"
    );
    let has_its_type = |(memory, role, _): (Memory, &str, &str)| {
        let number = memory.read::<u32>(server.globals.backend_type);
        number.is_none_or(|number| server.layout.backend_type(role) == Some(number))
    };
    ensure!(
        logged(
            "BackendType",
            known_processes(server, children).all(has_its_type)
        ),
        "its kinds of process are numbered otherwise"
    );
    Ok(())
}

/// Whether each idle background process shows the wait event that the layout expects of it.
pub(super) fn wait_events(server: &Internals, postmaster: HostPid) -> bool {
    let agree =
        known_processes(server, postmaster.children().collect()).all(|(memory, _, expected)| {
            let info = memory
                .pointer(server.globals.wait_event)
                .and_then(|address| memory.read(address));
            let event = info.and_then(|info| server.layout.wait_event(info));
            let name = event
                .as_ref()
                .and_then(|event| event.0.strip_prefix("Activity:"));
            name.is_none_or(|name| name.to_ascii_lowercase().starts_with(expected))
        });
    logged("wait events", agree)
}

fn logged(check: &str, has_passed: bool) -> bool {
    debug!(
        "layout: the check of {check} {}",
        if has_passed { "passed" } else { "failed" }
    );
    has_passed
}

/// For each of `KNOWN_PROCESSES` that is running: its memory, its role, and its idle wait event.
fn known_processes(
    server: &Internals,
    children: Vec<HostPid>,
) -> impl Iterator<Item = (Memory, &'static str, &'static str)> {
    let titles = Titles::default();
    children
        .into_iter()
        .take(MOST_CHECKED)
        .filter_map(move |child| {
            let (title, memory) = (titles.parse(&child.title()?)?.role, Memory::of(child).ok()?);
            let &(_, role, event) = KNOWN_PROCESSES.iter().find(|known| known.0 == title.0)?;
            // A database user or an extension's worker could be named like one of these processes.
            let is_worker = memory.pointer(server.globals.bgworker).is_some();
            let is_genuine = memory.pointer(server.globals.port).is_none()
                && is_worker == (role == Role::BACKGROUND_WORKER);
            is_genuine.then_some((memory, role, event))
        })
}

/// Whether a process's `PgBackendStatus` agrees with its globals. `None` if it has no entry.
fn status_fits(server: &Internals, memory: &Memory) -> Option<bool> {
    let (globals, offsets) = (&server.globals, &server.layout.status);
    let status = memory.pointer(globals.status)?;
    let agree = |offset: u32, global: Address| {
        Some(memory.read::<u32>(status.plus(offset))? == memory.read::<u32>(global)?)
    };
    let text = |entry: Address| memory.pointer(entry.plus(offsets.activity));
    let check = || {
        let previous = text(status.minus(offsets.size))?;
        Some(
            agree(offsets.pid, globals.pid)?
                && agree(offsets.backend_type, globals.backend_type)?
                && previous.plus(server.activity_size) == text(status)?,
        )
    };
    Some(check() == Some(true))
}

/// Whether a few I/O handles name the owners that their places in the array imply.
fn handles_fit(server: &Internals, handles: IoHandles, memory: &Memory) -> Option<bool> {
    let offsets = server.layout.aio?;
    for index in [0, handles.per_backend, handles.count.checked_sub(1)?] {
        let handle = handles
            .first
            .plus(u64::from(index) * u64::from(offsets.size));
        let owner: u32 = memory.read(handle.plus(offsets.owner))?;
        if owner != index.checked_div(handles.per_backend)? {
            return Some(false);
        }
    }
    Some(true)
}

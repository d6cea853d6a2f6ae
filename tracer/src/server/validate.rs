//! Checks a layout table against the live server, since wrong offsets would give wrong numbers.

use anyhow::{Result, ensure};

use super::internals::Internals;
use crate::{
    host::{
        memory::{Address, Memory},
        process::HostPid,
    },
    model::role::Role,
    pg::title::Titles,
};

/// Processes whose titles leave no doubt: each one's title, its `BackendType`, and how the name
/// begins of the event under which it waits for work.
const LANDMARKS: [(&str, &str, &str); 7] = [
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

/// A thousand connections would add nothing but time.
const MOST_CHECKED: usize = 64;

/// Whether it has got as far as starting a process that uses its shared memory. Titles that are
/// not understood are no reason to wait.
pub(super) fn is_up(postmaster: HostPid) -> bool {
    let inherited = postmaster.title();
    let mut titles = postmaster.children().into_iter().filter_map(HostPid::title);
    titles.any(|it| Some(&it) != inherited.as_ref() && !it.trim_end().ends_with("logger"))
}

pub(super) fn structures(server: &Internals, postmaster: HostPid, memory: &Memory) -> Result<()> {
    let children = postmaster.children();
    let fits = |&child: &HostPid| status_fits(server, &Memory::of(child).ok()?);
    // One is enough, as a process that is starting or exiting fails for other reasons.
    ensure!(
        children.iter().any(|it| fits(it) == Some(true)),
        "its PgBackendStatus is laid out otherwise"
    );
    ensure!(
        handles_fit(server, memory) == Some(true),
        "its PgAioHandle is laid out otherwise"
    );
    let has_its_type = |(memory, role, _): (Memory, &str, &str)| {
        let number = memory.read::<u32>(server.globals.backend_type);
        number.is_none_or(|it| server.layout.backend_type(role) == Some(it))
    };
    ensure!(
        landmarks(server, children).all(has_its_type),
        "its kinds of process are numbered otherwise"
    );
    Ok(())
}

/// Whether the processes that now wait for work do so under the events that the table expects.
pub(super) fn wait_events(server: &Internals, postmaster: HostPid) -> bool {
    landmarks(server, postmaster.children()).all(|(memory, _, expected)| {
        let info = memory
            .pointer(server.globals.wait_event)
            .and_then(|it| memory.read(it));
        let event = info.and_then(|it| server.layout.wait_event(it));
        let name = event.as_ref().and_then(|it| it.0.strip_prefix("Activity:"));
        name.is_none_or(|it| it.to_ascii_lowercase().starts_with(expected))
    })
}

fn landmarks(
    server: &Internals,
    children: Vec<HostPid>,
) -> impl Iterator<Item = (Memory, &'static str, &'static str)> {
    let titles = Titles::default();
    children
        .into_iter()
        .take(MOST_CHECKED)
        .filter_map(move |child| {
            let (title, memory) = (titles.parse(&child.title()?)?.role, Memory::of(child).ok()?);
            let &(_, role, event) = LANDMARKS.iter().find(|it| it.0 == title.0)?;
            // A user or an extension can choose a name that looks like one of them.
            let is_worker = memory.pointer(server.globals.bgworker).is_some();
            let is_genuine = memory.pointer(server.globals.port).is_none()
                && is_worker == (role == Role::BACKGROUND_WORKER);
            is_genuine.then_some((memory, role, event))
        })
}

/// `None` for a process with no status entry.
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

fn handles_fit(server: &Internals, memory: &Memory) -> Option<bool> {
    let Some(handles) = server.io_handles else {
        return Some(true);
    };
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

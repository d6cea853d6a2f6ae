//! Checks a layout table against the live server, since wrong offsets would give wrong numbers.

use anyhow::{Result, bail};

use super::server::Server;
use crate::host::memory::{Address, Memory};

pub(super) fn layout_fits(server: &Server, postmaster: &Memory) -> Result<()> {
    let children = server.cluster.postmaster.children();
    let mut verdicts = children
        .iter()
        .filter_map(|&child| status_fits(server, &Memory::of(child).ok()?))
        .peekable();
    if verdicts.peek().is_none() {
        bail!("the server has no running processes yet, or is stopping; try again when it is up");
    }
    // One is enough, as a process that is starting or exiting fails for other reasons.
    let structure = if !verdicts.any(|fits| fits) {
        "PgBackendStatus"
    } else if handles_fit(server, postmaster) != Some(true) {
        "PgAioHandle"
    } else {
        return Ok(());
    };
    bail!(
        "this server's {structure} differs from that of PostgreSQL {}, so its queries cannot be \
         read. For a patched server, rebuild pgstrace after `cargo xtask layouts BINDIR`.",
        server.info.version.as_deref().unwrap_or_default()
    )
}

/// `None` for a process with no status entry.
fn status_fits(server: &Server, memory: &Memory) -> Option<bool> {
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

fn handles_fit(server: &Server, memory: &Memory) -> Option<bool> {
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

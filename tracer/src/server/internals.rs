//! The addresses of the globals and the shared memory that say which query a process is running.

use anyhow::{Context, Result};

use super::variables::Variables;
use crate::{
    host::memory::{Address, Memory},
    pg::layout::Layout,
};

#[derive(Clone)]
pub struct Internals {
    pub layout: Layout,
    pub globals: Globals,
    /// `track_activity_query_size`.
    pub activity_size: u32,
    /// Every process number is below this.
    pub slots: u32,
    /// `None` without io workers.
    pub io_handles: Option<IoHandles>,
    /// Set if wait events are shown as numbers, because their names could be wrong for this server.
    pub why_events_are_unnamed: Option<String>,
}

/// Exported variables of which each process has its own copy, at the same address.
#[derive(Clone, Copy, Debug)]
pub struct Globals {
    pub pid: Address,
    pub backend_type: Address,
    pub status: Address,
    pub port: Address,
    pub slot: Address,
    pub leader_slot: Address,
    pub bgworker: Address,
    pub wait_event: Address,
    pub query_string: Address,
    pub error_context: Address,
    pub exiting: Address,
    pub interrupt_holdoffs: Address,
    /// `pgWalUsage.wal_bytes`.
    pub wal_bytes: Address,
    /// `None` from 19 on, where the setting is always on.
    pub standard_strings: Option<Address>,
    pub search_path: Option<Address>,
    pub compute_query_id: Address,
    pub query_id_enabled: Address,
    pub last_record_end: Address,
    pub last_commit_end: Address,
    pub origin: Option<Origin>,
    pub synchronous_commit: Address,
    pub commit_delay: Address,
    pub effective_io_concurrency: Address,
    pub maintenance_io_concurrency: Address,
    /// `None` before 17.
    pub io_combine_limit: Option<Address>,
    /// `ProcGlobal`.
    pub processes: Option<Address>,
    pub checkpoints: Option<CheckpointGlobals>,
}

#[derive(Clone, Copy, Debug)]
pub struct CheckpointGlobals {
    /// When the checkpointer began its latest checkpoint, or 0.
    pub latest_start: Address,
    pub timeout_s: Address,
    pub server_start: Address,
}

/// The session's replication origin, and the time that goes with it. Without an origin, each commit
/// record's time is kept there.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub id: Address,
    pub commit_time: Address,
}

/// The shared array of asynchronous I/O handles.
#[derive(Clone, Copy, Debug)]
pub struct IoHandles {
    pub first: Address,
    pub count: u32,
    pub per_backend: u32,
    /// The variable `pgaio_ctl`.
    control: Address,
    /// The variable `pgaio_my_backend`.
    pub my_backend: Address,
}

impl Internals {
    /// The caller must check the result with `validate::structures` before using it.
    pub(super) fn unchecked(
        layout: Layout,
        variables: &Variables,
        slots: u32,
        has_io_workers: bool,
    ) -> Result<Self> {
        let handles = || io_handles(variables, &layout).context("its I/O handles cannot be found");
        Ok(Self {
            globals: globals(variables)?,
            activity_size: variables.required("pgstat_track_activity_query_size")?,
            slots,
            io_handles: has_io_workers.then(handles).transpose()?,
            why_events_are_unnamed: None,
            layout,
        })
    }

    /// Reads the address again, because after a crash shared memory may be recreated elsewhere.
    pub fn first_io_handle_now(&self, memory: &Memory) -> Option<Address> {
        first_handle(memory, self.io_handles?.control, &self.layout)
    }
}

fn globals(variables: &Variables) -> Result<Globals> {
    let address = |names: &[&str]| variables.address(names);
    Ok(Globals {
        pid: address(&["MyProcPid"])?,
        backend_type: address(&["MyBackendType"])?,
        status: address(&["MyBEEntry"])?,
        port: address(&["MyProcPort"])?,
        slot: address(&["MyProcNumber", "MyBackendId"])?,
        leader_slot: address(&["ParallelLeaderProcNumber", "ParallelLeaderBackendId"])?,
        bgworker: address(&["MyBgworkerEntry"])?,
        wait_event: address(&["my_wait_event_info"])?,
        query_string: address(&["debug_query_string"])?,
        error_context: address(&["error_context_stack"])?,
        exiting: address(&["proc_exit_inprogress"])?,
        interrupt_holdoffs: address(&["InterruptHoldoffCount"])?,
        wal_bytes: address(&["pgWalUsage"])?.plus(16u32),
        standard_strings: address(&["standard_conforming_strings"]).ok(),
        search_path: address(&["namespace_search_path"]).ok(),
        compute_query_id: address(&["compute_query_id"])?,
        query_id_enabled: address(&["query_id_enabled"])?,
        last_record_end: address(&["XactLastRecEnd"])?,
        last_commit_end: address(&["XactLastCommitEnd"])?,
        origin: origin(variables).ok(),
        synchronous_commit: address(&["synchronous_commit"])?,
        commit_delay: address(&["CommitDelay"])?,
        effective_io_concurrency: address(&["effective_io_concurrency"])?,
        maintenance_io_concurrency: address(&["maintenance_io_concurrency"])?,
        io_combine_limit: address(&["io_combine_limit"]).ok(),
        processes: address(&["ProcGlobal"]).ok(),
        checkpoints: checkpoints(variables).ok(),
    })
}

fn checkpoints(variables: &Variables) -> Result<CheckpointGlobals> {
    Ok(CheckpointGlobals {
        latest_start: variables.address(&["CheckpointStats"])?,
        timeout_s: variables.address(&["CheckPointTimeout"])?,
        server_start: variables.address(&["PgStartTime"])?,
    })
}

fn origin(variables: &Variables) -> Result<Origin> {
    // From 19 on they are in a struct, with an LSN between them.
    if let Ok(id) = variables.address(&["replorigin_xact_state"]) {
        let commit_time = id.plus(16u32);
        return Ok(Origin { id, commit_time });
    }
    Ok(Origin {
        id: variables.address(&["replorigin_session_origin"])?,
        commit_time: variables.address(&["replorigin_session_origin_timestamp"])?,
    })
}

fn io_handles(variables: &Variables, layout: &Layout) -> Option<IoHandles> {
    let (memory, control) = (&variables.memory, variables.address(&["pgaio_ctl"]).ok()?);
    Some(IoHandles {
        first: first_handle(memory, control, layout)?,
        count: memory.read(
            memory
                .pointer(control)?
                .plus(layout.aio?.control_handle_count),
        )?,
        per_backend: variables.value("io_max_concurrency")?,
        control,
        my_backend: variables.address(&["pgaio_my_backend"]).ok()?,
    })
}

fn first_handle(memory: &Memory, control: Address, layout: &Layout) -> Option<Address> {
    memory.pointer(memory.pointer(control)?.plus(layout.aio?.control_handles))
}

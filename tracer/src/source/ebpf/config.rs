//! Describes this kernel and this server to the probes.

use anyhow::{Context, Result, bail, ensure};
use bytemuck::Zeroable;
use pgstrace_ebpf::abi::{
    config as shared,
    config::{
        Aio, KernelLayout, Phase, READ_SETTINGS_BYTES, SNAPSHOT_BYTES, Settings, StructLayout,
        SyscallTraits,
    },
    part::{EventParts, Part},
};

use super::{Options, cells::TableSizes, failures, features::Features};
use crate::{
    host::{
        btf::KernelTypes,
        kernel,
        memory::{Address, Memory},
        process::HostPid,
        syscall_table,
    },
    model::{quality::Instrument, role::Role, syscall::Architecture},
    pg::{layout::Layout, waits},
    server::{Server, internals::Internals},
    source::{classify, classify::traits_of},
};

pub fn settings(
    server: &Server,
    options: &Options,
    sizes: TableSizes,
    types: &KernelTypes,
    features: &Features,
) -> Result<Settings> {
    let traits = |number: usize| {
        let syscall = syscall_table::name_of(number as u16);
        let traits = traits_of(&syscall);
        if options.scope.includes(&syscall) {
            traits.with(SyscallTraits::TRACED)
        } else {
            traits
        }
    };
    let (title, inherited_title) = match server.internals() {
        Some(_) => Default::default(),
        None => title_of(server.cluster.postmaster).context("cannot read the server's title")?,
    };
    Ok(Settings {
        title: title.0,
        inherited_title,
        kernel: kernel_layout(types, features)?,
        logs: failures::are_logged().into(),
        preemptible: kernel::preempts_probes().into(),
        slow_ns: options.scope.slow_ns.unwrap_or(u64::MAX),
        lists_calls: options.scope.most_events.is_some().into(),
        shared_cell_limit: sizes.shared_limit(),
        cells_per_cpu: sizes.per_cpu.into(),
        whole_cluster: options.backends.is_empty().into(),
        measures: features.has(Instrument::Budgets).into(),
        wal_disks: features.wal_disks,
        wal_devices: features.wal_devices,
        syscalls: std::array::from_fn(traits),
    })
}

/// Where a process and its children have their titles, and how its own begins.
fn title_of(process: HostPid) -> Option<(Address, [u64; 2])> {
    let address = Address(process.stat()?.arg_start?);
    Some((address, Memory::of(process).ok()?.read(address)?))
}

fn kernel_layout(types: &KernelTypes, features: &Features) -> Result<KernelLayout> {
    let Some(architecture) = Architecture::NATIVE else {
        bail!(
            "the probes are for x86-64 and arm64, and this is {}",
            std::env::consts::ARCH
        );
    };
    let register = |index: usize| {
        let (member, distance) = syscall_table::argument_registers(architecture)[index];
        anyhow::Ok(types.offset("pt_regs", member)? + distance)
    };
    Ok(KernelLayout {
        arguments: [register(0)?, register(1)?, register(2)?, register(3)?],
        task_tid: types.offset("task_struct", "pid")?,
        task_tgid: types.offset("task_struct", "tgid")?,
        task_files: types.offset("task_struct", "files")?,
        task_thread_pid: types.offset("task_struct", "thread_pid")?,
        pid_level: types.offset("pid", "level")?,
        pid_numbers: types.offset("pid", "numbers")?,
        upid_size: types.size("upid")?,
        files_fdt: types.offset("files_struct", "fdt")?,
        fdtable_max_fds: types.offset("fdtable", "max_fds")?,
        fdtable_fd: types.offset("fdtable", "fd")?,
        file_inode: types.offset("file", "f_inode")?,
        file_dentry: types.offset("file", "f_path.dentry")?,
        inode_mode: types.offset("inode", "i_mode")?,
        dentry_name: types.offset("dentry", "d_name.name")?,
        dentry_parent: types.offset("dentry", "d_parent")?,
        file_flags: types.offset("file", "f_flags")?,
        task_flags: types.offset("task_struct", "flags")?,
        task_exit_code: types.offset("task_struct", "exit_code")?,
        syscall_number: types.offset("pt_regs", syscall_table::number_register(architecture))?,
        task_read_bytes: features.task_read_bytes,
        task_run_delay: features.task_run_delay,
        scheduler: features.scheduler,
        has_typed_task: (types.enumerator("bpf_func_id", "BPF_FUNC_get_current_task_btf"))
            .is_ok()
            .into(),
        block: features.block,
        io_uring: features.io_uring,
    })
}

pub fn server(server: &Server) -> Result<shared::Server> {
    let namespace = server.cluster.postmaster.namespace();
    let namespace = namespace.context("cannot read the server's PID namespace")?;
    let mut bare = shared::Server {
        phase: Phase::PREPARING,
        namespace_device: namespace.device,
        namespace_inode: namespace.inode,
        ..Zeroable::zeroed()
    };
    // 0 would match a call with no event, and a process with no role.
    (bare.layout.wal_sender_wait, bare.layout.type_checkpointer) = (u32::MAX, u32::MAX);
    server
        .internals()
        .map_or(Ok(bare), |internals| with_internals(bare, internals))
}

fn with_internals(bare: shared::Server, server: &Internals) -> Result<shared::Server> {
    let globals = &server.globals;
    Ok(shared::Server {
        globals: shared::Globals {
            backend_type: globals.backend_type.0,
            status: globals.status.0,
            port: globals.port.0,
            slot: globals.slot.0,
            leader_slot: globals.leader_slot.0,
            bgworker: globals.bgworker.0,
            wait_event: globals.wait_event.0,
            query_string: globals.query_string.0,
            error_context: globals.error_context.0,
            exiting: globals.exiting.0,
            interrupt_holdoffs: globals.interrupt_holdoffs.0,
            wal_bytes: globals.wal_bytes.0,
            standard_strings: globals.standard_strings.map_or(0, |address| address.0),
            search_path: globals.search_path.map_or(0, |address| address.0),
            compute_query_id: globals.compute_query_id.0,
            query_id_enabled: globals.query_id_enabled.0,
            last_record_end: globals.last_record_end.0,
            last_commit_end: globals.last_commit_end.0,
            origin: globals.origin.map_or(0, |origin| origin.id.0),
            commit_time: globals.origin.map_or(0, |origin| origin.commit_time.0),
            synchronous_commit: globals.synchronous_commit.0,
            commit_delay: globals.commit_delay.0,
            effective_io_concurrency: globals.effective_io_concurrency.0,
            maintenance_io_concurrency: globals.maintenance_io_concurrency.0,
            io_combine_limit: globals.io_combine_limit.map_or(0, |address| address.0),
            read_settings: start_of_read_settings(server).unwrap_or(0),
        },
        layout: struct_layout(server)?,
        aio: aio(server).unwrap_or_else(Aio::zeroed),
        event_parts: EventParts(std::array::from_fn(|class| {
            std::array::from_fn(|event| {
                event_part(&server.layout, (class << 24 | event) as u32).number()
            })
        })),
        ..bare
    })
}

fn start_of_read_settings(server: &Internals) -> Option<u64> {
    let globals = &server.globals;
    let all = [
        globals.effective_io_concurrency,
        globals.maintenance_io_concurrency,
    ];
    let all = || all.into_iter().chain(globals.io_combine_limit);
    let first = all().map(|address| address.0).min()?;
    (all().all(|address| address.0 + 4 <= first + READ_SETTINGS_BYTES)).then_some(first)
}

pub fn event_part(layout: &Layout, wait_event: u32) -> Part {
    let part = layout
        .wait_event(wait_event)
        .and_then(|event| waits::part_of(&event));
    part.unwrap_or(Part::OutsideSyscalls)
}

fn struct_layout(server: &Internals) -> Result<StructLayout> {
    let layout = &server.layout;
    let backend_type = |role: &str| layout.backend_type(role).unwrap_or(u32::MAX);
    let status = &layout.status;
    let last = (status.query_id.max(status.activity)).max(status.state.max(status.database));
    let status_needed = last.max(status.activity_start) + 8;
    let longest = status_needed.max(layout.aio.map_or(0, |aio| aio.size));
    ensure!(
        (longest as usize) < SNAPSHOT_BYTES,
        "this server's structs are larger than the probes can read; please report its version"
    );
    Ok(StructLayout {
        status_size: layout.status.size,
        status_activity_start: layout.status.activity_start,
        status_database: layout.status.database,
        status_state: layout.status.state,
        status_activity: layout.status.activity,
        status_query_id: layout.status.query_id,
        activity_size: server.activity_size,
        port_socket: layout.port_socket,
        port_database: layout.port_database,
        port_user: layout.port_user(),
        port_host: Layout::PORT_HOST,
        bgworker_type: layout.bgworker_type,
        type_client: backend_type(Role::CLIENT_BACKEND),
        type_bgworker: backend_type(Role::BACKGROUND_WORKER),
        type_io_worker: backend_type(Role::IO_WORKER),
        client_read: layout.client_read().unwrap_or(u32::MAX),
        wal_sender_wait: layout.wal_sender_wait().unwrap_or(u32::MAX),
        type_autovacuum: backend_type(Role::AUTOVACUUM_WORKER),
        type_checkpointer: backend_type(Role::CHECKPOINTER),
        status_needed,
        status_transaction_start: status.transaction_start(),
        status_application: status.application(),
        padding: 0,
        reports_plans: status.has_plan_id().into(),
        states: std::array::from_fn(|number| {
            classify::state(layout.states.get(&(number as u32)).copied())
        }),
    })
}

fn aio(server: &Internals) -> Option<Aio> {
    let (handles, offsets) = (server.io_handles?, server.layout.aio?);
    Some(Aio {
        handles: handles.first.0,
        my_backend: handles.my_backend.0,
        handle_count: handles.count,
        handles_per_backend: handles.per_backend,
        handle_size: offsets.size,
        handle_generation: offsets.generation,
        handle_fd: offsets.fd,
        handle_offset: offsets.offset,
        backend_in_flight: offsets.backend_in_flight,
        error_context_arg: offsets.error_context_arg,
    })
}

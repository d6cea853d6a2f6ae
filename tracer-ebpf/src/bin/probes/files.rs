//! What a descriptor refers to, read from the kernel's own table. So it is right for descriptors
//! that were opened before the trace, inherited or reused.

use aya_ebpf::{bindings::BPF_ANY, btf_maps::LruHashMap, macros::btf_map};
use pgstrace_ebpf::{
    abi::{
        config::SyscallTraits,
        counter::Counter,
        event,
        event::{EventKind, Path},
        task::{FILE_CACHE_SLOTS, Task},
    },
    mix, rarely,
    rules::file_class::{FileClass, FileId, Name, STANDARD_ERROR},
};

use crate::{
    asm::opaque,
    events::{EVENTS, try_emit_in_place},
    failures::count,
    memory::{kernel, kernel_string, running_task},
    settings::offset,
};

const FILE_TYPE: u16 = 0o170_000;
const SOCKET: u16 = 0o140_000;
const REGULAR: u16 = 0o100_000;

/// `O_SYNC` includes it.
const O_DSYNC: u32 = 0o10_000;

/// From the high bits down: the file's id, the descriptor's high bits (only in a task's cache), and
/// the file's class.
#[derive(Clone, Copy)]
pub struct File(u64);

const CLASS_BITS: u32 = 3;
const ID_SHIFT: u32 = 16;

impl File {
    const NONE: Self = Self(0);

    #[inline(always)]
    const fn unnamed(class: FileClass) -> Self {
        Self(class.0 as u64)
    }

    #[inline(always)]
    pub const fn class(self) -> FileClass {
        FileClass(self.0 as u8 & ((1 << CLASS_BITS) - 1))
    }

    #[inline(always)]
    pub const fn id(self) -> FileId {
        FileId(self.0 >> ID_SHIFT)
    }

    #[inline(always)]
    const fn tag(self) -> u32 {
        (self.0 as u16 >> CLASS_BITS) as u32
    }
}

/// The files of relations and SLRUs whose path has been sent to user space.
#[btf_map]
static NAMED_FILES: LruHashMap<FileId, u8, 16384> = LruHashMap::new();

#[inline(always)]
pub fn look_up(task: &mut Task, fd: i32) -> File {
    let Ok(fd) = u32::try_from(fd) else {
        return File::NONE;
    };
    let tag = fd / FILE_CACHE_SLOTS as u32;
    let entry = &mut task.files[fd as usize % FILE_CACHE_SLOTS];
    if *entry != 0 && File(*entry).tag() == tag && !task.shares_files.get() {
        return File(*entry);
    }
    core::hint::cold_path();
    let file = File(classify_descriptor(fd));
    if file.0 != 0 && tag < 1 << (ID_SHIFT - CLASS_BITS) {
        *entry = file.0 | u64::from(tag << CLASS_BITS);
    }
    file
}

/// Notes in the call what its descriptor refers to.
#[inline(always)]
pub fn describe(task: &mut Task) {
    if rarely(task.call.fd == STANDARD_ERROR) {
        (task.call.file_class, task.call.file) = (FileClass::LOG, FileId(0));
        return;
    }
    let file = look_up(task, task.call.fd);
    (task.call.file_class, task.call.file) = (file.class(), file.id());
}

/// Removes from the task's cache the descriptors that its call may close.
#[inline(always)]
pub fn forget_closed(task: &mut Task) {
    if rarely(task.call.is(SyscallTraits::CLOSES_FD)) {
        task.files[task.call.fd as usize % FILE_CACHE_SLOTS] = 0;
    } else if rarely(task.call.is(SyscallTraits::CLOSES_ANY)) {
        forget_all(task);
    }
}

#[inline(always)]
pub fn forget_all(task: &mut Task) {
    for entry in &mut task.files {
        // SAFETY: it is a reference. Volatile keeps the loop from becoming a call of memset.
        unsafe { core::ptr::write_volatile(entry, 0) };
    }
}

/// Returns a `File`, which is `NONE` for a descriptor that is not open.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn classify_descriptor(fd: u32) -> u64 {
    let file = open_file(fd).and_then(|file| match file {
        0 => Some(File::NONE),
        file => classify(file),
    });
    let Some(file) = file else {
        count(Counter::FileUnreadable);
        return File::NONE.0;
    };
    // Counted here, as one more nested call would exceed the 512 bytes of stack on Linux 6.1.
    if file.id().0 != 0 && announce_file(fd, file.id().0) == 0 {
        count(Counter::EventDropped);
    }
    file.0
}

/// Tells user space a file's path, once. Returns 0 if the buffer for events is full.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn announce_file(fd: u32, id: u64) -> u64 {
    let id = FileId(id);
    if NAMED_FILES.get_ptr(id).is_some() {
        return 1;
    }
    let sent = try_emit_in_place(&EVENTS, |event: &mut event::File| {
        (event.kind, event.id) = (EventKind::FILE, id);
        read_path(fd.cast_signed(), &mut event.path);
    });
    if sent.is_some() {
        // On failure the path is sent once more, which is harmless.
        let _ = NAMED_FILES.insert(id, 1, BPF_ANY.into());
    }
    sent.is_some().into()
}

/// The `struct file` behind a descriptor, or 0.
#[inline(always)]
fn open_file(fd: u32) -> Option<u64> {
    let files: u64 = kernel(running_task() + offset(|kernel| &kernel.task_files))?;
    let table: u64 = kernel(files + offset(|kernel| &kernel.files_fdt))?;
    if fd >= kernel::<u32>(table + offset(|kernel| &kernel.fdtable_max_fds))? {
        return Some(0);
    }
    let array: u64 = kernel(table + offset(|kernel| &kernel.fdtable_fd))?;
    kernel(array + u64::from(fd) * 8)
}

#[inline(always)]
fn classify(file: u64) -> Option<File> {
    let inode: u64 = kernel(file + offset(|kernel| &kernel.file_inode))?;
    match kernel::<u16>(inode + offset(|kernel| &kernel.inode_mode))? & FILE_TYPE {
        SOCKET => return Some(File::unnamed(FileClass::SOCKET)),
        REGULAR => {}
        _ => return Some(File::unnamed(FileClass::OTHER)),
    }
    let dentry: u64 = kernel(file + offset(|kernel| &kernel.file_dentry))?;
    let (mut name, mut directory): (Name, Name) = ([0; _], [0; _]);
    read_name(dentry, &mut name)?;
    let parent = parent_of(dentry)?;
    read_name(parent, &mut directory)?;
    Some(match FileClass::of_file(&name, &directory) {
        class @ (FileClass::RELATION | FileClass::SLRU) => {
            let words = name.as_chunks::<8>().0.iter();
            let id = words.fold(parent, |id, word| mix(id, u64::from_ne_bytes(*word)));
            File(id << ID_SHIFT | u64::from(class.0))
        }
        FileClass::WAL
            if kernel::<u32>(file + offset(|kernel| &kernel.file_flags))? & O_DSYNC != 0 =>
        {
            File::unnamed(FileClass::SYNCED_WAL)
        }
        class => File::unnamed(class),
    })
}

#[inline(always)]
fn parent_of(dentry: u64) -> Option<u64> {
    kernel(dentry + offset(|kernel| &kernel.dentry_parent))
}

#[inline(always)]
fn read_name(dentry: u64, into: &mut [u8]) -> Option<()> {
    kernel_string(kernel(dentry + offset(|kernel| &kernel.dentry_name))?, into).then_some(())
}

/// Writes the last parts of a descriptor's path, innermost first.
#[inline(always)]
pub fn read_path(fd: i32, path: &mut Path) -> Option<()> {
    path.iter_mut().for_each(|part| part[0] = 0);
    let file = open_file(u32::try_from(fd).ok()?)?;
    let mut dentry: u64 = kernel(file + offset(|kernel| &kernel.file_dentry))?;
    for part in path {
        read_name(dentry, part)?;
        // The root of a file system is its own parent.
        dentry = parent_of(dentry).filter(|&parent| parent != opaque(dentry))?;
    }
    Some(())
}

//! What a descriptor refers to, read from the kernel's own table. So it is right for descriptors
//! that were opened before the trace, inherited or reused.

use aya_ebpf::helpers::bpf_get_current_task;
use pgstrace_ebpf::{
    config::SyscallTraits,
    counter::Counter,
    event::{NAME_SIZE, PATH_DEPTH},
    file_class::{FileClass, Name},
    task::{FILE_CACHE_SLOTS, Task},
};

use crate::{
    maps::{count, offset, opaque},
    memory::{kernel, kernel_string},
};

const FILE_TYPE: u16 = 0o170_000;
const SOCKET: u16 = 0o140_000;
const REGULAR: u16 = 0o100_000;

/// A cache entry is the descriptor's high bits above the class.
const CLASS_BITS: u32 = 3;

#[inline(always)]
pub fn class_of(task: &mut Task, fd: i32) -> FileClass {
    let Ok(fd) = u32::try_from(fd) else {
        return FileClass::NONE;
    };
    let tag = fd / FILE_CACHE_SLOTS as u32;
    let entry = &mut task.files[fd as usize % FILE_CACHE_SLOTS];
    if *entry != 0 && u32::from(*entry >> CLASS_BITS) == tag && !task.shares_files.get() {
        return FileClass(*entry as u8 & ((1 << CLASS_BITS) - 1));
    }
    let class = FileClass(classify_descriptor(fd) as u8);
    if class != FileClass::NONE
        && let Ok(fresh) = u16::try_from(tag << CLASS_BITS | u32::from(class.0))
    {
        *entry = fresh;
    }
    class
}

/// Drops from the cache what the call being entered may close.
#[inline(always)]
pub fn forget_closed(task: &mut Task) {
    if task.call.traits.has(SyscallTraits::CLOSES_FD) {
        task.files[task.call.fd as usize % FILE_CACHE_SLOTS] = 0;
    } else if task.call.traits.has(SyscallTraits::CLOSES_ANY) {
        task.files = [0; FILE_CACHE_SLOTS];
    }
}

/// Returns a `FileClass`, which is `NONE` for a descriptor that is not open.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn classify_descriptor(fd: u32) -> u64 {
    let class = open_file(fd).and_then(|file| match file {
        0 => Some(FileClass::NONE),
        file => classify(file),
    });
    let class = class.unwrap_or_else(|| {
        count(Counter::FileUnreadable);
        FileClass::NONE
    });
    class.0.into()
}

/// The `struct file` behind a descriptor, or 0.
#[inline(always)]
fn open_file(fd: u32) -> Option<u64> {
    // SAFETY: the helper takes no arguments and cannot fail.
    let task = unsafe { bpf_get_current_task() };
    let files: u64 = kernel(task + offset(|k| &k.task_files))?;
    let table: u64 = kernel(files + offset(|k| &k.files_fdt))?;
    if fd >= kernel::<u32>(table + offset(|k| &k.fdtable_max_fds))? {
        return Some(0);
    }
    let array: u64 = kernel(table + offset(|k| &k.fdtable_fd))?;
    kernel(array + u64::from(fd) * 8)
}

#[inline(always)]
fn classify(file: u64) -> Option<FileClass> {
    let inode: u64 = kernel(file + offset(|k| &k.file_inode))?;
    match kernel::<u16>(inode + offset(|k| &k.inode_mode))? & FILE_TYPE {
        SOCKET => return Some(FileClass::SOCKET),
        REGULAR => {}
        _ => return Some(FileClass::OTHER),
    }
    let dentry: u64 = kernel(file + offset(|k| &k.file_dentry))?;
    let (mut name, mut directory): (Name, Name) = ([0; _], [0; _]);
    read_name(dentry, &mut name)?;
    read_name(parent_of(dentry)?, &mut directory)?;
    Some(FileClass::of_file(&name, &directory))
}

#[inline(always)]
fn parent_of(dentry: u64) -> Option<u64> {
    kernel(dentry + offset(|k| &k.dentry_parent))
}

#[inline(always)]
fn read_name(dentry: u64, into: &mut [u8]) -> Option<()> {
    kernel_string(kernel(dentry + offset(|k| &k.dentry_name))?, into).then_some(())
}

/// Writes the last parts of a descriptor's path, innermost first.
#[inline(always)]
pub fn read_path(fd: i32, path: &mut [[u8; NAME_SIZE]; PATH_DEPTH]) -> Option<()> {
    path.iter_mut().for_each(|part| part[0] = 0);
    let file = open_file(u32::try_from(fd).ok()?)?;
    let mut dentry: u64 = kernel(file + offset(|k| &k.file_dentry))?;
    for part in path {
        read_name(dentry, part)?;
        // The root of a file system is its own parent.
        dentry = parent_of(dentry).filter(|&parent| parent != opaque(dentry))?;
    }
    Some(())
}

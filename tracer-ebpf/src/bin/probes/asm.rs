//! What takes BPF assembly: atomic additions, and a barrier against the optimiser.

use pgstrace_ebpf::rules::stopwatch::Stopwatch;

/// Hides what the compiler knows of a value, so that it keeps the bounds check that follows.
#[inline(always)]
pub fn opaque(mut value: u64) -> u64 {
    // SAFETY: it copies a register to itself. Empty assembly would break the line information.
    unsafe { core::arch::asm!("{0} = {0}", inout(reg) value, options(nomem, nostack)) };
    value
}

#[inline(always)]
pub fn add_atomically(word: *mut u64, more: u64) {
    // SAFETY: callers pass a map value. This is the one atomic instruction that Linux 5.10 has.
    unsafe { core::arch::asm!("lock *(u64 *)({0} + 0) += {1}", in(reg) word, in(reg) more) };
}

#[inline(always)]
pub fn increment(word: *mut u64) {
    add_atomically(word, 1);
}

/// 1 under `-v`, and otherwise 0.
#[unsafe(no_mangle)]
static COUNTS_READS: u64 = 0;

#[unsafe(no_mangle)]
#[unsafe(link_section = ".data.reads")]
static mut USER_READS: u64 = 0;

/// Counts a read of the server's memory. A branch that the compiler could see would change the code
/// around every read, while the verifier just removes this one.
#[inline(always)]
pub fn count_read() {
    // SAFETY: both symbols are words in maps, and only the declared registers change.
    unsafe {
        core::arch::asm!(
            "{one} = {counts} ll",
            "{one} = *(u64 *)({one} + 0)",
            "if {one} == 0 goto +3",
            "{word} = {reads} ll",
            "lock *(u64 *)({word} + 0) += {one}",
            counts = sym COUNTS_READS,
            reads = sym USER_READS,
            one = out(reg) _,
            word = out(reg) _,
            options(nostack),
        );
    }
}

/// Notes that an operation that `stopwatch` times began (1) or ended (-1). Two CPUs that do so at once
/// can count the same time twice, so readers put an upper limit on what they read.
#[inline(always)]
pub fn step(stopwatch: &mut Stopwatch, now_ns: u64, change: i64) {
    let ran_ns = stopwatch.running_ns(now_ns);
    stopwatch.changed_ns = now_ns;
    add_atomically(&mut stopwatch.elapsed_ns, ran_ns);
    add_atomically(&mut stopwatch.in_progress, change.cast_unsigned());
}

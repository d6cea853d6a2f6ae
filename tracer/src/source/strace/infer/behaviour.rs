//! What a process has been seen to do, and the role that this shows.

use pgstrace_ebpf::abi::config::SyscallTraits;

use super::queue::{Call, Detail};
use crate::{
    model::{calls::FileClass, role::Role},
    source::strace::{parse::kinds::Action, syntax::arguments},
};

/// Fewer occurrences than this could be chance.
const A_FEW: u64 = 3;

/// One useful wake-up in this many is enough for an io worker, since another worker has often taken
/// the request by the time a spare one wakes.
const MANY: u64 = 10;

/// Progress through an io worker's cycle: be woken, read, then sleep or wake a backend.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Cycle {
    #[default]
    Elsewhere,
    Woken,
    HasRead,
}

#[derive(Default)]
pub struct Behaviour {
    pub was_forked: bool,
    pub has_client: bool,
    pub replicates: bool,
    /// It did some work before it first listened to a client.
    pub began_busy: bool,
    /// It has sent SIGUSR1 to another child, as a parallel worker does and an io worker does not.
    pub notifies: bool,
    /// It has sent SIGUSR2, as an autovacuum worker does to its launcher.
    pub reports_to_launcher: bool,
    /// It wakes or is woken by a backend, or is woken by an io worker.
    pub may_be_io_worker: bool,
    pub is_woken_by_client: bool,
    pub clients_woken: u64,
    pub is_postmaster: bool,
    uses_socket: bool,
    advises: bool,
    checkpoints: bool,
    writes_wal: bool,
    writes_data: bool,
    /// Background processes always wait with a timeout.
    waits_without_end: bool,
    timeouts: u64,
    /// Polls that returned before their timeout.
    times_woken: u64,
    wakeups_sent: u64,
    /// Wake-ups sent between two polls that have no read between them. An io worker sends none.
    bare_wakeups: u64,
    /// `wakeups_sent` and `reads` at its latest poll.
    wakeups_and_reads_at_poll: (u64, u64),
    reads: u64,
    cycle: Cycle,
    /// Completed cycles of an io worker.
    cycles: u64,
}

impl Behaviour {
    /// `rest` has the arguments after the descriptor.
    pub fn note(&mut self, call: &Call, rest: &[u8]) {
        let (action, class) = (call.kind.action, call.file_class());
        let may_be_data =
            class.is_some_and(FileClass::is_storage) || call.kind.is(SyscallTraits::POSITIONED);
        let is_work = may_be_data
            || matches!(
                action,
                Action::Send | Action::Kill | Action::Futex | Action::EnterIoUring
            );
        self.began_busy |= is_work && !self.has_client;
        match action {
            Action::Accept => self.is_postmaster = true,
            Action::Receive | Action::Send => self.uses_socket = true,
            Action::Advise | Action::EnterIoUring => self.advises = true,
            Action::Write | Action::Sync if class == Some(FileClass::Wal) => self.writes_wal = true,
            Action::Write | Action::Sync => self.writes_data |= may_be_data,
            Action::Read if may_be_data => {
                self.reads += 1;
                if self.cycle == Cycle::Woken {
                    self.cycle = Cycle::HasRead;
                }
            }
            Action::Kill if matches!(call.detail, Detail::Wakes(_)) => {
                self.wakeups_sent += 1;
                if self.cycle == Cycle::HasRead {
                    (self.cycles, self.cycle) = (self.cycles + 1, Cycle::Elsewhere);
                }
            }
            Action::Poll => self.note_poll(call, rest),
            Action::Open => {
                let path = call
                    .file
                    .as_ref()
                    .and_then(|file| file.path.as_deref())
                    .unwrap_or_default();
                self.is_postmaster |= path.ends_with("postmaster.pid") && !self.was_forked;
                self.checkpoints |= path.ends_with("replorigin_checkpoint.tmp");
            }
            _ => {}
        }
    }

    fn note_poll(&mut self, call: &Call, rest: &[u8]) {
        let is_woken = call.result > Some(0);
        self.cycles += u64::from(self.cycle == Cycle::HasRead);
        self.cycle = if is_woken {
            Cycle::Woken
        } else {
            Cycle::Elsewhere
        };
        self.bare_wakeups = self.bare_wakeups();
        self.wakeups_and_reads_at_poll = (self.wakeups_sent, self.reads);
        self.times_woken += u64::from(is_woken);
        self.timeouts += u64::from(call.result == Some(0));
        if !self.waits_without_end {
            let place = if call.kind.syscall.0 == "epoll_pwait" {
                2
            } else {
                0
            };
            self.waits_without_end = arguments::integer_from_end(rest, place) == Some(-1);
        }
    }

    fn bare_wakeups(&self) -> u64 {
        let (wakeups, reads) = self.wakeups_and_reads_at_poll;
        self.bare_wakeups
            + if reads == self.reads {
                self.wakeups_sent - wakeups
            } else {
                0
            }
    }

    pub fn role(&self, has_leader: bool) -> &'static str {
        let has_no_socket = !self.uses_socket;
        let roles = [
            (self.replicates, Role::WAL_SENDER),
            (self.has_client, Role::CLIENT_BACKEND),
            (self.is_postmaster, Role::POSTMASTER),
            (
                self.was_forked && self.reports_to_launcher,
                Role::AUTOVACUUM_WORKER,
            ),
            (has_no_socket && has_leader, Role::PARALLEL_WORKER),
            (has_no_socket && self.checkpoints, Role::CHECKPOINTER),
            (has_no_socket && self.serves_reads(), Role::IO_WORKER),
            (
                self.writes_wal
                    && !self.writes_data
                    && self.timeouts >= A_FEW
                    && self.runs_on_a_timer(),
                Role::WAL_WRITER,
            ),
        ];
        roles
            .iter()
            .find(|&&(matches, _)| matches)
            .map_or(Role::UNKNOWN, |&(_, role)| role)
    }

    /// Whether it behaves like an io worker. A backend that waits for workers also sleeps and
    /// signals, but seldom reads on waking.
    fn serves_reads(&self) -> bool {
        let is_woken_to_read = self.is_woken_by_client || self.cycles * MANY >= self.times_woken;
        let repeats_cycle = self.cycles > self.bare_wakeups * MANY
            && is_woken_to_read
            && self.timeouts <= self.times_woken;
        let is_always_busy =
            self.clients_woken >= A_FEW && self.reads >= self.clients_woken && !self.was_forked;
        let does_more = self.advises || self.writes_data || self.writes_wal || self.notifies;
        self.may_be_io_worker && (repeats_cycle || is_always_busy) && !does_more
    }

    /// Whether it behaves like a background process, which wakes on a timer and reads no data.
    pub fn runs_on_a_timer(&self) -> bool {
        let does_anything = self.writes_data || self.writes_wal || self.wakeups_sent > 0;
        let may_be_backend =
            self.uses_socket || self.reads > 0 || self.advises || self.waits_without_end;
        !may_be_backend && (!does_anything || self.timeouts > 0)
    }

    /// Whether it may have asked io workers for reads. False for an io worker that found no work.
    pub fn may_request_reads(&self) -> bool {
        !self.is_postmaster
            && (self.bare_wakeups() > 0
                || self.reads > 0
                || self.times_woken >= MANY && !self.is_woken_by_client)
    }
}

//! What a process has been seen to do, and the role that this shows.

use pgstrace_ebpf::abi::config::SyscallTraits;

use super::facts::{Call, Detail};
use crate::{
    model::{calls::FileClass, role::Role},
    source::strace::{parse::kinds::Verb, syntax::arguments},
};

/// Fewer of something could be chance.
const A_FEW: u64 = 3;

/// A spare io worker is often woken for a request that another has taken by then.
const MANY: u64 = 10;

/// How far it is through an io worker's round.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Round {
    #[default]
    Elsewhere,
    Woken,
    HasRead,
}

#[derive(Default)]
pub struct Habits {
    pub was_forked: bool,
    pub has_client: bool,
    pub replicates: bool,
    /// It did some work before it first listened to a client.
    pub began_busy: bool,
    /// It has sent SIGUSR1 to another child, as a parallel worker does and an io worker does not.
    pub notifies: bool,
    /// It has sent SIGUSR2, as an autovacuum worker does to its launcher.
    pub reports_to_launcher: bool,
    /// It exchanges wake-ups with a backend, or is woken by an io worker.
    pub meets_readers: bool,
    pub is_woken_by_client: bool,
    pub clients_woken: u64,
    pub leads_cluster: bool,
    uses_socket: bool,
    advises: bool,
    checkpoints: bool,
    writes_wal: bool,
    writes_data: bool,
    /// Background processes always wait with a timeout.
    waits_without_end: bool,
    timeouts: u64,
    /// Polls that something ended.
    wakings: u64,
    wakeups_sent: u64,
    /// Those between two polls with no read between them. An io worker sends none.
    bare_wakeups: u64,
    /// The two counts as they stood at its latest poll.
    wakeups_and_reads_at_poll: (u64, u64),
    reads: u64,
    round: Round,
    /// It was woken, read, and then slept again or woke another.
    rounds: u64,
}

impl Habits {
    /// `rest` has the arguments after the descriptor.
    pub fn note(&mut self, call: &Call, rest: &[u8]) {
        let (verb, class) = (call.kind.verb, call.file.as_ref().map(|it| it.class.get()));
        let may_be_data =
            class.is_some_and(FileClass::is_storage) || call.kind.is(SyscallTraits::POSITIONED);
        let is_work = may_be_data
            || matches!(
                verb,
                Verb::Send | Verb::Kill | Verb::Futex | Verb::EnterRing
            );
        self.began_busy |= is_work && !self.has_client;
        match verb {
            Verb::Accept => self.leads_cluster = true,
            Verb::Receive | Verb::Send => self.uses_socket = true,
            Verb::Advise | Verb::EnterRing => self.advises = true,
            Verb::Write | Verb::Sync if class == Some(FileClass::Wal) => self.writes_wal = true,
            Verb::Write | Verb::Sync => self.writes_data |= may_be_data,
            Verb::Read if may_be_data => {
                self.reads += 1;
                if self.round == Round::Woken {
                    self.round = Round::HasRead;
                }
            }
            Verb::Kill if matches!(call.detail, Detail::Wakes(_)) => {
                self.wakeups_sent += 1;
                if self.round == Round::HasRead {
                    (self.rounds, self.round) = (self.rounds + 1, Round::Elsewhere);
                }
            }
            Verb::Poll => self.note_poll(call, rest),
            Verb::Open => {
                let path = call
                    .file
                    .as_ref()
                    .and_then(|it| it.path.as_deref())
                    .unwrap_or_default();
                self.leads_cluster |= path.ends_with("postmaster.pid") && !self.was_forked;
                self.checkpoints |= path.ends_with("replorigin_checkpoint.tmp");
            }
            _ => {}
        }
    }

    fn note_poll(&mut self, call: &Call, rest: &[u8]) {
        let is_woken = call.result > Some(0);
        self.rounds += u64::from(self.round == Round::HasRead);
        self.round = if is_woken {
            Round::Woken
        } else {
            Round::Elsewhere
        };
        self.bare_wakeups = self.bare_wakeups();
        self.wakeups_and_reads_at_poll = (self.wakeups_sent, self.reads);
        self.wakings += u64::from(is_woken);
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
        let is_solitary = !self.uses_socket;
        let roles = [
            (self.replicates, Role::WAL_SENDER),
            (self.has_client, Role::CLIENT_BACKEND),
            (self.leads_cluster, Role::POSTMASTER),
            (
                self.was_forked && self.reports_to_launcher,
                Role::AUTOVACUUM_WORKER,
            ),
            (is_solitary && has_leader, Role::PARALLEL_WORKER),
            (is_solitary && self.checkpoints, Role::CHECKPOINTER),
            (is_solitary && self.serves_reads(), Role::IO_WORKER),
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
            .find(|it| it.0)
            .map_or(Role::UNKNOWN, |it| it.1)
    }

    /// A backend that waits for workers sleeps and signals too, but seldom reads on waking.
    fn serves_reads(&self) -> bool {
        let is_woken_to_read = self.is_woken_by_client || self.rounds * MANY >= self.wakings;
        let goes_round = self.rounds > self.bare_wakeups * MANY
            && is_woken_to_read
            && self.timeouts <= self.wakings;
        let never_rests =
            self.clients_woken >= A_FEW && self.reads >= self.clients_woken && !self.was_forked;
        let does_more = self.advises || self.writes_data || self.writes_wal || self.notifies;
        self.meets_readers && (goes_round || never_rests) && !does_more
    }

    /// Whether it behaves as only the server's own processes do.
    pub fn runs_on_a_timer(&self) -> bool {
        let does_anything = self.writes_data || self.writes_wal || self.wakeups_sent > 0;
        let may_be_backend =
            self.uses_socket || self.reads > 0 || self.advises || self.waits_without_end;
        !may_be_backend && (!does_anything || self.timeouts > 0)
    }

    /// Whether it may have asked io workers for reads, as opposed to being one that found no work.
    pub fn may_request_reads(&self) -> bool {
        !self.leads_cluster
            && (self.bare_wakeups() > 0
                || self.reads > 0
                || self.wakings >= MANY && !self.is_woken_by_client)
    }
}

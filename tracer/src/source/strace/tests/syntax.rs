//! The forms that lines take in logs that people publish.

use super::{import, sums};
use crate::model::{
    calls::FileClass,
    quality::Shortfall,
    record::{Clock, Pid},
};

fn pids(log: &str) -> Vec<(Option<u32>, u64)> {
    let profile = import(log);
    let processes = profile.processes.iter();
    let counts = processes.map(|listed| {
        (
            listed.process.pid.map(|Pid(pid)| pid),
            listed.calls.values().map(|calls| calls.count).sum(),
        )
    });
    counts.collect()
}

#[test]
fn each_form_of_a_line_is_one_call() {
    for (line, pid, clock) in [
        ("fsync(3) = 0", None, Clock::Absent),
        ("42    fsync(3)      = 0", Some(42), Clock::Absent),
        (
            "[pid    42] 10:00:01 fsync(3) = 0",
            Some(42),
            Clock::TimeOfDay,
        ),
        (
            "42<postgres> 10:00:01.123 fsync(3) = 0 <0.001>",
            Some(42),
            Clock::TimeOfDay,
        ),
        (
            "[pid 42<my server>] 1798175995.324023001 fsync(3) = 0 <0.000000123>",
            Some(42),
            Clock::Unix,
        ),
        ("1798175995 fsync(3) = 0", None, Clock::Unix),
        ("42         0.000112 fsync(3) = 0", Some(42), Clock::Elapsed),
        (
            "10:00:01 (+     0.000112) [  74] [00007f45f5424160] fsync(3) = 0",
            None,
            Clock::TimeOfDay,
        ),
        ("[pid BACKEND] fsync(3) = 0", None, Clock::Absent),
        (
            "<pid> 10:00:01.000001 fsync(3) = 0 <12.500000>",
            None,
            Clock::TimeOfDay,
        ),
        ("\u{feff}\t> \u{a0} ^Cfsync(3) = 0 \r", None, Clock::Absent),
        ("42 <... fsync resumed> ) = 0", Some(42), Clock::Absent),
        ("fsync(0x3) = 0 (DELAYED)", None, Clock::Absent),
    ] {
        let profile = import(&format!("{line}\n"));
        assert_eq!(sums(&profile)["fsync"], (1, 0, 0), "{line}");
        assert_eq!(profile.processes[0].process.pid, pid.map(Pid), "{line}");
        assert_eq!(profile.header.clock, clock, "{line}");
        assert!(!profile.quality.has(Shortfall::LinesForeign), "{line}");
    }
}

#[test]
fn failures_count_in_any_language_and_calls_that_never_return_do_not() {
    let profile = import(
        "read(3, 0x7ffd, 16) = -1 EAGAIN (Ресурс временно недоступен)\n\
         read(0x3, 0x7ffd, 0x10) = -1 (errno 11)\n\
         epoll_pwait(4, 0x55, 1, -1, NULL, 8) = ? ERESTARTNOHAND (To be restarted if no handler)\n\
         --- SIGINT {si_signo=SIGINT, si_code=SI_USER, si_pid=1, si_uid=0} ---\n\
         restart_syscall(<... resuming interrupted poll ...>) = 0\n\
         futex(0x7f, FUTEX_WAIT, 0, NULL <unfinished ...>) = ?\n\
         +++ killed by SIGKILL +++\n",
    );
    let expected = [
        ("epoll_pwait", (1, 1, 0)),
        ("read", (2, 2, 0)),
        ("restart_syscall", (1, 0, 0)),
    ];
    assert_eq!(
        sums(&profile),
        expected.map(|(name, sums)| (name.to_owned(), sums)).into()
    );
    assert!(profile.quality.shortfalls.is_empty());
}

#[test]
fn a_signal_handler_may_return_any_value_of_a_register() {
    let values = [
        0,
        1 << 63,
        9_999_999_999_999_999_999,
        10_000_000_000_000_000_000,
        u64::MAX - 4095,
    ];
    for ending in ["", " <0.000012>"] {
        let line =
            |value| format!("7 10:00:01.000001 rt_sigreturn({{mask=[URG]}}) = {value}{ending}\n");
        let profile = import(&values.map(line).concat());
        assert_eq!(sums(&profile)["rt_sigreturn"], (5, 0, 0));
        assert!(profile.quality.is_complete());
    }
}

#[test]
fn a_line_without_a_pid_is_the_only_traced_process() {
    let attached = "Process 5 attached - interrupt to quit\nfsync(3) = 0\n\
        clone(child_stack=NULL, flags=SIGCHLD/usr/bin/strace: Process 6 attached\n, child_tidptr=0x7f) = 6\n\
        [pid     6] fsync(3) = 0\n[pid     5] fsync(3) = 0\n[pid     6] +++ exited with 0 +++\n\
        fsync(3) = 0\nepoll_wait(4, ^Cstrace: Process 5 detached\n <detached ...>\n";
    assert_eq!(pids(attached), [(Some(5), 4), (Some(6), 1)]);
    assert!(import(attached).quality.shortfalls.is_empty());

    let quiet = "fsync(3) = 0\nclone(flags=SIGCHLD <unfinished ...>\n[pid 6] fsync(3) = 0\n\
        [pid 5] <... clone resumed>) = 6\n[pid 5] fsync(3) = 0\n";
    assert_eq!(pids(quiet), [(Some(5), 3), (Some(6), 1)]);
    assert!(import(quiet).quality.is_complete());

    let worded = "[pid A] read(3,  <unfinished ...>\n[pid B] fsync(3) = 0\n[pid A] <... read resumed>\"\", 1) = 0\n[pid A] fsync(3) = 0\n";
    assert_eq!(pids(worded), [(None, 1), (None, 2)]);
}

#[test]
fn time_runs_on_past_midnight_and_adds_up_under_r() {
    let duration = |log: &str| import(log).duration();
    assert_eq!(
        duration(
            "23:59:59.500000 fsync(3) = 0 <0.000100>\n00:00:01.500000 fsync(3) = 0 <0.250000>\n"
        ),
        Some(2_250_000_000)
    );
    assert_eq!(
        duration(
            "     0.000000 fsync(3) = 0\n     1.500000 fsync(3) = 0\n     0.250000 fsync(3) = 0\n"
        ),
        Some(1_750_000_000)
    );
    assert_eq!(duration("fsync(3) = 0 <0.000100>\n"), None);
}

#[test]
fn files_are_classed_by_path_or_by_behaviour() {
    let page = r#""\0\0\0\0P\1\300\21\17\211\0\0t\1\210\32\360\37\4 \0\0"..."#;
    for (log, class) in [
        (
            r#"fsync(3</a, "b"\76/base/5/16384_vm.1>) = 0"#.to_owned(),
            FileClass::Relation,
        ),
        (
            r"fsync(3<\x2f\x70\x67\x5f\x78\x61\x63\x74\x2f\x30>) = 0".into(),
            FileClass::Slru,
        ),
        (
            "fsync(3</d/base/pgsql_tmp/pgsql_tmp7.0>(deleted)) = 0".into(),
            FileClass::Temp,
        ),
        (
            "fsync(3<TCPv6:[[::1]:5432->[::1]:40000]>) = 0".into(),
            FileClass::Socket,
        ),
        ("fsync(3</dev/null<char 1:3>>) = 0".into(), FileClass::Other),
        (
            "open(\"pg_wal/000000010000000000000011\", O_RDWR) = 3\nfsync(3) = 0".into(),
            FileClass::Wal,
        ),
        ("fsync(3) = 0\nfdatasync(3) = 0".into(), FileClass::Wal),
        (
            format!("fsync(3) = 0\npread64(3, {page}, 8192, 0) = 8192"),
            FileClass::Relation,
        ),
        (
            "fdatasync(3) = 0\nclose(3) = 0\nfsync(3) = 0".into(),
            FileClass::Unknown,
        ),
    ] {
        let totals = import(&format!("{log}\n")).totals();
        let key = totals
            .0
            .keys()
            .find(|key| key.syscall.0 == "fsync")
            .unwrap();
        assert_eq!(key.file_class, Some(class), "{log}");
    }
}

#[test]
fn a_lost_line_is_a_loss_and_a_strangers_line_is_not() {
    let foreign = import(
        "postgres=# select f(1) = 1;\n count \n-------\n     1\n(1 row)\nfsync(3) = 0\nwhere lower(a) = 5\n",
    );
    assert_eq!(
        (
            foreign.quality.shortfalls[&Shortfall::LinesForeign],
            foreign.quality.lost_events()
        ),
        (6, 0)
    );
    for log in [
        "1 read(3,  <unfinished ...>\n1 fsync(3) = 0\n",
        "postgres=# read(3, \"\", 1) = 0\nfsync(3) = 0\n",
        "1 read(3, \"ab\n1 fsync(3) = 0\n",
        "1 10:00:01.000001 rea\n1 fsync(3) = 0\n",
        "recvfrom(3, \"Q\\0\\0\\0\\77select f(x) = 5\nfsync(3) = 0\n",
    ] {
        let profile = import(log);
        assert_eq!(
            (profile.quality.lost_events(), sums(&profile).len()),
            (1, 1),
            "{log}"
        );
    }
}

#[test]
fn a_table_may_have_commas_blanks_and_other_columns() {
    for table in [
        "% time seconds usecs/call calls errors syscall\n------ -----------\n 60,00 0,003000 3 1000 read\n 40,00 0,002000 2 7 5 futex\n------\n100,00 0,005000 1007 5 total\n",
        "syscall calls errors seconds longest\nread 1000 0.003000 0.1\nfutex 7 5 0.002000 0.1\ntotal 1007 5 0.005000 0.1\n",
    ] {
        let profile = import(table);
        assert_eq!(
            (sums(&profile)["read"], sums(&profile)["futex"]),
            ((1000, 0, 0), (7, 5, 0))
        );
        assert_eq!(profile.totals().sum().summary_ns, Some(5_000_000));
        assert!(profile.quality.is_complete());

        let without_a_row: Vec<_> = table
            .lines()
            .filter(|line| !line.contains("futex"))
            .collect();
        assert!(!import(&without_a_row.join("\n")).quality.is_complete());
        assert!(
            !import(&table[..table.find("futex").unwrap() + 5])
                .quality
                .is_complete()
        );
    }
}

#[test]
fn the_servers_own_messages_on_the_same_terminal_lose_no_call() {
    let profile = import(
        "[pid 1] write(2, \"LOG:  a\\n\", 8LOG:  a\n) = 8\n\
         [pid 1] write(2, \"ERROR:  b\\nHINT:  c\\n\", 19ERROR:  b\nHINT:  c\n <unfinished ...>\n\
         [pid 2] fsync(3) = 0\n[pid 1] <... write resumed>) = 19\n",
    );
    assert_eq!(
        (sums(&profile)["write"], profile.quality.lost_events()),
        ((2, 0, 27), 0)
    );
}

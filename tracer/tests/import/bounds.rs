//! Logs with more queries or more processes than an import tells apart.

use crate::*;

#[test]
fn queries_past_the_limit_overflow_and_leave_the_others_and_the_totals_whole() {
    // In every third INSERT, the table gets another name of the same length.
    let mut inserts = 0..;
    let text = text_of("commit-simple-c1.yy-s256.log");
    let lines =
        text.split_inclusive('\n')
            .map(|line| match line.to_lowercase().find("insert into ") {
                Some(at) if inserts.next().is_some_and(|n| n % 3 == 1) => {
                    format!("{}z{}", &line[..at + 12], &line[at + 13..])
                }
                _ => line.into(),
            });
    let scratch = Scratch::new();
    let commits = scratch.file("two.log", String::from_iter(lines));
    for log in [commits, sample("worker-bitmap.postmaster-only.log")] {
        let whole = report(&mut import(&log));
        assert!(whole.list("queries").len() > 1, "{log:?}");
        let limited = report(import(&log).args(["--max-queries", "1"]));
        assert!(limited.list("queries").len() <= 1, "{log:?}");
        for key in ["totals", "wal", "processes"] {
            assert_eq!(limited[key], whole[key], "{log:?} {key}");
        }
        for query in limited.list("queries") {
            assert!(whole.list("queries").contains(query), "{log:?} {query}");
        }
        let trips = |report: &Report| -> u64 {
            let listed = report
                .list("queries")
                .iter()
                .map(|query| &query["round_trips"]);
            let overflowed = &report["quality"]["shortfalls"]["round_trips_overflowed"];
            listed
                .chain([overflowed])
                .filter_map(|trips| trips.as_u64())
                .sum()
        };
        assert_eq!(trips(&limited), trips(&whole), "{log:?}");
        assert!(limited.notes().contains("--max-queries"), "{log:?}");
    }
}

#[test]
fn processes_without_exit_lines_are_forgotten_but_not_their_calls_or_a_waiting_backend() {
    const PIDS: u64 = 24_007;
    let receive =
        |data: &str, size| format!("7 recvfrom(8, \"{data}\", 8192, 0, NULL, NULL) = {size}\n");
    let mut log = receive(r"P\0\0\0\21s\0select 1\0\0\0", 18);
    log += "7 epoll_wait(4,  <unfinished ...>\n";
    log.extend((100..100 + PIDS).map(|pid| format!("{pid} getpid() = {pid}\n")));
    log += "7 <... epoll_wait resumed>[], 1, -1) = 1\n";
    log += &receive(r"B\0\0\0\r\0s\0\0\0\0\0\0\0E\0\0\0\t\0\0\0\0\0", 24);
    log += "7 fdatasync(9) = 0\n";
    let scratch = Scratch::new();
    let found = report(&mut import(scratch.file("many.log", log)));
    assert_eq!(found.totals().syscall("getpid").count(), PIDS);
    assert_eq!(found.rows("select").syscall("fdatasync").count(), 1);
    assert!(found["quality"]["shortfalls"]["processes_forgotten"].as_u64() > Some(0));
    assert_eq!(found["quality"]["complete"], true);
}

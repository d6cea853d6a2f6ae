//! Whom a backend's calls are charged to, when there are only its messages to go by.

use super::{log::*, message, owners, query};
use crate::{
    analysis::{selection::Selection, summary::Summary},
    model::quality::Shortfall,
};

#[test]
fn a_name_stands_for_its_statement_in_its_own_connection() {
    for limit in [32, 8192] {
        let mut log = Log::new(limit);
        log.receive(1, &synced(&[parse("s", "table a")])).reply(1);
        log.receive(2, &synced(&[parse("s", "table b")])).reply(2);
        log.receive(1, &synced(&[run("s")])).read(1).reply(1);
        log.receive(2, &synced(&[run("s")]))
            .read(2)
            .read(2)
            .reply(2);
        log.receive(1, &synced(&[run("earlier")])).read(1).reply(1);
        let profile = log.profile();
        assert_eq!(
            owners(&profile, "pread64"),
            "table a: 1; table b: 2; Unattributed: 1"
        );
        assert_eq!(trips(&profile), [(1, 1), (1, 1)]);
        assert_eq!(
            profile.quality.shortfalls[&Shortfall::RequestsPreparedEarlier],
            1
        );
    }
}

#[test]
fn a_pipeline_is_no_one_statements_but_a_begin_gives_way() {
    let both = |first: &str| {
        synced(&[
            parse("", first),
            run(""),
            parse("", "select * from a where k = $1"),
            run(""),
        ])
    };
    let reads = |limit: usize, bytes: &[u8]| {
        owners(
            &Log::new(limit).receive(1, bytes).read(1).reply(1).profile(),
            "pread64",
        )
    };
    assert_eq!(reads(8192, &both("table b")), "Unattributed: 1");
    assert_eq!(
        reads(8192, &both("BEGIN")),
        "select * from a where k = $1: 1"
    );
    assert_eq!(reads(32, &both("BEGIN")), "Unattributed: 1");
    assert_eq!(
        reads(16, &[query("table a"), query("table b")].concat()),
        "Unattributed: 1"
    );
}

#[test]
fn a_cut_statement_is_marked_and_shows_no_literal() {
    let long = format!("select 1 from t where a = 'secret{}'", "x".repeat(20_000));
    for limit in [40, 8192] {
        let profile = Log::new(limit)
            .receive(1, &query(&long))
            .read(1)
            .reply(1)
            .profile();
        assert_eq!(
            owners(&profile, "pread64"),
            "select $1 from t where a = $2: 1"
        );
        assert!(profile.queries[0].name.cut);
    }
}

#[test]
fn a_round_trip_outlasts_notices_full_buffers_and_copy_data() {
    for limit in [32, 8192] {
        let mut log = Log::new(limit);
        log.receive(1, &query("table a"))
            .send(1, &message('N', &[b'x'; 50]))
            .read(1);
        log.send(1, &[b'D'; 8192]).read(1).reply(1);
        log.receive(1, &query("copy a from stdin"))
            .send(1, &message('G', &[0, 0, 1, 0, 0]));
        log.receive(1, &message('d', &[b'Q'; 20_000]))
            .read(1)
            .receive(1, &message('c', b""));
        log.send(1, &[&message('C', b"COPY 1\0"), READY].concat())
            .receive(1, &message('X', b""));
        let profile = log.read(1).profile();
        assert_eq!(
            owners(&profile, "pread64"),
            "table a: 2; copy a from stdin: 1; Connection: 1"
        );
        assert_eq!(trips(&profile), [(1, 0), (1, 0)]);
    }
}

#[test]
fn what_cannot_be_read_is_unattributed() {
    let mut encrypted = Log::new(32);
    encrypted
        .receive(1, b"\x17\x03\x03\0\x20")
        .receive(1, &query("only random bytes"))
        .read(1);
    let mut midway = Log::new(32);
    midway
        .read(1)
        .reply(1)
        .receive(1, &query("table a"))
        .reply(1);
    for log in [encrypted, midway] {
        assert_eq!(owners(&log.profile(), "pread64"), "Unattributed: 1");
    }
}

#[test]
fn waiting_in_a_transaction_is_told_from_idling() {
    let mut log = Log::new(32);
    log.receive(1, &query("begin"))
        .reply(1)
        .poll(1)
        .receive(1, &query("commit"))
        .reply(1)
        .poll(1)
        .poll(1);
    assert_eq!(
        owners(&log.profile(), "epoll_wait"),
        "Idle: 2; IdleInTransaction: 1"
    );
}

#[test]
fn a_name_that_is_dropped_or_refused_does_not_mislead() {
    let reads_after = |request: Vec<u8>, answer: char| {
        let mut log = Log::new(100);
        log.receive(1, &synced(&[parse("s", "table a")])).reply(1);
        log.receive(1, &request)
            .send(1, &[&message(answer, b""), READY].concat());
        owners(
            &log.receive(1, &synced(&[run("s")])).read(1).profile(),
            "pread64",
        )
    };
    assert_eq!(
        reads_after(synced(&[parse("s", "table b")]), 'E'),
        "table a: 1"
    );
    assert_eq!(
        reads_after(synced(&[parse("s", "table b")]), '1'),
        "table b: 1"
    );
    assert_eq!(reads_after(query("deallocate other"), 'C'), "table a: 1");
    for request in [
        query("select 1; DEALLOCATE S; prepare s as table b"),
        query("discard all"),
        synced(&[message('C', b"Ss\0")]),
    ] {
        assert_eq!(reads_after(request, 'C'), "Unattributed: 1");
    }
}

#[test]
fn without_replies_round_trips_are_unknown() {
    let profile = Log::new(32)
        .receive(1, &query("table a"))
        .read(1)
        .receive(1, &query("table b"))
        .read(1)
        .profile();
    assert_eq!(owners(&profile, "pread64"), "table a: 1; table b: 1");
    assert!(profile.queries.iter().all(|query| query.replies.is_none()));
}

#[test]
fn fadvise_is_missed_in_a_scan_and_not_in_many_look_ups() {
    let findings = |trips: u32, reads: u32| {
        let mut log = Log::new(32);
        for _ in 0..trips {
            log.receive(1, &query("table a"));
            for block in 0..reads {
                let offset = block * 3 * 8192;
                log.call(
                    1,
                    &format!("pread64(9</d/base/5/16384>, \"\"..., 8192, {offset}) = 8192"),
                );
            }
            log.reply(1);
        }
        let findings = Summary::of(log.profile(), Selection::default()).findings;
        Vec::from_iter(findings.found.iter().map(|finding| finding.id))
    };
    assert_eq!(
        (findings(1, 120), findings(60, 2)),
        (vec!["fadvise-absent"], vec![])
    );
}

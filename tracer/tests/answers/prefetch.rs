//! Whether fadvise is issued and helps, what storage supplied, and how large the reads were.

use crate::{
    SCAN, SEQUENTIAL, run_alone,
    support::{Server, Trace, Volume, assert_near, assert_null, number},
    trace_session,
};

#[test]
fn fadvise_follows_the_backends_own_concurrency() {
    let _alone = run_alone();
    let mut server = Server::with_tables(&["a"]);
    server.restart(&["io_method=sync", "effective_io_concurrency=0"]);
    let on = trace_session(&server, &["set effective_io_concurrency = 16", SCAN]);
    on.assert_lacks("fadvise-absent");
    let (calls, fadvise) = (
        on.rows("sum").syscall("fadvise64"),
        &on.query("sum")["fadvise"],
    );
    assert_eq!(
        on.evidence("fadvise-issued")["fadvise_calls"],
        calls.count()
    );
    let advice = &fadvise["by_advice"]["WILLNEED"];
    assert_eq!(
        (&advice["bytes"], &advice["errors"]),
        (&calls.sum("bytes").into(), &0.into())
    );
    assert_eq!(fadvise["advised_reads"]["count"], calls.count());
    assert_eq!(fadvise["lead"]["count"], calls.count());
    // fadvise fetched the blocks from storage, so the reads found most of them in the page cache.
    assert_near(
        calls.sum("device_bytes") as f64,
        calls.sum("bytes") as f64,
        0.05,
    );
    assert!(on.rows("sum").relation_reads().sum("device_bytes") < calls.sum("bytes") / 4);

    server.restart(&["io_method=sync", "effective_io_concurrency=16"]);
    let off = trace_session(&server, &["set effective_io_concurrency = 0", SCAN]);
    off.assert_lacks("fadvise-issued");
    let evidence = off.evidence("fadvise-absent");
    assert_eq!(evidence["fadvise_calls"], 0);
    assert_eq!(evidence["reads"], off.rows("sum").relation_reads().count());
    assert!(
        off.summary("fadvise-absent")
            .contains("effective_io_concurrency=0")
    );
}

#[test]
fn a_normal_absence_is_explained_and_is_no_warning() {
    let _alone = run_alone();
    let mut server = Server::with_tables(&["a"]);
    let index_scan = [
        "set enable_bitmapscan = off; set enable_indexscan = on",
        SCAN,
    ];
    let cases: [(&[&str], &[&str], &str, &str); 8] = [
        (
            &["io_method=worker"],
            &[SCAN],
            "io_method",
            "io_method=worker",
        ),
        (
            &["io_method=io_uring"],
            &[SCAN],
            "io_method",
            "io_method=io_uring",
        ),
        (
            &["io_method=sync"],
            &SEQUENTIAL,
            "sequential",
            "sequential reads",
        ),
        (
            &["io_method=sync", "debug_io_direct=data"],
            &[SCAN],
            "direct_io",
            "debug_io_direct",
        ),
        (
            &["io_method=sync"],
            &index_scan,
            "plan",
            "its settings allow it",
        ),
        (
            &["io_method=worker"],
            &index_scan,
            "plan",
            "its settings allow it",
        ),
        (
            &["io_method=sync", "effective_io_concurrency=0"],
            &index_scan,
            "plan",
            "its reads jump about",
        ),
        (
            &["io_method=worker", "effective_io_concurrency=0"],
            &index_scan,
            "plan",
            "its reads jump about",
        ),
    ];
    for (settings, statements, reason, words) in cases {
        server.restart(settings);
        let mut trace = Trace::start(&server, &[]);
        server.run(statements);
        let report = trace.finish().flawless();
        assert_eq!(report.query("sum")["fadvise"]["absent_because"], reason);
        report.assert_lacks("fadvise-absent");
        report.assert_lacks("fadvise-issued");
        assert!(
            trace.text(&[]).contains(&format!("not issued: {words}")),
            "{words}"
        );
    }
}

#[test]
fn a_tablespaces_concurrency_overrides_the_backends() {
    let _alone = run_alone();
    let mut server = Server::with_tables(&["a"]);
    let mut scan = |of_tablespace: u32, of_backend: &str, with_dsn: bool| {
        server.run(&[&format!(
            "alter tablespace pg_default set (effective_io_concurrency = {of_tablespace})"
        )]);
        server.restart(&["io_method=sync", of_backend]);
        let dsn = format!("--dsn=host={} user=postgres", server.home().display());
        let mut trace = Trace::start(&server, &[dsn.as_str()][..with_dsn.into()]);
        server.run(&[SCAN]);
        (trace.finish(), trace.text(&[]))
    };
    let (report, _) = scan(0, "effective_io_concurrency=16", true);
    assert_eq!(report.rows("sum").syscall("fadvise64").count(), 0);
    let said = report.summary("fadvise-absent");
    assert!(
        said.contains("tablespace has effective_io_concurrency=0")
            && said.contains("ALTER TABLESPACE"),
        "{said}"
    );
    let (_, text) = scan(0, "effective_io_concurrency=16", false);
    assert!(
        text.contains("tablespace has effective_io_concurrency=0"),
        "{text}"
    );
    let (report, _) = scan(16, "effective_io_concurrency=0", false);
    assert!(report.evidence("fadvise-issued")["fadvise_calls"].as_u64() > Some(0));
    report.assert_lacks("fadvise-absent");
}

#[test]
fn only_a_warm_cache_is_resident() {
    let _alone = run_alone();
    let mut server = Server::with_tables(&["a"]);
    for method in ["io_method=sync", "io_method=worker", "io_method=io_uring"] {
        server.restart(&[method]);
        trace_session(&server, &[SCAN]).assert_lacks("cache-resident");
        server.restart_warm(&[method]);
        let (mut session, mut blocks) = (server.connect(), 0);
        session.warm_up("a");
        let warm = Trace::of(&server, &[], || blocks = session.blocks_read(SCAN));
        let evidence = warm.evidence("cache-resident");
        // Reading a cached block can set off read-ahead of its neighbours.
        assert!(number(&evidence["device_bytes"]) < number(&evidence["requested_bytes"]) / 100.0);
        assert_eq!(evidence["requested_bytes"], blocks * 8192, "{method}");
    }
}

#[test]
fn a_combine_limit_of_one_makes_small_reads() {
    let _alone = run_alone();
    let mut server = Server::with_tables(&["a"]);
    for method in ["io_method=sync", "io_method=worker", "io_method=io_uring"] {
        server.restart(&[method]);
        let small = trace_session(
            &server,
            &[&["set io_combine_limit = 1"], &SEQUENTIAL[..]].concat(),
        );
        assert_eq!(small.evidence("small-reads")["blocks_per_read"], 1.0);
        server.restart(&[method]);
        let large = trace_session(&server, &SEQUENTIAL);
        large.assert_lacks("small-reads");
        assert!(number(&large.query("sum")["reads"]["blocks_per_read"]) > 8.0);
    }
    // Scattered blocks cannot be combined, whatever the limit.
    server.restart(&["io_combine_limit=1"]);
    trace_session(&server, &[SCAN]).assert_lacks("small-reads");
}

#[test]
fn a_large_read_ahead_amplifies_short_runs() {
    let _alone = run_alone();
    let volume = Volume::ext4();
    let mut server = Server::with_tables(&["a"]);
    Volume::relocate(&mut server, "base", &volume.path());
    // Runs of 12 blocks, which the kernel takes for the start of a long scan.
    let runs = "select sum((select count(padding) from a where ctid between \
                format('(%s,0)', n)::tid and format('(%s,99)', n + 11)::tid)) \
                from generate_series(0, 3200, 160) n";
    for (read_ahead_kb, is_amplified) in [("4096", true), ("0", false)] {
        volume.set_read_ahead_kb(read_ahead_kb);
        server.restart(&["io_method=sync"]);
        let mut session = server.connect();
        session.column("explain select count(padding) from a");
        let sectors = volume.stat(2);
        let report = Trace::of(&server, &[], || drop(session.column(runs)));
        let reads = &report.query("sum")["reads"];
        assert_near(
            number(&reads["device_bytes"]),
            (volume.stat(2) - sectors) * 512.0,
            0.05,
        );
        if is_amplified {
            let evidence = report.evidence("readahead-amplification");
            assert_eq!(evidence["read_ahead_kb"], 4096);
            assert_eq!(evidence["requested_bytes"], report.blocks("sum") * 8192);
        } else {
            report.assert_lacks("readahead-amplification");
        }
        // Only --dsn gives a file its table's name.
        assert_null(&report.query("sum")["files"][0], "relation");
    }
}

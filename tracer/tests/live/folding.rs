//! Statements that differ only in a list's length or in a generated name are one query.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::{Report, Server, Trace};

const TRACKED: &str = "shared_preload_libraries=pg_stat_statements";
const IDS: [&str; 3] = ["compute_query_id=off", "compute_query_id=on", TRACKED];

fn server(setting: &str) -> Server {
    let server = Server::new(&[setting, "fsync=off"]);
    server.run(&[
        "create table a (k int, v text); create table b (like a)",
        "create extension pg_stat_statements",
    ]);
    server
}

fn list(len: usize, item: impl Fn(usize) -> String) -> String {
    Vec::from_iter((1..=len).map(item)).join(", ")
}

fn ids(query: &Value) -> BTreeSet<String> {
    serde_json::from_value(query["query_ids"].clone()).unwrap()
}

#[test]
fn an_orms_statements_fold_from_each_source() {
    for (setting, source) in IDS
        .into_iter()
        .flat_map(|ids| [(ids, "ebpf"), (ids, "strace")])
    {
        let server = server(setting);
        let mut session = server.connect();
        let mut trace = Trace::start(&server, &["--source", source]);
        session.column("begin");
        for n in 1..=13 {
            let rows = list(n, |k| format!("({k}, {})", ["'it''s'", "null"][k % 2]));
            let pairs = list(n, |k| format!("({k}, 'v'::text)"));
            for sql in [
                format!("SAVEPOINT \"s14_x{n}\""),
                format!("insert into a values {rows}"),
                format!("insert into b values {rows}"),
                format!("select k from a where (k, v) in ({pairs})"),
                format!("declare c{n} cursor for table b"),
                format!("fetch 2 from c{n}"),
                format!("close c{n}"),
                format!("RELEASE SAVEPOINT \"s14_x{n}\""),
            ] {
                session.column(&sql);
            }
            let parameters = list(n, |k| format!("${k}"));
            let sql = format!(
                "select v from b where k in ({parameters}) and k > ${}",
                n + 1
            );
            let values = vec![(&1 as _, postgres::types::Type::INT4); n + 1];
            session.client.query_typed(&sql, &values).unwrap();
        }
        let report = trace.finish();
        let context = format!("{setting}, {source}: {:#?}", report.texts());
        assert_eq!(report.texts().len(), 1 + 9, "{context}");
        for query in report.list("queries") {
            let expected = if query["text"] == "begin" { 1 } else { 13 };
            assert_eq!(query["round_trips"], expected, "{context}");
            assert_eq!(query["query_id"], query["query_ids"][0]);
            assert_eq!(query["query_id"].is_null(), setting == IDS[0], "{context}");
        }
        report.query("select v from b where k in ($1 /*, ... */) and k > $2");
        if setting != TRACKED {
            continue;
        }
        for start in ["insert into a", "select k from a", "select v from b"] {
            let sql = format!("select queryid from pg_stat_statements where query ^@ '{start}'");
            let theirs = BTreeSet::from_iter(session.column(&sql));
            assert_eq!(ids(report.query(start)), theirs, "{start}, {source}");
            for id in [theirs.first().unwrap(), theirs.last().unwrap()] {
                let found = trace.replay(&["--format", "json", &format!("--query={id}")]);
                let found: Value = serde_json::from_str(&found).unwrap();
                assert_eq!(found["queries"], Value::from([report.query(start).clone()]));
            }
        }
    }
}

#[test]
fn execute_goes_to_what_its_own_session_prepared() {
    for (setting, source) in IDS
        .into_iter()
        .flat_map(|ids| [(ids, "ebpf"), (ids, "strace")])
    {
        let server = server(setting);
        let (mut one, mut other) = (server.connect(), server.connect());
        one.column("prepare earlier as select 1");
        let mut trace = Trace::start(&server, &["--source", source]);
        one.column("prepare p (int) as select k from a where k = $1");
        other.column("PREPARE P (int) AS select k from b where k = $1");
        assert!(one.client.simple_query("prepare p as table b").is_err());
        (0..7).for_each(|n| drop(one.column(&format!("execute p({n})"))));
        (0..5).for_each(|n| drop(other.column(&format!("execute p({n})"))));
        (0..3).for_each(|_| drop(one.column("execute earlier")));
        other.column("deallocate p; prepare p as select 2, 3");
        other.column("execute p");

        let report = trace.finish();
        let trips = |part: &str| report.query(part)["round_trips"].as_u64().unwrap();
        let counts = ["from a", "from b", "execute earlier"].map(trips);
        assert_eq!(counts, [7, 5, 3], "{setting}, {source}");
        assert_eq!(report.query("from a")["prepares"], 1);
        if setting == TRACKED {
            let sql = "select queryid from pg_stat_statements where calls = 7";
            assert_eq!(report.query("from a")["query_id"], one.column(sql)[0]);
        }
    }
}

#[test]
fn one_text_under_two_search_paths_is_two_queries() {
    let server = server(IDS[1]);
    server.run(&["create schema s; create table s.a (v text, k int)"]);
    let mut session = server.connect();
    let report = Trace::of(&server, &[], || {
        for (schema, count) in [("public", 5), ("s", 7)] {
            session.column(&format!("set search_path = {schema}"));
            for n in 1..=count {
                let rows = list(n, |k| format!("({k})"));
                session.column(&format!("insert into a (k) values {rows}"));
            }
        }
    });
    let queries = report.list("queries").iter().zip(report.texts());
    let inserts = queries.filter(|(_, text)| text.starts_with("insert"));
    let trips = inserts.map(|(query, _)| query["round_trips"].as_u64().unwrap());
    assert_eq!(BTreeSet::from_iter(trips), [5, 7].into());
}

fn shortfall(report: &Report, name: &str) -> Option<u64> {
    report["quality"]["shortfalls"][name].as_u64()
}

/// The table would not hold a cell for each name, nor the buffer a text for each length.
#[test]
fn endless_names_and_bulk_inserts_fit_small_tables() {
    for setting in &IDS[..2] {
        let server = server(setting);
        let mut session = server.connect();
        let small = ["--cells", "4096", "--buffer", "512", "--max-queries", "20"];
        let mut trace = Trace::start(&server, &small);
        session.column("begin");
        for n in 0..1201 {
            session.column(&format!("declare c{n} cursor for table b"));
            session.column(&format!("close c{n}"));
        }
        for n in 0..23 {
            let rows = list(4000 + n, |k| format!("({k}, 'row number {k}')"));
            session.column(&format!("insert into a values {rows}"));
        }
        let report = trace.finish().flawless();
        assert_eq!(report.query("declare")["round_trips"], 1201);
        let insert = report.query("insert into a values ($1, $2) /*, ... */");
        assert_eq!(insert["round_trips"], 23);
        assert_eq!(insert["text_cut"], true);
        assert!(trace.capture().metadata().unwrap().len() < 500_000);
        if *setting == IDS[1] {
            assert_eq!(ids(report.query("close")).len(), 1000);
            assert_eq!(shortfall(&report, "query_ids_omitted"), Some(2 * 201));
        }
    }
}

//! Many hosts: a real Prometheus with the dashboard and the alerts, and the sum of captures.

use std::{
    collections::BTreeMap,
    fs,
    net::TcpStream,
    process::{Command, Stdio},
};

use serde_json::{Value, json};

use crate::support::{
    Background, Report, Server, Service, Trace, free_address, of_major, pgstrace, request, succeed,
    wait_until,
};

const ALERTS: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../packaging/prometheus-alerts.yml"
);
const DASHBOARD: &str = include_str!("../../../packaging/grafana-dashboard.json");

/// The numbers that a query returns.
fn ask(address: &str, query: &str) -> Vec<f64> {
    let encoded: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
    let reply = request(address, "GET", &format!("/api/v1/query?query={encoded}")).1;
    let reply: Value = serde_json::from_str(&reply).unwrap();
    let results = reply["data"]["result"]
        .as_array()
        .unwrap_or_else(|| panic!("{query}: {reply}"));
    let values = results
        .iter()
        .map(|result| result["value"][1].as_str().unwrap().parse::<f64>().unwrap());
    values.filter(|value| value.is_finite()).collect()
}

#[test]
fn prometheus_scrapes_it_and_every_panel_and_alert_has_data() {
    let mut server = Server::with_tables(&["a"]);
    server.restart(&["shared_buffers=1MB"]);
    let (mut service, directory) = (
        Service::start(&server, &["--query-text"]),
        tempfile::tempdir().unwrap(),
    );
    let scraping = json!({
        "rule_files": [ALERTS],
        "scrape_configs": [{"job_name": "pgstrace", "scrape_interval": "1s", "static_configs": [{"targets": [service.address]}]}],
    });
    fs::write(
        directory.path().join("prometheus.yml"),
        scraping.to_string(),
    )
    .unwrap();
    let address = free_address().to_string();
    let mut prometheus = Command::new("prometheus");
    prometheus.args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--web.listen-address",
        &address,
    ]);
    let _prometheus = Background(
        prometheus
            .current_dir(&directory)
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    wait_until("it is ready", || {
        TcpStream::connect(&address).is_ok()
            && request(&address, "GET", "/-/ready").0.contains("200")
    });

    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|panel| panel["targets"].as_array())
        .flatten();
    let filled = |target: &Value| {
        target["expr"]
            .as_str()
            .unwrap()
            .replace("$instance", ".*")
            .replace("$__rate_interval", "1m")
    };
    let mut queries: Vec<_> = targets.map(filled).collect();
    // An alert returns nothing while all is well, so it is asked without its threshold.
    let rules: Value = serde_json::from_str(&request(&address, "GET", "/api/v1/rules").1).unwrap();
    for rule in rules["data"]["groups"][0]["rules"].as_array().unwrap() {
        queries.push(
            rule["query"]
                .as_str()
                .unwrap()
                .replace(" > ", " > bool ")
                .replace(" == ", " == bool "),
        );
    }
    assert_eq!(queries.len(), 21 + 6);
    let (mut session, mut sent) = (server.connect(), 1);
    wait_until("every query returns data", || {
        session.column("insert into a select max(id) from a where k between 1 and 300");
        sent += 1;
        queries.retain(|query| ask(&address, query).is_empty());
        queries.is_empty()
    });
    service.reaches("query_round_trips_total", &[], sent);
    wait_until("Prometheus has them all", || {
        ask(&address, "sum(pgstrace_query_round_trips_total)") == [sent as f64]
    });

    let metrics = directory.path().join("metrics");
    fs::write(&metrics, service.request("GET", "/metrics").1).unwrap();
    succeed(
        Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(fs::File::open(metrics).unwrap()),
    );
    succeed(Command::new("promtool").args(["check", "rules", ALERTS]));
}

#[test]
fn captures_of_several_servers_merge_with_their_histograms_exact() {
    let servers = [Server::new(&[]), Server::on(&of_major(17), &[])];
    let mut traces = servers.each_ref().map(|server| Trace::start(server, &[]));
    for (server, times) in servers.iter().zip(["53", "71"]) {
        server.run(&["create table t (n int)"]);
        server.pgbench("insert into t values (1);", &["-t", times]);
    }
    let histogram = |report: &Report, mut sums: BTreeMap<_, u64>| {
        for row in report.rows("insert").0 {
            for bucket in row["histogram"].as_array().unwrap() {
                *sums
                    .entry((row["syscall"].to_string(), bucket[0].as_u64()))
                    .or_default() += bucket[1].as_u64().unwrap();
            }
        }
        sums
    };
    let expected = traces.iter_mut().fold(BTreeMap::new(), |sums, trace| {
        histogram(&trace.finish(), sums)
    });
    let merged = succeed(
        pgstrace()
            .args(["report", "--format", "json"])
            .args(traces.each_ref().map(Trace::capture)),
    );
    let merged = Report::parse(&merged).flawless();
    assert_eq!(merged.query("insert")["round_trips"], 53 + 71);
    assert_eq!(histogram(&merged, BTreeMap::new()), expected);
}

//! Clients that come through TLS or a pooler, and the other source.

use std::{fs, os::unix::net::UnixStream, process::Stdio};

use pgstrace_sandbox::Installation;

use crate::{
    reading::{SCAN, warm_session},
    support::{Background, Server, Trace, succeed, wait_until},
};

pub fn tls_hides_nothing(installation: &Installation) {
    let mut server = Server::on(installation, &[]);
    let conninfo = server.restart_with_tls(&[]);
    let is_encrypted = "select ssl from pg_stat_ssl where pid = pg_backend_pid()";
    let mut psql = server.psql(
        &[
            &[is_encrypted, "create table t (n int)"][..],
            &["insert into t values (1)"; 13],
        ]
        .concat(),
    );
    let report = Trace::of(&server, &[], || {
        assert_eq!(succeed(psql.arg(conninfo)), "t\n")
    });
    let query = report.query("insert into t values ($1)");
    assert_eq!(
        (&query["round_trips"], &query["commits"]["count"]),
        (&13.into(), &13.into())
    );
    assert_eq!(report.rows("insert").syscall("sendto").count(), 13);
}

pub fn pgbouncers_clients_stay_apart(installation: &Installation) {
    let server = Server::on(installation, &["fsync=off"]);
    server.run(&["create table one (n int)", "create table other (n int)"]);
    let home = server.home().display();
    let settings = format!(
        "[databases]\npostgres = host={home} user=postgres\n[pgbouncer]\nunix_socket_dir = {home}\n\
         auth_type = any\npool_mode = transaction\ndefault_pool_size = 2\n"
    );
    fs::write(server.home().join("pooler.ini"), settings).unwrap();
    let mut pooler = server.as_owner("/usr/sbin/pgbouncer");
    let pooler = Background(
        pooler
            .arg("pooler.ini")
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    wait_until("it listens", || {
        UnixStream::connect(server.home().join(".s.PGSQL.6432")).is_ok()
    });

    let report = Trace::of(&server, &[], || {
        std::thread::scope(|scope| {
            for (table, times) in [("one", "31"), ("other", "47")] {
                let (server, script) = (&server, format!("insert into {table} values (1);"));
                let name = format!("application_name={table}");
                scope
                    .spawn(move || server.pgbench(&script, &["-p6432", "-c5", "-t", times, &name]));
            }
        });
    });
    assert_eq!(report.query("into one")["round_trips"], 5 * 31);
    assert_eq!(report.query("into other")["round_trips"], 5 * 47);
    // The pooler's own SET may count for the name that it sets, so commits are compared.
    for (name, commits) in [("one", 5 * 31), ("other", 5 * 47)] {
        assert_eq!(report.application(name)["commits"], commits);
    }
    let backends = report
        .process_names()
        .into_iter()
        .filter(|name| name.ends_with("client backend"));
    assert!(backends.count() <= 3);
    assert_eq!(report.process(pooler.0.id()).count(), 0);
}

pub fn strace_counts_the_same_reads(installation: &Installation) {
    let mut server = Server::on_with_tables(installation, &["a"]);
    server.restart(&[]);
    let (mut session, mut blocks) = (warm_session(&server), 0);
    let report = Trace::of(&server, &["--source", "strace"], || {
        blocks = session.blocks_read(SCAN)
    });
    assert_eq!(report.blocks("from a"), blocks);
    assert!(
        !report.notes().contains("messages alone"),
        "{}",
        report.notes()
    );
}

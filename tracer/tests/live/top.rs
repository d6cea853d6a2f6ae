//! `top`, driven in a real terminal.

use std::{fs, thread};

use nix::sys::signal::Signal;

use crate::support::{PGSTRACE, Report, Server, Terminal, pgstrace, refused, signal, succeed};

/// Runs `command` in a terminal. The shell then prints its exit status, and "restored" if the
/// terminal's modes are as they were.
fn top(command: &str) -> Terminal {
    let script = format!(
        "echo earlier output; modes=$(stty -g); sh -c 'echo $$ > pid; exec {command}'; \
         echo \"status $? $([ $modes = $(stty -g) ] && echo restored)\""
    );
    let terminal = Terminal::run(&script, (80, 24));
    terminal.shows(&["1 Queries", "5 Findings"]);
    terminal
}

fn live(server: &Server) -> Terminal {
    top(&format!(
        "{PGSTRACE} top -D {}",
        server.data_directory().display()
    ))
}

#[track_caller]
fn assert_restored(terminal: &Terminal) {
    terminal.shows(&["status 0 restored"]);
    assert!(terminal.screen().contains("earlier output\n"));
    assert_eq!(
        terminal.tmux(&["display", "-p", "#{alternate_on} #{cursor_flag}"]),
        "0 1\n"
    );
}

#[test]
fn it_follows_the_load_and_saves_what_it_shows() {
    let server = Server::new(&[]);
    let mut session = server.connect();
    session.column("create table t (n int)");
    let terminal = live(&server);
    terminal.press(&["w"]);
    terminal.shows(&["up to 60 s"]);
    (0..53).for_each(|_| drop(session.column("insert into t values (1)")));
    terminal.shows(&[" 53 ", "insert into t"]);

    terminal.press(&["p"]);
    terminal.shows(&["PAUSED"]);
    session.column("select 1 as later");
    terminal.press(&["Enter"]);
    terminal.shows(&["53 round trips"]);
    terminal.press(&["4"]);
    terminal.shows(&["53 flushed the WAL"]);
    terminal.press(&["3", "/", "walsync", "Enter"]);
    terminal.shows(&[" 53 ", "client backend", "fdatasync"]);
    terminal.press(&["c"]);
    let name = terminal.shows(&["Saved top-"]).replace("Saved ", "");
    let saved = succeed(
        pgstrace()
            .args(["report", "--format", "json"])
            .arg(terminal.0.path().join(name)),
    );
    let saved = Report::parse(&saved).flawless();
    assert_eq!(saved.query("insert")["round_trips"], 53);
    assert!(!saved.to_string().contains("later"));

    terminal.press(&["1", "p"]);
    terminal.shows(&["later"]);
    for size in [["-x", "12", "-y", "3"], ["-x", "140", "-y", "40"]] {
        terminal.tmux(&[&["resize-window"], &size[..]].concat());
    }
    terminal.shows(&["insert into t values ($1)"]);
    terminal.press(&["w"]);
    terminal.shows(&["No query ran in this time"]);
    terminal.press(&["q"]);
    assert_restored(&terminal);
}

#[test]
fn a_query_that_is_stuck_or_only_computes_shows_before_it_ends() {
    // The check for deadlocks would end the call that began before top, and begin another.
    let server = Server::new(&["deadlock_timeout=1h"]);
    let [mut holder, mut early, mut late, mut busy] = [(); 4].map(|()| server.connect());
    holder.column("create table t (n int)");
    holder.column("begin; lock t");
    let pids = [early.pid, busy.pid];
    thread::scope(|scope| {
        scope.spawn(|| early.column("table t -- first"));
        server.connect().wait_for_wait_event(pids[0], "relation");
        let terminal = live(&server);
        scope.spawn(|| late.column("select n from t"));
        busy.column("set statement_timeout = '2min'");
        scope.spawn(|| drop(busy.client.simple_query("do 'begin loop end loop; end'")));
        terminal.shows(&[" >", "LLLLLLLLLLLL", "table t"]);
        terminal.shows(&["LLLLLLLLLLL", "select n from t"]);
        terminal.shows(&["ccccccccccc", "do $1"]);
        terminal.press(&["/", "table", "Enter", "Enter"]);
        terminal.shows(&[&format!("Process {} has been in", pids[0]), "Lock:relation"]);
        terminal.press(&["c"]);
        let saved = terminal
            .0
            .path()
            .join(terminal.shows(&["Saved top-"]).replace("Saved ", ""));
        for (query, part) in [("table t", "lock"), ("do", "outside_syscalls")] {
            let assertion = format!("budget.{part} >= 50ms");
            succeed(
                pgstrace()
                    .arg("check")
                    .arg(&saved)
                    .args(["--query", query, &assertion]),
            );
        }
        holder.column(&format!("select pg_cancel_backend({}); commit", pids[1]));
    });
}

#[test]
fn a_new_heavy_query_shows_after_max_queries_is_reached() {
    let server = Server::new(&[]);
    let mut session = server.connect();
    let directory = server.data_directory();
    let terminal = top(&format!(
        "{PGSTRACE} top --max-queries 3 -D {}",
        directory.display()
    ));
    terminal.press(&["w"]);
    (0..53).for_each(|_| drop(session.column("select 1 as old from pg_sleep(0.001)")));
    (0..31).for_each(|n| drop(session.column(&format!("select 1 as c{n}"))));
    terminal.shows(&[" 53 ", "as old"]);
    session.column("select 1 as heavy from pg_sleep(0.5)");
    (0..6).for_each(|_| drop(session.column("select 1 as old from pg_sleep(0.001)")));
    terminal.shows(&["as heavy"]);
    terminal.shows(&[" 59 ", "as old"]);
}

#[test]
fn it_says_when_the_server_is_down_and_goes_on_when_it_is_back() {
    let mut server = Server::new(&[]);
    let terminal = live(&server);
    server.stop().unwrap();
    terminal.shows(&["THE SERVER IS DOWN"]);
    server.restart(&[]);
    terminal.shows(&["INCOMPLETE"]);
    server.run(&["select 1 as anew"]);
    terminal.shows(&["anew"]);
}

#[test]
fn anyone_can_browse_a_capture_and_every_way_out_restores_the_terminal() {
    let server = Server::new(&[]);
    let (capture, owner) = (server.home().join("busy"), server.installation().owner());
    fs::copy(
        concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/fixtures/format-2.pgstrace"
        ),
        &capture,
    )
    .unwrap();
    let program = server.shared_program();
    let command = format!(
        "setpriv --reuid={} {} top {}",
        owner.uid,
        program.display(),
        capture.display()
    );
    for ending in [
        Signal::SIGTERM,
        Signal::SIGINT,
        Signal::SIGQUIT,
        Signal::SIGHUP,
        Signal::SIGTSTP,
    ] {
        let terminal = top(&command);
        terminal.shows(&[" 200 ", "insert"]);
        signal(
            fs::read_to_string(terminal.0.path().join("pid"))
                .unwrap()
                .trim()
                .parse()
                .unwrap(),
            ending,
        );
        assert_restored(&terminal);
    }
    let terminal = top(&command);
    terminal.press(&["C-c"]);
    assert_restored(&terminal);
    refused(pgstrace().arg("top").arg(capture), &["needs a terminal"]);
}

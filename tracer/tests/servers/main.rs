//! The same scenarios on every supported version. `chosen` is `PGSTRACE_TEST_BINDIR`, or else 18.

mod clients;
mod reading;
mod statements;
#[path = "../support/mod.rs"]
mod support;
mod tables;
mod transactions;
mod unknown;

macro_rules! run {
    ($installation:expr; $($file:ident::$scenario:ident)*) => {$(
        #[test]
        fn $scenario() {
            crate::$file::$scenario(&$installation);
        }
    )*};
}

macro_rules! on {
    ($version:ident, $installation:expr $(, $more:ident)?) => {
        mod $version {
            run! { $installation;
                tables::the_table_is_that_of_the_headers_and_of_the_server
                reading::scans_read_what_explain_says
                reading::a_cursor_a_cancel_and_a_failure_keep_their_reads
                reading::tablespaces_and_a_linked_wal_are_known
                reading::a_standby_replays_and_answers
                statements::commits_and_round_trips_are_counted_in_each_protocol
                statements::with_pg_stat_statements_ids_and_blocks_agree
                statements::a_lock_wait_and_copy_are_their_statements
                statements::odd_texts_are_read
                statements::autovacuum_is_named
                statements::without_track_activities_the_report_says_so
                transactions::each_way_to_end_one_agrees_with_pg_stat_database
                transactions::their_figures_agree_with_pgbench_and_pg_stat_statements
                clients::tls_hides_nothing
                clients::pgbouncers_clients_stay_apart
                clients::strace_counts_the_same_reads
                $(reading::$more)?
            }
        }
    };
}

on!(v14, crate::support::of_major(14));
on!(v15, crate::support::of_major(15));
on!(debian, crate::support::debians());
on!(
    v16,
    crate::support::of_major(16),
    direct_io_comes_from_storage
);
on!(
    v17,
    crate::support::of_major(17),
    direct_io_comes_from_storage
);
on!(
    chosen,
    crate::support::installation(),
    direct_io_comes_from_storage
);

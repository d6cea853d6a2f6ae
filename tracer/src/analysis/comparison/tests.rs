use super::*;
use crate::{
    analysis::findings::example::Example,
    model::{measure::Measure, part::Part, quality::Shortfall, runs::Run},
};

const MS: u64 = 1_000_000;

/// One query, with `parts_ms` for each of its round trips.
fn example(trips: u64, parts_ms: &[(Part, u64)]) -> Example {
    let spend = |example: Example, &(part, ms): &(Part, u64)| {
        example.time(Measure::Spent(part), trips * ms * MS)
    };
    parts_ms.iter().fold(Example::new().trips(trips), spend)
}

fn timed(label: &str, untraced_ms: &[u64], traced_ms: &[u64]) -> Runs {
    let runs = [(false, untraced_ms), (true, traced_ms)].map(|(traced, times)| {
        (1..).zip(times).map(move |(round, ms)| Run {
            round,
            traced,
            elapsed_ns: ms * MS,
            transactions: Some(1),
            ..Run::default()
        })
    });
    let runs = runs.into_iter().flatten().collect();
    Runs {
        label: label.into(),
        log: Some(RunLog {
            runs,
            ..RunLog::default()
        }),
        traced: Vec::new(),
    }
}

fn captured(label: &str, examples: impl IntoIterator<Item = Example>) -> Runs {
    let run = |example: Example| TracedRun::of(&example.summary());
    Runs {
        label: label.into(),
        log: None,
        traced: examples.into_iter().map(run).collect(),
    }
}

fn judge(all: [Runs; 2]) -> (Verdict, String) {
    let verdicts = Verdicts::of(&all, None);
    let comparison = &verdicts.comparisons[0];
    (
        comparison.result.verdict,
        verdicts.sentences(comparison).join(" "),
    )
}

#[test]
fn drift_between_rounds_cancels() {
    let (verdict, text) = judge([
        timed("a", &[100, 200, 400], &[]),
        timed("b", &[50, 100, 200], &[]),
    ]);
    assert_eq!(verdict, Verdict::Faster);
    assert_eq!(text, "b is 2.00 times faster than a (2.00 to 2.00).");
}

#[test]
fn an_effect_that_only_tracing_has_is_no_verdict_and_is_pointed_out() {
    let first = || timed("a", &[100, 101, 100], &[101, 102, 101]);
    let (verdict, text) = judge([first(), timed("b", &[100, 100, 101], &[140, 141, 142])]);
    assert_eq!(verdict, Verdict::NoDifference);
    assert!(
        text.contains("The traced runs disagree, with a time ratio of 1.39"),
        "{text}"
    );
    let (verdict, text) = judge([first(), timed("b", &[140, 141, 141], &[141, 143, 142])]);
    assert!(
        verdict == Verdict::Slower && !text.contains("disagree"),
        "{text}"
    );
}

#[test]
fn a_change_is_explained_per_round_trip_by_its_parts_and_calls() {
    let sync = [10, 20, 30].map(|trips| example(trips, &[(Part::OutsideSyscalls, 70)]));
    let parts = [
        (Part::OutsideSyscalls, 70),
        (Part::IoWait, 24),
        (Part::Wakeup, 6),
    ];
    let worker = [5, 6, 7].map(|trips| example(trips, &parts).calls("kill", 40 * trips));
    assert_eq!(
        judge([captured("sync", sync), captured("worker", worker)]).1,
        "worker is 1.43 times slower than sync (1.43 to 1.43). Of 30.0ms more a query, 24.0ms is \
         waiting for reads and 6.00ms is wake-up calls. Calls for each query: kill from 0 to 40."
    );
}

#[test]
fn single_or_incomplete_captures_give_a_change_and_no_verdict() {
    let run = |ms| example(10, &[(Part::Read, ms)]);
    let (verdict, text) = judge([captured("a", [run(10)]), captured("b", [run(30)])]);
    assert_eq!(verdict, Verdict::CannotTell);
    assert!(
        text.contains("3.00 times as long as a, but one run each cannot"),
        "{text}"
    );
    let lossy = [run(30), run(30).lost(Shortfall::CellsDropped, 5)];
    let (verdict, text) = judge([captured("a", [run(10), run(10)]), captured("b", lossy)]);
    assert!(
        verdict == Verdict::CannotTell && text.contains("incomplete"),
        "{text}"
    );
}

#[test]
fn a_query_that_only_one_side_ran_does_not_decide() {
    let run = || example(100, &[(Part::Read, 1)]);
    let with_backup = || {
        run()
            .query("copy")
            .trips(1)
            .time(Measure::Spent(Part::Read), 900 * MS)
    };
    let sides = [
        captured("a", [run(), run()]),
        captured("b", [with_backup(), with_backup()]),
    ];
    assert_eq!(judge(sides).0, Verdict::NoDifference);
}

#[test]
fn equal_durations_with_unequal_work_are_not_called_no_difference() {
    let side = |label, trips| Runs {
        traced: captured(label, [example(trips, &[(Part::Read, 1)])]).traced,
        ..timed(label, &[1000, 1001, 1000], &[])
    };
    let (verdict, text) = judge([side("a", 100), side("b", 50)]);
    assert!(
        verdict == Verdict::CannotTell && text.contains("--measure throughput"),
        "{text}"
    );
    assert_eq!(
        judge([side("a", 100), side("b", 100)]).0,
        Verdict::NoDifference
    );
}

#[test]
fn parallel_workers_in_the_servers_count_are_not_taken_for_more_work() {
    let side = |label, counts: [u64; 3], traced: Vec<Example>| {
        let mut runs = Runs {
            traced: captured(label, traced).traced,
            ..timed(label, &[1000, 1001, 1000], &[])
        };
        let timed = runs.log.iter_mut().flat_map(|log| &mut log.runs);
        timed
            .zip(counts)
            .for_each(|(run, count)| run.transactions = Some(count));
        runs
    };
    let serial = |trips| example(trips, &[(Part::Read, 1)]);
    let parallel = |trips| serial(trips).time(Measure::Parallel(Part::Read), MS);
    let verdict = |first, other| judge([first, other]).0;
    let same_work = verdict(
        side("a", [20; 3], vec![serial(20)]),
        side("b", [98, 100, 96], vec![parallel(20)]),
    );
    assert_eq!(same_work, Verdict::NoDifference);
    let fixed_time = |other| {
        verdict(
            side("a", [20, 21, 20], vec![serial(20)]),
            side("b", [98, 100, 96], vec![other]),
        )
    };
    assert_eq!(fixed_time(serial(98)), Verdict::Faster);
    assert_eq!(fixed_time(parallel(19)), Verdict::CannotTell);
    assert_eq!(
        verdict(
            side("a", [20; 3], Vec::new()),
            side("b", [100; 3], Vec::new())
        ),
        Verdict::CannotTell
    );
}

//! The work by application, user, host, database, table or transaction.

use super::{
    page::{Align, BOLD, DIM, PLAIN, Page, Table, WARNING},
    queries::label,
};
use crate::{
    analysis::{
        coverage::Known,
        summary::{
            Summary,
            files::{self, File},
            groups::{self, Group, GroupBy, GroupName},
            transactions::{Outcome, Shape, Step, Transactions},
        },
    },
    units,
};

/// Under `--by`, and without it.
const LISTED: usize = 20;
const LISTED_UNASKED: usize = 5;

const LINES_OF_SQL: usize = 2;

/// What `--by` asks for. Without it, applications and transactions, where they tell more than the
/// queries do.
pub fn write(page: &mut Page, summary: &Summary) {
    let most = summary.selection.top.unwrap_or(LISTED);
    match summary.selection.by {
        None => write_unasked(page, summary),
        Some(GroupBy::Table) => section(
            page,
            "TABLES by bytes read and written",
            files::by_table(summary),
            most,
            write_tables,
        ),
        Some(GroupBy::Transaction) => {
            let all = summary.transactions.clone();
            section(
                page,
                "TRANSACTIONS by wall time",
                all,
                most,
                |page, listed| {
                    write_transactions(page, listed);
                    write_statements(page, listed);
                },
            );
        }
        Some(by) => {
            if let Some(all) = groups::by(summary, by) {
                section(page, &title(by), all, most, |page, listed| {
                    write_groups(page, listed, by)
                });
            }
        }
    }
}

fn write_unasked(page: &mut Page, summary: &Summary) {
    let by = GroupBy::Application;
    if let Some(Ok(all)) = groups::by(summary, by)
        && all
            .iter()
            .filter(|group| group.name.known().is_some())
            .count()
            > 1
    {
        section(page, &title(by), Ok(all), LISTED_UNASKED, |page, listed| {
            write_groups(page, listed, by)
        });
    }
    let blocks = summary
        .transactions
        .iter()
        .flatten()
        .filter(|sum| sum.shape.is_block());
    if let blocks @ [_, ..] = &Vec::from_iter(blocks.take(LISTED_UNASKED).cloned())[..] {
        page.heading("TRANSACTIONS of several statements, by wall time");
        write_transactions(page, blocks);
        page.line(DIM, "  --by transaction lists all, with their statements");
    }
}

fn noun(by: GroupBy) -> &'static str {
    match by {
        GroupBy::Application => "application",
        GroupBy::User => "user",
        GroupBy::Client => "client host",
        GroupBy::Database => "database",
        GroupBy::Table => "table",
        GroupBy::Transaction => "transaction",
    }
}

fn title(by: GroupBy) -> String {
    format!("{}S by wall time", noun(by).to_uppercase())
}

fn section<T>(
    page: &mut Page,
    title: &str,
    all: Known<Vec<T>>,
    most: usize,
    write: impl FnOnce(&mut Page, &[T]),
) {
    page.heading(title);
    match all.as_deref() {
        Err(reason) => page.text(WARNING, "  ", &format!("Unavailable: {reason}.")),
        Ok([]) => page.line(PLAIN, "  None."),
        Ok(all) => {
            let (listed, more) = all.split_at(most.min(all.len()));
            write(page, listed);
            if !more.is_empty() {
                page.line(
                    DIM,
                    &format!(
                        "  and {} more: see --by and --top",
                        units::count(more.len() as u64)
                    ),
                );
            }
        }
    }
}

fn name(name: Option<&str>) -> String {
    match name {
        Some("") => "(no name)".into(),
        Some(name) => name.into(),
        None => "(unknown)".into(),
    }
}

fn write_groups(page: &mut Page, groups: &[Group], by: GroupBy) {
    let mut table = Table::new(&[
        (noun(by), Align::Shrink),
        ("wall", Align::Right),
        ("trips", Align::Right),
        ("commits", Align::Right),
        ("read", Align::Right),
        ("written", Align::Right),
        ("mostly", Align::Left),
        ("top query", Align::Shrink),
    ]);
    for group in groups {
        let longest = group
            .parts_ns
            .as_ref()
            .and_then(|parts| parts.by_time().first().copied());
        table.row([
            match group.name {
                GroupName::NoClient => "(no client)".into(),
                _ => name(group.name.known()),
            },
            units::or_none(group.wall_ns(), units::duration),
            units::or_none(group.round_trips, units::count),
            units::or_none(group.commits, units::count),
            units::or_none(group.read_bytes, units::bytes),
            units::bytes(group.written_bytes),
            units::or_none(longest, |(part, _)| part.label().into()),
            label(&group.top_query),
        ]);
    }
    table.write(page);
}

fn write_tables(page: &mut Page, tables: &[File]) {
    let figures = ["reads", "read", "writes", "written", "time"].map(|title| (title, Align::Right));
    let mut table = Table::new(
        &[
            &figures[..],
            &[("table or index", Align::Shrink), ("file", Align::Shrink)],
        ]
        .concat(),
    );
    for file in tables {
        table.row([
            units::count(file.reads),
            units::bytes(file.read_bytes),
            units::count(file.writes),
            units::bytes(file.written_bytes),
            units::duration(file.total_ns),
            file.relation.clone().unwrap_or_default(),
            file.path.clone(),
        ]);
    }
    table.write(page);
    if tables.iter().all(|file| file.relation.is_none()) {
        page.line(DIM, "  A trace with --dsn names the tables.");
    }
}

fn step(step: &Step) -> String {
    match step {
        Step::Query(name) => label(name).trim_end_matches([';', ' ']).into(),
        Step::Unlisted => "...".into(),
    }
}

/// On one line. Its first and last statements seldom tell it from others, so they are left out.
pub fn transaction(shape: &Shape) -> String {
    let is_control = |step: &&Step| matches!(step, Step::Query(name) if name.starts_with("begin start commit end") && !name.may_commit_often());
    let telling = Vec::from_iter(
        shape
            .statements
            .iter()
            .filter(|step| !is_control(step))
            .map(step),
    );
    match telling.is_empty() {
        true => Vec::from_iter(shape.statements.iter().map(step)).join("; "),
        false => telling.join("; "),
    }
}

/// What a finding about commits is about.
pub fn subject(shape: &Shape) -> String {
    let application = shape.application.as_ref().filter(|name| !name.is_empty());
    application
        .map(|name| format!("{name}: "))
        .unwrap_or_default()
        + &transaction(shape)
}

fn outcome(shape: &Shape) -> &'static str {
    match shape.outcome {
        Outcome::Committed => "commit",
        Outcome::RolledBack => "rollback",
        Outcome::Prepared => "prepared",
        Outcome::Open => "open",
    }
}

fn write_transactions(page: &mut Page, all: &[Transactions]) {
    let figures =
        ["#", "count", "wall", "idle", "commit", "WAL"].map(|title| (title, Align::Right));
    let texts = [
        ("end", Align::Left),
        ("application", Align::Shrink),
        ("statements", Align::Shrink),
    ];
    let mut table = Table::new(&[&figures[..], &texts].concat());
    for (sum, rank) in all.iter().zip(1u64..) {
        table.row([
            rank.to_string(),
            units::count(sum.count),
            units::duration(sum.wall_ns),
            units::duration(sum.idle_ns),
            units::duration(sum.commit_wait_ns),
            units::or_none(sum.wal_bytes, units::bytes),
            outcome(&sum.shape).into(),
            name(sum.shape.application.as_deref()),
            transaction(&sum.shape),
        ]);
    }
    table.write(page);
}

fn write_statements(page: &mut Page, all: &[Transactions]) {
    for (sum, rank) in all
        .iter()
        .zip(1u64..)
        .filter(|(sum, _)| sum.shape.is_block())
    {
        let each = |total: u64| total / sum.count.max(1);
        page.blank();
        page.line(
            BOLD,
            &format!(
                "  #{rank}: each took {} (at most {}) and {} round trips{}",
                units::duration(each(sum.wall_ns)),
                units::duration(sum.max_ns),
                units::number(sum.round_trips as f64 / sum.count.max(1) as f64),
                if sum.shape.began_before_trace {
                    ", since the trace began"
                } else {
                    ""
                },
            ),
        );
        for statement in &sum.shape.statements {
            page.paragraph(PLAIN, "    ", &step(statement), LINES_OF_SQL);
        }
    }
}

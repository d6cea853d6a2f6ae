//! The page for captures side by side.

use maud::{Markup, html};
use plotters::style::RGBColor;

use super::{
    DETAILED, LONGEST_SQL, budget, caveats,
    charts::{self, COLOURS},
    cut, document, findings,
    tables::table,
    verdicts,
};
use crate::{
    analysis::{
        comparison::Verdicts,
        diff::{Compared, Diff},
        quantity::Quantity,
    },
    output::{
        escape,
        text::{
            self, diff as rows,
            diff::{Row, letter},
        },
    },
    units,
};

const MOST_HISTOGRAMS: usize = 6;

pub fn colour(side: usize) -> RGBColor {
    COLOURS[side % COLOURS.len()]
}

pub fn render(found: &Verdicts, diff: Option<&Diff>, top: Option<usize>) -> String {
    let labels = Vec::from_iter(found.variants.iter().map(|variant| variant.label.as_str()));
    let body = html! {
        (verdicts::sections(found))
        @if let Some(diff) = diff { (details(diff, top)) }
    };
    document(&labels.join(" against "), body)
}

pub fn details(diff: &Diff, top: Option<usize>) -> Markup {
    let shown = &diff.queries[..top.unwrap_or(DETAILED).min(diff.queries.len())];
    let name = |side: usize| html! { span.legend { (charts::swatch(colour(side))) } (letter(side)) ": " (escape::line(&diff.sides[side].label)) };
    html! {
        h2 { "Findings" }
        div.sides { @for (index, side) in diff.sides.iter().enumerate() { div {
            h3 { (name(index)) span.quiet { ", " (units::or_none(side.summary.duration_ns, units::duration)) } }
            (caveats(&side.summary))
            (findings(&side.summary))
        } } }
        h2 { "Settings that differ" }
        (compared("setting", diff.settings.iter().map(rows::setting_row).collect()))
        @let knows_settings = !diff.compared_settings.names.is_empty();
        @if diff.settings.is_empty() && knows_settings { p { "None of those compared." } }
        p.quiet[knows_settings].warning[!knows_settings] { (escape::line(&diff.compared_settings.describe())) }
        @for (query, rank) in shown.iter().zip(1..) {
            h2 { "Query " (rank) }
            pre.sql { (cut(&text::label(&query.name), LONGEST_SQL)) }
            @for remark in rows::remarks(diff, query) { p.warning { (remark) } }
            (budgets(query))
            (histograms(query))
            (compared("per round trip", rows::query_rows(diff, query)))
        }
        @if let more @ 1.. = diff.queries.len() - shown.len() {
            p.quiet { "And " (units::counted(more as u64, "more query", "more queries")) ": see --top and --query." }
        }
        h2 { "All calls" }
        (compared("in the whole trace", diff.totals.iter().map(rows::line_row).collect()))
    }
}

fn compared(corner: &str, rows: Vec<Row>) -> Markup {
    let Some(sides) = rows.first().map(|row| row.cells.len()) else {
        return html! {};
    };
    let mut titles = vec![corner.to_owned()];
    titles.extend((0..sides).map(letter));
    let has_changes = rows.iter().any(|row| !row.change.is_empty());
    titles.extend(has_changes.then(|| format!("{} - A", letter(sides - 1))));
    let body = html! { @for row in &rows { tr {
        td.part[row.name.starts_with(' ')] { (escape::line(&row.name)) }
        @for (index, cell) in row.cells.iter().enumerate() {
            td.figure data-value=[row.values.get(index).copied().flatten()] { (escape::line(cell)) }
        }
        @if has_changes {
            @let ends = row.values.first().copied().flatten().zip(row.values.last().copied().flatten());
            td.figure data-value=[ends.map(|(first,last)| last - first)] { (row.change) }
        }
    } } };
    table(&Vec::from_iter(titles.iter().map(String::as_str)), 1, body)
}

/// On one scale, per round trip.
fn budgets(query: &Compared) -> Markup {
    let parts = |side: usize| {
        let lines = query.lines.iter().filter_map(|line| match line.quantity {
            Quantity::Budget(Some(part)) => Some((part, line.values[side]?)),
            _ => None,
        });
        Vec::from_iter(lines)
    };
    let bars = Vec::from_iter((0..query.present.len()).map(parts));
    let walls_ns = Vec::from_iter(
        bars.iter()
            .map(|bar| bar.iter().map(|(_, time_ns)| time_ns).sum::<f64>()),
    );
    let longest_ns = walls_ns.iter().copied().fold(0.0, f64::max);
    html! {
        @if longest_ns > 0.0 {
            div.budgets { @for (side, bar) in bars.iter().enumerate() {
                strong { (letter(side)) }
                (budget::bar(bar, longest_ns))
                span { @if bar.is_empty() { (units::NONE) } @else { (units::duration(walls_ns[side] as u64)) } }
            } }
            (budget::legend(&bars, |_| String::new()))
        }
    }
}

fn histograms(query: &Compared) -> Markup {
    let sides = || {
        (query.latencies.iter().enumerate()).filter_map(|(side, all)| Some((side, all.as_ref()?)))
    };
    let mut titles: Vec<&String> = Vec::new();
    let ranked =
        (0..MOST_HISTOGRAMS).flat_map(|rank| sides().filter_map(move |(_, all)| all.get(rank)));
    for (title, _) in ranked {
        if !titles.contains(&title) && titles.len() < MOST_HISTOGRAMS {
            titles.push(title);
        }
    }
    html! {
        div.charts { @for title in titles {
            @let each = Vec::from_iter(sides().filter_map(|(side, all)| Some((side, &all.iter().find(|entry| entry.0 == *title)?.1))));
            figure {
                figcaption { (escape::line(title)) " " span.legend { @for (side, _) in &each { span { (charts::swatch(colour(*side))) (letter(*side)) } " " } } }
                (charts::histograms(&Vec::from_iter(each.iter().map(|&(side,latency)| (colour(side), &latency.buckets)))))
            }
        } }
    }
}

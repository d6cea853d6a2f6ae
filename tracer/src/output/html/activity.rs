//! The chart of active sessions. Its labels are HTML, so that they keep their size on a phone.

use std::{collections::HashMap, rc::Rc};

use maud::{Markup, html};
use serde_json::json;

use super::{LONGEST_LABEL, cut};
use crate::{
    aggregate::profile::QueryName,
    analysis::{
        coverage::Need,
        summary::{
            Summary,
            activity::{self, Period},
        },
    },
    model::{part::Part, record::Clock},
    output::{
        escape,
        text::{self, moment},
    },
    units,
};

const MOST_COLUMNS: u64 = 300;

/// The drawing's own units. It is stretched to its box.
const WIDTH: f64 = 1000.0;
const HEIGHT: f64 = 100.0;

pub fn render(summary: &Summary) -> Markup {
    html! {
        h2 { "Active sessions" }
        @match activity::columns(summary, MOST_COLUMNS) {
            Err(reason) => p.warning { "Unavailable: " (escape::line(&reason)) "." },
            Ok(columns) if columns.iter().all(|column| column.parts_ns.total_ns() == 0) => p { "No query ran." },
            Ok(columns) => (chart(summary, &columns)),
        }
    }
}

/// The first of 1, 2, 4, 6, 8, 10, 20 and so on, or of their tenths, that is at least `value`.
fn round_up(value: f64) -> f64 {
    let power = 10f64.powf(value.log10().floor());
    let steps = [1.0, 2.0, 4.0, 6.0, 8.0].map(|step| step * power);
    steps
        .into_iter()
        .find(|&step| step >= value * 0.99)
        .unwrap_or(10.0 * power)
}

fn chart(summary: &Summary, columns: &[Period]) -> Markup {
    let active = |column: &Period| column.sessions(column.parts_ns.total_ns());
    let top = round_up(columns.iter().map(active).fold(0.01, f64::max));
    let whole_ns: f64 = columns.iter().map(|column| column.duration_ns as f64).sum();
    let places = columns.iter().scan(0.0, |x, column| {
        let width = WIDTH * column.duration_ns as f64 / whole_ns;
        *x += width;
        Some((*x - width, width))
    });
    let places = Vec::from_iter(places);
    let time_at = |share: f64| {
        let at = places
            .partition_point(|&(x, _)| x <= share * WIDTH)
            .saturating_sub(1);
        let into_ns = (share * WIDTH - places[at].0) / WIDTH * whole_ns;
        moment::second(summary, columns[at].start_ns.saturating_add(into_ns as i64))
    };
    let is_drawn = |part: &Part| {
        columns
            .iter()
            .any(|column| column.sessions(column.parts_ns.get(*part).unwrap_or(0)) >= top / 200.0)
    };
    let mut names = Names::default();
    html! {
        p.legend {
            @for part in Part::ALL.into_iter().filter(is_drawn) { span { i style={ "background:" (part.colour()) } {} (part.label()) } " " }
            @if columns.iter().any(|column| column.has_checkpoint) { span { i.checkpoint {} "checkpoint" } }
        }
        div.activity {
            div.scale { @for share in [1.0, 0.5, 0.0] { span { (units::number(top * share)) } } }
            svg viewBox=(format!("0 -5 {WIDTH} {}", HEIGHT + 5.0)) preserveAspectRatio="none" role="img" aria-label="Active sessions over time" {
                @for (column, &(x, width)) in columns.iter().zip(&places) {
                    (draw(summary, column, [x, width, top], &mut names))
                }
            }
            div.times { @for share in [0.0, 0.25, 0.5, 0.75, 1.0] { span { (time_at(share)) } } }
        }
        div.card #chosen hidden data-queries=(json!(names.labels)) {}
        p.quiet {
            "The backends' time in each second, in all that was traced"
            @if summary.header.clock == Clock::Unix { ", by UTC" } ". "
            span.scripted hidden { "Point at a second for its figures, or drag for a range and its top queries. " }
            @if !summary.coverage.has(Need::Transactions) { "In a capture of this format, a long wait is drawn where it ended. " }
            @if !summary.quality.has_every_call() { span.warning { "The trace is incomplete, so some time is missing." } }
        }
    }
}

/// Each query's text is in the page once, and columns refer to it by number.
#[derive(Default)]
struct Names {
    numbers: HashMap<Rc<QueryName>, usize>,
    labels: Vec<String>,
}

fn draw(
    summary: &Summary,
    column: &Period,
    [x, width, top]: [f64; 3],
    names: &mut Names,
) -> Markup {
    let [from, to] = moment::range(summary, column.start_ns, column.duration_ns);
    let by_time = column.parts_ns.by_time();
    let queries = column.queries_ns.iter().map(|(name, time_ns)| {
        let number = names.numbers.entry(name.clone()).or_insert_with(|| {
            names.labels.push(cut(&text::label(name), LONGEST_LABEL));
            names.labels.len() - 1
        });
        (*number, time_ns)
    });
    let figures = json!({
        "from": from,
        "to": to,
        "ns": column.duration_ns,
        "trips": summary.coverage.has(Need::EveryRoundTrip).then_some(column.round_trips),
        "parts": Vec::from_iter(by_time.iter().map(|(part, time_ns)| (part.label(), time_ns))),
        "queries": Vec::from_iter(queries),
    });
    let sessions = |time_ns| units::number(column.sessions(time_ns));
    let hint = by_time
        .iter()
        .take(4)
        .map(|&(part, time_ns)| format!("\n{}: {}", part.label(), sessions(time_ns)));
    let hint = format!(
        "{from} to {to}: {} active{}",
        sessions(column.parts_ns.total_ns()),
        String::from_iter(hint)
    );
    let blocks = Part::ALL.into_iter().scan(HEIGHT, |y, part| {
        let height = HEIGHT * column.sessions(column.parts_ns.get(part).unwrap_or(0)) / top;
        *y -= height;
        Some((part, *y, height))
    });
    let (x, width) = (format!("{x:.2}"), format!("{width:.2}"));
    html! {
        g data-figures=(figures) {
            title { (hint) }
            @for (part, y, height) in blocks.filter(|&(_, _, height)| height >= 0.05) {
                rect x=(x) width=(width) y=(format!("{y:.2}")) height=(format!("{height:.2}")) fill=(part.colour()) {}
            }
            @if column.has_checkpoint { rect.checkpoint x=(x) width=(width) y="-5" height="3" {} }
            rect.cover x=(x) width=(width) y="-5" height=(HEIGHT + 5.0) {}
        }
    }
}

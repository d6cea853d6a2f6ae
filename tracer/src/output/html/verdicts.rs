//! The verdicts, with each run plotted and a waterfall of the parts that changed.

use maud::{Markup, html};

use super::{cut, diff::colour, tables::table};
use crate::{
    analysis::comparison::{Basis, Explanation, Verdict, Verdicts, typical},
    output::{
        escape,
        text::{
            diff::letter,
            verdicts::{RUN_TITLES, figure, reason_rows, run_rows, signed},
        },
    },
    units,
};

/// The charts have labels on the left, then the plot, then room for a figure.
const WIDTH: f64 = 1000.0;
const LABELS: f64 = 340.0;
const PLOT: f64 = 570.0;
const LONGEST_LABEL: usize = 36;

pub fn sections(verdicts: &Verdicts) -> Markup {
    html! {
        h2 { "Verdict" }
        @for comparison in &verdicts.comparisons {
            div.card.caution[comparison.result.verdict == Verdict::CannotTell] {
                @for (at, sentence) in verdicts.sentences(comparison).iter().enumerate() {
                    p.strong[at == 0] { (escape::line(sentence)) }
                }
            }
        }
        @for note in &verdicts.notes { p.warning { (escape::line(note)) } }
        @if verdicts.has_repeats() {
            h2 { "Runs" }
            (runs(verdicts))
            (table(&RUN_TITLES, 1, rows(&run_rows(verdicts))))
            p.quiet { (verdicts.method()) }
        }
        @for (comparison, at) in verdicts.comparisons.iter().zip(1..) {
            @if let Some(explanation) = &comparison.explanation {
                h2 { (escape::line(&comparison.variant)) " against " (escape::line(&comparison.baseline)) }
                (waterfall(explanation, [&comparison.baseline, &comparison.variant]))
                (table(&["per traced round trip", "A", &letter(at), "change", "remark"], 1, rows(&reason_rows(explanation))))
            }
        }
    }
}

fn rows<const CELLS: usize>(rows: &[[String; CELLS]]) -> Markup {
    html! { @for row in rows { tr { @for (at, cell) in row.iter().enumerate() {
        td.figure[at > 0].part[cell.starts_with(' ')] { (escape::line(cell)) }
    } } } }
}

fn label(y: f64, text: &str) -> Markup {
    html! { text x=(LABELS - 12.0) y=(y + 5.0) text-anchor="end" font-size="14" { (cut(text, LONGEST_LABEL)) } }
}

/// A row for each variant, with a dot for each round. The axis starts at zero.
fn runs(verdicts: &Verdicts) -> Markup {
    const ROW: f64 = 44.0;
    let basis = verdicts.basis;
    // Its own inverse, so it also turns a place on the axis into a time.
    let plotted = |value: f64| {
        if basis.is_throughput() {
            1e9 / value
        } else {
            value
        }
    };
    let all = (verdicts.variants.iter()).flat_map(|variant| {
        variant
            .untraced_ns
            .values()
            .chain(variant.traced_ns.values())
    });
    let most = all
        .map(|&time_ns| plotted(time_ns))
        .fold(f64::MIN_POSITIVE, f64::max);
    let x = |time_ns: f64| (LABELS + PLOT * plotted(time_ns) / most).round();
    let height = ROW * verdicts.variants.len() as f64;
    html! { figure {
        figcaption {
            @if basis == Basis::QueryTime { "Each capture's time per round trip." }
            @else { "Each round: filled dots are untraced, and rings are traced." }
            " The line is the mean that the verdict uses."
        }
        svg.runs viewBox=(format!("0 0 {WIDTH} {}", height + 24.0)) role="img" aria-label="The runs of each variant" {
            @for step in 0..=4 {
                @let share = f64::from(step) / 4.0;
                @let at = LABELS + PLOT * share;
                line x1=(at) x2=(at) y1="0" y2=(height) stroke="var(--rule)" {}
                text x=(at) y=(height + 17.0) text-anchor="middle" font-size="13" {
                    @if step == 0 { "0" } @else { (figure(basis, plotted(most * share))) }
                }
            }
            @for (at, variant) in verdicts.variants.iter().enumerate() {
                @let y = ROW * (at as f64 + 0.5);
                @let ink = { let ink = colour(at); format!("rgb({},{},{})", ink.0, ink.1, ink.2) };
                (label(y, &format!("{} {}", letter(at), variant.label)))
                @for (times, offset, fill) in [(&variant.untraced_ns, -7.0, ink.as_str()), (&variant.traced_ns, 7.0, "none")] {
                    @for (round, &time_ns) in times {
                        circle cx=(x(time_ns)) cy=(y + offset) r="5" fill=(fill) fill-opacity="0.6" stroke=(ink) {
                            title { "round " (round) ": " (figure(basis, time_ns)) }
                        }
                    }
                }
                @if let Some(mean) = typical(variant.times_ns(basis)) {
                    line x1=(x(mean)) x2=(x(mean)) y1=(y - 17.0) y2=(y + 17.0) stroke="var(--text)" stroke-width="2" {}
                }
            }
        }
    } }
}

struct Bar {
    name: String,
    from_ns: f64,
    to_ns: f64,
    colour: &'static str,
    figure: String,
}

/// From the first variant's time to the other's, one part at a time.
fn waterfall(explanation: &Explanation, names: [&str; 2]) -> Markup {
    const ROW: f64 = 26.0;
    let time = |ns: f64| units::duration(ns as u64);
    let whole = |name: &str, to_ns| Bar {
        name: name.into(),
        from_ns: 0.0,
        to_ns,
        colour: "var(--quiet)",
        figure: time(to_ns),
    };
    let mut steps = Vec::from_iter(
        (explanation.visible_parts())
            .map(|(part, change)| (explanation.label(part), change.amount(), part.colour())),
    );
    // Rises come first, so that the running total is never below zero.
    steps.sort_by(|a, b| b.1.total_cmp(&a.1));
    let rest_ns = explanation.wall.amount() - steps.iter().map(|step| step.1).sum::<f64>();
    steps.extend((rest_ns.abs() >= 1.0).then_some(("smaller parts", rest_ns, "#999")));
    let mut bars = vec![whole(names[0], explanation.wall.before)];
    for (name, amount_ns, colour) in steps {
        let from_ns = bars.last().map_or(0.0, |bar| bar.to_ns);
        bars.push(Bar {
            name: name.into(),
            from_ns,
            to_ns: from_ns + amount_ns,
            colour,
            figure: signed(amount_ns, time),
        });
    }
    bars.push(whole(names[1], explanation.wall.after));
    let most_ns = bars.iter().map(|bar| bar.to_ns).fold(1.0, f64::max);
    let x = |ns: f64| (LABELS + PLOT * ns / most_ns).round();
    html! { figure {
        figcaption { "A traced query's time, and the change in each part of it" }
        svg.waterfall viewBox=(format!("0 0 {WIDTH} {}", ROW * bars.len() as f64)) role="img" aria-label="The change in each part" {
            @for (at, bar) in bars.iter().enumerate() {
                @let y = ROW * (at as f64 + 0.5);
                @let (left, right) = (x(bar.from_ns.min(bar.to_ns)), x(bar.from_ns.max(bar.to_ns)));
                (label(y, &bar.name))
                rect x=(left) y=(y - 9.0) width=((right - left).max(1.0)) height="18" fill=(bar.colour) {}
                @if at + 1 < bars.len() {
                    line x1=(x(bar.to_ns)) x2=(x(bar.to_ns)) y1=(y - 9.0) y2=(y + ROW - 9.0) stroke="var(--quiet)" {}
                }
                text x=(right + 8.0) y=(y + 5.0) font-size="14" { (bar.figure) }
            }
        }
    } }
}

//! Histograms and heat maps, drawn as SVG. Nothing from the server is written into them.

use std::ops::Range;

use maud::{Markup, PreEscaped, html};
use plotters::{coord::Shift, prelude::*};

use crate::{
    model::{
        heat::{Heat, JOINED},
        histogram::{Bucket, Histogram},
        storage::IntervalTotals,
    },
    units,
};

/// They can be told apart on white and on black, and without seeing red or green.
pub const COLOURS: [RGBColor; 6] = [
    RGBColor(60, 130, 220),
    RGBColor(235, 125, 20),
    RGBColor(40, 170, 130),
    RGBColor(200, 100, 170),
    RGBColor(190, 170, 40),
    RGBColor(140, 140, 140),
];
const GREY: RGBColor = RGBColor(128, 128, 128);
const MOST_COLUMNS: usize = 240;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

fn svg(size: (u32, u32), draw: impl FnOnce(&Area<'_>) -> Drawn) -> Markup {
    let mut text = String::new();
    let drawn = draw(&SVGBackend::with_string(&mut text, size).into_drawing_area());
    html! { @if drawn.is_ok() { (PreEscaped(text)) } @else { p { "This could not be drawn." } } }
}

fn frame<'a, 'b>(area: &'a Area<'b>, labels_width: u32) -> ChartBuilder<'a, 'a, SVGBackend<'b>> {
    let mut chart = ChartBuilder::on(area);
    chart
        .margin(8)
        .margin_right(22)
        .x_label_area_size(22)
        .y_label_area_size(labels_width);
    chart
}

/// Durations are plotted as their logarithms to base ten.
fn place(ns: u64) -> f64 {
    (ns.max(1) as f64).log10()
}

/// Only the powers of ten get labels.
fn duration_label(place: &f64) -> String {
    let power = place.round();
    match (place - power).abs() < 1e-6 {
        true => units::duration(10f64.powf(power) as u64)
            .replace(".00", "")
            .replace(".0", ""),
        false => String::new(),
    }
}

fn decades(spans: impl Iterator<Item = Range<f64>>) -> Option<Range<f64>> {
    let all = spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))?;
    Some(all.start.floor()..all.end.ceil().max(all.start.floor() + 1.0))
}

/// Each is drawn as shares of its own calls, so that traces of different lengths compare.
pub fn histograms(series: &[(RGBColor, &Histogram)]) -> Markup {
    let outline = |histogram: &Histogram| {
        let total: f64 = histogram.counts().map(|(_, count)| count as f64).sum();
        let mut pairs: Vec<(u16, f64)> = Vec::new();
        for (Bucket(number), count) in histogram.counts() {
            match pairs.last_mut().filter(|pair| pair.0 == number & !1) {
                Some(pair) => pair.1 += count as f64,
                None => pairs.push((number & !1, count as f64)),
            }
        }
        let mut points = Vec::new();
        for (number, count) in pairs {
            let [from, to] = [number, number + 2].map(|edge| place(Bucket(edge).lower_ns()));
            if points.last() == Some(&(from, 0.0)) {
                points.pop();
            } else {
                points.push((from, 0.0));
            }
            points.extend([
                (from, 100.0 * count / total),
                (to, 100.0 * count / total),
                (to, 0.0),
            ]);
        }
        points
    };
    let outlines = Vec::from_iter(
        series
            .iter()
            .map(|&(colour, histogram)| (colour, outline(histogram))),
    );
    let points = || outlines.iter().flat_map(|outline| &outline.1);
    let Some(span) = decades(points().map(|&(x, _)| x..x)) else {
        return html! {};
    };
    let tallest = points().map(|&(_, y)| y).fold(1.0, f64::max);
    svg((350, 170), |area| {
        let mut chart = frame(area, 36);
        let mut chart = chart.build_cartesian_2d(span.clone(), 0.0..tallest * 1.05)?;
        (chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(GREY.mix(0.2))
            .axis_style(GREY))
        .x_labels((span.end - span.start) as usize + 1)
        .x_label_formatter(&duration_label)
        .y_labels(4)
        .y_label_formatter(&|share| format!("{share:.0}%"))
        .label_style(("sans-serif", 14))
        .draw()?;
        for (colour, points) in outlines.iter().cloned() {
            chart
                .draw_series(AreaSeries::new(points, 0.0, colour.mix(0.35)).border_style(colour))?;
        }
        Ok(())
    })
}

/// Neighbouring intervals joined, each with its span in seconds of the trace.
pub fn columns(intervals: &[IntervalTotals]) -> Vec<(Range<f64>, Option<Heat>)> {
    let mut end_s = 0.0;
    let chunks = intervals.chunks(intervals.len().div_ceil(MOST_COLUMNS).max(1));
    let joined = chunks.filter_map(|chunk| chunk.iter().cloned().reduce(IntervalTotals::then));
    let column = |totals: IntervalTotals| {
        let start_s = end_s;
        end_s += totals.duration_ns as f64 / 1e9;
        (start_s..end_s, totals.heat)
    };
    joined
        .map(column)
        .filter(|(span, _)| !span.is_empty())
        .collect()
}

/// Cells are shaded by the time spent in them: by their counts, the few slow calls that an IOPS cap
/// makes would fade away. `None` if there was nothing to time.
pub fn heat_map(
    columns: &[(Range<f64>, Option<Heat>)],
    pick: fn(&Heat) -> &Histogram,
) -> Option<Markup> {
    let known = || {
        columns
            .iter()
            .filter_map(|(span, heat)| Some((span, heat.as_ref()?)))
    };
    let cells = known().flat_map(|(time, heat)| {
        pick(heat).counts().map(move |(bucket, count)| {
            let upper = Bucket(bucket.0.saturating_add(JOINED));
            // The last interval can be very short, and its few calls would pass for a burst.
            (
                time,
                place(bucket.lower_ns())..place(upper.lower_ns()),
                count as f64 * bucket.upper_ns() as f64 / (time.end - time.start).max(0.5),
            )
        })
    });
    let cells = Vec::from_iter(cells);
    let span = decades(cells.iter().map(|(_, latency, _)| latency.clone()))?;
    let highest = cells
        .iter()
        .map(|&(_, _, weight)| weight)
        .fold(0.0, f64::max);
    let length_s = columns.last()?.0.end;
    let (unit_s, unit) = if length_s > 600.0 {
        (60.0, "min")
    } else {
        (1.0, "s")
    };
    let strip = (span.end - span.start) / 25.0;
    let block = |time: &Range<f64>, from: f64, to: f64, colour: RGBAColor| {
        Rectangle::new(
            [(time.start / unit_s, from), (time.end / unit_s, to)],
            colour.filled(),
        )
    };
    let drawn = svg((1080, 220), |area| {
        let mut chart = frame(area, 52);
        let mut chart =
            chart.build_cartesian_2d(0.0..length_s / unit_s, span.start..span.end + strip)?;
        (chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(GREY.mix(0.2))
            .axis_style(GREY))
        .x_label_formatter(&|time| format!("{} {unit}", units::number(*time)))
        .y_labels((span.end - span.start) as usize + 1)
        .y_label_formatter(&duration_label)
        .label_style(("sans-serif", 14))
        .draw()?;
        chart.draw_series(cells.iter().map(|(time, latency, weight)| {
            let strength = 0.15 + 0.85 * (weight / highest).sqrt();
            block(
                time,
                latency.start,
                latency.end,
                COLOURS[0].mix((strength * 100.0).round() / 100.0),
            )
        }))?;
        let checkpoints = known().filter(|(_, heat)| heat.has_checkpoint);
        chart.draw_series(
            checkpoints
                .map(|(time, _)| block(time, span.end, span.end + strip, COLOURS[1].mix(1.0))),
        )?;
        let unknown = columns.iter().filter(|(_, heat)| heat.is_none());
        chart.draw_series(
            unknown.map(|column| block(&column.0, span.start, span.end, GREY.mix(0.4))),
        )?;
        Ok(())
    });
    Some(drawn)
}

pub fn swatch(colour: RGBColor) -> Markup {
    html! { i style=(format!("background:rgb({},{},{})", colour.0, colour.1, colour.2)) {} }
}

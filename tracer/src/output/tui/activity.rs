//! The chart of active sessions, in the letters and colours of the budgets' bars.

use ratatui::{
    Frame,
    layout::Rect,
    text::{Line, Span, Text},
};

use super::{Screen, bar};
use crate::{
    analysis::summary::activity::{self, Period},
    output::text::moment,
    units,
};

/// For the figure at the top of the scale.
const MARGIN: u16 = 6;
const WIDEST_COLUMN: usize = 7;

impl Screen {
    /// Empty where there is no room for the chart, or nothing to show in it.
    pub(super) fn activity(&self, screen: Rect) -> Vec<Period> {
        let most = screen.width.saturating_sub(MARGIN);
        let mut columns = activity::columns(&self.summary, most.into()).unwrap_or_default();
        columns.drain(..columns.len().saturating_sub(most.into()));
        let is_idle = columns.iter().all(|column| column.parts_ns.total_ns() == 0);
        if screen.height < 20 || columns.len() < 2 || is_idle {
            columns.clear();
        }
        columns
    }

    pub(super) fn draw_activity(&self, frame: &mut Frame<'_>, area: Rect, columns: &[Period]) {
        let (Some(first), Some(last)) = (columns.first(), columns.last()) else {
            return;
        };
        let active = |column: &Period| column.sessions(column.parts_ns.total_ns());
        let (top, rows) = (
            columns.iter().map(active).fold(0.0, f64::max),
            usize::from(area.height).saturating_sub(2),
        );
        let width = (usize::from(area.width - MARGIN) / columns.len()).min(WIDEST_COLUMN);
        let stacks = Vec::from_iter(columns.iter().map(|column| {
            let times_ns = Vec::from_iter(
                column
                    .parts_ns
                    .by_time()
                    .into_iter()
                    .map(|(part, ns)| (part.group(), ns)),
            );
            bar::cells(
                &times_ns,
                (active(column) / top * rows as f64).round() as usize,
            )
        }));
        let margin = usize::from(MARGIN) - 1;
        let mut lines = Vec::from_iter((0..rows).rev().map(|row| {
            let figure = if row + 1 == rows {
                units::number(top)
            } else {
                String::new()
            };
            let cells = stacks.iter().flat_map(|stack| {
                vec![
                    stack
                        .get(row)
                        .map_or(Span::raw(" "), |&group| self.cell(group));
                    width
                ]
            });
            Line::from_iter(
                [Span::raw(format!("{figure:>margin$} "))]
                    .into_iter()
                    .chain(cells),
            )
        }));
        let marks = String::from_iter(
            columns
                .iter()
                .map(|column| if column.has_checkpoint { "^" } else { "-" }.repeat(width)),
        );
        let [from, to] =
            [first.start_ns, last.end_ns()].map(|at_ns| moment::second(&self.summary, at_ns));
        lines.push(Line::raw(format!("{:margin$} {marks}", 0)));
        let legend = if marks.contains('^') {
            ", ^ checkpoint"
        } else {
            ""
        };
        lines.insert(
            0,
            Line::raw(format!("Active sessions, {from} to {to}{legend}")),
        );
        frame.render_widget(Text::from(lines), area);
    }
}

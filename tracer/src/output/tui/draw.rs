//! Draws the screen. All text from the server is escaped here or by `Page`.

use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::{Color, Style},
    text::{Line, Span, Text},
    widgets::{self, Table, TableState, Tabs},
};

use super::{
    Origin, Overlay, Screen, Tab, bar,
    lists::{self, Cell, Column, Key, List},
};
use crate::{
    analysis::coverage::Need,
    model::part::PartGroup,
    output::{
        escape,
        text::{
            excerpts,
            page::{self, Page},
        },
    },
    units,
};

/// From this width on, a list shows all of its columns.
const WIDE: u16 = 100;

const HELP: &str = include_str!("help.txt");

const BOLD: Style = Style::new().bold();
const REVERSED: Style = Style::new().reversed();

impl Screen {
    pub fn draw(&mut self, frame: &mut Frame<'_>) {
        let has_legend = self.tab == Tab::Queries && self.is_listing();
        let line = Constraint::Length(1);
        let columns = if has_legend {
            self.activity(frame.area())
        } else {
            Vec::new()
        };
        let chart_height = if columns.is_empty() {
            0
        } else {
            (frame.area().height / 4).min(12)
        };
        let rows = [
            line,
            line,
            line,
            Constraint::Length(chart_height),
            Constraint::Fill(1),
            Constraint::Length(has_legend.into()),
            line,
        ];
        let [title, quality, tabs, chart, body, legend, keys] =
            Layout::vertical(rows).areas(frame.area());
        frame.render_widget(Line::styled(escape::line(&self.title()), BOLD), title);
        frame.render_widget(self.quality(), quality);
        let names = Tab::ALL.map(|tab| format!(" {} {tab:?} ", tab as usize + 1));
        let names = Tabs::new(names)
            .divider("")
            .padding("", " ")
            .highlight_style(REVERSED.bold());
        frame.render_widget(names.select(self.tab as usize), tabs);
        self.draw_activity(frame, chart, &columns);
        self.height = usize::from(body.height).saturating_sub(1).max(1);
        match self.is_listing() {
            true => self.draw_list(frame, body),
            false => self.draw_text(frame, body),
        }
        let entry = |kind: PartGroup| [self.cell(kind), format!(" {}  ", bar::look(kind).1).into()];
        frame.render_widget(
            Line::from_iter(bar::GROUPS.into_iter().flat_map(entry)),
            legend,
        );
        frame.render_widget(Line::styled(escape::line(&self.footer()), REVERSED), keys);
    }

    fn warning(&self) -> Style {
        if self.has_colours {
            BOLD.fg(Color::Yellow)
        } else {
            BOLD
        }
    }

    pub(super) fn cell(&self, kind: PartGroup) -> Span<'static> {
        let (letter, _, colour) = bar::look(kind);
        let coloured = Style::new().fg(Color::Black).bg(colour);
        Span::styled(
            letter.to_string(),
            if self.has_colours {
                coloured
            } else {
                Style::new()
            },
        )
    }

    fn title(&self) -> String {
        let summary = &self.summary;
        let length = summary.duration_ns.map(units::duration);
        let when = match (&self.origin, length) {
            (Origin::Capture(name), Some(length)) => format!("{name}, {length}"),
            (Origin::Capture(name), None) => name.clone(),
            (_, length) if self.is_paused => format!("PAUSED on {}", length.unwrap_or_default()),
            (
                Origin::Live {
                    is_server_up: false,
                },
                _,
            ) => "THE SERVER IS DOWN".into(),
            (_, length) => format!("Last {}", length.unwrap_or_default()),
        };
        format!("{when} | {}", summary.header.server.title())
    }

    fn quality(&self) -> Line<'static> {
        let (summary, quality) = (&self.summary, &self.summary.quality);
        let mut line = Line::from(units::counted(summary.all_calls, "call", "calls"));
        let count = |number: usize, one, many| {
            (number > 0).then(|| units::counted(number as u64, one, many))
        };
        let warnings = [
            (!quality.is_complete())
                .then(|| format!("INCOMPLETE, {} lost", units::count(quality.lost_events()))),
            (quality.unattributed_calls > 0)
                .then(|| format!("{} unattributed", units::count(quality.unattributed_calls))),
            summary
                .header
                .is_inflated()
                .then(|| "times inflated".into()),
            count(summary.findings.found.len(), "finding", "findings"),
            count(summary.notes.len(), "note", "notes"),
        ];
        for warning in warnings.into_iter().flatten() {
            line.extend([" | ".into(), Span::styled(warning, self.warning())]);
        }
        if line.spans.len() > 1 {
            line.push_span(" (see tab 5)");
        }
        line
    }

    fn footer(&self) -> String {
        let live = match self.origin {
            Origin::Live { .. } => "p pause  w window  c save  ",
            Origin::Capture(_) => "",
        };
        match (&self.message, &self.list) {
            (Some(message), _) => message.clone(),
            _ if self.is_typing => format!("/{}_", self.filter),
            _ if self.overlay != Overlay::Nothing => {
                format!("Esc back  Up/Down scroll  {live}? help")
            }
            (_, None) => format!("Up/Down scroll  {live}? help  q quit"),
            (_, Some(list)) if !self.filter.is_empty() => {
                format!(
                    "{} of {} match /{}  Esc shows all",
                    list.rows.len(),
                    list.all,
                    self.filter
                )
            }
            _ => format!("Enter open  s sort  / filter  {live}? help  q quit"),
        }
    }

    fn draw_list(&mut self, frame: &mut Frame<'_>, area: Rect) {
        let Some(list) = self.list.as_ref().filter(|list| list.all > 0) else {
            return self.draw_text(frame, area);
        };
        let selected = self.selected().unwrap_or(0);
        // Only the rows that show are laid out, as there can be thousands.
        let last_start = list.rows.len().saturating_sub(self.height);
        self.scroll = self
            .scroll
            .min(last_start)
            .clamp((selected + 1).saturating_sub(self.height), selected);
        let shown = || list.rows.iter().skip(self.scroll).take(self.height);
        let width = |(index, column): (usize, &Column)| match *column {
            Column::Text(_, 0) => Constraint::Fill(1),
            Column::Text(_, width) => Constraint::Length(width),
            // A query's text matters more than its second kind of time.
            Column::Figure("time")
                if area.width < WIDE && ![0, list.sorted_by].contains(&index) =>
            {
                Constraint::Length(0)
            }
            Column::Figure(title) => {
                let length = |row: &lists::Row| match &row.cells[index] {
                    Cell::Figure(text, _) => text.len(),
                    _ => 0,
                };
                // Wide enough for most figures, so that columns do not jump at each refresh.
                Constraint::Length(shown().map(length).fold(title.len().max(6), usize::max) as u16)
            }
        };
        let rows = shown()
            .map(|row| widgets::Row::new(row.cells.iter().map(|cell| self.table_cell(cell))));
        let table = Table::new(rows, list.columns.iter().enumerate().map(width));
        let table = table
            .header(header(list))
            .highlight_symbol(">")
            .row_highlight_style(BOLD);
        let mut state = TableState::new().with_selected(selected - self.scroll);
        frame.render_stateful_widget(table, area, &mut state);
    }

    fn table_cell(&self, cell: &Cell) -> Line<'static> {
        match cell {
            Cell::Text(text) => escape::line(&text.chars().take(1000).collect::<String>()).into(),
            Cell::Figure(text, _) => Line::from(text.clone()).right_aligned(),
            Cell::Bar(kinds) => kinds.iter().map(|&group| self.cell(group)).collect(),
        }
    }

    fn draw_text(&mut self, frame: &mut Frame<'_>, area: Rect) {
        let mut page = Page::of_width(area.width.into());
        self.write_text(&mut page);
        let lines = Vec::from_iter(
            page.into_lines()
                .into_iter()
                .skip_while(|(_, line)| line.is_empty()),
        );
        self.scroll = self
            .scroll
            .min(lines.len().saturating_sub(area.height.into()));
        let styled = lines
            .into_iter()
            .skip(self.scroll)
            .map(|(style, text)| match style {
                page::WARNING => Line::styled(text, self.warning()),
                page::BOLD => Line::styled(text, BOLD),
                page::DIM => Line::styled(text, Style::new().dim()),
                _ => Line::from(text),
            });
        frame.render_widget(Text::from_iter(styled.take(area.height.into())), area);
    }

    fn write_text(&self, page: &mut Page) {
        let summary = &self.summary;
        let found = match (&self.overlay, self.tab) {
            (Overlay::Help, _) => {
                return HELP.lines().for_each(|line| page.line(page::PLAIN, line));
            }
            (Overlay::Nothing, Tab::Commits) => return excerpts::commits(page, summary),
            (Overlay::Nothing, Tab::Findings) => return excerpts::findings(page, summary),
            (Overlay::Nothing, Tab::Queries)
                if !summary.coverage.has(Need::Queries)
                    || summary.quality.unattributed_calls > 0 =>
            {
                return page.line(
                    page::WARNING,
                    "No call could be tied to a query. Tab 5 says why.",
                );
            }
            (Overlay::Nothing, Tab::Queries) => {
                return page.line(page::PLAIN, "No query ran in this time.");
            }
            (Overlay::Nothing, _) => {
                return page.line(page::PLAIN, "No call returned in this time.");
            }
            (Overlay::Detail(key), _) => self.write_detail(page, key),
        };
        if found.is_none() {
            page.line(page::PLAIN, "It made no call in this time.");
        }
    }

    fn write_detail(&self, page: &mut Page, key: &Key) -> Option<()> {
        let summary = &self.summary;
        match key {
            Key::Query(name) => {
                let rank = self
                    .list
                    .as_ref()?
                    .rows
                    .iter()
                    .position(|row| row.key == *key)?;
                let query = summary.queries.iter().find(|query| query.name == *name)?;
                excerpts::query(page, summary, query, rank as u64 + 1);
            }
            Key::Calls(row) => excerpts::row(page, row, summary.working_calls().0.get(row)?),
            Key::Process(process) => {
                let entry = summary
                    .processes
                    .iter()
                    .rfind(|entry| entry.process == *process)?;
                excerpts::rows(page, &entry.rows);
            }
        }
        Some(())
    }
}

fn header(list: &List) -> widgets::Row<'static> {
    let title = |(index, column): (usize, &Column)| match *column {
        Column::Text(title, _) => Line::from(title),
        Column::Figure(title) if index == list.sorted_by => {
            Line::styled(title.to_uppercase(), BOLD).right_aligned()
        }
        Column::Figure(title) => Line::from(title).right_aligned(),
    };
    widgets::Row::new(list.columns.iter().enumerate().map(title)).style(Style::new().underlined())
}

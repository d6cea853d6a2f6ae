//! Lays text out within the report's width. All text is escaped here, on its way in.

use anstyle::{AnsiColor, Style};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::output::escape;

const WIDTH: usize = 100;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const WARNING: Style = AnsiColor::Yellow.on_default().bold();

/// Below this, labels would leave no room for their text.
const NARROWEST: usize = 40;

pub struct Page {
    width: usize,
    lines: Vec<(Style, String)>,
}

impl Default for Page {
    fn default() -> Self {
        Self::of_width(WIDTH)
    }
}

impl Page {
    pub fn of_width(width: usize) -> Self {
        let (width, lines) = (width.max(NARROWEST), Vec::new());
        Self { width, lines }
    }

    /// A length that is meant for the report's own width, shortened to suit a narrower page.
    pub fn scale(&self, length: usize) -> usize {
        length
            .saturating_sub(WIDTH.saturating_sub(self.width))
            .max(length / 4)
    }

    pub fn into_lines(self) -> Vec<(Style, String)> {
        self.lines
    }

    pub fn into_text(self) -> String {
        let lines = self.lines.iter();
        lines
            .map(|(style, text)| format!("{style}{text}{style:#}\n"))
            .collect()
    }

    pub fn blank(&mut self) {
        self.lines.push((PLAIN, String::new()));
    }

    /// One line, cut to fit.
    pub fn line(&mut self, style: Style, text: &str) {
        self.lines
            .push((style, fit(escape::line(text).trim_end(), self.width)));
    }

    /// One line, whole however long, since it is to be pasted.
    pub fn command(&mut self, text: &str) {
        self.lines.push((BOLD, escape::line(text)));
    }

    /// A command to paste, continued with backslashes between its pieces where it is too wide.
    pub fn long_command(&mut self, indent: &str, pieces: &[String]) {
        let mut line = String::from(indent);
        for piece in pieces {
            if !line.trim().is_empty() && line.width() + piece.width() + 2 > self.width {
                self.command(&format!("{line}\\"));
                line = format!("{indent}  ");
            }
            line += &format!("{piece} ");
        }
        self.command(line.trim_end());
    }

    pub fn heading(&mut self, title: &str) {
        self.blank();
        self.line(BOLD, title);
    }

    /// A paragraph of any length.
    pub fn text(&mut self, style: Style, label: &str, text: &str) {
        self.paragraph(style, label, text, usize::MAX);
    }

    /// A named fact within a section.
    pub fn fact(&mut self, name: &str, text: &str) {
        self.text(PLAIN, &format!("  {name:<10}"), text);
    }

    /// Wraps text after a label, indenting further lines under it, for at most `most_lines`.
    pub fn paragraph(&mut self, style: Style, label: &str, text: &str, most_lines: usize) {
        let room = self.width - label.len();
        let text = escape::line(text);
        let mut rest = text.as_str();
        let mut label = label.to_owned();
        for remaining in (0..most_lines).rev() {
            let fitting = prefix(rest, room);
            if remaining == 0 || fitting.len() == rest.len() {
                return self.line(style, &format!("{label}{rest}"));
            }
            let at_space = fitting.rfind(' ').filter(|&at| at > 0);
            let (line, after) = rest.split_at(at_space.unwrap_or(fitting.len()));
            self.line(style, &format!("{label}{line}"));
            (rest, label) = (after.trim_start(), " ".repeat(label.len()));
        }
    }
}

/// The longest start of `text` that takes at most `columns`.
fn prefix(text: &str, columns: usize) -> &str {
    let mut used = 0;
    // Counting a combining mark as one column bounds the characters as well as the width.
    let mut ends = text.char_indices().filter(|(_, character)| {
        used += character.width().unwrap_or(1).max(1);
        used > columns
    });
    &text[..ends.next().map_or(text.len(), |(at, _)| at)]
}

fn fit(text: &str, columns: usize) -> String {
    if prefix(text, columns).len() == text.len() {
        return text.to_owned();
    }
    format!("{}...", prefix(text, columns.saturating_sub(3)))
}

/// Keeps both ends, since statements and wait events often differ only near theirs.
fn shorten(text: &str, columns: usize) -> String {
    if prefix(text, columns).len() == text.len() {
        return text.to_owned();
    }
    let tail_columns = columns.saturating_sub(3) / 3;
    let backwards: String = text.chars().rev().take(tail_columns).collect();
    let tail: String = prefix(&backwards, tail_columns).chars().rev().collect();
    fit(text, columns - tail_columns) + &tail
}

#[derive(Clone, Copy, PartialEq)]
pub enum Align {
    Left,
    Right,
    /// To the left, and shortened where the table would be too wide.
    Shrink,
}

enum Entry {
    Cells(Vec<String>),
    Subheading(String),
}

pub struct Table {
    columns: Vec<(String, Align)>,
    entries: Vec<Entry>,
}

impl Table {
    pub fn new(columns: &[(&str, Align)]) -> Self {
        Self {
            columns: columns
                .iter()
                .map(|&(title, align)| (title.into(), align))
                .collect(),
            entries: Vec::new(),
        }
    }

    pub fn subheading(&mut self, text: &str) {
        self.entries.push(Entry::Subheading(text.to_owned()));
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        let cells = cells
            .into_iter()
            .map(|cell| shorten(&escape::line(&cell), WIDTH));
        self.entries.push(Entry::Cells(cells.collect()));
    }

    /// A column whose cells are all empty is left out.
    pub fn write(&self, page: &mut Page) {
        let mut widths: Vec<_> = (0..self.columns.len())
            .map(|column| self.width(column))
            .collect();
        let total = |widths: &[usize], gap: usize| -> usize {
            let shown = widths.iter().filter(|&&width| width > 0);
            2 + shown.map(|width| width + gap).sum::<usize>() - gap
        };
        let shrinkable = |index: &usize| self.columns[*index].1 == Align::Shrink;
        let ends_in_text = shrinkable(&(widths.len() - 1));
        let gap = if ends_in_text || total(&widths, 2) <= page.width {
            2
        } else {
            1
        };
        while total(&widths, gap) > page.width
            && let Some(widest) = (0..widths.len())
                .filter(shrinkable)
                .max_by_key(|&column| widths[column])
            && widths[widest] > 8
        {
            widths[widest] -= 1;
        }

        let titles: Vec<_> = self
            .columns
            .iter()
            .map(|(title, _)| title.clone())
            .collect();
        page.line(DIM, &self.join(&titles, &widths, gap));
        for entry in &self.entries {
            match entry {
                Entry::Cells(cells) => page.line(PLAIN, &self.join(cells, &widths, gap)),
                Entry::Subheading(text) => page.line(BOLD, &format!(" {text}")),
            }
        }
    }

    fn width(&self, column: usize) -> usize {
        let widths = self.entries.iter().filter_map(|entry| match entry {
            Entry::Cells(cells) => cells.get(column).map(|cell| cell.width()),
            Entry::Subheading(_) => None,
        });
        match widths.max() {
            None | Some(0) => 0,
            Some(widest) => widest.max(self.columns[column].0.len()),
        }
    }

    fn join(&self, cells: &[String], widths: &[usize], gap: usize) -> String {
        let columns = cells.iter().zip(widths).zip(&self.columns);
        let padded = columns
            .filter(|column| *column.0.1 > 0)
            .map(|((cell, &width), column)| {
                let cell = shorten(cell, width);
                let padding = " ".repeat(width.saturating_sub(cell.width()));
                match column.1 {
                    Align::Right => format!("{padding}{cell}"),
                    Align::Left | Align::Shrink => format!("{cell}{padding}"),
                }
            });
        format!("  {}", padded.collect::<Vec<_>>().join(&" ".repeat(gap)))
    }
}

//! `top`'s screen: what the user has chosen, and what keys do to that.

mod activity;
mod bar;
mod draw;
mod lists;
#[cfg(test)]
mod tests;

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use self::lists::{Key, List};
use crate::analysis::{coverage::Need, summary::Summary};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Tab {
    Queries,
    Processes,
    Syscalls,
    Commits,
    Findings,
}

impl Tab {
    const ALL: [Self; 5] = [
        Self::Queries,
        Self::Processes,
        Self::Syscalls,
        Self::Commits,
        Self::Findings,
    ];
}

/// What is shown on top of the tab.
#[derive(Default, PartialEq)]
enum Overlay {
    #[default]
    Nothing,
    Help,
    Detail(Key),
}

/// What a key asks of whoever feeds the screen.
#[derive(Debug, PartialEq)]
pub enum Request {
    Quit,
    Save,
    NextWindow,
}

/// Where the report comes from.
pub enum Origin {
    Live { is_server_up: bool },
    Capture(String),
}

pub struct Screen {
    summary: Summary,
    pub origin: Origin,
    pub is_paused: bool,
    /// It stays until the next key.
    pub message: Option<String>,
    has_colours: bool,
    tab: Tab,
    overlay: Overlay,
    /// The tab's rows, filtered and sorted. `None` for a tab that is text.
    list: Option<List>,
    /// `None` until the user moves it, so that it stays on whatever is first.
    cursor: Option<Key>,
    /// For each tab, which of its sortable columns ranks it.
    sorts: [usize; Tab::ALL.len()],
    filter: String,
    is_typing: bool,
    /// The first line or row that shows, and how many do.
    scroll: usize,
    height: usize,
}

impl Screen {
    pub fn new(summary: Summary, origin: Origin, has_colours: bool) -> Self {
        let mut screen = Self {
            tab: if summary.coverage.has(Need::Queries) {
                Tab::Queries
            } else {
                Tab::Syscalls
            },
            summary,
            origin,
            is_paused: false,
            message: None,
            has_colours,
            overlay: Overlay::default(),
            list: None,
            cursor: None,
            sorts: Default::default(),
            filter: String::new(),
            is_typing: false,
            scroll: 0,
            height: 1,
        };
        screen.relist();
        screen
    }

    pub fn show(&mut self, summary: Summary) {
        self.summary = summary;
        self.relist();
    }

    fn relist(&mut self) {
        self.list = List::of(self.tab, &self.summary);
        if let Some(list) = &mut self.list {
            list.arrange(self.sorts[self.tab as usize], &self.filter);
        }
    }

    fn selected(&self) -> Option<usize> {
        let rows = &self
            .list
            .as_ref()
            .filter(|list| !list.rows.is_empty())?
            .rows;
        let found = rows
            .iter()
            .position(|row| Some(&row.key) == self.cursor.as_ref());
        Some(found.unwrap_or(0))
    }

    pub fn press(&mut self, key: KeyEvent) -> Option<Request> {
        self.message = None;
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return (key.code == KeyCode::Char('c')).then_some(Request::Quit);
        }
        if self.is_typing {
            self.type_filter(key.code);
            return None;
        }
        let (is_live, page) = (
            matches!(self.origin, Origin::Live { .. }),
            self.height.cast_signed(),
        );
        match key.code {
            KeyCode::Char('q') if self.overlay == Overlay::Nothing => return Some(Request::Quit),
            KeyCode::Char('c' | 'w' | 'p' | ' ') if !is_live => {
                self.message = Some("This is a saved capture, so that key does nothing.".into());
            }
            KeyCode::Char('c') => return Some(Request::Save),
            KeyCode::Char('w') => return Some(Request::NextWindow),
            KeyCode::Char('p' | ' ') => self.is_paused = !self.is_paused,
            KeyCode::Char('?' | 'h') | KeyCode::F(1) if self.overlay != Overlay::Help => {
                self.open(Overlay::Help)
            }
            KeyCode::Esc if self.overlay == Overlay::Nothing => self.type_filter(KeyCode::Esc),
            KeyCode::Esc | KeyCode::Char('q' | '?' | 'h') | KeyCode::Backspace => {
                self.open(Overlay::Nothing)
            }
            KeyCode::Enter => self.open(self.detail().unwrap_or_default()),
            KeyCode::Char(digit @ '1'..='5') => self.turn_to(digit as usize - '1' as usize),
            KeyCode::Tab | KeyCode::Right => self.turn_to(self.tab as usize + 1),
            KeyCode::BackTab | KeyCode::Left => {
                self.turn_to(self.tab as usize + Tab::ALL.len() - 1)
            }
            KeyCode::Char('s') if self.is_listing() => {
                self.sorts[self.tab as usize] += 1;
                self.cursor = None;
                self.relist();
            }
            KeyCode::Char('/') if self.is_listing() => self.is_typing = true,
            KeyCode::Down | KeyCode::Char('j') => self.step(1),
            KeyCode::Up | KeyCode::Char('k') => self.step(-1),
            KeyCode::PageDown => self.step(page),
            KeyCode::PageUp => self.step(-page),
            KeyCode::Home | KeyCode::Char('g') => self.step(isize::MIN),
            KeyCode::End | KeyCode::Char('G') => self.step(isize::MAX),
            _ => {}
        }
        None
    }

    fn is_listing(&self) -> bool {
        self.list.is_some() && self.overlay == Overlay::Nothing
    }

    fn detail(&self) -> Option<Overlay> {
        let key = &self.list.as_ref()?.rows[self.selected()?].key;
        self.is_listing().then(|| Overlay::Detail(key.clone()))
    }

    fn open(&mut self, overlay: Overlay) {
        (self.overlay, self.scroll) = (overlay, 0);
    }

    fn turn_to(&mut self, place: usize) {
        (self.tab, self.cursor) = (Tab::ALL[place % Tab::ALL.len()], None);
        self.filter.clear();
        self.open(Overlay::Nothing);
        self.relist();
    }

    fn step(&mut self, distance: isize) {
        match (&self.list, self.selected().filter(|_| self.is_listing())) {
            (Some(list), Some(at)) => {
                let to = at.saturating_add_signed(distance).min(list.rows.len() - 1);
                self.cursor = Some(list.rows[to].key.clone()).filter(|_| to > 0);
            }
            // Drawing brings it back within the text.
            _ => self.scroll = self.scroll.saturating_add_signed(distance),
        }
    }

    fn type_filter(&mut self, key: KeyCode) {
        match key {
            KeyCode::Char(character) => self.filter.push(character),
            KeyCode::Backspace => drop(self.filter.pop()),
            KeyCode::Esc => self.filter.clear(),
            _ => {}
        }
        self.is_typing &= !matches!(key, KeyCode::Enter | KeyCode::Esc);
        self.relist();
    }
}

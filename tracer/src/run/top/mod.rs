//! Runs `top`: holds the terminal, takes keys, and feeds the screen.

mod feed;

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use crossterm::event::{self, Event};
use ratatui::DefaultTerminal;
use tokio::signal::unix::{SignalKind, signal};

pub use self::feed::Feed;
use super::Signals;
use crate::{
    analysis::summary::Summary,
    host::sudo,
    output::tui::{Origin, Request, Screen},
    run,
};

/// With no time at all, the library does not look for keys.
const MOMENT: Duration = Duration::from_millis(1);

/// Puts the terminal back as it was, on a return and on a panic.
struct Held(DefaultTerminal);

impl Drop for Held {
    fn drop(&mut self) {
        // A terminal that has gone needs nothing.
        let _ = self.0.show_cursor();
        let _ = ratatui::try_restore();
    }
}

pub fn require_terminal() -> Result<()> {
    ensure!(
        io::stdout().is_terminal(),
        "top needs a terminal; for a pipe or a file, use `pgstrace trace -d 10s` or `pgstrace report`"
    );
    Ok(())
}

/// Without a feed, the report never changes.
pub async fn watch(
    summary: Summary,
    origin: Origin,
    mut feed: Option<Feed>,
    signals: &mut Signals,
) -> Result<()> {
    // Either would otherwise leave the terminal raw.
    signals.end_on_suspension()?;
    let mut quit = signal(SignalKind::quit())?;
    let mut screen = Screen::new(summary, origin, sudo::variable("NO_COLOR").is_none());
    let mut terminal = Held(ratatui::try_init().context("cannot use the terminal")?);
    let (mut ticks, mut is_stale) = (run::ticks(), true);
    loop {
        if std::mem::take(&mut is_stale) {
            terminal.0.draw(|frame| screen.draw(frame))?;
        }
        tokio::select! {
            () = signals.next() => return Ok(()),
            _ = quit.recv() => return Ok(()),
            _ = ticks.tick() => {}
        }
        let mut wants_summary = false;
        while event::poll(MOMENT)? {
            is_stale = true;
            let Event::Key(key) = event::read()? else {
                continue;
            };
            match (screen.press(key), &mut feed) {
                (Some(Request::Quit), _) => return Ok(()),
                (Some(Request::Save), Some(feed)) => {
                    screen.message =
                        Some(feed.save().map_or_else(
                            |error| format!("{error:#}"),
                            |name| format!("Saved {name}"),
                        ));
                }
                (Some(Request::NextWindow), Some(feed)) => {
                    screen.message =
                        Some(format!("Summing up to {} s.", feed.next_window().as_secs()));
                    (screen.is_paused, wants_summary) = (false, true);
                }
                _ => {}
            }
        }
        if let Some(feed) = &mut feed
            && (feed.poll()? || wants_summary)
            && !screen.is_paused
        {
            screen.show(feed.summary()?);
            (screen.origin, is_stale) = (feed.origin(), true);
        }
    }
}

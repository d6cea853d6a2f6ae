//! How far an experiment is: a bar on a terminal, and else a line for each round.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::{escape, progress};

pub struct Progress {
    bar: ProgressBar,
    began: Instant,
    /// A step is one variant's turn.
    steps_done: u32,
    steps_in_round: u32,
    rounds: u32,
    /// For the estimate until a step has been timed.
    likely_step: Option<Duration>,
}

impl Progress {
    pub fn new(rounds: u32) -> Self {
        let style = ProgressStyle::with_template("[{bar:20}] {wide_msg}");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::new(1);
        Self {
            bar: (bar.with_style(style.progress_chars("#>-")))
                .with_finish(ProgressFinish::AndClear),
            began: Instant::now(),
            steps_done: 0,
            steps_in_round: 1,
            rounds,
            likely_step: None,
        }
    }

    pub fn warming_up(&self, variant: &str) {
        self.show(&format!("Warming up: {variant}"));
    }

    pub fn begin_rounds(&mut self, steps_in_round: u32, likely_step: Duration) {
        self.steps_in_round = steps_in_round;
        self.bar.set_length(u64::from(steps_in_round * self.rounds));
        (self.began, self.likely_step) = (Instant::now(), Some(likely_step));
    }

    pub fn begin_step(&self, variant: &str) {
        let step = self
            .began
            .elapsed()
            .checked_div(self.steps_done)
            .or(self.likely_step);
        let left = step.unwrap_or_default()
            * (self.steps_in_round * self.rounds).saturating_sub(self.steps_done);
        let left = humantime::format_duration(Duration::from_secs(left.as_secs().max(1)));
        let round = self.steps_done / self.steps_in_round + 1;
        let text = format!("Round {round} of {}, about {left} left", self.rounds);
        if !self.bar.is_hidden() {
            self.show(&format!("{text}: {variant}"));
        } else if self.steps_done.is_multiple_of(self.steps_in_round) {
            self.show(&text);
        }
    }

    pub fn end_step(&mut self) {
        self.steps_done += 1;
        self.bar.inc(1);
    }

    fn show(&self, text: &str) {
        match self.bar.is_hidden() {
            true => progress(text),
            false => self.bar.set_message(escape::line(text)),
        }
    }
}

//! The bar that shows how much of a big input has been read. Only a terminal gets it.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Less than this is read before a bar could be.
const WORTH_SHOWING: u64 = 20 << 20;

/// `total` is `None` for a pipe.
pub fn for_bytes(total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(..WORTH_SHOWING) => return ProgressBar::hidden(),
        Some(total) => (
            ProgressBar::new(total),
            "importing [{bar:40}] {bytes} of {total_bytes}, {eta} left",
        ),
        None => (ProgressBar::no_length(), "importing: {bytes} read"),
    };
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    bar.with_style(style.progress_chars("#>-"))
        .with_finish(ProgressFinish::AndClear)
}

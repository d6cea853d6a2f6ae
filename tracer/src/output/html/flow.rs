//! Who read for a query, and how often they woke each other.

use maud::{Markup, html};

use crate::{
    analysis::summary::{reads::Reads, timing::Timing, workers::Workers},
    units,
};

pub fn draw(reads: &Reads, workers: &Workers, is_parallel: bool) -> Markup {
    let counted = |count: u64, one: &str, many: &str, each: &Timing, what: &str| {
        let typical = each
            .p50_ns()
            .map(|ns| format!(", {what}{}", units::duration(ns)));
        units::counted(count, one, many) + &typical.unwrap_or_default()
    };
    let wakeups = |sent: &Timing, latency| {
        counted(
            sent.count,
            "wake-up",
            "wake-ups",
            latency,
            "awake after p50 ",
        )
    };
    let reading = |reads: &Timing| counted(reads.count, "read", "reads", reads, "p50 ");
    let waited = format!("waited {}", units::duration(workers.wait_ns));
    let busy = workers
        .busy_fraction
        .map(|busy| format!("{} busy", units::percent(busy)));
    let boxes = [
        (
            10,
            if is_parallel {
                "all its processes"
            } else {
                "backend"
            },
            waited,
        ),
        (465, "io workers", busy.unwrap_or_default()),
        (920, "files", units::bytes(reads.bytes)),
    ];
    // Each has its path, where its head points, and where its label stands.
    let arrows = [
        (
            "M160 32H457",
            "M465 32l-10 -5v10z",
            (312, 24),
            wakeups(&workers.wakeups_sent, &workers.worker_wake_latency),
        ),
        (
            "M465 58H168",
            "M160 58l10 -5v10z",
            (312, 76),
            wakeups(&workers.wakeups_received, &workers.backend_wake_latency),
        ),
        (
            "M615 45H912",
            "M920 45l-10 -5v10z",
            (767, 37),
            reading(&reads.by_workers),
        ),
        (
            "M85 75V112H995V83",
            "M995 75l-5 10h10z",
            (540, 104),
            format!("by itself: {}", reading(&reads.by_backend)),
        ),
    ];
    html! {
        svg.flow viewBox="0 0 1080 122" role="img" {
            @for (x, name, fact) in boxes {
                rect x=(x) y="15" width="150" height="60" rx="6" {}
                text.strong x=(x + 75) y="41" { (name) }
                text x=(x + 75) y="61" { (fact) }
            }
            @for (line, head, (x, y), label) in arrows {
                path.line d=(line) {}
                path.head d=(head) {}
                text x=(x) y=(y) { (label) }
            }
        }
    }
}

//! A time budget as a stacked bar.

use maud::{Markup, html};

use crate::{model::part::Part, units};

/// Related parts are shades of one colour: blue for reads, orange for commits.
fn colour(part: Part) -> &'static str {
    match part {
        Part::OutsideSyscalls => "#59a14f",
        Part::Read => "#2f6db5",
        Part::IoWait => "#6fb1f0",
        Part::Prefetch => "#a9d3f5",
        Part::IoSubmit => "#4a8fb0",
        Part::Wakeup => "#9467bd",
        Part::Write => "#d37295",
        Part::WalWrite => "#f1ce63",
        Part::WalSync => "#e8790c",
        Part::WalWait => "#ffb570",
        Part::CommitDelay => "#c9a227",
        Part::WalSegment => "#a5672c",
        Part::SyncReplication => "#8c564b",
        Part::Lock => "#d62728",
        Part::ParallelWait => "#8cd17d",
        Part::Client => "#4fb3a9",
        Part::Other => "#999",
    }
}

/// `full_ns` is what would fill its whole width.
pub fn bar(parts_ns: &[(Part, f64)], full_ns: f64) -> Markup {
    let own_ns: f64 = parts_ns.iter().map(|it| it.1).sum();
    let mut parts_ns = parts_ns.to_vec();
    parts_ns.retain(|it| it.1 > full_ns / 1000.0);
    parts_ns.sort_by_key(|it| it.0);
    html! {
        div.bar { @for (part, time_ns) in parts_ns {
            @let hint = format!("{}: {}, {}", part.label(), units::duration(time_ns as u64), units::percent(time_ns / own_ns));
            i title=(hint) style=(format!("width:{:.1}%;background:{}", 100.0 * time_ns / full_ns, colour(part))) {}
        } }
    }
}

/// Of the parts that are at least 1% of some bar, each with what `figure` says of it.
pub fn legend(bars: &[Vec<(Part, f64)>], figure: impl Fn(Part) -> String) -> Markup {
    let shows_in = |part: Part, bar: &Vec<(Part, f64)>| {
        let own_ns: f64 = bar.iter().map(|it| it.1).sum();
        bar.iter().any(|it| it.0 == part && it.1 >= own_ns / 100.0)
    };
    html! {
        p.legend { @for part in Part::ALL.into_iter().filter(|&part| bars.iter().any(|it| shows_in(part, it))) {
            span { i style={ "background:" (colour(part)) } {} (part.label()) (figure(part)) } " "
        } }
    }
}

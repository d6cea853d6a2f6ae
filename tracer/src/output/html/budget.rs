//! A time budget as a stacked bar.

use maud::{Markup, html};

use crate::{model::part::Part, units};

/// `full_ns` is what would fill its whole width.
pub fn bar(parts_ns: &[(Part, f64)], full_ns: f64) -> Markup {
    let own_ns: f64 = parts_ns.iter().map(|(_, time_ns)| time_ns).sum();
    let mut parts_ns = parts_ns.to_vec();
    parts_ns.retain(|&(_, time_ns)| time_ns > full_ns / 1000.0);
    parts_ns.sort_by_key(|&(part, _)| part);
    html! {
        div.bar { @for (part, time_ns) in parts_ns {
            @let hint = format!("{}: {}, {}", part.label(), units::duration(time_ns as u64), units::percent(time_ns / own_ns));
            i title=(hint) style=(format!("width:{:.1}%;background:{}", 100.0 * time_ns / full_ns, part.colour())) {}
        } }
    }
}

/// Lists the parts that are at least 1% of some bar. `figure` gives the text after each label.
pub fn legend(bars: &[Vec<(Part, f64)>], figure: impl Fn(Part) -> String) -> Markup {
    let shows_in = |part: Part, bar: &Vec<(Part, f64)>| {
        let own_ns: f64 = bar.iter().map(|(_, time_ns)| time_ns).sum();
        bar.iter()
            .any(|&(other, time_ns)| other == part && time_ns >= own_ns / 100.0)
    };
    html! {
        p.legend { @for part in Part::ALL.into_iter().filter(|&part| bars.iter().any(|bar| shows_in(part, bar))) {
            span { i style={ "background:" (part.colour()) } {} (part.label()) (figure(part)) } " "
        } }
    }
}

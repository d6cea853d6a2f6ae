//! The worst stretches of the trace, and how to look at each.

use super::{
    moment,
    page::{BOLD, PLAIN, Page, WARNING},
    queries::label,
};
use crate::{
    analysis::summary::{Summary, stalls::Stall},
    units,
};

pub fn write(page: &mut Page, summary: &Summary) {
    let Some(stalls @ [_, ..]) = summary.stalls.as_deref() else {
        return;
    };
    page.line(
        BOLD,
        if summary.selection.narrows() {
            "STALLS in all that was traced"
        } else {
            "STALLS"
        },
    );
    for (stall, number) in stalls.iter().zip(1..) {
        let [from, to] = moment::range(summary, stall.start_ns, stall.duration_ns);
        let length = units::duration(stall.duration_ns);
        page.line(WARNING, &format!("{number:>3}. {length} from {}", from));
        page.text(PLAIN, "     ", &what_differed(stall));
        if let Some(name) = &stall.query {
            page.paragraph(
                PLAIN,
                "     ",
                &format!("Most of the time was in: {}", label(name)),
                2,
            );
        }
        page.line(
            PLAIN,
            &format!("     > For its findings: pgstrace report CAPTURE --from {from} --to {to}"),
        );
    }
    page.blank();
}

fn what_differed(stall: &Stall) -> String {
    let [trips, sessions, in_part] = [
        |stall: &Stall| [stall.load.trips_per_second, stall.usual.trips_per_second].map(f64::round),
        |stall: &Stall| [stall.load.sessions, stall.usual.sessions],
        |stall: &Stall| [stall.load, stall.usual].map(|load| load.sessions_in(stall.part)),
    ]
    .map(|figures| figures(stall).map(units::number));
    format!(
        "{} round trips a second, against the usual {}. {} sessions were active (usually {}), and {} of them in \"{}\" (usually {}).{}",
        trips[0],
        trips[1],
        sessions[0],
        sessions[1],
        in_part[0],
        stall.part.label(),
        in_part[1],
        if stall.has_checkpoint {
            " A checkpoint was running."
        } else {
            ""
        },
    )
}

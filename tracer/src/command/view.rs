//! The flags that shape a report, which `trace` and `report` share.

use std::num::NonZeroUsize;

use anyhow::Result;

use crate::{
    analysis::{
        notes,
        selection::{Selection, SortKey},
    },
    model::profile::Profile,
    output::{self, Format, Report},
};

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Report")]
pub struct View {
    #[arg(long, value_enum, default_value_t, help = "The report's format")]
    pub format: Format,
    /// Show only the query with this id, or those that contain this text
    #[arg(long, value_name = "TEXT_OR_ID", allow_hyphen_values = true)]
    pub query: Option<String>,
    /// Show only this role's calls, such as "io worker"
    #[arg(long)]
    pub role: Option<String>,
    /// What ranks the queries
    #[arg(long, value_name = "KEY", value_enum, default_value_t)]
    pub sort: SortKey,
    /// Show the first N queries, each in full [default: text lists 10 and details 5; JSON has all]
    #[arg(long, value_name = "N")]
    pub top: Option<NonZeroUsize>,
}

impl View {
    pub fn selection(&self) -> Selection {
        Selection {
            query: self.query.clone(),
            role: self.role.clone(),
            sort: self.sort,
        }
    }

    pub fn print(&self, mut profile: Profile) -> Result<()> {
        let selection = self.selection();
        let mut notes = notes::about(&profile);
        notes.extend(selection.apply(&mut profile));
        let report = Report {
            profile,
            notes,
            selection,
            top: self.top.map(NonZeroUsize::get),
        };
        output::print(&report, self.format)
    }
}

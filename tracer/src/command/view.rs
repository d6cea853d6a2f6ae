//! The flags that shape a report, which `trace` and `report` share.

use anyhow::Result;

use crate::{
    analysis::{
        answers::Answers,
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
    /// Show the first N queries, each in full [default: text lists 10 and details 3; JSON has all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub top: Option<u32>,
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
        let all_calls = profile.totals().sum().count;
        let (answers, note) = Answers::then_select(&mut profile, &selection);
        notes.extend(note);
        let report = Report {
            profile,
            all_calls,
            notes,
            answers,
            selection,
            top: self.top.map(|top| top as usize),
        };
        output::print(&report, self.format)
    }
}

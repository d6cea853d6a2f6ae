//! The flags that shape a report, which `trace`, `report` and `import` share.

use anyhow::Result;

use super::filters::ClientFlags;
use crate::{
    aggregate::profile::Profile,
    analysis::{
        selection::{Selection, SortKey},
        summary::{Summary, groups::GroupBy},
    },
    output::{self, Format},
};

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Report")]
pub struct View {
    #[command(flatten)]
    pub layout: Layout,
    /// Show only this role's calls, such as "io worker"
    #[arg(long)]
    pub role: Option<String>,
}

/// All of them but `--role`, which `import` gives a second meaning.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Report")]
pub struct Layout {
    #[arg(long, value_enum, default_value_t, help = "The report's format")]
    pub format: Format,
    /// Show only the query with this id, or those that contain this text
    #[arg(long, value_name = "TEXT_OR_ID", allow_hyphen_values = true)]
    pub query: Option<String>,
    #[command(flatten)]
    pub clients: ClientFlags,
    /// Sum the work by this, in place of each query's details
    #[arg(long, value_name = "WHAT", value_enum)]
    pub by: Option<GroupBy>,
    /// What ranks the queries [default: wall, but time in JSON]
    #[arg(long, value_name = "KEY", value_enum)]
    pub sort: Option<SortKey>,
    /// Show the first N queries, each in full [default: 3 in text, 20 in HTML, all in JSON]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub top: Option<u32>,
}

impl View {
    pub fn selection(&self) -> Selection {
        Selection {
            query: self.layout.query.clone(),
            role: self.role.clone(),
            clients: self.layout.clients.filter(),
            by: self.layout.by,
            sort: self.layout.sort.unwrap_or(match self.layout.format {
                Format::Json => SortKey::Time,
                _ => SortKey::Wall,
            }),
            top: self.layout.top.map(|top| top as usize),
        }
    }

    pub fn summary(&self, profile: Profile) -> Summary {
        Summary::of(profile, self.selection())
    }

    pub fn print(&self, profile: Profile) -> Result<()> {
        output::print(&self.summary(profile), self.layout.format)
    }
}

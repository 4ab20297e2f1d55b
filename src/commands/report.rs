use std::io::{self, BufWriter, Write};

use clap::{Args, ValueEnum};
use eoj_agent::State;
use eoj_ledger::Selection;
use eoj_protocol::types::{PartnerName, Timestamp};

use crate::config::{Common, units};
use crate::failure::Failure;
use crate::output::{CsvReport, Output, records};
use crate::status::all_files;

const AFTER_HELP: &str = "\
WHEN is as for `eoj log`. A file's time is that of its receipt or, if it has none, of its offer.

Examples:
  eoj report --since 2026-03-01 --until 2026-04-01 >march.csv
  eoj report --partner oslo --since 7d --format json";

/// Print a row for each file that was sent or received, with its names, size, hash and outcome
#[derive(Debug, Args)]
#[command(after_help = AFTER_HELP)]
pub struct Report {
    /// json gives an object a line, as --json does
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Only this partner's
    #[arg(long, value_name = "NAME")]
    partner: Option<PartnerName>,
    /// Only from then on
    #[arg(long, value_name = "WHEN", value_parser = units::moment)]
    since: Option<Timestamp>,
    /// Only before then. A date alone means its start
    #[arg(long, value_name = "WHEN", value_parser = units::moment)]
    until: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, ValueEnum)]
enum Format {
    #[default]
    Csv,
    Json,
}

impl Report {
    pub fn run(self, common: &Common, output: &Output) -> Result<(), Failure> {
        let state = common.existing_state()?;
        let partner = self.partner.map(|name| present_name(&state, name, output)).transpose()?;
        let wanted = Selection { partner, since: self.since, until: self.until, ..Selection::default() };
        let mut unread = None;
        let mut files =
            all_files(&state.ledger, wanted).map_while(|file| file.map_err(|error| unread = Some(error)).ok());
        let mut out = BufWriter::new(io::stdout().lock());
        let written = if common.json || self.format == Format::Json {
            files.try_for_each(|file| writeln!(out, "{}", records::file(&file))).and_then(|()| out.flush())
        } else {
            CsvReport::begin(out)
                .and_then(|mut report| files.try_for_each(|file| report.add(&file)).and_then(|()| report.end()))
        };
        drop(files);
        written.or_else(Output::unless_unread)?;
        unread.map_or(Ok(()), |error| Err(error.into()))
    }
}

/// History is kept under the name that a partner has now.
pub fn present_name(state: &State, name: PartnerName, output: &Output) -> Result<PartnerName, Failure> {
    let partner = state.ledger.read(|tables| tables.partners().named(&name))?;
    if partner.is_none() {
        output.note(format!("'{name}' is not a partner now; `eoj partners` lists them"));
    }
    Ok(partner.map_or(name, |partner| partner.name))
}

//! The report as CSV. Programs depend on the columns: add, but never rename or reorder.

use std::io::{self, Write};
use std::path::Path;

use csv::{QuoteStyle, WriterBuilder};
use eoj_protocol::types::Printable;

use super::text::time;
use crate::status::FileRecord;

const COLUMNS: [&str; 11] =
    ["receipt_time", "role", "partner", "sent_as", "delivered_as", "size", "hash", "outcome", "reason", "job", "path"];

const MONTHS: &str = "january february march april may june july august september october november december";

pub struct CsvReport<W: Write>(csv::Writer<W>);

impl<W: Write> CsvReport<W> {
    pub fn begin(to: W) -> io::Result<Self> {
        // Where a spreadsheet splits at semicolons, only quotes keep a name in one cell.
        let mut writer =
            WriterBuilder::new().quote_style(QuoteStyle::NonNumeric).buffer_capacity(64 << 10).from_writer(to);
        writer.write_record(COLUMNS).map_err(cause)?;
        Ok(Self(writer))
    }

    pub fn add(&mut self, file: &FileRecord) -> io::Result<()> {
        let name = |path: &Path| as_text(Printable::path(path).to_string());
        let row: [String; COLUMNS.len()] = [
            file.receipt_time.map(|at| time(at.into())).unwrap_or_default(),
            file.key.role.as_str().into(),
            as_text(file.key.partner.to_string()),
            name(&file.sent_as),
            file.delivered_as.as_deref().map(name).unwrap_or_default(),
            file.size.map(|size| size.to_string()).unwrap_or_default(),
            file.hash.map(|hash| hash.to_string()).unwrap_or_default(),
            file.outcome.into(),
            as_text(Printable::text(&file.reason).to_string()),
            file.key.job.to_string(),
            name(&file.path),
        ];
        self.0.write_record(row).map_err(cause)
    }

    pub fn end(mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn cause(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

/// Puts an apostrophe before what a spreadsheet would take for a formula, a number, a date or a truth value.
fn as_text(cell: String) -> String {
    let text = cell.trim_start();
    let is_formula = text.starts_with(['=', '+', '-', '@', '\'', '＝', '＋', '－', '＠']);
    let is_part_of_value = |word: &str| {
        let word = word.to_lowercase();
        ["", "e", "am", "pm"].contains(&&*word)
            || (word.len() >= 3 && MONTHS.split(' ').any(|month| month.starts_with(&word)))
    };
    let is_number = text.contains(|c: char| c.is_ascii_digit())
        && text.split(|c: char| c.is_ascii_digit() || " .,:/-+%$€()".contains(c)).all(is_part_of_value);
    let is_truth = ["true", "false"].iter().any(|word| text.eq_ignore_ascii_case(word));
    if is_formula || is_number || is_truth { format!("'{cell}") } else { cell }
}

use std::io;

use eoj_agent::console::Stream;
use eoj_agent::network::LineEvent;
use eoj_protocol::types::{Printable, Timestamp, native_name};
use eoj_protocol::wire::{ListEntry, ListKind, Note};
use serde_json::{Value, json};

use super::Output;
use super::json::with_path;

/// Shows what `eoj ls` is sent.
pub struct ListView {
    output: Output,
    host: String,
}

impl ListView {
    pub fn new(output: Output, host: &str) -> Self {
        Self { output, host: host.into() }
    }

    /// It fails if the listing cannot be written.
    pub fn show(&self, event: LineEvent) -> io::Result<()> {
        match event {
            LineEvent::Page(page) if !page.entries.is_empty() => {
                let line =
                    |entry: &ListEntry| if self.output.is_json { event_of(entry).to_string() } else { text_of(entry) };
                self.output.write(Stream::Out, &page.entries.iter().map(line).collect::<Vec<_>>().join("\n"))?;
            }
            LineEvent::Note(Note::Failed { source, reason }) => {
                let reason = Printable::text(&reason).to_string();
                self.output.problem(format!("{}:{}: {reason}", self.host, Printable(&source)), || {
                    with_path(json!({"event": "failed", "reason": reason}), "source", native_name(&source).as_ref())
                });
            }
            _ => {}
        }
        Ok(())
    }
}

fn text_of(ListEntry { path, kind, modified, .. }: &ListEntry) -> String {
    let (size, mark) = match kind {
        ListKind::File { size } => (size.to_string(), String::new()),
        ListKind::Folder => ("-".into(), "/".into()),
        ListKind::Link { target } => ("-".into(), format!(" -> {}", Printable(target))),
        ListKind::Other => ("-".into(), String::new()),
    };
    format!("{size:>14}  {}  {path}{mark}", time_of(*modified))
}

fn event_of(ListEntry { path, kind, mode, modified }: &ListEntry) -> Value {
    let (name, size) = match kind {
        ListKind::File { size } => ("file", Some(size)),
        ListKind::Folder => ("folder", None),
        ListKind::Link { .. } => ("link", None),
        ListKind::Other => ("other", None),
    };
    let event = json!({"event": "entry", "kind": name, "size": size, "mode": format!("{mode:03o}"), "modified": time_of(*modified)});
    match (kind, with_path(event, "path", path.as_path())) {
        (ListKind::Link { target }, event) => with_path(event, "target", native_name(target).as_ref()),
        (_, event) => event,
    }
}

/// A file can have any time, also one before 1970.
fn time_of(time: Timestamp) -> String {
    jiff::Timestamp::from_second(time.seconds())
        .map_or_else(|_| format!("@{}", time.seconds()), |time| time.to_string())
}

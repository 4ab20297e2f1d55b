//! What `split` and `assemble` print.

use std::path::Path;

use eoj_bridge::chunks::{Event, Incomplete, Split};
use eoj_protocol::types::{Printable, RelativePath};
use indicatif::ProgressBar;
use serde_json::json;

use super::json::with_path;
use super::{Output, count, size};

/// In a line for people. The JSON has them all.
const MOST_NAMES: usize = 20;

impl Output {
    pub fn file_bar(&self, file: &Path) -> ProgressBar {
        self.bar(Printable::path(file).to_string(), file.metadata().ok().map(|metadata| metadata.len()))
    }

    pub fn split(&self, split: &Split) {
        self.result(
            || format!("wrote {} in {}, listed in {}", size(split.size), count(split.chunks, "chunk"), split.list),
            || json!({"event": "split", "list": split.list, "chunks": split.chunks, "size": split.size}),
        );
    }

    pub fn assembly(&self, event: Event) {
        match event {
            Event::Incomplete { list, lack } => self.incomplete(&list, &lack),
            Event::Refused { list, reason } => self.problem(format!("{list} is refused: {reason}"), || {
                json!({"event": "refused", "list": list, "reason": reason, "retry": false})
            }),
            Event::Failed { list, reason } => self.problem(format!("{list}: {reason}"), || {
                json!({"event": "refused", "list": list, "reason": reason, "retry": true})
            }),
            Event::Assembled { list, path, size, hash, chunks, unchanged } => self.result(
                || format!("{hash}  {}", Printable::path(&path)),
                || {
                    let event = json!({"event": "assembled", "list": list, "chunks": chunks, "size": size, "hash": hash.to_string(), "unchanged": unchanged});
                    with_path(event, "path", &path)
                },
            ),
            Event::Renamed { list, chunks } => self.result(
                || format!("renamed the {} of {list}", count(chunks, "chunk")),
                || json!({"event": "renamed", "list": list, "chunks": chunks}),
            ),
        }
    }

    fn incomplete(&self, list: &str, lack: &Incomplete) {
        let Incomplete { found, total, .. } = lack;
        let mut text = if *total > 0 {
            format!("{list}: found {found} of {total} chunks")
        } else {
            format!("{list}: cannot be read yet")
        };
        let mut event = json!({"event": "incomplete", "list": list, "found": found, "total": total});
        for (field, label, paths) in [
            ("missing", "missing", &lack.missing),
            ("unsettled", "still being written", &lack.unsettled),
            ("damaged", "not matching the hash", &lack.damaged),
            ("in_the_way", "left from an earlier job", &lack.in_the_way),
        ] {
            let names: Vec<_> = paths.iter().map(RelativePath::to_string).collect();
            match names.len() {
                0 => {}
                1..=MOST_NAMES => text += &format!("; {label}: {}", names.join(", ")),
                all => text += &format!("; {label}: {} and {} more", names[..MOST_NAMES].join(", "), all - MOST_NAMES),
            }
            event[field] = names.into();
        }
        self.problem(text, || event);
    }
}

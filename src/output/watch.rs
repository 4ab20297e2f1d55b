use std::path::{Path, PathBuf};

use eoj_protocol::types::Printable;
use eoj_sender::Event;
use serde_json::{Value, json};

use super::json::with_path;
use super::{Output, SenderView, ports};
use crate::config::command_for;

/// Shows the events of watched folders.
pub struct WatchView {
    output: Output,
    state: PathBuf,
    jobs: SenderView,
}

impl WatchView {
    pub fn new(output: Output, state: &Path) -> Self {
        Self { jobs: SenderView::for_routes(output.clone()), state: state.into(), output }
    }

    pub fn show(&self, event: Event) {
        let output = &self.output;
        match event {
            Event::Watching { path, partner, folder, .. } => output.step(
                || format!("watching {} for {partner}:{}", Printable::path(&path), Printable::path(&folder)),
                || {
                    with_path(
                        with_path(json!({"event": "watching", "partner": partner}), "path", &path),
                        "folder",
                        &folder,
                    )
                },
            ),
            Event::Joined { partner, address, .. } => ports::joined(output, &partner, address),
            Event::TurnedAway { key, address, reason, .. } => ports::turned_away(output, &key, address, &reason),
            Event::Called { partner, address, transport, .. } => ports::called(output, &partner, address, transport),
            Event::Paused { path, reason, .. } => output
                .problem(format!("paused watching {}: {reason}", Printable::path(&path)), || {
                    with_path(json!({"event": "paused", "reason": reason}), "path", &path)
                }),
            Event::Incomplete { source, reason, .. } => output
                .problem(format!("{} is still incomplete: {reason}", Printable::path(&source)), || {
                    with_path(json!({"event": "incomplete", "reason": reason}), "source", &source)
                }),
            Event::Queued { job, sources, .. } => {
                output.step(
                    || format!("job {job}: queued {}", list(&sources)),
                    || of_job("queued", &job, &sources, None),
                );
            }
            Event::Held { job, sources, reason, .. } => {
                let [retry, cancel] =
                    ["retry", "cancel"].map(|verb| command_for(&self.state, &format!("{verb} {job}")));
                let text = format!("job {job} ({}) is held: {reason}; run `{retry}` or `{cancel}`", list(&sources));
                output.problem(text, || of_job("held", &job, &sources, Some(&reason)));
            }
            Event::Superseded { job, sources, reason, .. } => {
                output.problem(format!("job {job} is superseded: {reason}"), || {
                    of_job("superseded", &job, &sources, Some(&reason))
                });
            }
            Event::Cancelled { job, sources, .. } => {
                output.step(
                    || format!("job {job}: cancelled; not sending {}", list(&sources)),
                    || of_job("cancelled", &job, &sources, None),
                );
            }
            Event::Moved { source, path, .. } => self.jobs.detail(
                || format!("moved {} to {}", Printable::path(&source), Printable::path(&path)),
                || with_path(with_path(json!({"event": "moved"}), "source", &source), "path", &path),
            ),
            Event::Expired { job, path, .. } => output.expired(&job, &path),
            Event::Warning { message, .. } => output.agent_warning(&message),
            // Unlike that of a send, it shows in a quiet log too.
            Event::Retrying { reason, .. } => {
                output.problem(format!("{reason}; trying again"), || json!({"event": "retrying", "reason": reason}))
            }
            event => self.jobs.show(event),
        }
    }
}

fn list(sources: &[PathBuf]) -> String {
    let more = if sources.len() > 3 { format!(" and {} more", sources.len() - 3) } else { String::new() };
    sources.iter().take(3).map(|path| Printable::path(path).to_string()).collect::<Vec<_>>().join(", ") + &more
}

fn of_job(event: &str, job: &str, sources: &[PathBuf], reason: Option<&str>) -> Value {
    let files: Vec<_> = sources.iter().map(|source| with_path(json!({}), "source", source)).collect();
    let mut event = json!({"event": event, "job": job, "files": files});
    if let Some(reason) = reason {
        event["reason"] = reason.into();
    }
    event
}

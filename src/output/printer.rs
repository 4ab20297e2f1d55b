use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use eoj_agent::console::{self, Stream};
use eoj_disk::service::{self, Severity};
use eoj_protocol::types::Printable;
use eoj_sender::Summary;
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget};
use serde_json::{Value, json};
use tracing::Level;

use super::text::{bar_style, count, time};
use super::{json, terminal};
use crate::config::Common;
use crate::failure::{Exit, Failure};

/// A transfer goes on when nobody reads its output, so most writes here ignore their errors.
#[derive(Clone)]
pub struct Output {
    pub(super) is_json: bool,
    is_quiet: bool,
    pub(super) is_verbose: bool,
    /// Its log lines and events have times.
    is_agent: bool,
    /// For one of several sends.
    partner: Option<Arc<str>>,
    /// Only on a terminal.
    bars: Option<MultiProgress>,
}

impl Output {
    pub fn new(common: &Common, is_agent: bool) -> Self {
        if common.verbose > 1 {
            tracing_subscriber::fmt()
                .with_max_level(Level::DEBUG)
                .with_writer(|| Stream::Error)
                .log_internal_errors(false)
                .init();
        }
        let has_bars = io::stderr().is_terminal() && !common.quiet && !common.json;
        let target = || {
            if is_agent && terminal::can_draw() {
                ProgressDrawTarget::term_like_with_hz(Box::new(terminal::Detached), 5)
            } else {
                ProgressDrawTarget::stderr_with_hz(5)
            }
        };
        let bars = has_bars.then(|| MultiProgress::with_draw_target(target()));
        Self {
            is_json: common.json,
            is_quiet: common.quiet,
            is_verbose: common.verbose > 0,
            is_agent,
            partner: None,
            bars,
        }
    }

    /// From here on no write waits for a reader. One that falls far behind misses lines, and is told how many.
    pub fn detach(&self) -> Result<(), Failure> {
        let is_json = self.is_json;
        let notice = move |stream, lines| {
            let message = format!("{} dropped here, because the output was not being read", count(lines, "line"));
            if is_json && stream == Stream::Out {
                json!({"event": "warning", "message": message, "dropped": lines, "time": now()}).to_string()
            } else {
                format!("{} eoj: warning: {message}", now())
            }
        };
        console::detach(Arc::new(notice))
            .map_err(|why| Failure::new(Exit::Temporary, format!("cannot start threads: {why}")))
    }

    /// For one of several sends: its events and its summary say whose they are.
    pub fn for_partner(&self, partner: &str) -> Self {
        Self { partner: Some(partner.into()), ..self.clone() }
    }

    /// Whether a person is watching.
    pub fn is_terminal(&self) -> bool {
        self.bars.is_some()
    }

    /// What the command was run to print. It shows even with `-q`, and failing to write it is an error.
    pub fn answer(&self, text: &str, event: Value) -> Result<(), Failure> {
        let line = if self.is_json { self.json_line(event) } else { text.into() };
        self.write(Stream::Out, &line).or_else(Self::unless_unread)
    }

    /// A reader that has gone, as `head` does, has had all that it wanted.
    pub fn unless_unread(why: io::Error) -> Result<(), Failure> {
        match why.kind() {
            ErrorKind::BrokenPipe => Ok(()),
            _ => Err(Failure::new(Exit::NotDelivered, format!("cannot write to standard output: {why}"))),
        }
    }

    /// Something that was achieved.
    pub fn result(&self, text: impl FnOnce() -> String, event: impl FnOnce() -> Value) {
        if self.is_json {
            self.event(event);
        } else if !self.is_quiet {
            _ = self.write(Stream::Out, &text());
        }
    }

    /// Many results in one write. Those with no text show only as JSON.
    pub(super) fn results<T>(&self, items: &[T], text: impl Fn(&T) -> Option<String>, event: impl Fn(&T) -> Value) {
        let line = |item| match (self.is_json, self.is_quiet) {
            (true, _) => Some(self.json_line(event(item))),
            (_, false) => text(item),
            (_, true) => None,
        };
        let lines: String = items.iter().filter_map(line).map(|line| line + "\n").collect();
        if !lines.is_empty() {
            _ = self.write_text(Stream::Out, lines);
        }
    }

    /// Something on the way to a result.
    pub fn step(&self, text: impl FnOnce() -> String, event: impl FnOnce() -> Value) {
        if self.is_json { self.event(event) } else { self.note(text()) }
    }

    /// For people only.
    pub fn note(&self, text: impl Display) {
        if !self.is_quiet && !self.is_json {
            _ = self.write(Stream::Error, &self.log_line(text));
        }
    }

    pub fn warning(&self, text: impl Display) {
        service::log(Severity::Warning, &text.to_string());
        self.step(|| format!("eoj: warning: {text}"), || json!({"event": "warning", "message": text.to_string()}));
    }

    pub fn failure(&self, failure: &Failure) {
        self.show_problem(
            Severity::Error,
            &failure.message,
            || json!({"event": "error", "message": failure.message, "exit": failure.exit as u8}),
        );
        // `summary` is always the last event of a send that began.
        if let Some(summary) =
            failure.summary.as_ref().filter(|summary| self.is_json || summary.files + summary.bytes_sent > 0)
        {
            self.summary(summary);
        }
    }

    pub fn summary(&self, summary: &Summary) {
        self.result(|| self.of_partner(super::summary::text(summary)), || super::summary::event(summary, false));
    }

    pub fn dry_run_summary(&self, summary: &Summary) {
        self.result(|| self.of_partner(super::summary::dry_run_text(summary)), || super::summary::event(summary, true));
    }

    pub fn check_summary(&self, summary: &Summary, differences: u64) {
        self.result(|| super::summary::check_text(summary, differences), || super::summary::event(summary, true));
    }

    /// Something that failed. It shows on standard error whatever the flags.
    pub fn problem(&self, text: impl Display, event: impl FnOnce() -> Value) {
        self.show_problem(Severity::Warning, text, event);
    }

    fn show_problem(&self, severity: Severity, text: impl Display, event: impl FnOnce() -> Value) {
        service::log(severity, &text.to_string());
        _ = self.write(Stream::Error, &self.log_line(format_args!("eoj: {text}")));
        self.event(event);
    }

    /// Nobody is watching an agent, so this must show in a quiet log too.
    pub fn agent_warning(&self, message: &str) {
        self.problem(format!("warning: {message}"), || json!({"event": "warning", "message": message}));
    }

    pub(super) fn expired(&self, job: &str, path: &Path) {
        self.step(
            || format!("removed {}, whose time was up", Printable::path(path)),
            || json::with_path(json!({"event": "expired", "job": job}), "path", path),
        );
    }

    /// For programs only.
    pub(super) fn event(&self, event: impl FnOnce() -> Value) {
        if self.is_json {
            _ = self.write(Stream::Out, &self.json_line(event()));
        }
    }

    fn json_line(&self, mut event: Value) -> String {
        if let Some(fields) = event.as_object_mut() {
            if self.is_agent {
                fields.entry("time").or_insert_with(|| now().into());
            }
            if let Some(partner) = &self.partner {
                fields.entry("partner").or_insert_with(|| (**partner).into());
            }
        }
        event.to_string()
    }

    fn log_line(&self, text: impl Display) -> String {
        if self.is_agent { format!("{} {text}", now()) } else { text.to_string() }
    }

    fn of_partner(&self, text: String) -> String {
        match &self.partner {
            Some(partner) => format!("{partner}: {text}"),
            None => text,
        }
    }

    pub(super) fn write(&self, to: Stream, lines: &str) -> io::Result<()> {
        self.write_text(to, [lines, "\n"].concat())
    }

    fn write_text(&self, to: Stream, text: String) -> io::Result<()> {
        let write = || to.write_whole(text.into_bytes().into());
        match &self.bars {
            Some(bars) => bars.suspend(write),
            None => write(),
        }
    }

    pub(super) fn bar(&self, label: String, total: Option<u64>) -> ProgressBar {
        let Some(bars) = &self.bars else { return ProgressBar::hidden() };
        let style = bar_style(total.is_some());
        bars.add(
            ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden()).with_style(style).with_message(label),
        )
    }
}

fn now() -> String {
    time(SystemTime::now())
}

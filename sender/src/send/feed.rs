//! Takes a send's items from the thread that walks to the dispatcher, as jobs.

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::PathBuf;

use tokio::sync::{mpsc, oneshot};

use super::finish::SendFinisher;
use super::jobs::JobMaker;
use super::options::SendOptions;
use super::sources::Sources;
use crate::Error;
use crate::dispatcher::Dispatcher;
use crate::job::Job;
use crate::report::Reporter;
use crate::source::{Examiner, Item, Mailbox, Walk, WalkRules};
use crate::sync::{Courier, Items};

/// Jobs that are all to end before more come, and whom to tell when they have.
pub type Feed = (mpsc::Receiver<Job>, oneshot::Sender<()>);

pub struct Feeder<'a> {
    pub options: &'a SendOptions,
    pub sources: &'a Sources,
    /// The sources that may be gone, since they have been delivered.
    pub removed: HashSet<PathBuf>,
    pub examiner: &'a Examiner,
    pub finisher: &'a SendFinisher,
    pub maker: RefCell<JobMaker>,
    pub feeds: mpsc::Sender<Feed>,
}

impl Courier for Feeder<'_> {
    fn walk<'a>(&'a self, reporter: &'a Reporter, is_survey: bool) -> Result<Items<'a>, Error> {
        let rules = WalkRules { is_survey, ..self.options.walk_rules(reporter, self.sources) };
        let roots = self.sources.roots(self.examiner.disk(), &self.removed, rules)?;
        Ok(Box::new(Walk::new(roots, rules, self.examiner)))
    }

    /// A source that changes while it is sent goes again, in a later job.
    fn send(&self, items: &mut dyn Iterator<Item = Item>) -> Result<(), Error> {
        self.feed(items)?;
        loop {
            let changed = self.finisher.take_changed();
            if changed.is_empty() {
                return Ok(());
            }
            self.feed(&mut changed.into_iter())?;
        }
    }
}

impl Feeder<'_> {
    fn feed(&self, items: &mut dyn Iterator<Item = Item>) -> Result<(), Error> {
        let ((jobs, feed), (done, ended)) = (mpsc::channel(2), oneshot::channel());
        self.feeds.blocking_send((feed, done)).map_err(|_| Error::interrupted())?;
        let mut maker = self.maker.borrow_mut();
        for group in maker.groups(items) {
            self.sources.mailbox().map_or(Ok(()), Mailbox::sync).map_err(Error::storage)?;
            for group in maker.groups(self.finisher.take_changed()).chain([group]) {
                jobs.blocking_send(maker.job(group)?).map_err(|_| Error::interrupted())?;
            }
        }
        drop(jobs);
        ended.blocking_recv().map_err(|_| Error::interrupted())
    }
}

/// The other end of a [`Feeder`].
pub async fn dispatch(dispatcher: &mut Dispatcher, feeds: &mut mpsc::Receiver<Feed>) -> Result<(), Error> {
    while let Some((jobs, done)) = feeds.recv().await {
        dispatcher.run(jobs).await?;
        _ = done.send(());
    }
    Ok(())
}

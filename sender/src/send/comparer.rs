//! Asks the receiver which entries it has, over as many connections as that takes. Many pages may be on their way at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use eoj_protocol::types::{Invalid, RelativePath};
use eoj_protocol::wire::{Compare, Entry, Message, Verdict, Verdicts};
use tokio::sync::Mutex;

use crate::report::Reporter;
use crate::session::{AttemptError, Dialer, RetryPolicy, Session};
use crate::{Error, ErrorKind, Event};

/// Its session is apart from that of the jobs, so that neither waits behind the other.
pub struct Comparer {
    dialer: Dialer,
    reporter: Arc<Reporter>,
    link: Mutex<Link>,
    answers: AtomicU64,
}

struct Link {
    session: Option<Arc<Session>>,
    retry: RetryPolicy,
    failure: Option<Error>,
}

impl Comparer {
    pub fn new(dialer: Dialer, retry: RetryPolicy, reporter: Arc<Reporter>) -> Self {
        Self { dialer, reporter, link: Link { session: None, retry, failure: None }.into(), answers: 0.into() }
    }

    /// `None` once any page has failed for good. [`finish`](Self::finish) then says why.
    pub async fn compare(&self, folder: RelativePath, entries: Vec<Entry>) -> Option<Vec<Verdict>> {
        let count = entries.len();
        let page = match Compare::new(folder, entries) {
            Ok(page) => Message::Compare(page),
            Err(why) => {
                self.link.lock().await.failure.get_or_insert(Error::config(why));
                return None;
            }
        };
        loop {
            let session = self.session().await?;
            match self.ask(&session, &page, count).await {
                Ok(verdicts) => {
                    self.answers.fetch_add(1, Relaxed);
                    return Some(verdicts);
                }
                Err(error) => self.recover(&session, error).await,
            }
        }
    }

    /// Hangs up. Call it when no page is wanted any more.
    pub async fn finish(&self) -> Result<(), Error> {
        let link = &mut *self.link.lock().await;
        if let Some(session) = link.session.take() {
            session.close("all has been compared").await;
        }
        link.failure.take().map_or(Ok(()), Err)
    }

    async fn session(&self) -> Option<Arc<Session>> {
        let link = &mut *self.link.lock().await;
        while link.failure.is_none() && link.session.is_none() {
            match self.dialer.open(link.retry.connect_timeout()).await {
                Ok(session) => {
                    link.retry.connected();
                    link.session = Some(session.into());
                }
                Err(error) => self.wait(link, error).await,
            }
        }
        link.session.clone()
    }

    async fn ask(&self, session: &Session, page: &Message, count: usize) -> Result<Vec<Verdict>, AttemptError> {
        let (mut sender, mut receiver) = session.connection().open_control().await?;
        sender.send(page).await?;
        session.welcomed().await?;
        match receiver.receive().await? {
            Message::Verdicts(Verdicts(verdicts)) if verdicts.len() == count => Ok(verdicts),
            Message::Verdicts(_) => Err(Invalid::new("it did not give one verdict for each entry").into()),
            Message::Refuse(refusal) if refusal.retry => Err(AttemptError::Refused(refusal)),
            Message::Refuse(refusal) => {
                let why = format!("on {}: {refusal}", self.dialer.partner());
                Err(AttemptError::Fatal(Error::new(ErrorKind::NotDelivered, why)))
            }
            other => Err(Invalid(format!("it answered a comparison with {}", other.name())).into()),
        }
    }

    /// The first page to see a session fail ends it, and waits. The others only ask again.
    async fn recover(&self, failed: &Arc<Session>, error: AttemptError) {
        let link = &mut *self.link.lock().await;
        if let Some(session) = link.session.take_if(|session| Arc::ptr_eq(session, failed)) {
            self.wait(link, session.close_for(error).await).await;
        }
    }

    async fn wait(&self, link: &mut Link, error: AttemptError) {
        let announce = |reason: &str, is_news| {
            if is_news {
                self.reporter.emit(Event::Retrying { reason: reason.into() });
            }
        };
        link.failure = link.retry.wait(&self.dialer, error, self.answers.load(Relaxed), announce).await.err();
    }
}

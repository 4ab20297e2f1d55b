//! Asks the receiver what it has, over as many connections as that takes. Many pages may be on their way at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use eoj_protocol::types::{Invalid, RelativePath};
use eoj_protocol::wire::{Compare, Findings, Message, Question, Survey, Verdicts};
use eoj_transport::{ControlReceiver, ControlSender};
use tokio::sync::{Mutex, mpsc};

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

    /// `None` once any page has failed for good. [`check`](Self::check) then says why.
    pub async fn compare(
        &self,
        folder: RelativePath,
        is_content_only: bool,
        questions: Vec<Question>,
    ) -> Option<Verdicts> {
        let count = questions.len();
        let page = match Compare::new(folder, is_content_only, questions) {
            Ok(page) => Message::Compare(page),
            Err(why) => {
                self.link.lock().await.failure.get_or_insert(Error::config(why));
                return None;
            }
        };
        loop {
            let session = self.session().await?;
            match self.ask_for_verdicts(&session, &page, count).await {
                Ok(verdicts) => return Some(verdicts),
                Err(error) => self.recover(&session, error).await,
            }
        }
    }

    /// Passes on each page of findings with `id`, and then `None` if it has failed. After a cut they come again from the first.
    pub async fn survey(&self, survey: Survey, id: u64, pages: mpsc::Sender<(u64, Option<Findings>)>) {
        let survey = Message::Survey(survey);
        while let Some(session) = self.session().await {
            match self.ask_for_findings(&session, &survey, id, &pages).await {
                Ok(()) => return,
                Err(error) => self.recover(&session, error).await,
            }
        }
        _ = pages.send((id, None)).await;
    }

    /// Fails if a page has.
    pub async fn check(&self) -> Result<(), Error> {
        self.link.lock().await.failure.as_ref().map_or(Ok(()), |failure| Err(Error::new(failure.kind(), failure)))
    }

    /// Hangs up. Call it when no page is wanted any more.
    pub async fn finish(&self) {
        if let Some(session) = self.link.lock().await.session.take() {
            session.close("all has been compared").await;
        }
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

    async fn ask_for_verdicts(
        &self,
        session: &Session,
        page: &Message,
        count: usize,
    ) -> Result<Verdicts, AttemptError> {
        let (_sender, mut receiver) = ask(session, page).await?;
        match receiver.receive().await? {
            Message::Verdicts(answer) if answer.verdicts.len() == count => {
                self.answers.fetch_add(1, Relaxed);
                Ok(answer)
            }
            Message::Verdicts(_) => Err(Invalid::new("it did not give one verdict for each entry").into()),
            other => Err(self.unexpected(other)),
        }
    }

    async fn ask_for_findings(
        &self,
        session: &Session,
        survey: &Message,
        id: u64,
        pages: &mpsc::Sender<(u64, Option<Findings>)>,
    ) -> Result<(), AttemptError> {
        let (_sender, mut receiver) = ask(session, survey).await?;
        loop {
            let page = match receiver.receive().await? {
                Message::Findings(page) => page,
                other => return Err(self.unexpected(other)),
            };
            let is_last = page.is_last;
            if pages.send((id, Some(page))).await.is_err() || is_last {
                self.answers.fetch_add(1, Relaxed);
                return Ok(());
            }
        }
    }

    fn unexpected(&self, message: Message) -> AttemptError {
        match message {
            Message::Refuse(refusal) if refusal.retry => AttemptError::Refused(refusal),
            Message::Refuse(refusal) => {
                let why = format!("on {}: {refusal}", self.dialer.partner());
                AttemptError::Fatal(Error::new(ErrorKind::NotDelivered, why))
            }
            other => Invalid(format!("it answered a comparison with {}", other.name())).into(),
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

async fn ask(session: &Session, question: &Message) -> Result<(ControlSender, ControlReceiver), AttemptError> {
    let (mut sender, receiver) = session.connection().open_control().await?;
    sender.send(question).await?;
    session.welcomed().await?;
    Ok((sender, receiver))
}

//! The sender's end of a line.

use std::sync::Arc;
use std::time::Duration;

use eoj_protocol::types::{PublicKey, Transport};
use eoj_protocol::wire::{CallBack, CloseCode, Finished, Message, Note};
use eoj_transport::{Connect, Connection, ControlSender, DialError, Error, Tickets, Transports, Tuning, race};
use futures_util::future::{BoxFuture, FutureExt};
use parking_lot::Mutex;
use tokio::sync::{SetOnce, mpsc, watch};
use tokio::time::{Instant, timeout};

/// A host that has a line to this one, or may soon. It outlasts any one line, and so does what is waiting to go.
pub struct Caller {
    key: PublicKey,
    tickets: Tickets,
    has_pipe: bool,
    line: watch::Sender<Option<Connection>>,
    call_backs: mpsc::Sender<CallBack>,
    mentions: mpsc::Sender<Note>,
    messages: mpsc::Sender<Message>,
    /// Held by the line that is being served.
    outbox: tokio::sync::Mutex<Outbox>,
    finished: SetOnce<Finished>,
    /// The line's count of arrivals, and when that was seen to change.
    heard: Mutex<(u64, Instant)>,
}

struct Outbox {
    call_backs: mpsc::Receiver<CallBack>,
    mentions: mpsc::Receiver<Note>,
    messages: mpsc::Receiver<Message>,
}

impl Caller {
    pub fn new(key: PublicKey, tickets: Tickets, has_pipe: bool) -> Arc<Self> {
        let ((call_backs, waiting_call_backs), (messages, waiting_messages)) = (mpsc::channel(64), mpsc::channel(32));
        let (mentions, waiting_mentions) = mpsc::channel(1024);
        Arc::new(Self {
            key,
            tickets,
            has_pipe,
            line: watch::Sender::new(None),
            call_backs,
            mentions,
            messages,
            outbox: Outbox { call_backs: waiting_call_backs, mentions: waiting_mentions, messages: waiting_messages }
                .into(),
            finished: SetOnce::new(),
            heard: Mutex::new((0, Instant::now())),
        })
    }

    /// Takes the place of any earlier line, and returns with what has ended this one.
    pub async fn serve_line(&self, connection: &Connection, sender: &mut ControlSender) -> Error {
        self.close(CloseCode::TryLater, "this host has called again, and its newer line is used");
        let mut outbox = self.outbox.lock().await;
        self.line.send_replace(Some(connection.clone()));
        *self.heard.lock() = (connection.traffic().arrivals, Instant::now());
        let error = tokio::select! {
            error = connection.closed() => error,
            Err(error) = self.send_all(&mut outbox, sender) => error,
        };
        self.line.send_replace(None);
        error
    }

    /// Waits while too many others do, for a line or on it.
    pub async fn send(&self, message: Message) {
        _ = self.messages.send(message).await;
    }

    /// For a note that is worth no wait, and nothing once it is old.
    pub fn mention(&self, note: Note) {
        if self.has_line() {
            _ = self.mentions.try_send(note);
        }
    }

    /// It goes after all other messages, on this line and on any later one.
    pub fn finish(&self, finished: Finished) {
        _ = self.finished.set(finished);
    }

    fn close(&self, code: CloseCode, reason: &str) {
        self.line.borrow().iter().for_each(|line| line.close(code, reason));
    }

    pub fn has_line(&self) -> bool {
        self.line.borrow().is_some()
    }

    /// A live caller pings several times a second. Ask as often.
    pub fn is_silent(&self) -> bool {
        let Some(traffic) = self.line.borrow().as_ref().map(Connection::traffic) else { return true };
        let mut heard = self.heard.lock();
        if heard.0 != traffic.arrivals {
            *heard = (traffic.arrivals, Instant::now());
        }
        heard.1.elapsed() > Duration::from_secs(1) + traffic.rtt
    }

    /// Returns once it has had no line for that long.
    pub async fn absent_for(&self, time: Duration) {
        let mut line = self.line.subscribe();
        loop {
            _ = line.wait_for(Option::is_none).await;
            if timeout(time, line.wait_for(Option::is_some)).await.is_err() {
                return;
            }
        }
    }

    async fn send_all(&self, outbox: &mut Outbox, sender: &mut ControlSender) -> Result<(), Error> {
        loop {
            tokio::select! {
                biased;
                Some(call_back) = outbox.call_backs.recv() => sender.send(&Message::CallBack(call_back)).await?,
                Some(note) = outbox.mentions.recv() => sender.send(&Message::Note(note)).await?,
                Some(message) = outbox.messages.recv() => sender.send(&message).await?,
                finished = self.finished.wait() => return sender.send(&Message::Finished(finished.clone())).await,
            }
        }
    }

    /// It asks again on each new line, since the last may have been dead.
    async fn ask(&self, tuning: &Tuning, transport: Transport) -> Option<Connection> {
        let (issued, mut line) = (self.tickets.issue(self.key, tuning.clone()), self.line.subscribe());
        let call_back = CallBack { ticket: issued.ticket, transport };
        let ask_each_line = async {
            loop {
                line.wait_for(Option::is_some).await.ok()?;
                self.call_backs.send(call_back).await.ok()?;
                line.changed().await.ok()?;
            }
        };
        tokio::select! {
            connection = issued.arrival() => connection,
            none = ask_each_line => none,
        }
    }
}

impl Connect for Caller {
    fn connect<'a>(
        &'a self,
        tuning: &'a Tuning,
        transports: Transports,
        longest_wait: Duration,
    ) -> BoxFuture<'a, Result<Connection, DialError>> {
        async move {
            let connect = async {
                // Or both transports' head starts would be used up before it has been asked for either.
                _ = self.line.subscribe().wait_for(Option::is_some).await;
                race(transports, longest_wait, |transport| self.ask(tuning, transport), || false).await
            };
            timeout(longest_wait, connect).await.ok().flatten().ok_or_else(|| {
                DialError::NoAnswer(match (self.has_line(), transports) {
                    (false, _) => "it has not called; check that `eoj receive --call` runs there".into(),
                    (true, Transports::Only(transport)) => {
                        format!("it has called, and makes no connection over {transport}")
                    }
                    (true, Transports::Prefer(_)) => "it has called, and makes no further connection".into(),
                })
            })
        }
        .boxed()
    }

    fn has_pipe(&self) -> bool {
        self.has_pipe
    }
}

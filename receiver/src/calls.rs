//! Keeps a line to each watcher that this receiver is to call.

use std::sync::Arc;
use std::time::Duration;

use eoj_agent::live::TroubleKind;
use eoj_agent::network::{KnownHost, Line, LineEvent, Patience, Trust};
use eoj_agent::{State, blocking};
use eoj_protocol::types::{Address, PartnerName, Printable, Transport};
use eoj_protocol::wire::{Call, FailureKind};
use eoj_transport::{Direct, Tuning};
use tokio::time::sleep;

use crate::error::{Error, ErrorKind};
use crate::event::Event;
use crate::report::Reporter;
use crate::server::Answerers;

/// After this the partner is looked up again, since its address may have changed.
const PATIENCE: Patience = Patience { connect_timeout: Duration::from_secs(4), retry_for: Duration::from_secs(10) };
/// After a failure that takes a person to mend.
const LONG_PAUSE: Duration = Duration::from_secs(5);
const SHORT_PAUSE: Duration = Duration::from_millis(250);

/// `PARTNER`, or `PARTNER:PORT`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Callee {
    name: PartnerName,
    port: Option<u16>,
}

pub struct Calls {
    pub state: Arc<State>,
    pub tuning: Tuning,
    pub transport: Option<Transport>,
    pub answerers: Answerers,
    pub reporter: Reporter,
}

impl Callee {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let bad =
            |why: String| Error::new(ErrorKind::Config, format!("cannot call '{}': {why}", Printable::text(text)));
        let (name, port) = text.split_once(':').unwrap_or((text, ""));
        let port = match port {
            "" => None,
            port => Some(
                port.parse()
                    .ok()
                    .filter(|&port| port != 0)
                    .ok_or_else(|| bad("write PARTNER or PARTNER:PORT".into()))?,
            ),
        };
        Ok(Self { name: name.parse().map_err(|why| bad(format!("{why}")))?, port })
    }

    pub fn name(&self) -> &PartnerName {
        &self.name
    }

    /// It blocks.
    pub fn find(&self, state: &State) -> Result<(KnownHost, Vec<Address>), Error> {
        let name = &self.name;
        let found = state.ledger.read(|tables| {
            let Some(partner) = tables.partners().named(name)? else { return Ok(None) };
            Ok(KnownHost::of_partner(tables, &partner, Trust::Named)?.map(|host| (host, partner.addresses)))
        });
        let why = match found.map_err(|error| Error::new(ErrorKind::Temporary, error))? {
            Some((host, addresses)) if !addresses.is_empty() => {
                let on_port = |address: Address| self.port.map_or(address.clone(), |port| address.with_port(port));
                return Ok((host, addresses.into_iter().map(on_port).collect()));
            }
            Some(_) => format!("it has no address; give it one with `eoj trust {name} --address HOST`"),
            None => "it is not a partner; run `eoj invite` there, and the `eoj join` line that it prints on this host"
                .into(),
        };
        Err(Error::new(ErrorKind::Config, format!("cannot call {name}: {why}")))
    }
}

impl Calls {
    /// Returns when the receiver stops. Each trouble is reported once, until there is a line again.
    pub async fn keep(self: Arc<Self>, callee: Callee) {
        let (stop, mut reported) = (&self.answerers.stop, None);
        while !stop.is_cancelled() {
            let (why, pause) = self.call(&callee, &mut reported).await;
            self.report(&callee, &mut reported, why);
            stop.run_until_cancelled(sleep(pause)).await;
        }
    }

    /// Gives why it has ended, if that is news, and how long to wait.
    async fn call(&self, callee: &Callee, reported: &mut Option<String>) -> (Option<String>, Duration) {
        let (state, wanted) = (self.state.clone(), callee.clone());
        let (host, addresses) = match blocking(move || wanted.find(&state)).await {
            Ok(found) => found,
            Err(error) => return (Some(error.to_string()), LONG_PAUSE),
        };
        let line = Line {
            connect: Arc::new(Direct::new(self.state.keys.clone(), host.key, addresses)),
            tuning: self.tuning.clone(),
            transport: self.transport,
            partner: host.name.clone(),
            state: self.state.clone(),
            call: Call::Standby,
            request: None,
            patience: PATIENCE,
        };
        let answerer = self.answerers.for_line(&line, host.clone());
        let handle = |event| match event {
            LineEvent::Connected { address, transport, .. } => {
                *reported = None;
                self.state.ledger.saw(&host.name);
                self.state.live.clear_trouble(callee.name(), TroubleKind::Away);
                self.reporter.emit(Event::Called { partner: host.name.to_string(), address, transport });
            }
            LineEvent::Retrying(why) => self.report(callee, reported, Some(why)),
            LineEvent::CallBack(call_back) => answerer.answer(call_back),
            LineEvent::Note(_) | LineEvent::Page(_) => {}
        };
        let stop = async { _ = self.answerers.stop.run_until_cancelled(self.wait_for_change(&host)).await };
        match line.run(handle, stop).await.and_then(|finished| finished.failure) {
            Some(failure) if failure.kind == FailureKind::Temporary => {
                (reported.is_none().then_some(failure.text), SHORT_PAUSE)
            }
            Some(failure) => (Some(failure.text), LONG_PAUSE),
            None => (None, SHORT_PAUSE),
        }
    }

    /// Its call-backs must come with the key that its line has.
    async fn wait_for_change(&self, host: &KnownHost) {
        let own_key = || self.state.keys.reload().current().public();
        let at_start = own_key();
        while host.check_again(&self.state).await.is_none() && own_key() == at_start {
            sleep(Duration::from_secs(1)).await;
        }
    }

    fn report(&self, callee: &Callee, reported: &mut Option<String>, why: Option<String>) {
        if let Some(why) = why.filter(|why| reported.as_ref() != Some(why)) {
            self.reporter.partner_is_away(callee.name(), &why);
            self.reporter.warn(format!("{why}; calling again"));
            *reported = Some(why);
        }
    }
}

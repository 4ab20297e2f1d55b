//! Decides when an alert starts and when it clears. It does no I/O and reads no clock.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use eoj_protocol::types::{Hash, PartnerName, Timestamp, random_bytes};
use serde::{Deserialize, Serialize};

use crate::status::{Problem, ProblemKind, Stage};

/// A problem must be there for this long, and then be gone for this long. A retry that fails again makes no pair of messages.
const TIME_TO_START: Duration = Duration::from_millis(900);
const TIME_TO_CLEAR: Duration = Duration::from_millis(2900);
/// For a channel that has been down for long. The oldest go first.
const MOST_UNDELIVERED: usize = 1000;

type Key = (ProblemKind, String);

/// It is kept in the ledger as a record.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Alerts {
    raised: BTreeMap<Key, Message>,
    for_command: VecDeque<Message>,
    for_webhook: VecDeque<Message>,
    /// For each that looks as if it has started or cleared: the agent's uptime when it first did.
    #[serde(skip)]
    changing: BTreeMap<Key, Duration>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Message {
    /// The same for the start of an alert and its end.
    pub id: String,
    pub is_cleared: bool,
    pub kind: ProblemKind,
    pub partner: Option<PartnerName>,
    pub subject: String,
    pub text: String,
    pub since: Timestamp,
    pub time: Timestamp,
    #[serde(skip)]
    is_of_this_run: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Channel {
    Command,
    Webhook,
}

#[derive(Clone, Copy)]
pub struct Now {
    pub time: Timestamp,
    pub uptime: Duration,
    /// How long after a start the agent may need to find a problem again.
    pub grace: Duration,
}

impl Alerts {
    /// Gives what has started or cleared.
    pub fn update(&mut self, problems: &[&Problem], now: Now) -> Vec<Message> {
        let problems: BTreeMap<Key, &Problem> =
            problems.iter().map(|problem| ((problem.kind, problem.subject.clone()), *problem)).collect();
        let starting =
            problems.iter().filter(|(key, problem)| problem.stage == Stage::Due && !self.raised.contains_key(key));
        let clearing = self.raised.iter().filter(|(key, raised)| is_over(raised, problems.get(key).copied(), now));
        let keys = starting.map(|(key, _)| key).chain(clearing.map(|(key, _)| key));
        self.changing = keys.map(|key| (key.clone(), self.changing.get(key).copied().unwrap_or(now.uptime))).collect();

        let mut messages = Vec::new();
        self.changing.retain(|key, began| {
            let message = match (self.raised.contains_key(key), now.uptime - *began) {
                (false, time) if time >= TIME_TO_START => {
                    Some(self.raised.entry(key.clone()).or_insert(start(problems[key], now)).clone())
                }
                (true, time) if time >= TIME_TO_CLEAR => {
                    self.raised.remove(key).map(|raised| Message { is_cleared: true, time: now.time, ..raised })
                }
                _ => return true,
            };
            messages.extend(message);
            false
        });
        messages
    }

    pub fn raised(&self) -> impl Iterator<Item = &Message> {
        self.raised.values()
    }

    pub fn add_undelivered(&mut self, channel: Channel, messages: &[Message]) {
        let queue = self.undelivered(channel);
        queue.extend(messages.iter().cloned());
        queue.drain(..queue.len().saturating_sub(MOST_UNDELIVERED));
    }

    /// Oldest first.
    pub fn undelivered(&mut self, channel: Channel) -> &mut VecDeque<Message> {
        match channel {
            Channel::Command => &mut self.for_command,
            Channel::Webhook => &mut self.for_webhook,
        }
    }
}

fn start(Problem { kind, partner, subject, message, since, .. }: &Problem, now: Now) -> Message {
    Message {
        id: format!("{:.16}", Hash(random_bytes()).to_string()),
        is_cleared: false,
        kind: *kind,
        partner: partner.clone(),
        subject: subject.clone(),
        text: message.clone(),
        since: since.unwrap_or(now.time),
        time: now.time,
        is_of_this_run: true,
    }
}

fn is_over(raised: &Message, problem: Option<&Problem>, now: Now) -> bool {
    use ProblemKind::{Away, Full, Incomplete, Missing, Paused};
    let started = now.time.before(now.uptime);
    let is_from_before = !raised.is_of_this_run;
    match problem {
        Some(problem) if problem.stage == Stage::Due => false,
        // A restart or a clock that is set back makes an old wait look young. Only one that began later is another.
        Some(problem) => problem
            .since
            .is_some_and(|since| since > raised.since && (!is_from_before || since > started.after(now.grace))),
        // By a clock that has been set back, its time has yet to come.
        None if raised.kind == Missing => now.time >= raised.since,
        None if matches!(raised.kind, Away | Full | Incomplete | Paused) => !is_from_before || now.uptime >= now.grace,
        None => true,
    }
}

#[cfg(test)]
mod tests {
    use eoj_ledger::Role;

    use super::*;

    /// An agent whose clock can be set, and that can be restarted.
    #[derive(Default)]
    struct Agent {
        alerts: Alerts,
        time: i64,
        uptime: u64,
    }

    impl Agent {
        /// Gives, for each message, whether it clears an alert.
        fn run(&mut self, seconds: u64, problem: Option<(ProblemKind, Stage, i64)>) -> Vec<bool> {
            let problem = problem.map(|(kind, stage, since)| Problem {
                kind,
                role: Role::Sender,
                partner: None,
                subject: "hq".into(),
                message: String::new(),
                since: Some(Timestamp::new(since, 0)),
                stage,
            });
            let mut messages = Vec::new();
            for _ in 0..seconds {
                self.time += 1;
                self.uptime += 1;
                let now = Now {
                    time: Timestamp::new(self.time, 0),
                    uptime: Duration::from_secs(self.uptime),
                    grace: Duration::from_secs(60),
                };
                messages.extend(
                    self.alerts.update(&Vec::from_iter(&problem), now).iter().map(|message| message.is_cleared),
                );
            }
            messages
        }

        fn restart(&mut self) {
            self.alerts.changing.clear();
            self.alerts.raised.values_mut().for_each(|raised| raised.is_of_this_run = false);
            self.uptime = 0;
        }
    }

    #[test]
    fn an_alert_starts_once_and_clears_once_whatever_flickers_between() {
        let (mut agent, held) = (Agent::default(), Some((ProblemKind::Held, Stage::Due, 0)));
        assert_eq!([agent.run(1, held), agent.run(5, None)].concat(), [false; 0]);
        assert_eq!([agent.run(9, held), agent.run(2, None), agent.run(9, held)].concat(), [false]);
        assert_eq!(agent.run(99, None), [true]);
    }

    #[test]
    fn a_restart_that_has_to_find_a_problem_again_says_nothing() {
        for (kind, young) in [(ProblemKind::Away, Stage::Shown), (ProblemKind::Incomplete, Stage::Hidden)] {
            let mut agent = Agent::default();
            assert_eq!(agent.run(100, Some((kind, Stage::Due, 0))), [false]);
            agent.restart();
            let messages = [
                agent.run(20, None),
                agent.run(2000, Some((kind, young, 120))),
                agent.run(9, Some((kind, Stage::Due, 120))),
            ];
            assert_eq!(messages.concat(), [false; 0]);
            assert_eq!(agent.run(9, None), [true]);
        }
    }

    #[test]
    fn a_clock_that_is_set_back_clears_nothing() {
        let mut agent = Agent { time: 10_000, ..Agent::default() };
        assert_eq!(agent.run(9, Some((ProblemKind::Late, Stage::Due, 5000))), [false]);
        agent.time = 5100;
        assert_eq!(agent.run(99, Some((ProblemKind::Late, Stage::Hidden, 5000))), [false; 0]);
        assert_eq!(agent.run(9, Some((ProblemKind::Late, Stage::Hidden, 5150))), [true]);

        assert_eq!(agent.run(9, Some((ProblemKind::Missing, Stage::Due, 5200))), [false]);
        agent.time = 5000;
        assert_eq!(
            [agent.run(199, None), agent.run(9, Some((ProblemKind::Missing, Stage::Due, 5200)))].concat(),
            [false; 0]
        );
    }
}

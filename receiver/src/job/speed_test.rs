//! Answers a speed test. Its batches take the usual way, and are dropped because they belong to no job.

use eoj_protocol::types::{Invalid, RelativePath};
use eoj_protocol::wire::{Backpressure, Message};
use tokio::time::timeout;

use super::Stop;
use super::line::{LONGEST_SILENCE, Line, silence};
use crate::Event;

const LONGEST_MESSAGE: usize = 16 << 10;

/// The first message has been read. It ends with the stream.
pub async fn answer(line: &mut Line) -> Stop {
    line.peer.shared.report(Event::SpeedTest { partner: line.peer.sender.name.to_string() });
    loop {
        if let Err(stop) = answer_and_listen(line).await {
            return stop;
        }
    }
}

async fn answer_and_listen(line: &mut Line) -> Result<(), Stop> {
    let cause = line.peer.shared.backpressure(&line.peer.sender.name, &RelativePath::default());
    line.send(Message::Backpressure(Backpressure { cause })).await?;
    match timeout(LONGEST_SILENCE, line.receiver.receive_at_most(LONGEST_MESSAGE)).await.map_err(|_| silence())?? {
        Message::SpeedTest(_) => Ok(()),
        other => Err(Invalid(format!("{} came in a speed test", other.name())).into()),
    }
}

use std::time::Duration;

use eoj_sender::{Event, SpeedTest};
use serde_json::json;

use super::Output;
use super::summary::describe;
use crate::failure::Failure;

pub fn speed_test_event(output: &Output, event: Event) {
    match event {
        Event::Connected { partner, address, .. } => output.note(format!("testing the link to {partner} at {address}")),
        Event::Warning { message, .. } => output.warning(message),
        _ => {}
    }
}

pub fn speed_test(output: &Output, partner: &str, test: &SpeedTest) -> Result<(), Failure> {
    let limit = test.bottleneck.map(describe);
    let (idle_rtt, loaded_rtt, jitter) = (millis(test.idle_rtt), millis(test.loaded_rtt), millis(test.jitter));
    let lines = [
        format!("rate         {:.1} Mbit/s over {}", test.rate as f64 * 8e-6, test.transport),
        format!("round trip   {idle_rtt:.1} ms idle, {loaded_rtt:.1} ms under load"),
        format!("jitter       {jitter:.1} ms"),
        format!("loss         {:.2}%", test.loss * 100.0),
        format!("packet size  {} bytes", test.mtu),
        format!("limited by   {}", limit.map_or("something that the test was too short to tell", |(_, words)| words)),
    ];
    let event = json!({
        "event": "speed_test",
        "partner": partner,
        "seconds": millis(test.time).round() / 1000.0,
        "bits_per_second": test.rate * 8,
        "transport": test.transport,
        "rtt_ms": idle_rtt,
        "loaded_rtt_ms": loaded_rtt,
        "jitter_ms": jitter,
        "loss": (test.loss * 1e6).round() / 1e6,
        "packet_size": test.mtu,
        "limited_by": limit.map(|(name, _)| name),
        "explanation": limit.map(|(_, words)| words),
    });
    output.answer(&lines.join("\n"), event)
}

fn millis(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}

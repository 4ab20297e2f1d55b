//! `eoj speedtest`. What it says of each kind of link is tested in `system/limits.sh`.

use eoj_protocol::wire::{Message, RefusalCode, SpeedTest};

use crate::harness::*;

#[test]
fn it_reports_the_link_and_stores_nothing() {
    let mut world = World::new();
    let ended = world.run("oslo", &["--json", "speedtest", "hq:", "--time", "4s", "--bwlimit", "20Mbit"]).success();
    let report = &ended.events("speed_test")[0];
    assert!((1e6..25e6).contains(&report["bits_per_second"].as_f64().unwrap()), "{report}");
    assert!(report["rtt_ms"].as_f64().unwrap() > 0.0 && report["packet_size"].as_u64().unwrap() >= 1228, "{report}");
    assert_eq!((text(report, "partner"), report["seconds"].as_f64()), ("hq".into(), Some(4.0)));

    assert_eq!(text(&world.receiver().wait_for("speed_test"), "partner"), "oslo");
    assert!(world.staged().is_empty() && !world.target("").exists());
    for host in ["oslo", "hq"] {
        assert_eq!(world.run(host, &["--json", "log"]).success().stdout.matches(r#""job":""#).count(), 0);
    }
}

#[test]
fn it_fails_as_a_send_would() {
    let mut world = World::paired();
    world.run("oslo", &["speedtest", "paris"]).failure(2, &["paris"]);
    world.run("oslo", &["speedtest", "hq", "--time", "1s"]).failure(2, &["from 4s to 1h"]);
    world.run("oslo", &["speedtest", "hq", "--connect-timeout", "500ms"]).failure(75, &["hq", transport().port_kind()]);
    world.run("hq", &["untrust", "oslo"]).success();
    world.start_receiver(&[]);
    world.run("oslo", &["speedtest", "hq"]).failure(77, &["trust"]);
}

#[test]
fn it_reports_no_figures_if_the_receiver_goes_away() {
    let mut world = World::new();
    let mut test =
        Process::start(world.command("oslo", &["--json", "speedtest", "hq", "--time=1m", "--bwlimit=8Mbit"]));
    world.receiver().wait_for("speed_test");
    world.receiver().stop();
    assert!(test.wait().failure(75, &["hq"]).events("speed_test").is_empty());
}

#[tokio::test]
async fn its_stream_cannot_be_turned_into_a_job() {
    let world = World::new();
    let mut job = Peer::connect(&world, "oslo").await.job(&[("a", b"text")]).await;
    job.say(Message::SpeedTest(SpeedTest)).await;
    job.say(Message::Offer(job.offer.clone())).await;
    job.refused(RefusalCode::INVALID, "came in a speed test").await;
}

//! A timetable for `--bwlimit`.

use crate::harness::*;

/// At the lowest limit the file would take over half an hour, and the test would give up.
const TIMETABLE: &str = "--bwlimit=00:00,64kbit 12:00,off";

#[test]
fn a_senders_limit_ends_in_the_middle_of_a_transfer() {
    let world = World::new();
    let content = world.make("large", 16 * MIB);
    let mut command = world.command("oslo", &["send", "large", "hq:", "--json", TIMETABLE]);
    command.env("TZ", zone_with_noon_in(8));
    let ended = Process::start(command).wait().success();
    world.assert_delivered("large", &content);
    assert!(ended.events("progress").iter().filter(|event| event["bytes"].as_u64() < Some(MIB as u64)).count() >= 2);
}

#[test]
fn a_receivers_limit_for_one_partner_ends_in_the_middle_of_a_transfer() {
    let mut world = World::paired();
    let content = world.make("large", 64 * MIB);
    write(world.source("receive.toml"), "[partner.oslo]\nbwlimit = '00:00,2Mbit 12:00,off'\n");
    let mut command = world.receive_command(&["--config=receive.toml"]);
    command.env("TZ", zone_with_noon_in(8));
    world.start_receiver_by(command);
    world.send(&["large", "hq:"]).success();
    world.assert_delivered("large", &content);
    assert!(world.receiver().wait_for("progress")["bytes"].as_u64() < Some(16 * MIB as u64));
}

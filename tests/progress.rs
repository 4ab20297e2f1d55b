//! The sender's progress counts what the receiver has acknowledged, and not what waits in its own buffers.

use crate::harness::*;

fn progress(event: &serde_json::Value) -> usize {
    event["bytes"].as_u64().unwrap() as usize
}

fn wait_for_progress(send: &mut Process) -> usize {
    std::iter::repeat_with(|| progress(&send.wait_for("progress"))).find(|&bytes| bytes > 0).unwrap()
}

#[test]
fn it_does_not_run_ahead_of_a_slow_link() {
    let world = World::new();
    world.make("a", 3 * MIB);
    let mut send = world.start_send(&["a", "hq:", "--bwlimit", "1Mbit"]);
    assert!(wait_for_progress(&mut send) <= MIB);
    let status = world.run("oslo", &["--json", "status"]).success();
    assert!(progress(&status.events("job")[0]["progress"]) <= 2 * MIB, "{}", status.stdout);
}

#[test]
fn it_counts_each_byte_once_across_a_restart_of_the_receiver() {
    let mut world = World::new();
    world.make("a", 8 * MIB);
    let mut send = world.start_send(&["a", "hq:", "--bwlimit", "2MB/s"]);
    wait_for_progress(&mut send);
    world.start_receiver(&[]);
    let counts = Vec::from_iter(send.wait().success().events("progress").iter().map(progress));
    assert!(counts.is_sorted() && (4 * MIB..=8 * MIB).contains(counts.last().unwrap()), "{counts:?}");
}

#[test]
fn it_leaves_out_a_file_that_was_refused() {
    let world = World::new();
    write(world.target("taken"), "other");
    world.make("taken", 8 * MIB);
    world.make("a", KIB);
    // Enough files for a second job, which is still under way when the first has its receipt.
    (0..1000).for_each(|number| write(world.source(format!("small/{number}")), ""));
    world.make("z", 2 * MIB);
    let sent = world.send(&["taken", "a", "small", "z", "hq:", "--bwlimit", "500KB/s"]).failure(1, &["taken"]);
    let last = progress(sent.events("progress").last().unwrap());
    assert!((1..=2 * MIB + KIB).contains(&last), "{last}");
}

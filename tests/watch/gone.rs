//! A queue whose route has left the config.

use crate::harness::*;

/// Three claimed files wait for `hq:old`, and a watcher runs for `hq:new`.
fn strand() -> (World, Process) {
    let mut world = World::paired();
    let watch = |world: &World, to| {
        Process::start(
            world.command("oslo", &["watch", "out", to, "--after=delete", "--settle=100ms", "--order=name", "--json"]),
        )
    };
    ["a", "b", "deep/c"].iter().for_each(|name| world.put(name, name));
    let mut old = watch(&world, "hq:old");
    (0..3).for_each(|_| _ = old.wait_for("queued"));
    old.kill();
    world.start_receiver(&[]);
    let mut new = watch(&world, "hq:new");
    assert!(text(&new.wait_for("warning"), "message").contains("nothing watches"));
    wait_until("the status says so", || world.run("oslo", &["status"]).stdout.contains("no watcher has its route"));
    (world, new)
}

#[test]
fn it_can_be_moved_to_another_route_in_its_order() {
    let (mut world, _watch) = strand();
    world.run("oslo", &["retry", "--all", "--to=hq:other"]).failure(2, &["no other route"]);
    assert_eq!(world.json("oslo", &["retry", "--all", "--to=hq:new"]).events("job_moved").len(), 3);
    assert_eq!(world.arrivals(3), ["new/a", "new/b", "new/deep/c"]);
    wait_until("the sources are removed", || files_under(world.source("out")).is_empty());
    assert_eq!(
        world.json("oslo", &["report"]).events("file").iter().filter(|file| file["outcome"] == "published").count(),
        3
    );
}

#[test]
fn it_can_be_cancelled_and_its_files_are_put_back() {
    let (world, mut watch) = strand();
    watch.stop();
    assert_eq!(world.json("oslo", &["cancel", "b"]).events("requested").len(), 1);
    assert_eq!(world.json("oslo", &["cancel", "deep/c", "--now"]).events("cancelled").len(), 1);
    world.run("oslo", &["untrust", "hq"]).success();
    assert_eq!(world.json("oslo", &["cancel", "--all"]).events("cancelled").len(), 2);
    assert_eq!(files_under(world.source("out")), ["a", "b", "deep/c"]);
    assert!(world.json("oslo", &["status"]).events("job").is_empty());
}

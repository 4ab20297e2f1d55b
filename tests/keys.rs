//! `eoj rekey`, and `eoj trust` for a partner that is known already.

use std::fs;

use crate::harness::*;

fn key_of(world: &World, host: &str) -> String {
    text(&world.json(host, &["partners"]).events("partner")[0], "key")
}

/// A host with the state that `host` has now, as a thief would have it.
fn steal(world: &World, host: &str) {
    let backup = world.path("stolen");
    world.run(host, &["backup-state", backup.to_str().unwrap()]).success();
    world.run("thief", &["restore-state", backup.to_str().unwrap()]).success();
}

#[test]
fn running_agents_take_up_each_others_new_keys_and_old_receipts_still_verify() {
    let mut world = World::new();
    let mut watch = world.watch(&["--after=delete"]);
    world.put("first", "1");
    let job = text(&watch.wait_for("receipt"), "job");
    assert_eq!(world.arrivals(1), ["first"]);

    // Twice, so that one key is never seen.
    for host in ["oslo", "hq", "oslo", "hq"] {
        world.run(host, &["rekey"]).success();
    }
    world.make("second", 10);
    world.send(&["second", "hq:"]).success();
    assert_eq!([key_of(&world, "hq"), key_of(&world, "oslo")], [world.key("oslo"), world.key("hq")]);
    world.put("third", "3");
    assert_eq!(world.arrivals(2), ["second", "third"]);
    assert_eq!(world.json("hq", &["log", "--partner=oslo"]).events("new_key").len(), 1);
    assert_eq!(world.json("oslo", &["log", "--partner=hq"]).events("new_key").len(), 1);

    write(world.source("receipt"), world.run("oslo", &["receipt", &job]).success().stdout);
    world.run("oslo", &["verify", "receipt", "--signed-by=hq"]).success();
}

#[test]
fn a_transfer_goes_on_through_new_keys_at_both_ends() {
    let mut world = World::new();
    let content = world.make("large", 12 * MIB);
    world.make("small", 10);
    let mut send = world.start_send(&["large", "hq:", "--bwlimit=3MB/s"]);
    world.wait_for_partial_of(MIB);
    for host in ["oslo", "hq"] {
        world.run(host, &["rekey"]).success();
    }
    world.send(&["small", "hq:"]).success();
    send.wait().success();
    world.assert_delivered("large", &content);
    assert_eq!(world.receiver().stop().events("delivered").len(), 2);
}

#[test]
fn an_old_key_serves_a_partner_that_has_not_heard_and_opens_nothing_at_one_that_has() {
    let world = World::new();
    world.add_sender("rome");
    world.make("a", 10);
    steal(&world, "oslo");
    for host in ["oslo", "hq"] {
        world.run(host, &["rekey"]).success();
    }
    world.send(&["a", "hq:"]).success();
    world.run("thief", &["send", "a", "hq:"]).failure(77, &["does not trust"]);
    world.run("rome", &["send", "a", "hq:"]).success();
    assert_eq!(key_of(&world, "rome"), world.key("hq"));
}

#[test]
fn a_leaked_key_signs_nothing_and_trust_revokes_what_a_thief_has_made_of_it() {
    let mut world = World::paired();
    steal(&world, "oslo");
    let mut watch = world.watch(&["--after=delete"]);
    world.put("queued", "1");
    watch.wait_for("queued");
    let told = world.json("oslo", &["rekey", "--leaked"]).events("trust_needed");
    assert!(text(&told[0], "command").ends_with(&world.key("oslo")));

    world.run("thief", &["rekey"]).success();
    world.start_receiver(&[]);
    world.make("a", 10);
    world.run("thief", &["send", "a", "hq:"]).success();
    world.send(&["a", "hq:"]).failure(77, &["does not trust"]);

    let trusted = world.json("hq", &["trust", "oslo", &world.key("oslo")]);
    assert!(text(&trusted.events("warning")[0], "message").contains(&world.key("thief")));
    world.run("thief", &["send", "a", "hq:"]).failure(77, &["does not trust"]);
    assert_eq!(world.arrivals(2), ["a", "queued"]);
    wait_until("the keys are in the trail", || {
        let trail = world.json("hq", &["log"]).events("turned_away");
        ["oslo", "thief"].iter().all(|host| trail.iter().any(|line| text(line, "detail").contains(&world.key(host))))
    });
}

#[test]
fn a_get_and_a_receiver_that_calls_take_up_new_keys() {
    let world = World::exporting(&[]);
    write(world.exported("a"), "1");
    for host in ["oslo", "hq"] {
        world.run(host, &["rekey"]).success();
    }
    world.get(&["hq:a", "got"]).success();
    assert_eq!((read(world.source("got/a")), key_of(&world, "oslo")), ("1".into(), world.key("hq")));

    let (mut world, address) = (World::strangers(), unused_address().to_string());
    world.run("oslo", &["trust", "hq", &world.key("hq")]).success();
    world.run("hq", &["trust", "oslo", &world.key("oslo"), "--address", &address]).success();
    let _watch = world.watch(&["--listen", &address]);
    world.start_receiver(&["--call=oslo"]);
    for host in ["hq", "oslo"] {
        world.run(host, &["rekey"]).success();
        world.put(host, "1");
        assert_eq!(world.arrivals(1), [host]);
    }
    wait_until("the watcher has taken it up", || key_of(&world, "oslo") == world.key("hq"));
}

#[test]
fn a_backup_has_the_earlier_keys_and_one_from_before_takes_no_key_away() {
    let world = World::paired();
    let (backup, old) = (world.path("backup"), world.key("hq"));
    world.run("hq", &["backup-state", backup.to_str().unwrap()]).success();
    world.run("hq", &["rekey"]).success();
    steal(&world, "hq");
    assert_eq!(read(world.path("thief/key")), read(world.path("hq/key")));

    fs::remove_file(world.path("hq/ledger.db")).unwrap();
    world.run("hq", &["restore-state", backup.to_str().unwrap()]).success();
    assert!(world.key("hq") == world.key("thief") && world.key("hq") != old);
}

#[test]
fn trust_with_no_key_changes_only_the_address() {
    let world = World::paired();
    let changed = world.json("hq", &["trust", "oslo", "--address=192.0.2.7:9"]).events("trusted").remove(0);
    assert_eq!((text(&changed, "key"), text(&changed, "address")), (world.key("oslo"), "192.0.2.7:9".into()));
    assert_eq!(changed["accept"], true);
    world.run("hq", &["trust", "bergen", "--address=192.0.2.7"]).failure(2, &["no partner 'bergen'"]);

    world.run("hq", &["invite", "rome"]).success();
    world.run("hq", &["untrust", "oslo"]).success();
    let trail = world.json("hq", &["log"]);
    assert!(["trusted", "invited", "untrusted"].iter().all(|kind| !trail.events(kind).is_empty()));
}

//! Who may talk to whom.

use std::process::Stdio;

use crate::harness::*;

fn invite(world: &World, flags: &[&str]) -> String {
    world.run("hq", &[&["invite"], flags].concat()).success().stdout.trim().strip_prefix("eoj join ").unwrap().into()
}

fn unpaired() -> World {
    let mut world = World::strangers();
    world.start_receiver(&[]);
    world
}

#[test]
fn an_invite_pairs_one_host_once() {
    let world = unpaired();
    let (invite, content) = (invite(&world, &["oslo"]), world.make("a", 10));
    assert!(world.run("oslo", &["join", &invite, "--as", "hq"]).success().stdout.contains("eoj send FILE hq:"));
    world.send(&["a", "hq:"]).success();
    world.assert_delivered("a", &content);

    world.run("thief", &["join", &invite]).failure(77, &["has been used"]);
    assert_eq!(world.run("thief", &["partners"]).success().stdout, "");
    let partners = world.run("hq", &["partners", "--json"]).success().events("partner");
    assert_eq!((partners.len(), &partners[0]["key"]), (1, &world.key("oslo").into()));
}

#[test]
fn an_invite_expires() {
    let world = unpaired();
    world.run("oslo", &["join", &invite(&world, &["oslo", "--expires", "0s"])]).failure(77, &["expired"]);
}

#[test]
fn an_invite_reads_from_standard_input_as_mail_and_editors_leave_it() {
    let world = unpaired();
    let invite = invite(&world, &[]);
    write(world.path("mail"), format!("\u{feff}eoj join {}\r\n{}\r\n\r\n", &invite[..40], &invite[40..]));
    let mut join = world.command("oslo", &["join", "-"]);
    join.stdin(Stdio::from(std::fs::File::open(world.path("mail")).unwrap()));
    Process::start(join).wait().success();
    world.run("oslo", &["join", &invite[..invite.len() - 1]]).failure(2, &["cut short"]);
}

#[test]
fn a_stranger_is_turned_away_until_it_is_trusted() {
    let mut world = unpaired();
    world.send_to(world.address);
    let (content, key) = (world.make("a", 10), world.key("oslo"));
    world.send(&["a", "hq:"]).failure(77, &["does not trust", &format!("eoj trust NAME {key}")]);
    assert_eq!(world.receiver().wait_for("turned_away")["key"], key);
    assert_eq!(names_in(world.path("incoming")), [".eoj-staging"]);

    world.run("hq", &["trust", "oslo", &key]).success();
    world.send(&["a", "hq:"]).success();
    world.assert_delivered("a", &content);
}

#[test]
fn a_receiver_with_the_wrong_key_gets_nothing() {
    let world = World::new();
    world.make("a", 10);
    world.run("oslo", &["trust", "bank", &world.key("bank"), "--address", &world.address.to_string()]).success();
    world.send(&["a", "bank:"]).failure(77, &[&world.key("hq"), "eoj trust bank KEY"]);
    assert!(!world.target("").exists());
}

#[test]
fn trust_runs_one_way_unless_both_are_asked_for() {
    let world = World::new();
    let (content, key) = (world.make("a", 10), world.key("oslo"));
    world.run("hq", &["trust", "oslo", &key, "--address", "127.0.0.1:9"]).success();
    world.send(&["a", "hq:"]).failure(77, &[]);
    world.run("hq", &["trust", "oslo", &key, "--address", "127.0.0.1:9", "--accept"]).success();
    world.send(&["a", "hq:"]).success();
    world.assert_delivered("a", &content);
}

#[test]
fn untrust_stops_a_transfer_that_is_under_way() {
    let world = World::new();
    world.make("a", 64 * MIB);
    let mut send = world.start_send(&["a", "hq:", "--bwlimit", "1MB/s"]);
    send.wait_for("accepted");
    world.run("hq", &["untrust", "oslo"]).success();
    send.wait().failure(77, &["does not trust"]);
    assert!(!world.target("a").exists());
}

#[test]
fn a_host_can_be_its_own_partner() {
    let world = unpaired();
    let content = world.make("a", 10);
    world.run("hq", &["join", &invite(&world, &["oslo"]), "--as", "oslo"]).success();
    world.run("hq", &["send", "a", "oslo:"]).success();
    world.assert_delivered("a", &content);
}

#[test]
fn a_key_may_send_under_one_name_only() {
    let world = World::paired();
    world
        .run("hq", &["trust", "bergen", &world.key("oslo")])
        .failure(2, &["as 'oslo'", world.path("hq").to_str().unwrap()]);
    world.run("hq", &["untrust", "bergen"]).failure(2, &["no partner 'bergen'"]);
}

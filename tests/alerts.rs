//! Alerts, and the same problems in `eoj status`. The webhook meets a real server under `servers`.

use std::fs;

use serde_json::Value;

use crate::harness::*;

const ON_ALERT: &str = if cfg!(windows) { "--on-alert=more >>alerts" } else { "--on-alert=cat >>alerts" };

/// Each as `raised held`.
fn alerts(world: &World) -> Vec<String> {
    let lines = read(world.source("alerts"));
    let mut all: Vec<Value> = lines.split_inclusive('\n').filter_map(|line| serde_json::from_str(line).ok()).collect();
    // There, an agent is stopped by a kill. If it had yet to record a delivery, it repeats that, with the same id.
    if cfg!(windows) {
        all.dedup_by(|one, other| (&one["id"], &one["state"]) == (&other["id"], &other["state"]));
    }
    all.iter().map(|alert| format!("{} {}", text(alert, "state"), text(alert, "kind"))).collect()
}

#[track_caller]
fn await_alerts(world: &World, wanted: &[&str]) {
    wait_until(&format!("the alerts are {wanted:?}"), || alerts(world).len() >= wanted.len());
    let (mut found, mut wanted) = (alerts(world), wanted.to_vec());
    found.sort();
    wanted.sort();
    assert_eq!(found, wanted);
}

fn problems(world: &World, host: &str) -> Vec<String> {
    world.json(host, &["status"]).events("problem").iter().map(|problem| text(problem, "kind")).collect()
}

#[test]
#[cfg(unix)]
fn a_held_job_has_one_alert_and_one_end_through_a_restart_and_a_failing_command() {
    let world = World::new();
    let name = "$(touch pwned) <!channel>";
    write(world.target(name), "in the way");
    world.put(name, "held");
    let flags =
        ["--on-conflict=fail", r#"--on-alert=test -e go && echo "$EOJ_ALERT_MESSAGE" >message && cat >>alerts"#];
    let mut watch = world.watch(&flags);
    let alert = watch.wait_for("alert");
    assert!(text(&watch.wait_for("warning"), "message").contains("cannot deliver an alert"));
    assert!(!text(&alert, "text").contains('<') && !text(&alert, "time").is_empty());
    watch.kill();

    write(world.source("go"), "");
    let _watch = world.watch(&flags);
    await_alerts(&world, &["raised held"]);
    assert!(read(world.source("message")).contains(name) && !world.source("pwned").exists());
    fs::remove_file(world.target(name)).unwrap();
    world.run("oslo", &["retry", "--all"]).success();
    await_alerts(&world, &["raised held", "cleared held"]);
    assert_eq!(read(world.source("alerts")).matches(&text(&alert, "id")).count(), 2);
}

#[test]
fn a_partner_that_is_away_is_noticed_with_nothing_to_send_and_a_restart_says_nothing_new() {
    let mut world = World::paired();
    let flags = [ON_ALERT, "--alert-after=2s"];
    let mut watch = world.watch(&flags);
    await_alerts(&world, &["raised away"]);
    assert_eq!(problems(&world, "oslo"), ["away"]);
    watch.stop();

    let _watch = world.watch(&flags);
    world.put("a", "1");
    await_alerts(&world, &["raised away", "raised late"]);
    world.start_receiver(&[]);
    await_alerts(&world, &["raised away", "raised late", "cleared away", "cleared late"]);
    assert_eq!(world.json("oslo", &["status"]).events("status")[0]["problems"], 0);
}

#[test]
fn a_full_quota_shows_at_both_ends() {
    let mut world = World::with_receiver(&["--quota=1kB", ON_ALERT]);
    write(world.target("old"), random(900));
    world.put("new", random(900));
    let _watch = world.watch(&[]);
    await_alerts(&world, &["raised full"]);
    wait_until("both ends show it", || ["hq", "oslo"].iter().all(|host| problems(&world, host) == ["full"]));
    assert!(world.run("hq", &["status"]).stdout.contains("of its quota of 1000"));
    fs::remove_file(world.target("old")).unwrap();
    assert_eq!(world.arrivals(1), ["new"]);
    await_alerts(&world, &["raised full", "cleared full"]);
}

#[test]
#[cfg(unix)]
fn a_failing_step_shows_its_last_output() {
    let world = World::with_receiver(&["--on-delivery=seq 1000; echo no route to the ERP >&2; test -e go", ON_ALERT]);
    world.make("a", 10);
    world.send(&["a", "hq:"]).success();
    await_alerts(&world, &["raised failing"]);
    assert!(world.run("hq", &["status"]).stdout.contains("1000 | no route to the ERP"));
    world.run("hq", &["cancel", "a"]).success();
    await_alerts(&world, &["raised failing", "cleared failing"]);
}

#[test]
fn an_overdue_group_and_a_paused_folder() {
    let world = World::new();
    world.put("scan.pdf", "half a pair");
    let _watch = world.watch(&["--group=pdf,xml", "--wait-limit=1s", ON_ALERT]);
    await_alerts(&world, &["raised incomplete"]);
    let waiting = world.json("oslo", &["status", "scan.pdf"]).events("file").remove(0);
    assert!(text(&waiting, "state") == "unsent" && text(&waiting, "reason").contains("scan.xml"));
    world.put("scan.xml", "<a/>");
    await_alerts(&world, &["raised incomplete", "cleared incomplete"]);

    fs::rename(world.source("out"), world.source("away")).unwrap();
    await_alerts(&world, &["raised incomplete", "cleared incomplete", "raised paused"]);
    fs::rename(world.source("away"), world.source("out")).unwrap();
    await_alerts(&world, &["raised incomplete", "cleared incomplete", "raised paused", "cleared paused"]);
}

#[test]
#[cfg(unix)]
fn an_expected_file_that_is_late_and_a_new_key() {
    let mut world = World::paired();
    let expect =
        |name| format!("[[expect]]\npartner = 'oslo'\nname = '{name}'\nby = '12:00'\ndays = ['Mon-Fri', 'Sat,Sun']\n");
    write(world.source("receive.toml"), expect("orders-*.csv") + &expect("stock.csv"));
    let mut command = world.receive_command(&["--config=receive.toml"]);
    command.env("TZ", zone_with_noon_in(2));
    world.start_receiver_by(command);
    for name in ["stock.csv", "orders.csv", "ORDERS-7.csv"] {
        world.make(name, 10);
    }
    world.send(&["stock.csv", "orders.csv", "hq:"]).success();
    wait_until("only one is missing", || problems(&world, "hq") == ["missing"]);
    write(world.source("receive.toml"), format!("on-alert = 'cat >>alerts'\n{}", read(world.source("receive.toml"))));
    world.receiver().signal(rustix::process::Signal::HUP);
    await_alerts(&world, &["raised missing"]);
    assert!(read(world.source("alerts")).contains("orders-*.csv has not come from oslo by 12:00"));

    world.run("oslo", &["rekey"]).success();
    world.send(&["ORDERS-7.csv", "hq:"]).success();
    await_alerts(&world, &["raised missing", "cleared missing", "raised new_key"]);
}

#[test]
fn check_config_names_what_is_no_partner_and_what_is_wrong_with_an_alert() {
    let world = World::paired();
    world.add_sender("rome");
    world.run("hq", &["rename", "rome", "milan"]).success();
    write(world.source("c.toml"), "dir = 'in'\n[partner.oslo]\n[partner.olso]\n[partner.rome]\n");
    let warnings = world.json("hq", &["check-config", "c.toml"]).events("warning");
    assert_eq!(warnings.len(), 2);
    assert!(
        text(&warnings[0], "message").contains("'olso' is not a partner")
            && text(&warnings[1], "message").contains("now called 'milan'")
    );
    write(world.source("c.toml"), "[[route]]\ndir = '.'\nto = ['hq:', 'qh:in']\n");
    assert!(world.run("oslo", &["check-config", "c.toml"]).success().stderr.contains("'qh' is not a partner"));

    for (config, words) in [
        ("alert-url = 'hooks.example.com'", "http://"),
        ("keep-history = '0s'", "more than zero"),
        ("http-cert = 'cert.pem'", "go together"),
        ("[[expect]]\npartner = 'oslo'\nname = 'a'", "line 1: an expected file needs"),
        ("[[expect]]\npartner = 'oslo'\nname = 'a'\nby = '7 pm'", "line 4: by: write a time"),
    ] {
        write(world.source("c.toml"), config);
        world.run("hq", &["check-config", "c.toml"]).failure(2, &[words]);
    }
}

#[test]
fn an_agents_lines_and_events_have_times() {
    let mut world = World::new();
    world.make("a", 10);
    world.run("stranger", &["trust", "hq", &world.key("hq"), "--address", &world.address.to_string()]).success();
    world.run("stranger", &["send", "a", "hq:"]).failure(77, &[]);
    world.send(&["a", "hq:"]).success();
    world.make("a", 11);
    world.send(&["a", "hq:"]).failure(1, &["exists"]);
    let ended = world.receiver().stop();
    let is_time = |text: &str| humantime::parse_rfc3339(text).is_ok();
    assert!(ended.stdout.lines().count() > 3 && !ended.stderr.is_empty());
    assert!(ended.stdout.lines().all(|line| is_time(&text(&serde_json::from_str(line).unwrap(), "time"))));
    assert!(ended.stderr.lines().all(|line| is_time(&line[..20])), "{}", ended.stderr);
}

#[test]
fn a_job_that_gets_through_beside_it_does_not_end_a_lack_of_room() {
    let world = World::with_receiver(&["--quota=100KiB"]);
    write(world.target("there"), random(80 * KIB));
    world.put("large", random(50 * KIB));
    let _watch = world.watch(&[]);
    wait_until("it is full", || problems(&world, "hq") == ["full"]);
    world.make("small", 2);
    world.send(&["small", "hq:"]).success();
    std::thread::sleep(std::time::Duration::from_millis(1200));
    assert_eq!(problems(&world, "hq"), ["full"]);
    fs::remove_file(world.target("there")).unwrap();
    wait_until("it has room", || problems(&world, "hq").is_empty() && world.target("large").exists());
}

#[test]
fn an_overdue_group_stays_one_problem_through_a_restart_with_another_destination() {
    let world = World::new();
    world.put("a.pdf", "");
    let start = |to| {
        let flags = [ON_ALERT, "--alert-after=5s", "--group=pdf,xml", "--settle=100ms", "--wait-limit=3s", "--json"];
        Process::start(world.command("oslo", &[&["watch", "out", to][..], &flags].concat()))
    };
    let mut first = start("hq:");
    await_alerts(&world, &["raised incomplete"]);
    first.stop();
    let mut second = start("hq:new");
    second.wait_for("pending");
    wait_until("its wait shows", || !world.json("oslo", &["status"]).events("pending").is_empty());
    assert_eq!(problems(&world, "oslo"), ["incomplete"]);
    world.put("a.xml", "");
    await_alerts(&world, &["raised incomplete", "cleared incomplete"]);
}

#[test]
#[cfg(unix)]
fn a_receiver_remembers_who_broke_off_and_status_sees_a_hung_sender() {
    let mut world = World::with_receiver(&[ON_ALERT, "--alert-after=1s"]);
    world.make("a", 8 * MIB);
    let mut send = world.start_send(&["a", "hq:", "--bwlimit=1Mbit"]);
    wait_until("it moves", || world.run("oslo", &["status"]).stdout.contains("1 moving"));
    send.signal(rustix::process::Signal::STOP);
    wait_until("it hangs", || world.run("oslo", &["status"]).stdout.contains("may hang"));
    wait_until("it is away", || alerts(&world).contains(&"raised away".into()));
    send.kill();
    world.receiver().stop();
    world.start_receiver(&[ON_ALERT, "--alert-after=1s"]);
    wait_until("it is still away", || problems(&world, "hq") == ["away"]);
    assert!(!alerts(&world).contains(&"cleared away".into()));
    world.send(&["a", "hq:"]).success();
    wait_until("it is back", || alerts(&world).contains(&"cleared away".into()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sender_that_goes_on_over_a_connection_made_before_its_job_broke_off_is_not_away() {
    let world = World::with_receiver(&["--alert-after=1s"]);
    let (old, new) = (Peer::connect(&world, "oslo").await, Peer::connect(&world, "oslo").await);
    let deliver = async |name| {
        let mut job = new.job(&[(name, b"content")]).await;
        job.open().await;
        job.send_all().await;
        job.receipt().await;
    };
    deliver("a").await;
    let mut broken = old.job(&[("b", b"content")]).await;
    broken.open().await;
    drop((broken, old));
    wait_until("it is away", || problems(&world, "hq") == ["away"]);

    deliver("b").await;
    wait_until("it is back", || problems(&world, "hq").is_empty());
}

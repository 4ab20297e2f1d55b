//! QUIC and TCP: getting through by one when the other fails, and what a TCP port must withstand.
//!
//! With `EOJ_TRANSPORT=tcp`, the other topics run over TCP too.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::json;

use crate::harness::*;

const SIZE: usize = 40 * MIB;
/// Four batches, and the chunks that those are part of.
const IN_FLIGHT: usize = 8 * MIB;
const SLOWLY: [&str; 5] = ["a", "hq:", "--bwlimit=16MB/s", "--streams=4", "--transport=auto"];

fn carried_by(sent: &Ended) -> String {
    text(&sent.events("summary")[0], "transport")
}

#[test]
fn either_end_can_be_held_to_one_transport() {
    let mut world = World::new();
    let content = world.make("a", MIB);
    for (only, other, over_tcp) in [("quic", "tcp", 0), ("tcp", "quic", MIB)] {
        let [only_flag, other_flag] = [only, other].map(|name| format!("--transport={name}"));
        for (receiver_flag, sender_flag) in [("--transport=auto", &*only_flag), (&only_flag, "--transport=auto")] {
            world.start_receiver(&[receiver_flag]);
            let folder = format!("{receiver_flag}{sender_flag}");
            let sent = world.send(&["a", &format!("hq:{folder}"), sender_flag]).success();
            assert_eq!((&*carried_by(&sent), sent.summary("bytes_sent_over_tcp")), (only, over_tcp));
            world.assert_delivered(format!("{folder}/a"), &content);
        }
        let port_kind = if other == "tcp" { "(TCP): Connection refused" } else { "(UDP)" };
        world.send(&["a", "hq:", &other_flag, "--connect-timeout=1s"]).failure(75, &[port_kind]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_near_sender_to_a_crowded_receiver_begins_over_tcp_if_it_can_and_may() {
    let mut world = World::new();
    let content = world.make("a", MIB);
    let send = |world: &World, folder: &str, flags: &[&str]| {
        let sent = world.send(&[&["a", &format!("hq:{folder}"), "--transport=auto"], flags].concat()).success();
        world.assert_delivered(format!("{folder}/a"), &content);
        assert!(sent.events("retrying").is_empty(), "{sent:?}");
        sent.summary("bytes_sent_over_tcp")
    };
    world.start_receiver(&["--transport=auto"]);
    assert_eq!(send(&world, "alone", &[]), 0);

    let mut crowd = Vec::new();
    for _ in 0..8 {
        let mut job = Peer::connect(&world, "oslo").await.job(&[(&crowd.len().to_string(), b"content")]).await;
        job.open().await;
        crowd.push(job);
    }
    assert_eq!(send(&world, "crowded", &[]), MIB);
    assert_eq!(send(&world, "limited", &["--bwlimit=1Gbit"]), 0);
    assert_eq!(send(&world, "background", &["--congestion=background"]), 0);
    // A relay has a runtime of its own.
    tokio::task::block_in_place(|| {
        let relay = world.relay_for_both();
        relay.stall_tcp();
        assert_eq!(send(&world, "stalled", &[]), 0);
    });
}

#[test]
fn join_and_send_get_through_where_udp_is_dropped_or_only_small_packets_pass() {
    for largest in [0, 1000] {
        let mut world = World::strangers();
        world.start_receiver(&[]);
        let relay = Relay::start(unused_address(), world.address).with_tcp();
        relay.drop_larger_than(largest);
        let invite = world.run("hq", &["invite", "oslo", "--advertise", &relay.address.to_string()]).success().stdout;
        world.run("oslo", &["join", &invite, "--as=hq", "--transport=auto"]).success();
        let content = world.make("a", MIB);
        let sent = world.run("oslo", &["send", "a", "hq:", "--transport=auto"]).success();
        assert!(sent.stdout.contains("over TCP") && !sent.stderr.contains("trying again"), "{sent:?}");
        world.assert_delivered("a", &content);
    }
}

#[test]
fn when_udp_fails_mid_way_tcp_takes_over_and_only_what_was_in_flight_is_sent_again() {
    let faults: [fn(&Relay); 3] =
        [Relay::block_udp, |relay| relay.drop_larger_than(600), |relay| relay.throttle_udp(50 * KIB)];
    for fault in faults {
        let world = World::new();
        let (content, relay) = (world.make("a", SIZE), world.relay_for_both());
        let mut send = world.start_send(&SLOWLY);
        world.wait_for_partial_of(SIZE / 4);
        fault(&relay);
        let sent = send.wait().success();
        let reason = text(&sent.events("retrying")[0], "reason");
        assert!(reason.starts_with("UDP to hq") && reason.ends_with("TCP takes over"), "{reason}");
        assert!(sent.summary("bytes_sent") <= SIZE + IN_FLIGHT, "{}", sent.summary("bytes_sent"));
        assert_eq!(carried_by(&sent), "tcp");
        world.assert_delivered("a", &content);
    }
}

#[test]
#[cfg(unix)]
fn a_stream_outlives_the_change_too() {
    let world = World::new();
    let (content, relay) = (world.make("a", SIZE), world.relay_for_both());
    let mut send = world.start_send(&[&["--from-command=cat a", "--stdin-name"], &SLOWLY[..]].concat());
    world.wait_for_partial_of(SIZE / 4);
    relay.block_udp();
    assert_eq!(carried_by(&send.wait().success()), "tcp");
    world.assert_delivered("a", &content);
}

#[test]
fn a_watcher_goes_back_to_quic_and_leaves_it_again() {
    let mut world = World::with_receiver(&["--http=0"]);
    let relay = world.relay_for_both();
    relay.block_udp();
    let mut watch = world.watch(&["--transport=auto", "--http=0"]);
    let agents = [world.receiver(), &mut watch].map(|agent| text(&agent.wait_for("serving"), "address"));
    let carried = |agent: &String, transport: &str| {
        let (mut stream, mut page) = (TcpStream::connect(agent).unwrap(), String::new());
        write!(stream, "GET /metrics HTTP/1.0\r\n\r\n").and_then(|()| stream.read_to_string(&mut page)).unwrap();
        let is_series =
            |line: &&str| line.starts_with("eoj_transport_bytes_total") && line.contains(&format!("\"{transport}\""));
        page.lines().find(is_series).unwrap().rsplit(' ').next().unwrap().parse::<u64>().unwrap()
    };
    let mut names = (0..).map(|number: u32| number.to_string());
    let mut send_until_over = |transport| {
        let before = agents.each_ref().map(|agent| carried(agent, transport));
        wait_until("both agents have counted it", || {
            let name = names.next().unwrap();
            world.put(&name, random(1000));
            assert_eq!(world.arrivals(1), [name]);
            agents.iter().zip(before).all(|(agent, before)| carried(agent, transport) > before)
        });
    };
    send_until_over("tcp");
    assert_eq!(carried(&agents[0], "quic"), 0);
    relay.mend();
    send_until_over("quic");
    relay.block_udp();
    send_until_over("tcp");
}

#[test]
fn status_says_what_carries_a_job() {
    let world = World::new();
    world.make("a", SIZE);
    let _send = world.start_send(&["a", "hq:", "--transport=tcp", "--bwlimit=2MB/s"]);
    for host in ["oslo", "hq"] {
        wait_until("the status has it", || world.run(host, &["status"]).success().stdout.contains("Mbit/s over TCP"));
        assert_eq!(world.run(host, &["--json", "status"]).success().events("job")[0]["progress"]["transport"], "tcp");
    }
}

#[test]
fn tcp_connections_that_are_cut_or_altered_cost_only_what_was_in_flight() {
    for fault in [Relay::move_senders, Relay::alter_tcp] {
        let world = World::new();
        let (content, relay) = (world.make("a", SIZE), world.relay_for_both());
        let mut send = world.start_send(&["a", "hq:", "--bwlimit=16MB/s", "--transport=tcp", "--connections=3"]);
        world.wait_for_partial_of(SIZE / 4);
        fault(&relay);
        assert!(send.wait().success().summary("bytes_sent") <= SIZE + IN_FLIGHT);
        world.assert_delivered("a", &content);
    }
}

#[test]
#[cfg(unix)]
fn a_tcp_port_that_is_taken_is_a_warning_unless_it_is_the_only_one() {
    let mut world = World::paired();
    let _other_server = TcpListener::bind(world.address).unwrap();
    Process::start(world.receive_command(&["--transport=tcp"])).wait().failure(75, &["(TCP): the port is in use"]);
    world.start_receiver(&[]);
    world.make("a", 16 * MIB);
    assert_eq!(carried_by(&world.send(&["a", "hq:", "--transport=auto"]).success()), "quic");
    world.receiver().stop().failure(0, &["(TCP): the port is in use", "only senders whose UDP"]);
}

#[test]
fn a_second_port_is_in_the_invite_and_a_partners_addresses_are_tried_side_by_side() {
    let mut world = World::strangers();
    let (first, second) = (world.address.to_string(), unused_address().to_string());
    let mut receiver = Process::start(world.receive_command(&["--listen", &second]));
    let ports =
        [&first, &second].map(|address| ["quic", "tcp"].map(|name| json!({"address": address, "transport": name})));
    assert_eq!(receiver.wait_for("listening")["ports"], json!(ports.concat()));
    let invite = world.run("hq", &["invite", "oslo"]).success().stdout;
    let joined = world.run("oslo", &["--json", "join", &invite, "--as=hq"]).success().events("joined").remove(0);
    let mut addresses: Vec<String> = serde_json::from_value(joined["addresses"].clone()).unwrap();
    assert_eq!(joined["address"], addresses[0]);
    addresses.sort();
    assert_eq!(addresses, [first, second.clone()]);
    drop(receiver);

    world.start_receiver(&["--listen", &second, "--transport=tcp"]);
    let silent = TcpListener::bind(unused_address()).unwrap();
    let list = format!("{},{}, {second}", unused_address(), silent.local_addr().unwrap());
    world.run("oslo", &["trust", "hq", &world.key("hq"), "--address", &list]).success();
    world.make("a", 1);
    let sent = world.send(&["a", "hq:", "--transport=auto"]).success();
    assert_eq!(sent.events("connected")[0]["address"], second);
}

#[test]
fn another_key_or_another_kind_of_server_on_the_port_is_named() {
    let world = World::new();
    world.make("a", 1);
    world.run("oslo", &["trust", "other", &world.key("stranger"), "--address", &world.address.to_string()]).success();
    world.send(&["a", "other:", "--transport=tcp"]).failure(77, &["not the one that was trusted"]);

    let server = TcpListener::bind(unused_address()).unwrap();
    world.send_to(server.local_addr().unwrap());
    let mut send = world.start_send(&["a", "hq:", "--transport=tcp"]);
    let (mut socket, _) = server.accept().unwrap();
    socket.write_all(b"SSH-2.0-OpenSSH_9.2\r\n").unwrap();
    send.wait().failure(75, &["is not eoj", "began with \"SSH-2\""]);
}

#[test]
#[cfg(unix)]
fn strangers_that_are_silent_or_trickle_keep_nobody_out_and_are_thrown_out() {
    let mut world = World::paired();
    world.start_receiver_by(under(&["prlimit", "--nofile=256"], world.receive_command(&["--memory=64MiB"])));
    let content = world.make("a", 4 * MIB);
    let connect = |number: usize| {
        let mut stranger = TcpStream::connect(world.address).unwrap();
        // The start of a long record of a handshake.
        _ = stranger.write_all(&[22, 3, 1, 0x3f, 0xff, 1][..number % 7]);
        stranger
    };
    let mut strangers: Vec<_> = (0..400).map(connect).collect();
    world.send(&["a", "hq:", "--transport=tcp", "--connect-timeout=60s"]).success();
    world.assert_delivered("a", &content);
    assert!(world.receiver().peak_memory() < 64 * MIB);

    let mut last = connect_and_begin(&world);
    wait_until("one that trickles is thrown out", || last.write_all(&[0]).is_err());
    for stranger in &mut strangers {
        stranger.set_read_timeout(Some(PATIENCE)).unwrap();
        let end = stranger.read(&mut [0]).map_err(|why| why.kind());
        assert!(matches!(end, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "{end:?}");
    }
}

/// It sends the start of the longest record that a handshake may have.
fn connect_and_begin(world: &World) -> TcpStream {
    let mut stranger = TcpStream::connect(world.address).unwrap();
    stranger.write_all(&[22, 3, 1, 0x40, 0]).unwrap();
    stranger
}

#[test]
fn a_proxy_that_is_written_wrongly_or_lacks_its_password_is_refused_before_anything_is_sent() {
    let world = World::paired();
    world.make("a", 1);
    write(world.source("two-lines"), "a\nb\n");
    for (flags, words) in [
        ("--proxy=proxy:3128", "write the proxy as"),
        ("--proxy=http://ann:hunter2@proxy", "--proxy-password-file"),
        ("--proxy=http://ann@proxy", "EOJ_PROXY_PASSWORD"),
        ("--proxy=http://ann@proxy --proxy-password-file=two-lines", "one line"),
        ("--proxy=http://proxy --proxy-password-file=two-lines", "no user"),
        ("--proxy-password-file=two-lines", "needs a proxy"),
        ("--proxy=http://proxy --transport=quic", "only TCP"),
    ] {
        let flags: Vec<_> = ["a", "hq:"].into_iter().chain(flags.split(' ')).collect();
        assert!(!world.send(&flags).failure(2, &[words]).stderr.contains("hunter2"));
    }
}

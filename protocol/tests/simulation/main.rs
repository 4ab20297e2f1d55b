//! The congestion controller on many links, seeded and in virtual time. `--nocapture` shows the figures.

mod network;

use network::{Kind, Link, Network, Outcome};

const fn link(megabits: f64, rtt: f64, queue: f64, loss: f64) -> Link {
    Link { megabits, rtt, queue, loss }
}

/// Long enough on any link for the steady state to outweigh chance.
fn a_while(link: Link) -> f64 {
    (link.rtt * 0.05).max(10.0)
}

fn started(link: Link, kind: Kind) -> Network {
    let mut network = Network::new(link, 1);
    network.add(kind);
    network
}

/// The least share for each flow, and the most overflow.
#[derive(Clone, Copy)]
struct Bar {
    share: f64,
    overflow: f64,
}

type Case = (Link, &'static str, Outcome);

/// Prints every case, and fails on those under their bar.
fn check(cases: impl IntoIterator<Item = Case>, bar: impl Fn(Link) -> Bar) {
    let mut failures = 0;
    for (link, what, Outcome { shares, overflow, delay }) in cases {
        let is_full = shares.len() == 1 || shares.iter().sum::<f64>() > 0.88;
        let is_good = is_full && shares.iter().all(|&share| share > bar(link).share) && overflow < bar(link).overflow;
        let (mark, overflow) = (if is_good { "  " } else { "!!" }, overflow * 100.0);
        println!("{mark} {link:?} {what}: shares {shares:.3?}, overflow {overflow:.2}%, delay {delay:.1} ms");
        failures += usize::from(!is_good);
    }
    assert_eq!(failures, 0);
}

// Where the controller falls short of the bar. `docs/performance.md` lists these, and the lower
// bars only keep them from getting worse.

/// The queue is no longer than a timer's jitter, so it shows only as loss, among the link's own.
fn has_hidden_queue(link: Link) -> bool {
    link.queue < 2.5
}

/// The start learns of the limit one round trip late, and the queue holds little of what it sent meanwhile.
fn is_long_and_shallow(link: Link) -> bool {
    link.rtt >= 600.0 && link.queue < link.rtt / 8.0
}

/// Beside TCP, or after a change of route, the queue is too short to hold the link through a cut for loss.
fn is_shallow(link: Link) -> bool {
    link.queue <= 5.0
}

fn grid() -> impl Iterator<Item = Link> {
    let paths = [5.0, 50.0, 400.0, 2000.0]
        .into_iter()
        .flat_map(|megabits| [1.0, 20.0, 100.0, 600.0].map(|rtt| (megabits, rtt)));
    paths.flat_map(|(megabits, rtt): (f64, f64)| {
        // The shallowest queue still holds one send of ten packets, and a timer's jitter.
        let shallow = (rtt / 16.0).max(2.0).max(120.0 / megabits);
        [(shallow, 0.0), (shallow, 0.01), (shallow.max(rtt) * 2.0, 0.0), (shallow.max(rtt), 0.05)]
            .map(|(queue, loss)| link(megabits, rtt, queue, loss))
    })
}

#[test]
fn one_flow_fills_any_link_without_flooding_it() {
    let run = |link: Link| {
        let mut network = started(link, Kind::Eoj);
        network.run((link.rtt * 0.012).max(0.5));
        (link, "", network.run(a_while(link)))
    };
    check(grid().map(run), |link| Bar { share: 0.93, overflow: if has_hidden_queue(link) { 0.04 } else { 0.01 } });
}

#[test]
fn the_start_costs_few_round_trips_and_few_packets() {
    let run = |link: Link| (link, "", started(link, Kind::Eoj).run(a_while(link) * 2.0));
    check(grid().map(run), |link| Bar {
        share: 0.87,
        overflow: if has_hidden_queue(link) {
            0.04
        } else if is_long_and_shallow(link) {
            0.022
        } else {
            0.02
        },
    });
}

const SHARED: [Link; 6] = [
    link(200.0, 40.0, 40.0, 0.0),
    link(200.0, 40.0, 5.0, 0.0),
    link(20.0, 20.0, 100.0, 0.0),
    link(100.0, 100.0, 50.0, 0.0),
    link(1000.0, 10.0, 20.0, 0.0),
    link(50.0, 200.0, 200.0, 0.0),
];
const LOSSY: [Link; 2] = [link(1000.0, 100.0, 50.0, 0.01), link(100.0, 300.0, 100.0, 0.05)];

#[test]
fn it_follows_a_rate_that_drops_and_recovers_and_a_path_that_grows() {
    let run = |link: Link| {
        let mut network = started(link, Kind::Eoj);
        network.run(a_while(link));
        let changes = [
            ("a fifth of the rate", Link { megabits: link.megabits / 5.0, ..link }),
            ("the rate back", link),
            ("twice the round trip", Link { rtt: link.rtt * 2.0, ..link }),
        ];
        changes.map(|(what, changed)| {
            network.link = changed;
            network.run((changed.rtt * 0.025).max(2.0));
            (link, what, network.run(a_while(changed)))
        })
    };
    check(SHARED.into_iter().chain(LOSSY).flat_map(run), |link| Bar {
        share: if is_shallow(link) { 0.8 } else { 0.85 },
        overflow: 0.02,
    });
}

fn shared(link: Link, first: Kind, second: Kind) -> Case {
    let mut network = started(link, first);
    network.run(a_while(link) / 2.0);
    network.add(second);
    network.run(a_while(link));
    (link, if matches!(first, Kind::Tcp) { "TCP first" } else { "eoj first" }, network.run(a_while(link) * 4.0))
}

#[test]
fn two_flows_share_a_link() {
    check(SHARED.into_iter().chain(LOSSY).map(|link| shared(link, Kind::Eoj, Kind::Eoj)), |_| Bar {
        share: 0.25,
        overflow: 0.02,
    });
}

#[test]
fn it_shares_a_link_with_tcp_whichever_came_first() {
    check(
        SHARED.into_iter().flat_map(|link| [shared(link, Kind::Eoj, Kind::Tcp), shared(link, Kind::Tcp, Kind::Eoj)]),
        |link| Bar { share: if is_shallow(link) { 0.2 } else { 0.25 }, overflow: 0.02 },
    );
}

#[test]
fn it_empties_the_queue_again_once_tcp_has_left() {
    for link in SHARED.into_iter().filter(|link| link.queue >= link.rtt) {
        let mut network = started(link, Kind::Eoj);
        network.add(Kind::Tcp);
        network.run(20.0);
        network.remove_last();
        network.run(15.0);
        let outcome = network.run(10.0);
        assert!(outcome.shares[0] > 0.93 && outcome.delay < 0.4 * link.queue, "{link:?}: {outcome:?}");
    }
}

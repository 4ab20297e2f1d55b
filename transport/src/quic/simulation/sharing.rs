//! Several flows on one link.

use std::time::Duration;

use super::link::Shape;
use super::network::{Network, capacity};
use super::quic::Quic;
use super::survey::{check, in_parallel};
use super::tcp;
use crate::Tuning;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    Eoj,
    Background,
    Cubic,
    Bbr,
}

use Kind::{Background, Bbr, Cubic, Eoj};

const DEEP: &str = "200 40 0 40";

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Starts each group three seconds after the one before, and lets them settle, as `benches/lab/share` does.
fn started(link: Shape, groups: &[&[Kind]]) -> Network {
    let mut network = Network::new(link, 1);
    for (number, group) in groups.iter().enumerate() {
        for kind in *group {
            match kind {
                Eoj => network.add(Quic::eoj),
                Background => network.add(Quic::background),
                Cubic => network.add(tcp::cubic),
                Bbr => network.add(tcp::bbr),
            }
        }
        network.run(seconds(if number + 1 < groups.len() { 3 } else { 5 }));
    }
    network
}

/// What each flow gets, as a share of its due: an equal part of the link, or what it gets alone if that is less.
fn shares_of_due(link: &str, groups: &[&[Kind]], least: impl Fn(Kind) -> f64) -> (bool, String) {
    let (shape, kinds) = (link.parse().unwrap(), groups.concat());
    let rates = started(shape, groups).run(seconds(20)).rates;
    let equal_part = capacity(shape) / kinds.iter().filter(|&&kind| kind != Background).count() as f64;
    let cubic_alone = started(shape, &[&[Cubic]]).run(seconds(20)).rates[0];
    let due = |kind| if kind == Cubic { equal_part.min(cubic_alone) } else { equal_part };
    let shares = Vec::from_iter(kinds.iter().zip(rates).map(|(&kind, rate)| (kind, rate / due(kind))));
    (shares.iter().all(|&(kind, share)| share >= least(kind)), format!("{link}: {shares:.2?}"))
}

#[test]
fn cubic_gets_its_share_beside_an_earlier_flow() {
    let cases: [(&str, &[Kind]); 7] = [
        (DEEP, &[Cubic]),
        ("shallow", &[Cubic]),
        ("policed", &[Cubic]),
        ("managed", &[Cubic; 3]),
        ("100 30 0 200 codel=5 ecn=1", &[Cubic; 3]),
        ("20 20 0 100", &[Cubic]),
        ("50 200 0 200", &[Cubic]),
    ];
    check(in_parallel(cases, |(link, tcp)| shares_of_due(link, &[&[Eoj], tcp], |_| 0.6)));
}

#[test]
fn it_gets_a_share_beside_an_earlier_cubic() {
    let links = [DEEP, "shallow", "managed", "20 20 0 100", "100 100 0 50", "50 200 0 200"];
    check(in_parallel(links, |link| {
        // CUBIC's own flows take most of a minute to even out.
        let shape = link.parse().unwrap();
        let mut network = started(shape, &[&[Cubic], &[Eoj]]);
        network.run(seconds(10));
        let rates = network.run(seconds(40)).rates;
        (rates.iter().all(|rate| rate / capacity(shape) > 0.25), format!("{link}: {rates:.1?}"))
    }));
}

#[test]
fn it_and_bbr_each_get_half_of_their_due() {
    let cases = [DEEP, "shallow", "policed", "managed", "20 20 0 100"].map(|link| (0..3).map(move |seed| (link, seed)));
    check(in_parallel(cases.into_iter().flatten(), |(link, seed)| {
        let shape = link.parse().unwrap();
        let mut network = Network::new(shape, seed);
        network.add(Quic::eoj);
        network.run(seconds(3));
        network.add(tcp::bbr);
        network.run(seconds(5));
        // BBR takes all that is yielded, so a share can dwindle long after the start.
        let rates = [(); 3].map(|()| network.run(seconds(15)).rates).concat();
        (rates.iter().all(|rate| rate / capacity(shape) >= 0.25), format!("{link}: {rates:.0?}"))
    }));
}

#[test]
fn its_own_flows_each_get_half_of_their_due() {
    let cases: [(&str, &[&[Kind]]); 8] = [
        (DEEP, &[&[Eoj; 8]]),
        ("shallow", &[&[Eoj; 8]]),
        ("policed", &[&[Eoj; 8]]),
        ("20 20 0 100", &[&[Eoj; 8]]),
        (DEEP, &[&[Eoj], &[Eoj], &[Eoj]]),
        ("shallow", &[&[Eoj], &[Eoj]]),
        ("50 200 0 200", &[&[Eoj], &[Eoj]]),
        ("100 100 1 50", &[&[Eoj], &[Eoj]]),
    ];
    check(in_parallel(cases, |(link, groups)| shares_of_due(link, groups, |_| 0.5)));
}

#[test]
fn flows_that_join_one_by_one_do_not_flood_the_link() {
    // Where the queue shows little, they can take each other for BBR, and only an overload stops that.
    let cases = [(DEEP, 3.0), ("100 100 0 50", 5.0), ("50 200 0 200", 3.0), ("shallow", 15.0), ("managed", 15.0)];
    check(in_parallel(cases, |(link, most_overflow)| {
        let outcome = started(link.parse().unwrap(), &[&[Eoj] as &[Kind]; 6]).run(seconds(30));
        (outcome.overflow < most_overflow, format!("{link}: {outcome:.1?}"))
    }));
}

#[test]
fn several_connections_together_leave_cubic_its_share() {
    let link = DEEP.parse().unwrap();
    let mut network = Network::new(link, 1);
    for _ in 0..4 {
        network.add(|seed| Quic::tuned(&Tuning { connections: 4, ..Tuning::default() }, seed));
    }
    network.run(seconds(3));
    network.add(tcp::cubic);
    network.run(seconds(5));
    let share = network.run(seconds(20)).rates[4] / capacity(link);
    assert!((0.3..0.7).contains(&share), "{share}");
}

#[test]
fn background_priority_yields_to_everything() {
    let mut cases = Vec::new();
    for link in [DEEP, "shallow", "managed", "20 20 0 100"] {
        cases.extend([Cubic, Bbr, Eoj].map(|other| (link, [Background, other])));
        cases.push((link, [Cubic, Background]));
    }
    cases.extend([(DEEP, [Eoj, Background]), ("policed", [Background, Cubic])]);
    check(in_parallel(cases, |(link, [first, second])| {
        shares_of_due(link, &[&[first], &[second]], |kind| if kind == Background { 0.001 } else { 0.85 })
    }));
}

#[test]
fn the_link_is_filled_again_and_its_queue_emptied_once_the_others_have_left() {
    let cases = [DEEP, "20 20 0 100", "shallow", "policed"]
        .into_iter()
        .flat_map(|link| [(link, Eoj, Cubic), (link, Eoj, Bbr), (link, Background, Cubic)]);
    check(in_parallel(cases, |(link, ours, other)| {
        let shape: Shape = link.parse().unwrap();
        let mut network = started(shape, &[&[ours], &[other]]);
        network.run(seconds(15));
        network.keep(1);
        network.run(seconds(15));
        let outcome = network.run(seconds(10));
        let is_good = outcome.rates[0] > 0.9 * capacity(shape) && outcome.queue <= (0.4 * shape.queue).max(3.0);
        (is_good, format!("{link}, {ours:?} after {other:?}: {outcome:.1?}"))
    }));
}

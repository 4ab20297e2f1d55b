//! Sizes, rates and times. One that can be read two ways is refused, with both spellings.

use std::num::NonZeroU64;
use std::time::Duration;

use eoj_disk::system;
use eoj_protocol::types::{Timestamp, Timetable, Weekdays};

/// Below this, a handshake alone outlasts the timeouts.
const SLOWEST_BYTES_PER_SECOND: u64 = 8000;

/// The value of `--bwlimit`, which is one or the other.
#[derive(Debug, Clone, Default)]
pub struct RateLimit {
    pub fixed: Option<NonZeroU64>,
    pub timetable: Option<Timetable>,
}

/// In bytes.
pub fn size(text: &str) -> Result<u64, String> {
    let quantity = Quantity::parse(text, "a size such as 4MiB or 5MB")?;
    let (number, prefix) = (quantity.digits, quantity.prefix());
    match (quantity.unit, quantity.power, quantity.is_binary) {
        ("B", ..) | ("", 0, _) | ("" | "b", _, true) => quantity.in_bytes(1.0),
        ("" | "b", 1.., _) => Err(format!(
            "that can be read two ways: write {number}{prefix}B (powers of 1000) or {number}{prefix}iB (powers of 1024)"
        )),
        _ => Err("write a size such as 4MiB or 5MB".into()),
    }
}

/// In bytes a second.
pub fn rate(text: &str) -> Result<NonZeroU64, String> {
    let quantity = Quantity::parse(text, "a rate such as 200Mbit or 25MB/s")?;
    let (number, prefix) = (quantity.digits, quantity.prefix());
    let rate = match quantity.unit.strip_suffix("/s").unwrap_or(quantity.unit) {
        "B" | "Bps" => quantity.in_bytes(1.0)?,
        "bit" | "bits" | "bps" => quantity.in_bytes(1.0 / 8.0)?,
        "" | "b" => {
            // To rsync a bare number is KiB a second, and its prefixes are powers of 1024.
            let as_in_rsync = format!("{number}{}iB/s", if quantity.power == 0 { "K" } else { prefix });
            let prefix = if quantity.power == 0 { "M" } else { prefix };
            return Err(format!(
                "that can be read two ways: write {number}{prefix}bit (bits a second) or {number}{prefix}B/s (bytes a second); \
                 to rsync it means {as_in_rsync}"
            ));
        }
        _ => return Err("write a rate such as 200Mbit or 25MB/s".into()),
    };
    NonZeroU64::new(rate)
        .filter(|rate| rate.get() >= SLOWEST_BYTES_PER_SECOND)
        .ok_or_else(|| "the lowest limit is 64kbit; for none, leave it out".into())
}

/// A rate, or a timetable such as `Mon-Fri 08:00,20Mbit 18:00,off`. Days hold for the times that follow them.
pub fn rate_limit(text: &str) -> Result<RateLimit, String> {
    if !text.contains(':') {
        return rate(text).map(|rate| RateLimit { fixed: Some(rate), timetable: None });
    }
    let (mut days, mut changes, mut words) = (Weekdays::ALL, Vec::new(), text.split_whitespace().peekable());
    while let Some(word) = words.next() {
        let blame = |why: &dyn std::fmt::Display| format!("in '{word}': {why}");
        if !word.contains(':') {
            days = word.parse().map_err(|why| blame(&why))?;
            if !words.peek().is_some_and(|next| next.contains(':')) {
                return Err(blame(&"a time must follow, as in 'Mon-Fri 08:00,20Mbit'"));
            }
            continue;
        }
        let (time, limit) =
            word.split_once(',').ok_or_else(|| blame(&"write a time and a rate, as in 08:00,20Mbit"))?;
        let limit =
            if limit.eq_ignore_ascii_case("off") { None } else { Some(rate(limit).map_err(|why| blame(&why))?) };
        changes.push((days, time.parse().map_err(|why| blame(&why))?, limit));
    }
    Ok(RateLimit { fixed: None, timetable: Some(Timetable::new(&changes).map_err(|why| why.0)?) })
}

pub fn duration(text: &str) -> Result<Duration, String> {
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err(format!(
            "that can be read two ways: write {} or {}",
            text.replace('M', "min"),
            text.replace('M', "months")
        ));
    }
    if text.parse::<f64>().is_ok_and(|number| number > 0.0) {
        return Err(format!("that needs a unit: write {text}s (seconds) or {text}m (minutes)"));
    }
    humantime::parse_duration(text).map_err(|_| "write a time such as 500ms, 90s, 10m or 7d".into())
}

/// A time ago, a local date or time, or one with a zone.
pub fn moment(text: &str) -> Result<Timestamp, String> {
    let local = |time: jiff::civil::DateTime| jiff::tz::TimeZone::system().to_timestamp(time);
    match text.parse::<jiff::Timestamp>().or_else(|_| text.parse().and_then(local)) {
        Ok(time) => Ok(Timestamp::new(time.as_second(), 0)),
        Err(_) if text.contains(['-', ':', '/']) => {
            Err("write a date or time such as 2026-03-01 or '2026-03-01 14:30'".into())
        }
        Err(_) => Ok(Timestamp::new(system::now().before(duration(text)?).seconds(), 0)),
    }
}

struct Quantity<'a> {
    digits: &'a str,
    number: f64,
    /// 1 for kilo, 2 for mega, and so on.
    power: usize,
    is_binary: bool,
    unit: &'a str,
}

impl<'a> Quantity<'a> {
    const PREFIXES: [&'static str; 5] = ["", "K", "M", "G", "T"];

    fn parse(text: &'a str, example: &str) -> Result<Self, String> {
        let text = text.trim();
        let (digits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let number = digits.parse().map_err(|_| format!("write {example}"))?;
        let rest = rest.trim_start();
        let power = Self::PREFIXES
            .iter()
            .rposition(|prefix| rest.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix)));
        let power = power.unwrap_or(0);
        let rest = &rest[Self::PREFIXES[power].len()..];
        let binary = rest.strip_prefix('i').filter(|_| power > 0);
        Ok(Self { digits, number, power, is_binary: binary.is_some(), unit: binary.unwrap_or(rest) })
    }

    fn prefix(&self) -> &'static str {
        Self::PREFIXES[self.power]
    }

    fn in_bytes(&self, bytes_per_unit: f64) -> Result<u64, String> {
        let bytes =
            self.number * bytes_per_unit * if self.is_binary { 1024f64 } else { 1000f64 }.powi(self.power as i32);
        if bytes < 2f64.powi(62) { Ok(bytes.round() as u64) } else { Err("that is too large".into()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_limit_of_a_timetable_holds_until_the_next() {
        let limit = |text: &str, day, time: &str| {
            rate_limit(text).unwrap().timetable.unwrap().limit_at(day, time.parse().unwrap()).map(NonZeroU64::get)
        };
        let office = "Mon-Fri 08:00,8Mbit 18:00,off";
        for (day, time, wanted) in [
            (0, "07:59", None),
            (0, "8:00", Some(1_000_000)),
            (4, "17:59", Some(1_000_000)),
            (4, "18:00", None),
            (5, "12:00", None),
        ] {
            assert_eq!(limit(office, day, time), wanted, "{day} {time}");
        }
        assert_eq!(limit("06:00,OFF  22:00,1MB/s", 0, "03:00"), Some(1_000_000));
        assert_eq!(limit("friday-mon 00:00,off Tue,Wed 00:00,2MB/s", 3, "12:00"), Some(2_000_000));
        for (text, words) in [
            ("08:00,20Mbit", "a second"),
            ("08:00,20M 18:00,off", "two ways"),
            ("24:00,off 1:00,1Mbit", "23:59"),
            ("08:00,off 08:00,1Mbit", "two limits"),
            ("08:00,off 9:00,1Mbit Sat", "must follow"),
            ("Mo 08:00,off", "Mon-Fri"),
            ("08:00 20Mbit", "and a rate"),
        ] {
            assert!(rate_limit(text).unwrap_err().contains(words), "{text}");
        }
    }

    #[test]
    fn reads_the_usual_spellings() {
        for (text, bytes) in
            [("4MiB", 4 << 20), ("5MB", 5_000_000), ("1.5 GiB", 3 << 29), ("64kib", 65_536), ("65536", 65_536)]
        {
            assert_eq!(size(text), Ok(bytes), "{text}");
        }
        for text in ["200Mbit", "200Mbit/s", "200 Mbps", "200mbit", "25MB/s", "25MB", "0.2Gbit", "25000kB/s"] {
            assert_eq!(rate(text).map(NonZeroU64::get), Ok(25_000_000), "{text}");
        }
        for (text, seconds) in [("90s", 90), ("10m", 600), ("7d", 604_800), ("1h 30min", 5400), ("0", 0)] {
            assert_eq!(duration(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
    }

    #[test]
    fn offers_both_spellings_of_what_is_ambiguous() {
        let offers =
            |error: String, both: [&str; 2]| assert!(both.iter().all(|spelling| error.contains(spelling)), "{error}");
        for text in ["100Mb", "100", "100M", "100mb/s"] {
            offers(rate(text).unwrap_err(), ["100Mbit", "100MB/s"]);
        }
        offers(size("4M").unwrap_err(), ["4MB", "4MiB"]);
        offers(duration("30").unwrap_err(), ["30s", "30m"]);
        offers(duration("3M").unwrap_err(), ["3min", "3months"]);
    }

    #[test]
    fn refuses_nonsense() {
        for text in ["", "MB", "-1MB", "1.2.3MB", "1é", "5XB", "1,5MB", "99999999999TB"] {
            assert!(size(text).is_err() && rate(text).is_err() && duration(text).is_err(), "{text}");
        }
        assert!(rate("0Mbit").is_err());
    }
}

//! Times of the week, with no clock and no zone.

use std::num::NonZeroU64;
use std::str::FromStr;

use super::Invalid;

const MINUTES_IN_DAY: u16 = 24 * 60;
const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// A limit on the rate that depends on the time. Each holds until the next, and the week's last until its first.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Timetable(Vec<(u16, Option<NonZeroU64>)>);

/// Days of the week, written as `Mon-Fri` or `Sat,Sun`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Weekdays([bool; 7]);

/// Written as `08:00`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimeOfDay {
    pub hour: u8,
    pub minute: u8,
}

impl Timetable {
    /// The limits are in bytes a second.
    pub fn new(changes: &[(Weekdays, TimeOfDay, Option<NonZeroU64>)]) -> Result<Self, Invalid> {
        let mut all = Vec::new();
        for &(days, time, limit) in changes {
            all.extend((0..7).filter(|&day| days.contains(day)).map(|day| (minute_of_week(day, time), limit)));
        }
        all.sort_by_key(|&(minute, _)| minute);
        if all.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            return Err(Invalid::new("it has two limits for one time"));
        }
        if all.windows(2).all(|pair| pair[0].1 == pair[1].1) {
            return Err(Invalid::new("a limit holds until the next, so give a second, as in '08:00,20Mbit 18:00,off'"));
        }
        Ok(Self(all))
    }

    /// Monday is day 0.
    pub fn limit_at(&self, day: u8, time: TimeOfDay) -> Option<NonZeroU64> {
        let now = minute_of_week(day, time);
        self.0.iter().rfind(|&&(minute, _)| minute <= now).or(self.0.last()).and_then(|&(_, limit)| limit)
    }
}

fn minute_of_week(day: u8, time: TimeOfDay) -> u16 {
    u16::from(day) * MINUTES_IN_DAY + u16::from(time.hour) * 60 + u16::from(time.minute)
}

impl Weekdays {
    pub const ALL: Self = Self([true; 7]);

    /// Monday is day 0.
    pub fn contains(self, day: u8) -> bool {
        self.0[usize::from(day % 7)]
    }
}

impl FromStr for Weekdays {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let day = |name: &str| {
            let name = name.trim().to_ascii_lowercase();
            let found = DAYS.iter().position(|day| name.len() >= 3 && day.starts_with(&name));
            found.ok_or_else(|| Invalid::new("write days such as Mon-Fri, or Sat,Sun"))
        };
        let mut days = [false; 7];
        for range in text.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last) = (day(first)?, day(last)?);
            for offset in 0..=(last + 7 - first) % 7 {
                days[(first + offset) % 7] = true;
            }
        }
        Ok(Self(days))
    }
}

impl TimeOfDay {
    pub const MIDNIGHT: Self = Self { hour: 0, minute: 0 };
}

impl FromStr for TimeOfDay {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parts = text.trim().split_once(':').filter(|(_, minute)| minute.len() == 2);
        match parts.map(|(hour, minute)| (hour.parse(), minute.parse())) {
            Some((Ok(hour @ 0..24), Ok(minute @ 0..60))) => Ok(Self { hour, minute }),
            _ => Err(Invalid::new("write a time of day from 00:00 to 23:59")),
        }
    }
}

impl std::fmt::Display for TimeOfDay {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:02}:{:02}", self.hour, self.minute)
    }
}

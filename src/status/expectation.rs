//! A file that must have come by a time of day.

use std::ops::ControlFlow;

use eoj_ledger::{Query, Role, Selection, Tables};
use eoj_protocol::types::{PartnerName, TimeOfDay, Timestamp, Weekdays};
use jiff::civil::Date;
use jiff::tz::TimeZone;

use super::files::files_of;
use super::pattern::Pattern;

#[derive(Debug, Clone)]
pub struct Expectation {
    pub partner: PartnerName,
    pub name: Pattern,
    /// A file counts from this time on. One that is not before `by` is on the day before.
    pub from: TimeOfDay,
    pub by: TimeOfDay,
    /// Those on which `by` falls.
    pub days: Vec<Weekdays>,
}

/// One day's time for a file.
#[derive(Debug, Clone, Copy)]
pub struct Due {
    pub day: Date,
    from: Timestamp,
    by: Timestamp,
}

impl Expectation {
    /// The last whose deadline has passed.
    pub fn last_due(&self, now: Timestamp, zone: &TimeZone) -> Option<Due> {
        let now = jiff::Timestamp::from_second(now.seconds()).ok()?;
        let at = |day: Date, time: TimeOfDay| zone.to_timestamp(day.at(time.hour as i8, time.minute as i8, 0, 0)).ok();
        let is_due = |day: &Date| {
            let weekday = day.weekday().to_monday_zero_offset() as u8;
            self.days.iter().any(|days| days.contains(weekday)) && at(*day, self.by).is_some_and(|by| by <= now)
        };
        let days = std::iter::successors(Some(zone.to_datetime(now).date()), |day| day.yesterday().ok());
        let day = days.take(9).find(is_due)?;
        let first_day = if self.from < self.by { day } else { day.yesterday().ok()? };
        let moment = |day, time| Some(Timestamp::new(at(day, time)?.as_second(), 0));
        Some(Due { day, from: moment(first_day, self.from)?, by: moment(day, self.by)? })
    }

    /// A deadline from before this host's history begins does not count.
    pub fn is_missing(&self, tables: &Tables, role: Role, due: Due) -> Query<bool> {
        let mut begins = None;
        tables.audit().each(&Selection::default(), |_, note| {
            begins = Some(note.time);
            Ok(ControlFlow::Break(()))
        })?;
        Ok(begins.is_none_or(|begins| begins <= due.by) && !self.has_come(tables, role, due.from)?)
    }

    /// Whether a receipt since then has delivered it.
    fn has_come(&self, tables: &Tables, role: Role, since: Timestamp) -> Query<bool> {
        let partner = tables.partners().named(&self.partner)?.map_or(self.partner.clone(), |partner| partner.name);
        let mut has_come = false;
        tables.receipts().each_since(role, since, |key| {
            if key.partner == partner
                && let Some(listing) = tables.listings().get(&key)?
            {
                let files = files_of(tables, &listing)?;
                let delivered = files.iter().filter(|file| file.delivered_as.is_some());
                has_come = delivered.flat_map(|file| file.names()).any(|name| self.name.matches_whole_name(name));
            }
            Ok(if has_come { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        Ok(has_come)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_deadline_follows_the_days_and_the_local_clock() {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let moment = |text: &str| Timestamp::new(text.parse::<jiff::Timestamp>().unwrap().as_second(), 0);
        for (days, from, by, now, day, start) in [
            ("Mon-Fri", "00:00", "07:30", "2026-03-04T06:29:59Z", "2026-03-03", "2026-03-02T23:00:00Z"),
            ("Mon-Fri", "00:00", "07:30", "2026-03-04T06:30:00Z", "2026-03-04", "2026-03-03T23:00:00Z"),
            ("Mon-Fri", "22:00", "07:30", "2026-03-09T05:00:00Z", "2026-03-06", "2026-03-05T21:00:00Z"),
            ("Wed", "00:00", "07:30", "2026-03-04T06:00:00Z", "2026-02-25", "2026-02-24T23:00:00Z"),
            // That night has no 02:30.
            ("Sun", "00:00", "02:30", "2026-03-29T01:30:00Z", "2026-03-29", "2026-03-28T23:00:00Z"),
        ] {
            let expectation = Expectation {
                partner: "oslo".parse().unwrap(),
                name: "a".parse().unwrap(),
                from: from.parse().unwrap(),
                by: by.parse().unwrap(),
                days: vec![days.parse().unwrap()],
            };
            let due = expectation.last_due(moment(now), &zone).unwrap();
            assert_eq!((due.day, due.from), (day.parse().unwrap(), moment(start)), "{now}");
        }
    }
}

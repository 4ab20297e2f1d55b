//! A file that must have come by a time of day.

use std::ops::ControlFlow;

use eoj_ledger::{Query, Role, Tables};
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

impl Expectation {
    /// For the last deadline that has passed: its day, and from when a file counts for it.
    pub fn last_due(&self, now: Timestamp, zone: &TimeZone) -> Option<(Date, Timestamp)> {
        let now = jiff::Timestamp::from_second(now.seconds()).ok()?;
        let at = |day: Date, time: TimeOfDay| zone.to_timestamp(day.at(time.hour as i8, time.minute as i8, 0, 0)).ok();
        let is_due = |day: &Date| {
            let weekday = day.weekday().to_monday_zero_offset() as u8;
            self.days.iter().any(|days| days.contains(weekday)) && at(*day, self.by).is_some_and(|by| by <= now)
        };
        let days = std::iter::successors(Some(zone.to_datetime(now).date()), |day| day.yesterday().ok());
        let day = days.take(9).find(is_due)?;
        let first_day = if self.from < self.by { day } else { day.yesterday().ok()? };
        Some((day, Timestamp::new(at(first_day, self.from)?.as_second(), 0)))
    }

    /// Whether a receipt since then has delivered it.
    pub fn has_come(&self, tables: &Tables, role: Role, since: Timestamp) -> Query<bool> {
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
            assert_eq!(expectation.last_due(moment(now), &zone), Some((day.parse().unwrap(), moment(start))), "{now}");
        }
    }
}

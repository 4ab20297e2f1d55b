//! `--name-template`. A value comes from a partner, so it can only ever become part of one plain name.

use std::str::FromStr;

use eoj_disk::names::stem_and_extension;
use eoj_protocol::types::{Invalid, JobId, Metadata, PartnerName, Printable, RelativePath};
use jiff::ZonedDateTime;
use jiff::fmt::strtime;

#[derive(Debug, Clone)]
pub struct Template(Vec<Part>);

#[derive(Debug, Clone)]
enum Part {
    Text(String),
    /// With how it was written, for messages.
    Value(Field, String),
}

#[derive(Debug, Clone)]
enum Field {
    Name,
    Stem,
    Extension,
    Job,
    Sequence { width: usize },
    Partner,
    Date { format: String },
    Meta { key: String },
}

/// What is the same for all of a job's files.
pub struct Values<'a> {
    pub job: JobId,
    pub sequence: Option<u32>,
    pub partner: &'a PartnerName,
    pub meta: &'a Metadata,
    pub now: ZonedDateTime,
}

impl FromStr for Template {
    type Err = Invalid;

    fn from_str(mut text: &str) -> Result<Self, Invalid> {
        let mut parts = Vec::new();
        while !text.is_empty() {
            let (plain, rest) = text.split_at(text.find('{').unwrap_or(text.len()));
            if plain.contains(['/', '\0', '}']) {
                return Err(Invalid::new("it gives only a name, so it cannot hold a '/' or a lone '}'"));
            }
            parts.push(Part::Text(plain.into()));
            let Some(rest) = rest.strip_prefix('{') else { break };
            let (field, rest) = rest.split_once('}').ok_or_else(|| Invalid::new("a '{' is not closed"))?;
            parts.push(Part::Value(field.parse()?, format!("{{{field}}}")));
            text = rest;
        }
        if parts.is_empty() { Err(Invalid::new("it is empty")) } else { Ok(Self(parts)) }
    }
}

impl FromStr for Field {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if let Some(key) = text.strip_prefix("meta.").filter(|key| !key.is_empty()) {
            return Ok(Self::Meta { key: key.into() });
        }
        Ok(match text.split_once(':').unwrap_or((text, "")) {
            ("name", "") => Self::Name,
            ("stem", "") => Self::Stem,
            ("ext", "") => Self::Extension,
            ("job", "") => Self::Job,
            ("partner", "") => Self::Partner,
            ("seq", "") => Self::Sequence { width: 0 },
            ("seq", width) if let Ok(width @ ..=20) = width.parse() => Self::Sequence { width },
            ("date", "") => Self::Date { format: "%Y-%m-%d".into() },
            ("date", format) => match strtime::format(format, &ZonedDateTime::now()) {
                Ok(_) => Self::Date { format: format.into() },
                Err(why) => return Err(Invalid(format!("the date's format is wrong: {why}"))),
            },
            _ => {
                let known =
                    "{name}, {stem}, {ext}, {job}, {seq}, {seq:WIDTH}, {partner}, {date}, {date:FORMAT} and {meta.KEY}";
                return Err(Invalid(format!("{{{}}} is not one of {known}", Printable::text(text))));
            }
        })
    }
}

impl Template {
    /// `path`, with its last name replaced.
    pub fn apply(&self, path: &RelativePath, values: &Values) -> Result<RelativePath, Invalid> {
        let mut name = Vec::new();
        for part in &self.0 {
            match part {
                Part::Text(text) => name.extend(text.bytes()),
                Part::Value(field, written) => match field.value(path.name(), values) {
                    value if value.is_empty() => return Err(Invalid(format!("it needs {written}, which is empty"))),
                    value => name.extend(value),
                },
            }
        }
        path.parent().join_bytes(&name)
    }
}

impl Field {
    fn value(&self, name: &[u8], values: &Values) -> Vec<u8> {
        let text = match self {
            Self::Name => return name.into(),
            Self::Stem => return stem_and_extension(name).0.into(),
            Self::Extension => return stem_and_extension(name).1.into(),
            Self::Job => values.job.to_string(),
            Self::Sequence { width } => values.sequence.map(|number| format!("{number:0width$}")).unwrap_or_default(),
            Self::Partner => values.partner.to_string(),
            Self::Date { format } => strtime::format(format, &values.now).unwrap_or_default(),
            Self::Meta { key } => {
                let value = values.meta.pairs().iter().find(|pair| pair.0 == *key).map_or("", |pair| pair.1.trim());
                // A leading dot would hide the file from its consumer.
                value.strip_prefix('.').map_or(value.into(), |rest| format!("_{rest}"))
            }
        };
        text.replace(|c: char| c == '/' || c == '\\' || c.is_control(), "_").into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply(template: &str, path: &str, id: &str) -> Result<String, Invalid> {
        let values = Values {
            job: JobId([0; 16]),
            sequence: Some(7),
            partner: &"oslo".parse()?,
            meta: &Metadata::new(vec![("ID".into(), id.into())])?,
            now: "2030-01-02T03:04:05[UTC]".parse().unwrap(),
        };
        Ok(template.parse::<Template>()?.apply(&RelativePath::new(path)?, &values)?.to_string())
    }

    #[test]
    fn fills_in_each_value() {
        assert_eq!(apply("FLT{meta.ID}.{ext}", "in/a.b.pdf", "12").unwrap(), "in/FLT12.pdf");
        assert_eq!(apply("{partner}-{seq}-{seq:3}-{stem}", "a.b.pdf", "").unwrap(), "oslo-7-007-a.b");
        assert_eq!(apply("{date}_{date:%H:%M %D}", "a", "").unwrap(), "2030-01-02_03:04 01_02_30");
        assert_eq!(apply("{job}{name}", "a", "").unwrap(), "00000000-0000-0000-0000-000000000000a");
    }

    #[test]
    fn a_value_stays_within_one_legal_name() {
        for (value, name) in [
            ("../../x", "in/_._.._x"),
            ("..", "in/_."),
            ("a\\b\0\n{ext}", "in/a_b__{ext}"),
            (".eoj-staging", "in/_eoj-staging"),
        ] {
            assert_eq!(apply("{meta.ID}", "in/a.pdf", value).unwrap(), name);
        }
        assert!(apply("{stem}", "in/...pdf", "").is_err() && apply("{meta.ID}", "a", &"x".repeat(256)).is_err());
    }

    #[test]
    fn refuses_empty_values_and_bad_templates() {
        for template in
            ["{meta.ID}", "{meta.other}", "{ext}", "", "a/{name}", "{name", "name}", "{nam}", "{seq:x}", "{date:%}"]
        {
            assert!(apply(template, "a", " ").is_err(), "{template}");
        }
    }
}

//! A job's outcome, for other programs. They depend on its fields: add, but never rename or remove.

use std::fmt::Write;
use std::path::PathBuf;

use data_encoding::HEXLOWER;
use eoj_disk::text::xml::{can_hold, escape};
use eoj_protocol::types::{Hash, JobId, Metadata, PartnerName, Printable, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// It is kept in the ledger as a record.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Notice {
    pub job: JobId,
    pub sender: PartnerName,
    pub receiver: PartnerName,
    pub time: Timestamp,
    pub status: Status,
    /// Empty if all was delivered.
    pub reason: String,
    pub meta: Metadata,
    pub files: Vec<NoticeFile>,
    pub forward: Option<Forward>,
}

/// How handing the job on to a server went.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Forward {
    /// The address of each file there. It is empty if none was to go.
    Done(Vec<String>),
    /// With the error. It is being tried again.
    Failed(String),
    /// By a person, after this error.
    Cancelled(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    Delivered,
    /// Only the files that are listed were delivered.
    Partial,
    Held,
    Superseded,
    Incomplete,
    /// It was delivered, and its source could not be removed or moved.
    NotRemoved,
    /// It was delivered, and has not been forwarded yet.
    ForwardFailed,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NoticeFile {
    #[serde(with = "eoj_disk::path_bytes")]
    pub path: PathBuf,
    pub size: u64,
    /// Only for a file that was delivered.
    pub hash: Option<Hash>,
}

/// How a notice is written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum NoticeFormat {
    /// XML 1.0, in UTF-8.
    #[default]
    Xml,
    /// One JSON object.
    Json,
}

impl NoticeFormat {
    #[doc(hidden)]
    pub fn extension(self) -> &'static str {
        match self {
            Self::Xml => "xml",
            Self::Json => "json",
        }
    }
}

impl Notice {
    pub fn write(&self, format: NoticeFormat) -> String {
        match format {
            NoticeFormat::Xml => self.to_xml(),
            NoticeFormat::Json => self.to_json(),
        }
    }

    /// The fields that have one value, by their names in JSON and in XML.
    pub(super) fn fields(&self) -> Vec<(&'static str, &'static str, String)> {
        let status = match self.status {
            Status::Delivered => "delivered",
            Status::Partial => "partial",
            Status::Held => "held",
            Status::Superseded => "superseded",
            Status::Incomplete => "incomplete",
            Status::NotRemoved => "not_removed",
            Status::ForwardFailed => "forward_failed",
        };
        let mut fields = vec![
            ("job", "Job", self.job.to_string()),
            ("sender", "Sender", self.sender.to_string()),
            ("receiver", "Receiver", self.receiver.to_string()),
            ("time", "Time", humantime::format_rfc3339_seconds(self.time.into()).to_string()),
            ("status", "Status", status.into()),
        ];
        fields.extend((!self.reason.is_empty()).then(|| ("reason", "Reason", self.reason.clone())));
        let (outcome, error) = match &self.forward {
            None => return fields,
            Some(Forward::Done(addresses)) => (if addresses.is_empty() { "skipped" } else { "forwarded" }, None),
            Some(Forward::Failed(error)) => ("failed", Some(error)),
            Some(Forward::Cancelled(error)) => ("cancelled", Some(error)),
        };
        fields.push(("forward", "Forward", outcome.into()));
        fields.extend(error.map(|error| ("forward_error", "ForwardError", error.clone())));
        fields
    }

    fn forwarded_to(&self) -> &[String] {
        if let Some(Forward::Done(addresses)) = &self.forward { addresses } else { &[] }
    }

    fn to_xml(&self) -> String {
        let mut xml = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<Notice>\n");
        for (_, name, value) in self.fields() {
            _ = writeln!(xml, "  <{name}>{}</{name}>", escape(&value));
        }
        for address in self.forwarded_to() {
            _ = writeln!(xml, "  <ForwardedTo>{}</ForwardedTo>", escape(address));
        }
        for (key, value) in self.meta.pairs() {
            _ = writeln!(xml, "  <Meta key=\"{}\">{}</Meta>", escape(key), escape(value));
        }
        for file in &self.files {
            let (path, hex) = file.path_as_text(can_hold);
            _ = writeln!(xml, "  <File>\n    <Path>{}</Path>", escape(&path));
            if let Some(hex) = hex {
                _ = writeln!(xml, "    <PathHex>{hex}</PathHex>");
            }
            _ = writeln!(xml, "    <Size>{}</Size>", file.size);
            if let Some(hash) = file.hash {
                _ = writeln!(xml, "    <Hash>{hash}</Hash>");
            }
            xml += "  </File>\n";
        }
        xml + "</Notice>\n"
    }

    fn to_json(&self) -> String {
        let describe = |file: &NoticeFile| {
            let (path, hex) = file.path_as_text(|_| true);
            let mut value = json!({"path": path, "size": file.size});
            if let Some(hex) = hex {
                value["path_hex"] = hex.into();
            }
            if let Some(hash) = file.hash {
                value["hash"] = hash.to_string().into();
            }
            value
        };
        let mut notice: Map<_, _> =
            self.fields().into_iter().map(|(name, _, value)| (name.into(), value.into())).collect();
        notice.extend(self.forward.as_ref().map(|_| ("forwarded_to".into(), self.forwarded_to().into())));
        notice.insert("meta".into(), self.meta.pairs().iter().cloned().collect());
        notice.insert("files".into(), self.files.iter().map(describe).collect());
        format!("{:#}\n", Value::Object(notice))
    }
}

impl NoticeFile {
    /// A path that the format cannot hold is escaped, and comes with its exact bytes in hex.
    fn path_as_text(&self, can_hold: fn(char) -> bool) -> (String, Option<String>) {
        match self.path.to_str().filter(|path| path.chars().all(can_hold)) {
            Some(path) => (path.into(), None),
            None => (
                Printable::path(&self.path).to_string(),
                Some(HEXLOWER.encode(self.path.as_os_str().as_encoded_bytes())),
            ),
        }
    }
}

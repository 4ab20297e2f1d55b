//! What is to be forwarded, and what each kind of server must do with it.

use super::content::{Content, Item};
use crate::Error;
use eoj_protocol::types::{JobId, Metadata, PartnerName, RelativePath};

pub struct Job<'a> {
    pub id: JobId,
    pub sender: &'a PartnerName,
    pub meta: &'a Metadata,
    /// Under the server's folder.
    pub folder: RelativePath,
    pub items: Vec<Item<'a>>,
    pub as_zip: bool,
}

/// One file for the server.
pub struct Upload<'a> {
    pub content: Content<'a>,
    /// Under the server's folder, with only names that it can hold.
    pub path: String,
    pub temporary: String,
    pub may_replace: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Occupant {
    Nothing,
    Same,
    Other,
}

pub trait Server {
    fn occupant(&mut self, path: &str, content: &Content) -> Result<Occupant, Error>;
    fn keeps_metadata(&self) -> bool;
    /// Does all that can be done before the file has its name.
    fn stage(&mut self, upload: &Upload) -> Result<(), Error>;
    fn publish(&mut self, upload: &Upload) -> Result<(), Error>;
    /// `false` if the server is not answering, so that there is no point in more.
    fn discard(&mut self, upload: &Upload) -> bool;
}

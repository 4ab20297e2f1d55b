use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use eoj_protocol::types::Hash;
use rusqlite::{Row, params};

use crate::keys::Role;
use crate::sql::{Query, Sql, checked, path};

/// A folder that is watched, or has a staging folder.
#[derive(Debug, Clone)]
pub struct MountRecord {
    pub folder: PathBuf,
    /// When it was last used.
    pub mount_point: PathBuf,
}

/// Where the agents work: their folders, and the address that the receiver listens on.
pub struct Places<'a>(pub(crate) Sql<'a>);

impl Places<'_> {
    /// Those that `owner` has used.
    pub fn volumes(&self, owner: Hash) -> Query<Vec<MountRecord>> {
        self.0.all("SELECT folder, mount_point FROM volumes WHERE owner = ?", [owner.0], |row| {
            Ok(MountRecord { folder: path(row, 0)?, mount_point: path(row, 1)? })
        })
    }

    /// Whether release 1 had a staging folder in this one, whatever it was receiving into.
    pub fn has_v1_staging(&self, folder: &Path) -> Query<bool> {
        let sql = "SELECT 1 FROM volumes WHERE folder = ? AND has_v1_staging";
        Ok(self.0.one(sql, [folder.as_os_str().as_encoded_bytes()], |_| Ok(()))?.is_some())
    }

    pub fn set_volume(&self, owner: Hash, folder: &Path, mount_point: &Path) -> Query<()> {
        let sql = "INSERT INTO volumes (owner, folder, mount_point) VALUES (?1, ?2, ?3)
                   ON CONFLICT DO UPDATE SET mount_point = ?3";
        self.0
            .change(
                sql,
                params![owner.0, folder.as_os_str().as_encoded_bytes(), mount_point.as_os_str().as_encoded_bytes()],
            )
            .map(drop)
    }

    /// Where an agent on this state last listened, so that an invite can name the right ports. A receiver comes first.
    pub fn last_listen_addresses(&self) -> Query<Vec<SocketAddr>> {
        let read = |row: &Row| checked(row.get::<_, String>(0)?.split(',').map(str::parse).collect());
        let sql = "SELECT value FROM settings WHERE name IN ('listen', 'listen_to_callers') ORDER BY name";
        Ok(self.0.one(sql, [], read)?.unwrap_or_default())
    }

    pub fn set_listen_addresses(&self, role: Role, addresses: &[SocketAddr]) -> Query<()> {
        let name = if role == Role::Receiver { "listen" } else { "listen_to_callers" };
        let list = addresses.iter().map(SocketAddr::to_string).collect::<Vec<_>>().join(",");
        self.0.change("REPLACE INTO settings VALUES (?, ?)", [name, &list]).map(drop)
    }
}

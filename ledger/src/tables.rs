use crate::abandoned::AbandonedPartials;
use crate::alerts::Alerts;
use crate::audit::AuditLog;
use crate::chunk_jobs::ChunkJobs;
use crate::expiring::ExpiringFiles;
use crate::follow_ups::FollowUps;
use crate::invites::Invites;
use crate::listings::Listings;
use crate::partner_keys::PartnerKeys;
use crate::partners::Partners;
use crate::places::Places;
use crate::publishing::Publishing;
use crate::receipts::Receipts;
use crate::requests::Requests;
use crate::routes::Routes;
use crate::sealed::SealedJobs;
use crate::sql::Sql;
use crate::summaries::Summaries;

/// The ledger as one transaction sees it, with an interface for each role.
pub struct Tables<'a>(pub(crate) Sql<'a>);

impl Tables<'_> {
    pub fn partners(&self) -> Partners<'_> {
        Partners(self.0)
    }

    pub fn partner_keys(&self) -> PartnerKeys<'_> {
        PartnerKeys(self.0)
    }

    pub fn invites(&self) -> Invites<'_> {
        Invites(self.0)
    }

    pub fn sealed(&self) -> SealedJobs<'_> {
        SealedJobs(self.0)
    }

    pub fn routes(&self) -> Routes<'_> {
        Routes(self.0)
    }

    pub fn publishing(&self) -> Publishing<'_> {
        Publishing(self.0)
    }

    pub fn abandoned(&self) -> AbandonedPartials<'_> {
        AbandonedPartials(self.0)
    }

    pub fn alerts(&self) -> Alerts<'_> {
        Alerts(self.0)
    }

    pub fn receipts(&self) -> Receipts<'_> {
        Receipts(self.0)
    }

    pub fn follow_ups(&self) -> FollowUps<'_> {
        FollowUps(self.0)
    }

    pub fn expiring(&self) -> ExpiringFiles<'_> {
        ExpiringFiles(self.0)
    }

    pub fn chunk_jobs(&self) -> ChunkJobs<'_> {
        ChunkJobs(self.0)
    }

    pub fn places(&self) -> Places<'_> {
        Places(self.0)
    }

    pub fn requests(&self) -> Requests<'_> {
        Requests(self.0)
    }

    pub fn audit(&self) -> AuditLog<'_> {
        AuditLog(self.0)
    }

    pub fn listings(&self) -> Listings<'_> {
        Listings(self.0)
    }

    pub fn summaries(&self) -> Summaries<'_> {
        Summaries(self.0)
    }
}

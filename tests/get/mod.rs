//! `eoj get` and `eoj ls`, from a partner.

mod broken;
mod confinement;
mod fetching;
mod listing;
mod mailbox;

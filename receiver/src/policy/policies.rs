//! The part of a config that can be reloaded, checked and ready to use.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use eoj_disk::{Attributes, Filter, names, system};
use eoj_protocol::types::{Invalid, PartnerName, Printable, RelativePath};
use eoj_transport::Throttle;
use parking_lot::Mutex;

use super::forward::{Forward, Forwarding};
use super::landing::{DestTemplate, under};
use super::template::Template;
use super::{JobPolicy, Policy};
use crate::{Config, Error, ErrorKind};

pub struct Policies {
    pub recheck: Duration,
    pub keep_partials: Duration,
    /// Over all partners.
    throttle: Option<Arc<Throttle>>,
    general: Arc<Rule>,
    /// Each partner's, from its widest folder to its narrowest.
    exceptions: HashMap<PartnerName, Vec<(RelativePath, Arc<Rule>)>>,
}

/// A policy, with its text parsed.
pub struct Rule {
    pub policy: Policy,
    pub group: Option<u32>,
    pub done_ending: Option<String>,
    pub forwarding: Option<Forwarding>,
    pub(super) filter: Filter,
    pub(super) template: Option<Template>,
    place: Option<DestTemplate>,
    throttles: Mutex<HashMap<PartnerName, Arc<Throttle>>>,
}

impl Policies {
    pub fn new(config: &Config) -> Result<Self, Error> {
        let bad = |why: String| Error::new(ErrorKind::Config, why);
        let general = Rule::new(&config.policy, &config.folder).map_err(|why| bad(why.0))?.into();
        let mut exceptions: HashMap<PartnerName, Vec<_>> = HashMap::new();
        for exception in &config.exceptions {
            let mut add = || {
                let folder = RelativePath::from_typed(exception.folder.as_os_str().as_encoded_bytes())?;
                let rules = exceptions.entry(exception.partner.parse()?).or_default();
                let Err(at) = rules.binary_search_by(|(other, _): &(RelativePath, _)| other.cmp(&folder)) else {
                    return Err(Invalid::new("there are two"));
                };
                rules.insert(at, (folder, Arc::new(Rule::new(&exception.policy, &config.folder)?)));
                Ok(())
            };
            let (partner, folder) = (Printable::text(&exception.partner), Printable::path(&exception.folder));
            add().map_err(|why| bad(format!("in the policy for '{partner}:{folder}': {why}")))?;
        }
        let throttle = config.bandwidth_limit.map(|limit| Throttle::new(Some(limit)).into());
        Ok(Self { recheck: config.recheck, keep_partials: config.keep_partials, throttle, general, exceptions })
    }

    pub fn general(&self) -> &Rule {
        &self.general
    }

    pub fn partners(&self) -> impl Iterator<Item = &PartnerName> {
        self.exceptions.keys()
    }

    pub fn has_exceptions(&self, partner: &PartnerName) -> bool {
        self.exceptions.contains_key(partner)
    }

    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.exceptions.values().flatten().map(|(_, rule)| &**rule).chain([&*self.general])
    }

    pub fn rule(&self, partner: &PartnerName, folder: &RelativePath) -> Arc<Rule> {
        self.levels(partner, folder).pop().map_or(&self.general, |level| level.1).clone()
    }

    /// Every limit on the rate of a job.
    pub fn throttles(&self, partner: &PartnerName, folder: &RelativePath) -> Vec<Arc<Throttle>> {
        let own = self.levels(partner, folder).into_iter().filter_map(|(_, rule)| {
            let limit = rule.policy.bandwidth_limit?;
            Some(
                rule.throttles
                    .lock()
                    .entry(partner.clone())
                    .or_insert_with(|| Throttle::new(Some(limit)).into())
                    .clone(),
            )
        });
        own.chain(self.throttle.clone()).collect()
    }

    pub fn terms(&self, root: &Path, partner: &PartnerName, folder: &RelativePath) -> Result<JobPolicy, Invalid> {
        let (mut place, mut from) = (&DestTemplate::default(), RelativePath::default());
        let mut quotas: Vec<(PathBuf, u64)> = Vec::new();
        for (scope, rule) in self.levels(partner, folder) {
            let inherited = quotas.last().map(|quota| quota.1);
            if let Some(own) = &rule.place {
                (place, from) = (own, scope.clone());
            }
            let path = place
                .landing(root, partner, under(&from, &scope).unwrap_or_default())?
                .path_of(&RelativePath::default());
            quotas.retain(|(above, _)| path.starts_with(above));
            // A folder that lands elsewhere must not be a way round the partner's quota.
            quotas.extend(rule.policy.quota.or(inherited.filter(|_| quotas.is_empty())).map(|quota| (path, quota)));
        }
        let narrower = self.exceptions.get(partner).into_iter().flatten().filter(|(scope, _)| scope != folder);
        Ok(JobPolicy {
            rule: self.rule(partner, folder),
            landing: place.landing(root, partner, under(&from, folder).unwrap_or_default())?,
            narrower: narrower.filter_map(|(scope, _)| under(folder, scope)).collect(),
            quotas,
        })
    }

    /// Where a job goes under its server's folder, which stands for the widest policy that names it.
    pub fn forward_folder(&self, partner: &PartnerName, folder: &RelativePath) -> Result<RelativePath, Invalid> {
        let url = |rule: &Rule| rule.policy.forward.as_ref().map(|forward| forward.url.clone());
        let own = url(&self.rule(partner, folder));
        match self.levels(partner, folder).into_iter().find(|(_, rule)| url(rule) == own) {
            Some((scope, _)) if url(&self.general) != own => Ok(under(&scope, folder).unwrap_or_default()),
            _ => RelativePath::new(partner.as_str())?.join(folder),
        }
    }

    /// A missing password should stop the start, and not the first job.
    pub fn check_logins(self) -> Result<Self, Error> {
        let checked = self.rules().flat_map(|rule| &rule.forwarding).try_for_each(|to| to.remote.check_login());
        checked.map(|()| self).map_err(|why| Error::new(ErrorKind::Config, why))
    }

    /// Whether two partners' files may land in one folder.
    pub fn has_own_places(&self) -> bool {
        self.rules().any(|rule| rule.place.is_some())
    }

    /// The rules that cover a folder, from the partner's own to the narrowest.
    fn levels(&self, partner: &PartnerName, folder: &RelativePath) -> Vec<(RelativePath, &Arc<Rule>)> {
        let covering =
            self.exceptions.get(partner).into_iter().flatten().filter(|(scope, _)| under(scope, folder).is_some());
        let mut levels: Vec<_> = covering.map(|(scope, rule)| (scope.clone(), rule)).collect();
        if levels.first().is_none_or(|(scope, _)| !scope.is_empty()) {
            levels.insert(0, (RelativePath::default(), &self.general));
        }
        levels
    }
}

impl Rule {
    fn new(policy: &Policy, root: &Path) -> Result<Self, Invalid> {
        if policy.file_mode.is_some_and(|mode| mode > 0o777) {
            return Err(Invalid::new("the file mode must be at most 777: eoj never makes a file setuid or setgid"));
        }
        if policy.folder_mode.is_some_and(|mode| mode > 0o3777 || mode & 0o700 != 0o700) {
            return Err(Invalid::new("the folder mode must give the owner all rights, as 750 and 2770 do"));
        }
        if policy.hook_timeout.is_zero() || policy.delete_after.is_some_and(|keep| keep.is_zero()) {
            return Err(Invalid::new(
                "the time limit for hooks, and the time until files are deleted, must be more than zero",
            ));
        }
        let group =
            |name: &str| system::group_id(name).ok_or_else(|| Invalid(format!("this host has no group {name:?}")));
        let template = |text: &str| {
            text.parse().map_err(|why| Invalid(format!("the name template {text:?} cannot be used: {why}")))
        };
        let place = |into: &Path| {
            DestTemplate::new(into, root).map_err(|why| Invalid(format!("files cannot land in {into:?}: {why}")))
        };
        Ok(Self {
            group: policy.group.as_deref().map(group).transpose()?,
            done_ending: policy.done_extension.as_deref().map(names::ending).transpose()?,
            forwarding: policy.forward.as_ref().map(Forward::parse).transpose()?,
            filter: Filter::new(&policy.allow, &policy.deny)?,
            template: policy.name_template.as_deref().map(template).transpose()?,
            place: policy.into.as_deref().map(place).transpose()?,
            throttles: Mutex::default(),
            policy: policy.clone(),
        })
    }

    /// For a folder that a path passes through, and that no entry describes.
    pub fn new_folder_attributes(&self) -> Attributes {
        Attributes { mode: self.policy.folder_mode, modified: None, group: self.group }
    }

    /// A file's name must leave room for that of its done file.
    pub fn longest_name(&self) -> usize {
        eoj_protocol::limits::MAX_NAME - self.done_ending.as_ref().map_or(0, String::len)
    }
}

//! Who a caller is, and what that lets it do.

use std::sync::Arc;

use hawser_api::token;
use hawser_model::{ApplicationId, ApplicationReport, AttemptId, Principal, User};

use super::{Error, Result, Service};
use crate::leader::Leader;

/// A person, or an application that acts for one.
pub(super) struct Client {
    pub user: User,
    is_admin: bool,
    pub application: Option<ApplicationId>,
}

impl Client {
    pub fn owns(&self, report: &ApplicationReport) -> bool {
        match self.application {
            Some(own) => own == report.id || Some(own) == report.parent,
            None => self.is_admin || self.user == report.user,
        }
    }

    pub fn check_owns(&self, report: &ApplicationReport) -> Result<()> {
        let ApplicationReport { user, id, .. } = report;
        match self.application {
            _ if self.owns(report) => Ok(()),
            Some(own) => Err(Error::Forbidden(format!("the token of {own} is not for {id}, which it did not submit"))),
            None => Err(Error::Forbidden(format!("only {user} or an administrator may do this to {id}"))),
        }
    }
}

pub(super) fn attempt_of(caller: &Principal) -> Result<AttemptId> {
    match caller {
        Principal::Master { attempt, .. } => Ok(*attempt),
        Principal::Person { .. } | Principal::Delegate(_) | Principal::Node | Principal::Download(_) => {
            Err(Error::Forbidden("this call needs a master's token".into()))
        }
    }
}

pub(super) fn check_is_node(caller: &Principal) -> Result<()> {
    (*caller == Principal::Node).then_some(()).ok_or_else(|| Error::Forbidden("this call needs a node's token".into()))
}

/// Gives the administrator's name.
pub(super) fn admin<'a>(caller: &'a Principal, deed: &str) -> Result<&'a User> {
    match caller {
        Principal::Person { user, is_admin: true } => Ok(user),
        _ => Err(Error::Forbidden(format!("only an administrator may {deed}"))),
    }
}

impl Service {
    /// Any replica can tell, without its quorum.
    pub fn authenticate(&self, token: Option<&str>) -> Result<Principal> {
        if self.is_waiting() {
            return Err(Error::NotYet("it has no data, and waits for `hawser member add` or `replace`".into()));
        }
        let principal = token.and_then(|token| token::verify(&self.cluster().facts().identity.key, token));
        principal.filter(|it| !self.is_outdated(it)).ok_or(Error::Unauthenticated)
    }

    /// For a caller that proves its credential without sending it: who it claims to be, and the secret that it must know.
    pub fn challenge(&self, claim: &[u8]) -> Result<(Principal, [u8; 32])> {
        let challenge = token::challenge(&self.cluster().facts().identity.key, claim);
        challenge.filter(|(it, _)| !self.is_outdated(it)).ok_or(Error::Unauthenticated)
    }

    /// Whether it is a master's token whose successor that master has read.
    fn is_outdated(&self, principal: &Principal) -> bool {
        let Principal::Master { attempt, generation } = *principal else { return false };
        self.cluster().attempt(attempt).is_ok_and(|application| generation < application.attempt.oldest_token())
    }

    pub(super) async fn client(&self, caller: &Principal) -> Result<Client> {
        match caller {
            Principal::Person { user, is_admin } => {
                Ok(Client { user: user.clone(), is_admin: *is_admin, application: None })
            }
            &Principal::Delegate(id) => {
                self.confirmed_leader().await?;
                let user = self.cluster().application(id).map(|application| application.user.clone());
                let user = user.ok_or_else(|| Error::Forbidden(format!("{id} has ended, and its token with it")))?;
                Ok(Client { user, is_admin: false, application: Some(id) })
            }
            Principal::Master { .. } | Principal::Node | Principal::Download(_) => {
                Err(Error::Forbidden("this call needs a person's token".into()))
            }
        }
    }

    /// For a call that makes an application. One that has ended may still read while its master exits, but no more.
    pub(super) async fn maker(&self, caller: &Principal) -> Result<Client> {
        let client = self.client(caller).await?;
        client.application.map_or(Ok(()), |own| self.cluster().live(own).map(drop))?;
        Ok(client)
    }

    /// For a call that reads.
    pub(super) async fn reader(&self, caller: &Principal) -> Result<(Client, Arc<Leader>)> {
        Ok((self.client(caller).await?, self.confirmed_leader().await?))
    }

    /// For a call that changes an application, which those who administer its queue may do too. Also gives how that stands.
    pub(super) async fn owner(&self, caller: &Principal, id: ApplicationId) -> Result<(Client, ApplicationReport)> {
        let (client, _) = self.reader(caller).await?;
        let report = self.stored_report(&self.cluster(), id)?;
        if client.application.is_none() && !client.owns(&report) {
            let (queues, submitter) = self.submitter_of(client.user.clone()).await?;
            if submitter.administers(&queues, &report.queue) {
                return Ok((client, report));
            }
        }
        client.check_owns(&report).map(|()| (client, report))
    }
}

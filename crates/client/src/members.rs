//! Changing the servers, examining them, and taking a backup.

use std::io::{self, Seek, Write};
use std::time::Duration;

pub use hawser_api::pb::member_plan::{Outlook, Ready, UnderWay};
use hawser_api::pb::members_client::MembersClient;
use hawser_api::{Convert, pb};
use hawser_config::Address;
use hawser_host::root_cause;
use hawser_model::ClusterId;
use tonic::{Response, Status};

use crate::{Authorized, Client, Error, Result};

/// The leader asks the other servers before it answers, and some may be frozen.
const ASKING: Duration = Duration::from_secs(5);
const LOOK_EVERY: Duration = Duration::from_millis(50);
/// Each failover starts a backup again.
const BACKUP_TRIES: usize = 5;

/// With both, the one replaces the other.
#[derive(Clone, Debug, Default)]
pub struct MemberWish {
    pub joiner: Option<(String, Address)>,
    pub leaver: Option<String>,
}

#[derive(Clone, Debug)]
pub struct MemberPlan {
    pub cluster: ClusterId,
    pub outlook: Outlook,
    after: u64,
}

/// The lead, from one server to another, or a server, from one address to another.
#[derive(Clone, Debug)]
pub struct Handing {
    pub cluster: ClusterId,
    pub from: String,
    pub to: String,
}

#[derive(Clone, Debug)]
pub struct Examination {
    pub violations: Vec<String>,
    /// Equal on replicas that hold the same state at the mark.
    pub digest: Option<Vec<u8>>,
}

fn stub(channel: Authorized) -> MembersClient<Authorized> {
    MembersClient::new(channel).max_decoding_message_size(usize::MAX)
}

fn handing(pb::Handing { cluster, from, to }: pb::Handing) -> Result<Handing> {
    Ok(Handing { cluster: Convert::from_wire(cluster)?, from, to })
}

impl Client {
    async fn of_members<Q: Clone, T, F: Future<Output = std::result::Result<Response<T>, Status>>>(
        &self,
        request: Q,
        send: impl Fn(MembersClient<Authorized>, Q) -> F,
    ) -> Result<T> {
        self.connection.call(ASKING, |channel| send(stub(channel), request.clone())).await
    }

    async fn ask_for_change(&self, wish: &MemberWish, after: Option<u64>) -> Result<MemberPlan> {
        let joiner = wish.joiner.clone().map(|(name, at)| pb::Peer { store: 0, name, address: at.to_string() });
        let request = pb::ChangeMembersRequest { joiner, leaver: wish.leaver.clone(), after };
        let plan = self.of_members(request, |mut it, request| async move { it.change(request).await }).await?;
        let outlook =
            plan.outlook.ok_or_else(|| hawser_model::Invalid("the server's answer is of a later version".into()))?;
        Ok(MemberPlan { cluster: Convert::from_wire(plan.cluster)?, outlook, after: plan.after })
    }

    /// Checks a change, and changes nothing.
    pub async fn plan_members(&self, wish: &MemberWish) -> Result<MemberPlan> {
        self.ask_for_change(wish, None).await
    }

    /// Begins the change, unless the servers have been changed since it was planned, and waits for its end. Once it has
    /// begun, the cluster finishes or undoes it whatever becomes of the caller.
    pub async fn change_members(
        &self,
        wish: &MemberWish,
        plan: &MemberPlan,
        mut show: impl FnMut(UnderWay),
    ) -> Result<()> {
        let mut outlook = plan.outlook.clone();
        while !matches!(outlook, Outlook::Done(_)) {
            outlook = self.ask_for_change(wish, Some(plan.after)).await?.outlook;
            if let Outlook::UnderWay(progress) = outlook {
                show(progress);
                tokio::time::sleep(LOOK_EVERY).await;
            }
        }
        Ok(())
    }

    /// The server must already answer there.
    pub async fn set_address(&self, name: &str, address: &Address, dry_run: bool) -> Result<Handing> {
        let request = pb::SetAddressRequest { name: name.into(), address: address.to_string(), dry_run };
        handing(self.of_members(request, |mut it, request| async move { it.set_address(request).await }).await?)
    }

    /// Without a name, to any server that is fit.
    pub async fn transfer(&self, to: Option<String>, dry_run: bool) -> Result<Handing> {
        let ask = |to, dry_run| {
            self.of_members(
                pb::TransferRequest { to, dry_run },
                |mut it, request| async move { it.transfer(request).await },
            )
        };
        // The successor is settled first, so that a repeat hands over no further.
        let plan = handing(ask(to, true).await?)?;
        if !dry_run {
            ask(Some(plan.to.clone()), false).await?;
        }
        Ok(plan)
    }

    /// For the `join-key` of a new server.
    pub async fn join_key(&self) -> Result<String> {
        let reply =
            self.of_members(pb::GetJoinKeyRequest {}, |mut it, request| async move { it.get_join_key(request).await });
        Ok(reply.await?.key)
    }

    /// Puts a mark in the log, at which the replicas can be compared.
    pub async fn mark(&self) -> Result<Option<u64>> {
        Ok(self.of_members(pb::MarkRequest {}, |mut it, request| async move { it.mark(request).await }).await?.mark)
    }

    /// Has one server run the invariant checker on its live state. It needs no quorum.
    pub async fn examine(&self, address: &str, mark: Option<u64>) -> Result<Examination> {
        let found = stub(self.connection.channel(address)).examine(pb::ExamineRequest { mark }).await;
        let pb::Examination { violations, digest } = found.map_err(|status| failure(address, &status))?.into_inner();
        Ok(Examination { violations, digest })
    }

    /// Writes a backup to a file that `create` makes, anew for each try, and tells `show` of its size so far.
    pub async fn back_up<W: Write + Seek>(
        &self,
        mut create: impl FnMut() -> io::Result<W>,
        show: impl Fn(u64),
    ) -> Result<io::Result<W>> {
        let mut tries = 1..;
        loop {
            let call =
                self.of_members(pb::BackUpRequest {}, |mut it, request| async move { it.back_up(request).await });
            let (mut pieces, mut file) = (call.await?, create());
            let broken = loop {
                let Ok(open) = &mut file else { return Ok(file) };
                match pieces.message().await {
                    Ok(Some(piece)) => {
                        file = open.write_all(&piece.data).and_then(|()| open.stream_position()).map(&show).and(file)
                    }
                    Ok(None) => return Ok(file),
                    Err(status) => break failure("the leader", &status),
                }
            };
            if matches!(broken, Error::Refused { .. }) || tries.next() == Some(BACKUP_TRIES) {
                return Err(broken);
            }
        }
    }
}

fn failure(server: &str, status: &Status) -> Error {
    Error::refusal(status)
        .unwrap_or_else(|| Error::Unavailable { sent: false, answers: vec![(server.into(), root_cause(status))] })
}

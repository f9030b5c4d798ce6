//! Calls about the servers themselves, and backups.

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use hawser_api::pb::{self, member_plan};
use hawser_config::Address;
use tonic::{Request, Response, Status};

use super::{Answer, Edge, open};
use crate::service::{Error, Outlook, Wish};

fn address(text: &str) -> Result<Address, Error> {
    Ok(text.parse()?)
}

#[tonic::async_trait]
impl pb::members_server::Members for Edge {
    type BackUpStream = BoxStream<'static, Result<pb::BackupPiece, Status>>;

    async fn change(&self, request: Request<pb::ChangeMembersRequest>) -> Answer<pb::MemberPlan> {
        let (caller, pb::ChangeMembersRequest { joiner, leaver, after }) = open(request)?;
        let joiner = joiner.map(|it| address(&it.address).map(|address| (it.name, address))).transpose()?;
        let (after, outlook) = self.0.change_members(&caller, &Wish { joiner, leaver }, after).await?;
        let outlook = Some(match outlook {
            Outlook::Ready { tolerates, will_tolerate, voters, hands_over } => {
                member_plan::Outlook::Ready(member_plan::Ready { tolerates, will_tolerate, voters, hands_over })
            }
            Outlook::UnderWay { joiner_index, leader_index } => {
                member_plan::Outlook::UnderWay(member_plan::UnderWay { joiner_index, leader_index })
            }
            Outlook::Done => member_plan::Outlook::Done(member_plan::Done {}),
        });
        Ok(Response::new(pb::MemberPlan { cluster: self.cluster_id(), after, outlook }))
    }

    async fn set_address(&self, request: Request<pb::SetAddressRequest>) -> Answer<pb::Handing> {
        let (caller, pb::SetAddressRequest { name, address: to, dry_run }) = open(request)?;
        let from = self.0.move_member(&caller, &name, &address(&to)?, dry_run).await?;
        Ok(Response::new(pb::Handing { cluster: self.cluster_id(), from, to }))
    }

    async fn transfer(&self, request: Request<pb::TransferRequest>) -> Answer<pb::Handing> {
        let (caller, pb::TransferRequest { to, dry_run }) = open(request)?;
        let (from, to) = self.0.transfer(&caller, to.as_deref(), dry_run).await?;
        Ok(Response::new(pb::Handing { cluster: self.cluster_id(), from, to }))
    }

    async fn get_join_key(&self, request: Request<pb::GetJoinKeyRequest>) -> Answer<pb::JoinKey> {
        Ok(Response::new(pb::JoinKey { key: self.0.join_key(&open(request)?.0).await?.reveal() }))
    }

    async fn mark(&self, request: Request<pb::MarkRequest>) -> Answer<pb::ExamineRequest> {
        Ok(Response::new(pb::ExamineRequest { mark: Some(self.0.mark(&open(request)?.0).await?) }))
    }

    async fn examine(&self, request: Request<pb::ExamineRequest>) -> Answer<pb::Examination> {
        let (caller, request) = open(request)?;
        let found = self.0.examine(&caller, request.mark).await?;
        Ok(Response::new(pb::Examination { violations: found.violations, digest: found.digest.map(Vec::from) }))
    }

    async fn back_up(&self, request: Request<pb::BackUpRequest>) -> Answer<Self::BackUpStream> {
        let pieces = self.0.backup(&open(request)?.0).await?;
        Ok(Response::new(pieces.map_ok(|data| pb::BackupPiece { data }).err_into().boxed()))
    }
}

//! Asking whoever is at an address how it stands. It works between servers that are not, or no longer, members together.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hawser_host::{Host, KeepAlive, root_cause};
use openraft::LogIdOptionExt;
use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::watch;
use tokio::time::timeout;
use tonic::transport::Channel;
use tonic::{Request, Response, Status};

use super::Identity;
use crate::machine::StateMachine;
use crate::types::{Raft, ServerId, Term};
use crate::view::View;
use crate::wire::pb;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Standing {
    pub id: ServerId,
    /// Whether it is in touch with a leader, or is one.
    pub has_leader: bool,
    /// The term and the index of its last entry. The greater pair is the better log.
    pub last: (Term, u64),
    /// `None` on a server that has been sent nothing yet.
    pub applied_index: Option<u64>,
    /// What its [`StateMachine`] had to say to the asker.
    pub remark: Bytes,
}

pub struct Prober {
    host: Host,
    identity: Identity,
    channels: Mutex<BTreeMap<String, Channel>>,
}

impl Prober {
    pub fn new(host: Host, identity: Identity) -> Self {
        Self { host, identity, channels: Mutex::default() }
    }

    /// Fails, with the cause, unless a server of this cluster answers within a second.
    pub async fn ask(&self, address: &str) -> Result<Standing, String> {
        let dial = || self.host.channel(address, KeepAlive(ANSWER_TIMEOUT));
        let channel = self.channels.lock().entry(address.into()).or_insert_with(dial).clone();
        let stamp = self.identity.stamp_for(ServerId::default());
        let mut client = pb::probe_client::ProbeClient::with_interceptor(channel, stamp);
        let answer = timeout(ANSWER_TIMEOUT, client.ask(pb::ProbeRequest {})).await.map_err(|_| "no answer")?;
        let pb::ProbeReply { standing, proof } = answer.map_err(|status| root_cause(&status))?.into_inner();
        // An answer can make a server stop for good, so a stranger at a member's address must not be believed.
        if self.identity.vouch(self.identity.server, &standing) != proof[..] {
            return Err("it does not hold this cluster's secret".into());
        }
        let it = pb::Standing::decode(standing).map_err(|error| error.to_string())?;
        let last = it.last.map_or((Term(0), 0), |last| (Term(last.term), last.index));
        Ok(Standing {
            id: ServerId(it.id),
            has_leader: it.has_leader,
            last,
            applied_index: it.applied,
            remark: it.remark,
        })
    }
}

pub(crate) struct Answerer {
    pub identity: Identity,
    pub raft: Raft,
    pub view: watch::Receiver<View>,
    pub machine: Arc<dyn StateMachine>,
}

#[tonic::async_trait]
impl pb::probe_server::Probe for Answerer {
    async fn ask(&self, request: Request<pb::ProbeRequest>) -> Result<Response<pb::ProbeReply>, Status> {
        let asker = self.identity.caller(request.metadata())?;
        let metrics = self.raft.data_metrics().borrow_watched().clone();
        let standing = pb::Standing {
            id: self.identity.server.0,
            has_leader: self.view.borrow().leader.is_some(),
            last: metrics.last_log.map(Into::into),
            applied: metrics.last_applied.index(),
            remark: self.machine.remark(asker),
        };
        let standing = Bytes::from(standing.encode_to_vec());
        let proof = Bytes::copy_from_slice(self.identity.vouch(asker, &standing).as_bytes());
        Ok(Response::new(pb::ProbeReply { standing, proof }))
    }
}

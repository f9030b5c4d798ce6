//! Who is calling whom. Every call between servers is checked, so that a server of another cluster, or another store
//! at a member's address, takes no part.

use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use tonic::service::Interceptor;
use tonic::{Request, Status};

use crate::types::ServerId;

const CLUSTER: &str = "hawser-cluster";
const FROM: &str = "hawser-from";
const TO: &str = "hawser-to";
const PROOF: &str = "hawser-proof";

/// What is stamped in a server's data folder when its cluster is made.
#[derive(Clone)]
pub struct Identity {
    pub cluster: u128,
    pub server: ServerId,
    /// Known to all the servers of the cluster, and to nobody else.
    pub secret: [u8; 32],
}

impl Identity {
    /// The secret itself is never sent, so a stranger at a member's address learns nothing that others accept.
    fn proof(&self, from: &str, to: &str) -> blake3::Hash {
        blake3::keyed_hash(&self.secret, format!("{from}>{to}").as_bytes())
    }

    pub(super) fn stamp_for(&self, to: ServerId) -> Stamp {
        let (from, to) = (self.server.to_string(), to.to_string());
        let proof = self.proof(&from, &to).to_string();
        let headers = [(CLUSTER, format!("{:032x}", self.cluster)), (FROM, from), (TO, to), (PROOF, proof)];
        Stamp(headers.map(|(name, value)| (name, value.parse().expect("hexadecimal digits make a valid header"))))
    }

    /// Signs an answer for one asker.
    pub(super) fn vouch(&self, asker: ServerId, answer: &[u8]) -> blake3::Hash {
        blake3::Hasher::new_keyed(&self.secret).update(format!("{asker}<").as_bytes()).update(answer).finalize()
    }

    /// The server that calls, whichever store it expects here.
    pub(super) fn caller(&self, headers: &MetadataMap) -> Result<ServerId, Status> {
        let header = |name| header(headers, name);
        if u128::from_str_radix(header(CLUSTER), 16) != Ok(self.cluster) {
            return Err(Status::permission_denied("this server belongs to another cluster"));
        }
        // `Hash` compares in constant time.
        if header(PROOF).parse().ok() != Some(self.proof(header(FROM), header(TO))) {
            return Err(Status::unauthenticated("the caller does not hold this cluster's secret"));
        }
        u64::from_str_radix(header(FROM), 16)
            .map(ServerId)
            .map_err(|_| Status::invalid_argument("the caller has no id"))
    }

    pub(super) fn admit(&self, headers: &MetadataMap) -> Result<(), Status> {
        self.caller(headers)?;
        match header(headers, TO) {
            to if to == self.server.to_string() => Ok(()),
            to => Err(Status::permission_denied(format!("this is store {}, not {to}", self.server))),
        }
    }
}

fn header<'a>(headers: &'a MetadataMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

#[derive(Clone)]
pub(crate) struct Stamp([(&'static str, AsciiMetadataValue); 4]);

impl Interceptor for Stamp {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        for (name, value) in &self.0 {
            request.metadata_mut().insert(*name, value.clone());
        }
        Ok(request)
    }
}

//! The generated messages and services, their conversions to the model, and the format of tokens.
//! Decides nothing: what a message means is for its receiver.

mod convert;
pub mod snapshot;
pub mod token;

use hawser_model::ContainerId;

pub use convert::Convert;
pub use generated::{api::v1 as pb, stored::v1 as stored};

#[allow(clippy::large_enum_variant, reason = "generated code")]
mod generated {
    pub mod api {
        pub mod v1 {
            tonic::include_proto!("hawser.api.v1");
        }
    }
    pub mod stored {
        pub mod v1 {
            tonic::include_proto!("hawser.stored.v1");
        }
    }
}

/// A server reads no larger request. It is far above every limit of the model, so that what passes one of those is
/// refused in that limit's own words.
pub const MAX_REQUEST_BYTES: usize = 32 << 20;

/// Stands for a set of containers, whatever their order, so that a node and the leader can compare theirs.
pub fn digest(containers: impl IntoIterator<Item = ContainerId>) -> u64 {
    containers.into_iter().fold(0, |digest, id| {
        let application = id.application();
        let parts = [application.cluster_timestamp, application.number.into(), id.attempt.number.into(), id.number];
        let hash = blake3::hash(parts.map(u64::to_le_bytes).as_flattened());
        digest ^ u64::from_le_bytes(std::array::from_fn(|byte| hash.as_bytes()[byte]))
    })
}

//! Hadoop's formats: its RPC, as a server and as a client, SASL, tokens, token files, the shuffle and collected logs.
//! Knows no server and no node, and decides nothing. Every parser takes bytes from strangers, and none may panic.

pub mod collected;
mod credentials;
mod exception;
mod launch;
mod records;
pub mod rpc;
pub mod sasl;
pub mod shuffle;
pub mod tokens;
mod writable;

pub use credentials::Credentials;
pub use exception::{Class, Exception};

pub mod pb {
    include!(concat!(env!("OUT_DIR"), "/hadoop.rs"));
}

/// The names by which callers ask for YARN's protocols.
pub mod protocol {
    pub const CLIENT: &str = "org.apache.hadoop.yarn.api.ApplicationClientProtocolPB";
    pub const MASTER: &str = "org.apache.hadoop.yarn.api.ApplicationMasterProtocolPB";
    pub const CONTAINERS: &str = "org.apache.hadoop.yarn.api.ContainerManagementProtocolPB";
    pub const TRACKER: &str = "org.apache.hadoop.yarn.server.api.ResourceTrackerPB";
    pub const ADMINISTRATION: &str = "org.apache.hadoop.yarn.server.api.ResourceManagerAdministrationProtocolPB";
    pub const HIGH_AVAILABILITY: &str = "org.apache.hadoop.ha.HAServiceProtocol";
}

/// Begins the path at which a node serves `yarn logs`.
pub const LOG_PAGES: &str = "/logs";

/// That path, for the holder of a ticket.
pub fn log_pages(ticket: &[u8]) -> String {
    format!("{LOG_PAGES}/{}", hex::encode(ticket))
}

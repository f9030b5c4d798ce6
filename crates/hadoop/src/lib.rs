//! YARN's protocols, on the ports of servers and nodes, and the settings that point stock clients at them.
//! It only translates: every decision is the service layer's, or the agent's. The formats are in `hawser-hadoop-wire`.

pub mod conf;
mod keys;
mod node;
mod server;

pub use node::on_node;
pub use server::on_server;

use hawser_hadoop_wire::{Class, Exception};

/// Answers a call by its method's name. Each handler takes the decoded request, and gives the reply.
macro_rules! methods {
    ($call:ident { $($($name:literal)|+ => $handler:expr,)+ } else $otherwise:expr) => {
        match $call.method.as_str() {
            $($($name)|+ => Ok(prost::Message::encode_to_vec(&$handler($call.request()?).await?)),)+
            _ => Err($otherwise.into()),
        }
    };
}
use methods;

/// Clients do not retry this class.
fn not_supported(what: impl std::fmt::Display) -> Exception {
    Class::FeatureNotEnabled.with(format_args!("{what} is not supported by Hawser"))
}

fn unknown_protocol(protocol: &str) -> Exception {
    Class::Unsupported.with(format_args!("{protocol} is not supported on this port"))
}

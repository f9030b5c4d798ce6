//! The TOML files of servers, nodes and clients, read into the model, and edits to Hadoop's XML files.
//! Starts nothing, and calls nobody.

mod client;
mod file;
mod hadoop;
mod node;
mod server;
mod setting;
mod site;
mod values;

pub use client::{ClientConfig, default_dev_folder};
pub use file::{ConfigError, Keys, write_private};
pub use hadoop::{HadoopNodeSettings, HadoopServerSettings, Network};
pub use node::NodeConfig;
pub use server::{ServerConfig, ServerSettings};
pub use setting::Setting;
pub use site::SiteFile;
pub use values::{Address, LogFormat, Logging, Token};

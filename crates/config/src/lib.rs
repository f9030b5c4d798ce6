//! The TOML files of servers, nodes and clients, read into the model. Starts nothing, and calls nobody.

mod client;
mod file;
mod node;
mod server;
mod setting;
mod values;

pub use client::{ClientConfig, default_dev_folder};
pub use file::{ConfigError, Keys, write_private};
pub use node::NodeConfig;
pub use server::{ServerConfig, ServerSettings};
pub use setting::Setting;
pub use values::{Address, LogFormat, Logging, Token};

//! The TOML files of servers, nodes and clients, read into the model, queue files, and edits to Hadoop's XML files.
//! Starts nothing, and calls nobody.

mod client;
mod file;
mod hadoop;
mod node;
mod queues;
mod server;
mod setting;
mod site;
mod storage;
mod values;

pub use client::{ClientConfig, default_dev_folder};
pub use file::{ConfigError, Keys, write_private};
pub use hadoop::{HadoopNodeSettings, HadoopServerSettings, Network};
pub use node::NodeConfig;
pub use queues::{QueueFile, Site, YarnScheduler, read_text, to_toml};
pub use server::{ServerConfig, ServerSettings};
pub use setting::Setting;
pub use site::SiteFile;
pub use storage::{LogStoreSettings, LogStoreUrl, S3Keys, S3Settings, StorageSettings};
pub use values::{Address, LogFormat, Logging, Token};

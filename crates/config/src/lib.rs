//! The TOML files of servers, nodes, clients and services, read into the model, queue files, the import of a YARN site, and edits
//! to Hadoop's XML files. Starts nothing, and calls nobody.

mod blueprint;
mod client;
mod file;
mod hadoop;
mod health;
mod hosts;
mod import;
mod isolation;
mod node;
mod properties;
mod queues;
mod server;
mod service;
mod setting;
mod site;
mod source;
mod storage;
mod values;
mod xml;

pub use blueprint::{Blueprint, Member};
pub use client::{ClientConfig, default_dev_folder};
pub use file::{ConfigError, Keys, write_private};
pub use hadoop::{HadoopNodeSettings, HadoopServerSettings, Network};
pub use health::HealthSettings;
pub use hosts::{HostFiles, read_hosts};
pub use import::{Import, ImportOptions, Mention};
pub use isolation::{AllowedMount, CpuLimit, ExecutorKind, ImageSettings, ImageSource, IsolationSettings, RunAs};
pub use node::NodeConfig;
pub use queues::{QueueFile, Site, YarnScheduler, to_toml};
pub use server::{BackupSchedule, ServerConfig, ServerSettings};
pub use service::{Needs, ServiceFile};
pub use setting::Setting;
pub use site::SiteFile;
pub use source::read_text;
pub use storage::{LogStoreSettings, LogStoreUrl, S3Keys, S3Settings, StorageSettings};
pub use values::{Address, LogFormat, Logging, Token};

//! The real binary, as real processes on loopback.

mod access;
mod allocate;
mod backups;
mod chaos;
mod delegation;
mod errors;
mod failover;
mod files;
mod gangs;
mod garbage;
mod hadoop;
mod health;
mod history;
mod images;
mod import;
mod isolation;
mod logs;
mod members;
mod node;
mod queues;
mod run;
mod services;
mod soak;
mod support;
mod upkeep;
mod uploads;

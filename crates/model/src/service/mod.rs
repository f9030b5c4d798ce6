//! Services: existing programs that are kept running, from a definition that the cluster holds.

mod instance;
mod spec;
mod template;

pub use instance::{
    Brief, ComponentName, ComponentReport, Instance, InstanceName, InstanceState, Publication, ServiceName,
    ServiceReport, ServiceState, Standing,
};
pub use spec::{Component, Port, Readiness, Recipe, Restart, ServiceChange, ServiceSpec};
pub use template::{Placeholder, fill};

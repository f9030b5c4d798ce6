//! Ids, sizes and statuses, to and from the model.

use hawser_model::{
    ApplicationId, AttemptId, ContainerId, Exit, ExitCode, FinalStatus, Invalid, NodeSpec, Resources, Signal, require,
};

use crate::{Exception, pb};

/// Java's numbers are signed. An id that is negative there is one that was never issued here.
impl From<pb::ApplicationId> for ApplicationId {
    fn from(id: pb::ApplicationId) -> Self {
        Self { cluster_timestamp: id.cluster_timestamp as u64, number: id.number as u32 }
    }
}

impl From<ApplicationId> for pb::ApplicationId {
    fn from(id: ApplicationId) -> Self {
        Self { cluster_timestamp: id.cluster_timestamp as i64, number: id.number as i32 }
    }
}

impl From<pb::AttemptId> for AttemptId {
    fn from(id: pb::AttemptId) -> Self {
        Self { application: id.application.into(), number: id.number as u32 }
    }
}

impl From<AttemptId> for pb::AttemptId {
    fn from(id: AttemptId) -> Self {
        Self { application: id.application.into(), number: id.number as i32 }
    }
}

impl From<pb::ContainerId> for ContainerId {
    fn from(id: pb::ContainerId) -> Self {
        Self { attempt: id.attempt.into(), number: id.number as u64 }
    }
}

impl From<ContainerId> for pb::ContainerId {
    fn from(id: ContainerId) -> Self {
        Self { attempt: id.attempt.into(), number: id.number as i64 }
    }
}

impl From<&NodeSpec> for pb::NodeId {
    fn from(node: &NodeSpec) -> Self {
        let (host, port) = node.host_and_port();
        Self { host: host.into(), port: port.into() }
    }
}

impl pb::NodeId {
    pub fn address(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }
}

impl pb::Size {
    pub const MEMORY: &str = "memory-mb";
    pub const VCORES: &str = "vcores";
}

impl From<&Resources> for pb::Size {
    fn from(size: &Resources) -> Self {
        let signed = |amount: u64| i64::try_from(amount).unwrap_or(i64::MAX);
        let amounts = size.named().map(|(name, amount)| pb::size::Amount {
            name: name.into(),
            value: signed(amount),
            ..Default::default()
        });
        Self {
            memory_mb: signed(size.memory_mb),
            vcores: size.vcores.try_into().unwrap_or(i32::MAX),
            amounts: amounts.collect(),
        }
    }
}

impl TryFrom<&pb::Size> for Resources {
    type Error = Invalid;

    fn try_from(size: &pb::Size) -> Result<Self, Invalid> {
        let count = |name: &str, amount: i64| {
            u64::try_from(amount).map_err(|_| Invalid(format!("{name} is {amount}, below 0")))
        };
        let mut all = Self::new(count("memory", size.memory_mb)?, count("vcores", size.vcores.into())?);
        // The list repeats memory and vcores, and has every other type that the client knows.
        let named = size
            .amounts
            .iter()
            .filter(|it| it.value != 0 && ![pb::Size::MEMORY, pb::Size::VCORES].contains(&&*it.name));
        for (position, pb::size::Amount { name, value, unit, .. }) in named.enumerate() {
            let most = hawser_model::limits::NAMED_RESOURCES;
            require!(position < most, "there are more than {most} named resources");
            require!(unit.is_empty(), "{name} is given in {unit}, and named resources are plain counts");
            all = all.with(name, count(name, *value)?);
        }
        Ok(all)
    }
}

impl From<i32> for pb::Priority {
    fn from(value: i32) -> Self {
        Self { value }
    }
}

impl pb::ContainerStatus {
    /// Of a container that runs, unless it has an `exit`.
    pub fn new(id: ContainerId, size: &Resources, exit: Option<&Exit>) -> Self {
        use pb::container_status::Detail;
        let (state, detail) = match exit {
            Some(_) => (pb::ContainerState::Complete, Detail::Done),
            None => (pb::ContainerState::Running, Detail::Running),
        };
        Self {
            id: id.into(),
            state: state.into(),
            diagnostics: exit.map(|exit| exit.diagnostics.to_string()).unwrap_or_default(),
            exit_code: exit.map_or(ExitCode::NOT_STARTED, |exit| exit.code).0,
            size: Some(size.into()),
            detail: Some(detail.into()),
        }
    }
}

impl pb::Failure {
    pub fn new(container: ContainerId, Exception { class, message }: Exception) -> Self {
        Self { container: container.into(), thrown: pb::failure::Thrown { message, trace: String::new(), class } }
    }
}

/// Enums whose variants have the same names on both sides.
macro_rules! alike {
    ($($ours:ty, $theirs:ty { $($variant:ident),+ })+) => {$(
        impl From<$ours> for $theirs {
            fn from(value: $ours) -> Self {
                match value {
                    $(<$ours>::$variant => Self::$variant),+
                }
            }
        }

        impl From<$theirs> for $ours {
            fn from(value: $theirs) -> Self {
                match value {
                    $(<$theirs>::$variant => Self::$variant),+
                }
            }
        }
    )+};
}

alike! {
    FinalStatus, pb::FinalStatus { Undefined, Succeeded, Failed, Killed, Ended }
    hawser_model::ApplicationState, pb::ApplicationState { Accepted, Running, Finished, Failed, Killed }
    hawser_model::AttemptState, pb::attempt_report::State { Scheduled, Launched, Running, Finished, Failed, Killed }
    hawser_model::NodeState, pb::NodeState { Running, Lost, Unhealthy, Decommissioning, Decommissioned, New }
    hawser_model::Visibility, pb::file::Visibility { Public, Private, Application }
}

/// Those that Hadoop has.
const SIGNALS: [(Signal, pb::signal_request::Signal); 3] = [
    (Signal::Quit, pb::signal_request::Signal::Quit),
    (Signal::Terminate, pb::signal_request::Signal::Terminate),
    (Signal::Kill, pb::signal_request::Signal::Kill),
];

impl pb::SignalRequest {
    pub fn command_for(signal: Signal) -> Option<i32> {
        SIGNALS.into_iter().find(|it| it.0 == signal).map(|it| it.1.into())
    }

    /// An unknown signal must not pass for the first.
    pub fn signal(&self) -> Result<Signal, Invalid> {
        let known = SIGNALS.into_iter().find(|it| i32::from(it.1) == self.command);
        known.map(|it| it.0).ok_or_else(|| Invalid(format!("there is no signal command {}", self.command)))
    }
}

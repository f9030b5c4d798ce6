//! A failed call, as Java will throw it. Clients act on the class.

use std::fmt;

use hawser_model::Invalid;

macro_rules! classes {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)+) => {
        /// There is no plain `IOException` here: clients take one for a fault of the network, and retry for minutes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Class {
            $($(#[$doc])* $variant),+
        }

        impl Class {
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name),+
                }
            }
        }
    };
}

classes! {
    /// The only safe way to say "not now": the client turns to the next server.
    Standby = "org.apache.hadoop.ipc.StandbyException",
    AccessControl = "org.apache.hadoop.security.AccessControlException",
    InvalidToken = "org.apache.hadoop.security.token.SecretManager$InvalidToken",
    Unsupported = "java.lang.UnsupportedOperationException",
    IllegalArgument = "java.lang.IllegalArgumentException",
    Yarn = "org.apache.hadoop.yarn.exceptions.YarnException",
    FeatureNotEnabled = "org.apache.hadoop.yarn.exceptions.YARNFeatureNotEnabledException",
    ApplicationNotFound = "org.apache.hadoop.yarn.exceptions.ApplicationNotFoundException",
    /// From `allocate`, it tells the master to shut down.
    AttemptNotFound = "org.apache.hadoop.yarn.exceptions.ApplicationAttemptNotFoundException",
    ContainerNotFound = "org.apache.hadoop.yarn.exceptions.ContainerNotFoundException",
    /// The master registers again, and sends all its asks anew.
    NotRegistered = "org.apache.hadoop.yarn.exceptions.ApplicationMasterNotRegisteredException",
    InvalidMasterRequest = "org.apache.hadoop.yarn.exceptions.InvalidApplicationMasterRequestException",
    InvalidResource = "org.apache.hadoop.yarn.exceptions.InvalidResourceRequestException",
    InvalidLabel = "org.apache.hadoop.yarn.exceptions.InvalidLabelResourceRequestException",
    InvalidBlacklist = "org.apache.hadoop.yarn.exceptions.InvalidResourceBlacklistRequestException",
    InvalidRelease = "org.apache.hadoop.yarn.exceptions.InvalidContainerReleaseException",
    InvalidService = "org.apache.hadoop.yarn.exceptions.InvalidAuxServiceException",
    /// The client tries the same node again.
    NodeNotReady = "org.apache.hadoop.yarn.exceptions.NMNotYetReadyException",
}

impl Class {
    pub fn with(self, message: impl fmt::Display) -> Exception {
        Exception { class: self.name().into(), message: message.to_string() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exception {
    pub class: String,
    pub message: String,
}

impl Exception {
    pub fn is(&self, class: Class) -> bool {
        self.class == class.name()
    }
}

impl fmt::Display for Exception {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.class.rsplit('.').next().unwrap_or_default(), self.message)
    }
}

impl std::error::Error for Exception {}

impl From<Invalid> for Exception {
    fn from(invalid: Invalid) -> Self {
        Class::Yarn.with(invalid)
    }
}

impl From<prost::DecodeError> for Exception {
    fn from(error: prost::DecodeError) -> Self {
        Class::IllegalArgument.with(error)
    }
}

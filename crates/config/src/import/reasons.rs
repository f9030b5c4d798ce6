//! Why a key or a file is not acted on.

use super::containers::EXECUTOR_FILE;

pub(super) const SCHEDULER: &str = "the scheduler has no such setting, or it has no effect beside the others";
const NO_SUCH: &str = "Hawser has no such setting, or it has no effect beside the others";
const CLIENTS: &str = "clients, jobs and HDFS go on reading it from Hadoop's own files";

/// A key, its value where nothing is lost with it, and what is lost otherwise.
pub(super) const LOSSES: &[(&str, &str, &str)] = &[
    ("yarn.nodemanager.pmem-check-enabled", "true", "a container that passes its memory is always killed"),
    ("hadoop.security.authentication", "simple", "there is no Kerberos; callers hold Hawser's own tokens"),
    ("yarn.resourcemanager.reservation-system.enable", "false", "there are no reservations for a later time"),
];

/// The first that has a part of the key holds. A part that ends in a dot must begin it.
const FOR_KEYS: &[(&[&str], &str)] = &[
    (
        &[
            ".zk",
            "zookeeper",
            "resourcemanager.ha",
            "store.class",
            "resourcemanager.recovery",
            "state-store",
            "cluster-id",
        ],
        "Raft replaces ZooKeeper, the state store and their failover",
    ),
    (&["yarn.nodemanager.recovery.", "work-preserving"], "containers always outlive a restart"),
    (&["yarn.scheduler.", "yarn.resourcemanager.monitor.", "yarn.resourcemanager.scheduler.monitor."], SCHEDULER),
    (&["yarn.admin.acl"], "administrators hold tokens, and `yarn rmadmin` is let in by `hadoop.allow-without-token`"),
    (&["mapreduce.shuffle.", "aux-services"], "a node serves the shuffle by itself, on its own port"),
    (&["vmem-"], "only the memory that a container really holds is limited"),
    (&["yarn.nodemanager.log-dirs"], "a node keeps logs in its data folder"),
    (&["thread-count"], "there are no pools of threads to size"),
    (&["timeline-service", "metrics-publisher"], "there is no timeline service"),
    (&["net.topology."], "racks come only from a script, or from `rack` in each node's file"),
    (&["yarn.application.classpath", "yarn.client.", "yarn.app."], CLIENTS),
    (&["yarn."], NO_SUCH),
];

pub(super) fn for_key(key: &str, origin: &str) -> &'static str {
    if origin.contains(EXECUTOR_FILE) {
        return NO_SUCH;
    }
    let has = |part: &&str| if part.ends_with('.') { key.starts_with(part) } else { key.contains(part) };
    let is_yarns = ["yarn.", "mapreduce.shuffle.", "net.topology.", "hadoop.zk."].iter().any(|it| key.starts_with(it));
    FOR_KEYS.iter().find(|(parts, _)| is_yarns && parts.iter().any(has)).map_or(CLIENTS, |(_, why)| why)
}

pub(super) fn for_file(name: &str) -> &'static str {
    match name {
        "hadoop-env.sh" | "yarn-env.sh" => {
            "scripts are not run; start each node with the JAVA_HOME and the other variables that its containers need"
        }
        _ => "the file is not read",
    }
}

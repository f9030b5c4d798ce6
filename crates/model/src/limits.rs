//! The bounds on what users give. Each of these values is copied into the log and the memory of every server.

use crate::{Invalid, require};

/// Arguments, environment and inline files together. Linux gives a process 2 MiB for the first two.
pub const LAUNCH_BYTES: usize = 1 << 20;
/// YARN's default. The end of a longer text is kept.
pub const DIAGNOSTICS_BYTES: usize = 64 << 10;
/// What a node may say of one container's end.
pub const EXIT_DIAGNOSTICS_BYTES: usize = 4 << 10;
/// A checkpoint is written to the log whole, at each change.
pub const CHECKPOINT_BYTES: usize = 64 << 10;
/// Names of users, nodes, racks, queues, partitions and resources, and keys and tags.
pub const NAME_BYTES: usize = 255;
/// An application's name, URLs, and the names of files.
pub const TEXT_BYTES: usize = 4 << 10;
/// Of one file or folder that the servers keep, outside the log.
pub const UPLOAD_BYTES: u64 = 2 << 30;
/// For one application.
pub const UPLOADS: usize = 100;
pub const TAGS: usize = 32;
/// Of one ask.
pub const CONSTRAINTS: usize = 16;
/// Of one node.
pub const ATTRIBUTES: usize = 64;
/// A gang is granted in one log entry, and each of its tasks may be told of all the others.
pub const GANG_CONTAINERS: u32 = 2000;
/// That one attempt has waiting. Every plan looks at their timeouts.
pub const GANGS: usize = 100;
pub const NAMED_RESOURCES: usize = 16;
/// Of any one resource on a node or in an ask, so that no total can overflow.
pub const RESOURCE_AMOUNT: u64 = 1 << 40;
/// Rows of asks that one attempt holds: a hundred thousand splits with three replicas each fit.
pub const ASK_ROWS: usize = 500_000;
/// Asks, releases and blacklisted nodes in one change, which every server applies without a break.
pub const CHANGE_ITEMS: usize = 200_000;
pub const NODES: usize = 100_000;
pub const LABELS: usize = 10_000;
/// Past this many the oldest is dropped.
pub const AUDIT_ENTRIES: usize = 10_000;
pub const AUDIT_ENTRY_BYTES: usize = 1 << 10;
/// That have not ended, whatever the queues allow.
pub const APPLICATIONS: u32 = 500_000;
pub const QUEUES: usize = 20_000;
pub const QUEUE_DEPTH: usize = 32;
/// Each submission may be tried against all.
pub const RULES: usize = 10_000;
/// Paused ones count too.
pub const SERVICES: usize = 2000;
pub const SERVICES_OF_A_USER: usize = 200;
/// A service's commands, templates and inline files.
pub const SERVICE_BYTES: usize = 2 << 20;
/// These two are for one service.
pub const COMPONENTS: usize = 32;
pub const INSTANCES: u32 = 2000;
/// Of one instance. Each may take a constraint, as do the limits for a node and a rack.
pub const PORTS: usize = CONSTRAINTS - 2;
/// What a master says of its service, or of an instance's failure.
pub const REMARK_BYTES: usize = 512;

pub fn check_length(what: &str, bytes: usize, limit: usize) -> Result<(), Invalid> {
    require!(bytes <= limit, "{what} has {bytes} bytes, over the size limit of {limit}");
    Ok(())
}

/// At most `limit` bytes from the end of `text`, where the cause of a failure usually is.
pub fn keep_end(text: &str, limit: usize) -> String {
    const CUT: &str = "...";
    if text.len() <= limit {
        return text.to_owned();
    }
    let start = (text.len() - limit + CUT.len()..text.len()).find(|&at| text.is_char_boundary(at));
    format!("{CUT}{}", &text[start.unwrap_or(text.len())..])
}

#[cfg(test)]
mod tests {
    use super::keep_end;

    #[test]
    fn a_long_text_keeps_its_end_and_whole_characters() {
        assert_eq!(keep_end("short", 5), "short");
        assert_eq!(keep_end("0123456789", 8), "...56789");
        assert_eq!(keep_end("ééééé", 8), "...éé");
    }
}

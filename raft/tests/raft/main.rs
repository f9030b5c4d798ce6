mod group;
mod replication;
mod storage;
mod takeover;

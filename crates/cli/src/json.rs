//! The JSON that scripts rely on. Keys may be added, and are never renamed.

use hawser_client::ClusterStatus;
use hawser_model::{ApplicationReport, ContainerReport, NodeReport, QueueReport, QueueSpec, Resources, Settings};
use serde_json::{Value, json};

use crate::output::timestamp;

fn named(resources: &Resources) -> Value {
    resources.named().collect()
}

pub fn application(report: &ApplicationReport) -> Value {
    json!({
        "id": report.id.to_string(),
        "name": report.name,
        "type": report.kind,
        "user": report.user.as_str(),
        "queue": report.queue.as_str(),
        "priority": report.priority,
        "tags": report.tags,
        "state": report.state.to_string(),
        "final_status": report.final_status.to_string(),
        "attempts": report.attempts,
        "diagnostics": report.diagnostics,
        "waiting_on": Some(&report.waiting_on).filter(|reason| !reason.is_empty()),
        "progress": f64::from(report.progress_permille) / 1000.0,
        "submitted_at": timestamp(report.submitted_at),
        "ended_at": report.ended_at.map(timestamp),
        "used_memory_mb": report.used.memory_mb,
        "used_vcores": report.used.vcores,
        "pending_containers": report.pending_containers,
        "live_containers": report.live_containers,
        "ended_containers": report.ended_containers,
        "consumed": {
            "containers": report.consumed.containers,
            "cpu_ms": report.consumed.cpu_ms,
            "asked_cpu_ms": report.consumed.asked_cpu_ms,
            "peak_memory_mb": report.consumed.peak_memory_mb,
            "most_memory_mb": report.consumed.most_memory_mb,
            "asked_memory_mb": report.consumed.asked_memory_mb,
        },
    })
}

pub fn container(report: &ContainerReport) -> Value {
    json!({
        "id": report.id.to_string(),
        "node": report.node.as_str(),
        "master": report.id.is_master(),
        "request_id": report.request_id,
        "memory_mb": report.size.memory_mb,
        "vcores": report.size.vcores,
        "state": report.state.to_string(),
        "exit_code": report.exit.as_ref().map(|exit| exit.code.0),
        "cpu_ms": report.exit.as_ref().and_then(|exit| Some(exit.peak?.cpu_ms)),
        "peak_memory_mb": report.exit.as_ref().and_then(|exit| Some(exit.peak?.peak_memory_mb)),
        "diagnostics": report.exit.as_ref().map_or("", |exit| &exit.diagnostics),
    })
}

pub fn node(report: &NodeReport) -> Value {
    json!({
        "name": report.spec.name.as_str(),
        "state": report.state.to_string(),
        "silent": report.silent,
        "address": report.spec.address,
        "rack": report.spec.rack.as_str(),
        "label": report.spec.partition.as_ref().map(|label| label.as_str()),
        "memory_mb": report.spec.capacity.memory_mb,
        "vcores": report.spec.capacity.vcores,
        "resources": named(&report.spec.capacity),
        "used_memory_mb": report.used.memory_mb,
        "used_vcores": report.used.vcores,
        "used_resources": named(&report.used),
        "containers": report.containers,
        "version": report.spec.version,
        "executor": report.spec.executor,
        "problem": report.spec.problem,
        "drain": report.drain.as_ref().map(|drain| json!({
            "deadline": drain.has_deadline().then(|| timestamp(drain.deadline)),
            "reason": drain.reason,
            "holds_data_of": Vec::from_iter(report.readers.iter().map(ToString::to_string)),
        })),
    })
}

pub fn queue_share(spec: &QueueSpec, guarantee: &Resources, maximum: &Resources) -> Value {
    json!({
        "path": spec.path.as_str(),
        "leaf": !spec.is_parent,
        "guaranteed_mb": guarantee.memory_mb,
        "maximum_mb": maximum.memory_mb,
        "guaranteed_vcores": guarantee.vcores,
        "maximum_vcores": maximum.vcores,
    })
}

pub fn queue(spec: &QueueSpec, report: &QueueReport, state: &str) -> Value {
    let mut value = queue_share(spec, &report.guarantee, &report.maximum);
    for (name, amount) in [("used", &report.used), ("pending", &report.pending), ("reserved", &report.reserved)] {
        (value[format!("{name}_mb")], value[format!("{name}_vcores")]) =
            (amount.memory_mb.into(), amount.vcores.into());
    }
    value["state"] = state.into();
    value["running_applications"] = report.running_applications.into();
    value["accepted_applications"] = report.accepted_applications.into();
    value["containers"] = report.containers.into();
    value["settings"] = spec.entries().into_iter().collect();
    value
}

pub fn status(status: &ClusterStatus) -> Value {
    let servers = status.servers.iter().map(|server| {
        let own = server.own.as_ref().ok();
        json!({
            "name": server.name,
            "role": server.role.to_string(),
            "votes": server.votes,
            "address": server.address,
            "term": own.map(|it| it.term),
            "leader": own.map(|it| &it.leader),
            "applied_index": own.map(|it| it.applied_index),
            "snapshot_index": own.map(|it| it.snapshot_index),
            "lag": own.map(|it| it.lag),
            "last_contact_ms": own.and_then(|it| Some(it.last_contact?.as_millis() as u64)),
            "version": own.map(|it| &it.version),
            "level": own.map(|it| it.level),
            "disk_used_mb": own.and_then(|it| Some(it.disk?.used_bytes.div_ceil(1 << 20))),
            "disk_free_mb": own.and_then(|it| Some(it.disk?.free_bytes >> 20)),
            "error": server.own.as_ref().err(),
        })
    });
    json!({
        "cluster_id": status.cluster.to_string(),
        "leader": status.leader,
        "term": status.term,
        "tolerates": status.tolerates,
        "level": status.level,
        "change": status.change.as_ref().map(ToString::to_string),
        "servers": servers.collect::<Value>(),
    })
}

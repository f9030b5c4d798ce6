//! Services, as tables and as JSON.

use std::io;

use hawser_model::service::{Instance, ServiceReport};
use serde_json::{Value, json};

use crate::Common;
use crate::output::{self, or_empty};

pub(super) fn instance(it: &Instance) -> Value {
    let is_there = it.container.is_some() && it.node.is_some();
    json!({
        "name": it.name.to_string(),
        "component": it.name.component.as_str(),
        "index": it.name.index,
        "state": it.state.to_string(),
        "container": it.container.map(|id| id.to_string()),
        "node": it.node.as_ref().filter(|_| is_there).map(ToString::to_string),
        "host": is_there.then_some(&it.host),
        "ports": is_there.then_some(&it.ports),
        "revision": format!("{:016x}", it.revision),
        "starts": it.starts,
        "failures": it.failures,
        "last_failure": it.last_failure,
    })
}

fn service(it: &ServiceReport) -> Value {
    let components =
        it.components.iter().map(|it| json!({"name": it.name.as_str(), "count": it.count, "ready": it.ready}));
    json!({
        "name": it.name.as_str(),
        "user": it.user.as_str(),
        "queue": it.queue.as_str(),
        "state": it.state.to_string(),
        "remark": it.remark,
        "version": it.version,
        "changed_at": output::timestamp(it.changed_at),
        "application": it.application.to_string(),
        "components": Vec::from_iter(components),
    })
}

fn ready(report: &ServiceReport) -> String {
    Vec::from_iter(report.components.iter().map(|it| format!("{} {}/{}", it.name, it.ready, it.count))).join(", ")
}

pub(super) fn list(reports: &[ServiceReport], common: &Common) -> io::Result<()> {
    if common.json {
        return output::json(Vec::from_iter(reports.iter().map(service)));
    }
    let row = |it: &ServiceReport| {
        let (name, user, queue) = (it.name.to_string(), it.user.to_string(), it.queue.to_string());
        [name, user, queue, it.state.to_string(), ready(it), output::age(it.changed_at), it.remark.clone()]
    };
    let headings = ["NAME", "USER", "QUEUE", "STATE", "READY", "CHANGED", "REMARK"];
    output::table(headings, reports.iter().map(row), "There are no services.")
}

pub(super) fn status(report: &ServiceReport, common: &Common) -> io::Result<()> {
    if common.json {
        let mut value = service(report);
        value["instances"] = report.instances.iter().map(instance).collect();
        return output::json(value);
    }
    let facts = [
        ("name", report.name.to_string()),
        ("state", report.state.to_string()),
        ("remark", report.remark.clone()),
        ("ready", ready(report)),
        ("user", report.user.to_string()),
        ("queue", report.queue.to_string()),
        ("changed", output::timestamp(report.changed_at)),
        ("application", report.application.to_string()),
    ];
    output::table(
        ["", ""],
        facts.into_iter().filter(|(_, it)| !it.is_empty()).map(|(name, it)| [name.into(), it]),
        "",
    )?;
    let row = |it: &Instance| {
        let ports = Vec::from_iter(it.ports.iter().map(|(name, number)| format!("{name}={number}"))).join(" ");
        let (node, ports) = it.container.map(|_| (or_empty(it.node.as_ref()), ports)).unwrap_or_default();
        let (name, revision) = (it.name.to_string(), format!("{:08x}", it.revision >> 32));
        [name, it.state.to_string(), node, ports, revision, it.starts.to_string(), it.last_failure.clone()]
    };
    output::line("")?;
    let headings = ["INSTANCE", "STATE", "NODE", "PORTS", "REVISION", "STARTS", "LAST FAILURE"];
    output::table(headings, report.instances.iter().map(row), "It has no instances.")
}

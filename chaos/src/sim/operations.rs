//! Changes of servers, drains and backups, half of them with the leader killed in the middle.

use std::time::Duration;

use hawser_model::Drain;
use tokio::time::sleep;

use super::cluster::{Cluster, NODE_EXPIRY, address};
use super::faults::Kind;

/// It keeps its address, so that a master that was given its servers long ago always knows one.
const CONSTANT: &str = "server-1";

pub(super) async fn operate(cluster: &Cluster, kind: Kind, node: &str) {
    let (world, history) = (&cluster.world, &cluster.history);
    let (admin, members) = (cluster.admin(), cluster.members.lock().clone());
    let spare = world.pick(cluster.server_names().into_iter().filter(|name| !members.contains(name)));
    let mortal = world.pick(members.iter().filter(|name| *name != CONSTANT).cloned());
    let (joiner, leaver) = match kind {
        Kind::AddServer => (spare, None),
        Kind::RemoveServer => (None, mortal),
        Kind::ReplaceServer => spare.zip(mortal).unzip(),
        // Fewer would have no quorum without it.
        Kind::WipeServer => {
            world.pick(members.iter().filter(|_| members.len() >= 3)).map(|it| (it.clone(), it.clone())).unzip()
        }
        _ => (None, None),
    };
    let (lasts, target) = (world.millis(0..=2500), leaver.as_deref().or(joiner.as_deref()));
    let target = match kind {
        Kind::DrainNode => node,
        Kind::BackUp => "servers",
        Kind::TransferLead if members.len() > 1 => "servers",
        _ => target.unwrap_or_default(),
    };
    if target.is_empty() {
        return;
    }
    history.fault(kind, target, lasts);
    let operation = async {
        match kind {
            Kind::DrainNode => {
                let within = if world.chance(50) { Drain::UNLIMITED } else { world.millis(0..=500) };
                // However long it takes, a drain with a deadline may stop containers until it is resumed.
                let harm = async {
                    loop {
                        history.harm(node, NODE_EXPIRY * 2);
                        sleep(NODE_EXPIRY / 2).await;
                    }
                };
                tokio::select! { biased; () = harm, if within != Drain::UNLIMITED => {}, () = admin.drain(node, within, sleep(lasts)) => {} }
            }
            Kind::BackUp => admin.back_up(cluster.forgets).await,
            Kind::TransferLead => admin.transfer().await,
            _ => {
                joiner.iter().for_each(|name| cluster.start_afresh(name));
                let at = joiner.as_deref().map(address);
                admin.change(joiner.as_deref().zip(at.as_deref()), leaver.as_deref()).await;
                let mut members = cluster.members.lock();
                members.retain(|name| Some(name) != leaver.as_ref());
                members.extend(joiner.clone());
            }
        }
    };
    let upset = async {
        sleep(world.millis(0..=if world.chance(50) { 60 } else { 400 })).await;
        if let Some(leader) = cluster.last_leader().filter(|_| world.chance(50)) {
            let lasts = world.pick([Duration::ZERO, lasts]).unwrap_or_default();
            history.fault(Kind::CrashServer, &leader, lasts);
            cluster.process(&leader).kill();
            sleep(lasts).await;
            cluster.start(&leader);
        }
    };
    futures_util::future::join(operation, upset).await;
}

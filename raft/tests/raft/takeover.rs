//! Times here are simulated. An election timeout is at least 450 ms after the fault.

use std::time::Duration;

use hawser_world::{DiskFault, Link};
use tokio::time::sleep;

use crate::group::{Group, machine, tell};

const WELL_BEFORE_A_TIMEOUT: Duration = Duration::from_millis(100);

async fn kill_the_leader(mut group: Group) {
    let (term, leader) = group.leader().unwrap();
    group.kill(leader);
    assert!(group.write("after").await < WELL_BEFORE_A_TIMEOUT);
    assert_eq!(group.leader().unwrap().0.0, term.0 + 1);
}

#[test]
fn a_killed_leader_is_replaced_in_one_term_without_a_timeout() {
    tell(3, kill_the_leader);
    tell(5, kill_the_leader);
}

#[test]
fn the_follower_with_the_longest_log_takes_over() {
    for_each_follower::<0>();
    for_each_follower::<1>();
}

fn for_each_follower<const LAGGARD: usize>() {
    tell(3, |mut group| async move {
        let ((_, leader), followers) = (group.leader().unwrap(), group.followers());
        let laggard = followers[LAGGARD];
        group.world.network().impose(&machine(leader), &machine(laggard), Link::Cut);
        group.write("unseen").await;
        group.kill(leader);
        group.world.network().reset_where(|a, b| a == machine(leader) || b == machine(leader));
        group.world.network().mend_all();
        assert!(group.write("after").await < WELL_BEFORE_A_TIMEOUT);
        assert_eq!(group.leader().unwrap().1, followers[1 - LAGGARD]);
        sleep(Duration::from_secs(1)).await;
        assert_eq!(group.commands(laggard), ["first", "unseen", "after"]);
    });
}

#[test]
fn one_follower_that_is_refused_deposes_nobody() {
    tell(3, |group| async move {
        let before = group.leader().unwrap();
        for follower in group.followers() {
            let (leader, follower) = (machine(before.1), machine(follower));
            group.world.network().impose(&follower, &leader, Link::Refusing);
            group.world.network().reset_where(|from, to| (from, to) == (&follower, &leader));
            sleep(Duration::from_secs(3)).await;
            group.world.network().mend_all();
        }
        assert_eq!(group.leader(), Some(before));
    });
}

#[test]
fn a_frozen_leader_is_timed_out_and_follows_when_it_thaws() {
    tell(3, |group| async move {
        let (term, frozen) = group.leader().unwrap();
        group.running[&frozen].process.set_paused(true);
        assert!(group.write("after").await < Duration::from_millis(1500));
        let successor = group.leader().unwrap();
        group.running[&frozen].process.set_paused(false);
        assert!(group.running[&frozen].replica.confirm(term).await.is_err());
        sleep(Duration::from_secs(1)).await;
        assert_eq!(group.leader(), Some(successor));
        assert_eq!(group.commands(frozen), ["first", "after"]);
    });
}

#[test]
fn a_follower_that_was_cut_off_raises_no_term() {
    tell(3, |group| async move {
        let (before, followers) = (group.leader().unwrap(), group.followers());
        [before.1, followers[1]].into_iter().for_each(|other| group.set_links(followers[0], other, Link::Cut));
        sleep(Duration::from_secs(10)).await;
        group.world.network().mend_all();
        sleep(Duration::from_secs(2)).await;
        assert_eq!(group.leader(), Some(before));
    });
}

#[test]
fn slow_disks_cause_no_election() {
    tell(3, |group| async move {
        let before = group.leader().unwrap();
        group.disks.iter().for_each(|disk| disk.set_fault(Some(DiskFault::Slow(Duration::from_millis(600)))));
        for _ in 0..40 {
            group.write("slow").await;
        }
        assert_eq!(group.leader(), Some(before));
    });
}

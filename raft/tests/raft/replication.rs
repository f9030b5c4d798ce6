use std::time::Duration;

use hawser_raft::storage::Log;
use hawser_raft::{Change, Identity, ServerId};
use hawser_world::{DiskFault, Link};
use tokio::time::sleep;

use crate::group::{identity, tell};

#[test]
fn a_follower_behind_the_purged_log_gets_the_snapshot_and_the_history() {
    tell(3, |mut group| async move {
        let ((_, leader), laggard) = (group.leader().unwrap(), group.followers()[0]);
        group.kill(laggard);
        for number in 1..=600 {
            group.write(number.to_string()).await;
        }
        assert!(group.running[&leader].replica.progress().purged_index > 10);
        for _restarts in 0..2 {
            group.start(laggard).await;
            sleep(Duration::from_secs(2)).await;
            assert_eq!(group.commands(laggard), group.commands(leader));
            let history = &group.running[&laggard].list.history;
            let kept: Vec<_> =
                (0..=600).filter(|it: &u32| history.get(it.to_string().as_bytes()).unwrap().is_some()).collect();
            assert_eq!(kept, [598, 599, 600]);
            group.kill(laggard);
        }
    });
}

#[test]
fn what_was_acknowledged_survives_a_crash_of_all() {
    tell(3, |mut group| async move {
        for round in 0..10 {
            group.write(round.to_string()).await;
            (0..3).for_each(|server| group.kill(server));
            for server in 0..3 {
                group.start(server).await;
            }
        }
        group.write("last").await;
        let expected = ["first", "0", "1", "2", "3", "4", "5", "6", "7", "8", "9", "last"];
        assert_eq!(group.commands(group.leader().unwrap().1), expected);
    });
}

#[test]
fn a_leader_that_is_cut_off_confirms_no_read_and_commits_nothing() {
    tell(3, |group| async move {
        let (term, leader) = group.leader().unwrap();
        let replica = &group.running[&leader].replica;
        replica.confirm(term).await.unwrap();
        group.followers().into_iter().for_each(|follower| group.set_links(leader, follower, Link::Cut));
        let (read, write) = tokio::join!(replica.confirm(term), replica.propose(term, "lost".into()));
        assert!(read.is_err() && write.is_err());
        assert_eq!(replica.view().borrow().leader, None);
    });
}

#[test]
fn a_server_with_another_identity_takes_no_part() {
    tell(3, |mut group| async move {
        let stranger = group.followers()[0];
        let own = identity(stranger);
        for identity in [
            Identity { cluster: 8, ..own.clone() },
            Identity { secret: [2; 32], ..own.clone() },
            Identity { server: ServerId(99), ..own.clone() },
        ] {
            group.kill(stranger);
            group.start_as(stranger, identity).await.unwrap();
            group.write("secret").await;
            sleep(Duration::from_secs(1)).await;
            assert!(!group.commands(stranger).contains(&"secret".into()));
        }
    });
}

#[test]
fn no_change_to_a_stored_entry_or_vote_makes_reading_the_log_panic() {
    tell(3, |mut group| async move {
        group.kill(0);
        let (world, mut refused) = (&group.world, 0);
        let store = group.disks[0].mount(&world.process("s0", "reader"));
        for (key, value) in store.scan(&b"l"[..]..&b"n"[..], 100).unwrap() {
            for at in 0..value.len() {
                let flipped = [&value[..at], &[value[at] ^ 1 << world.number(0..=7)], &value[at + 1..]].concat();
                for spoiled in [value.slice(..at), flipped.into(), value.clone()] {
                    store.write(vec![Change::Put(key.clone(), spoiled)]).unwrap();
                    refused += u32::from(Log::open(store.clone()).is_err());
                }
            }
        }
        assert!(refused > 20 && Log::open(store).is_ok());
    });
}

#[test]
fn a_store_that_has_lost_its_log_is_refused() {
    tell(3, |mut group| async move {
        group.kill(0);
        let store = group.disks[0].mount(&group.world.process("s0", "eraser"));
        let records = store.scan(&[0][..]..&[0xff][..], usize::MAX).unwrap();
        store.commit(records.into_iter().map(|(key, _)| Change::Remove(key)).collect(), Box::new(Result::unwrap));
        sleep(Duration::from_secs(1)).await;
        assert!(group.start_as(0, identity(0)).await.unwrap_err().to_string().contains("lost its snapshot or its log"));
    });
}

#[test]
fn a_replica_whose_disk_is_full_stops_and_says_so() {
    tell(3, |group| async move {
        let (term, leader) = group.leader().unwrap();
        group.disks[leader].set_fault(Some(DiskFault::Full));
        let replica = &group.running[&leader].replica;
        drop(replica.propose(term, "no room".into()).await);
        let failure = replica.failure().await.to_string();
        assert!(failure.contains("no storage space"), "{failure}");
    });
}

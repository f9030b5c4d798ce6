//! A large ask keeps the room that comes free on one node.

use hawser_model::*;

use crate::harness::*;

/// A node of 8 GiB with 4 in use; an ask for 6, which has reserved it; and four asks for 1 behind that.
fn reserved() -> (Harness, [ApplicationId; 3]) {
    let mut it = Harness::with_nodes(1, 8);
    let holder = it.asker("u", "default", gib(1), 4);
    it.settle();
    let (large, small) = (it.asker("u", "default", gib(6), 1), it.asker("u", "default", gib(1), 4));
    it.settle();
    assert_eq!((it.counts([large, small]), reserved_mb(&it)), ([0, 0], 6144));
    (it, [holder, large, small])
}

fn reserved_mb(it: &Harness) -> u64 {
    it.scheduler.borrow().queue_reports(&it.cluster, &None)[0].reserved.memory_mb
}

#[test]
fn small_asks_cannot_take_the_room_bit_by_bit() {
    let (mut it, [holder, large, small]) = reserved();
    assert_eq!(it.why(large), "no node fits it yet, and it has reserved n0");
    assert_eq!(it.why(small), "no node fits 1 GiB, 1 vcore: 1 reserved for another");
    for container in it.containers(holder).into_iter().take(3) {
        it.exit(container, ExitCode::SUCCESS);
        it.settle();
    }
    assert_eq!((it.counts([large, small]), reserved_mb(&it)), ([1, 1], 0));
}

#[test]
fn a_reservation_that_will_never_be_used_is_dropped() {
    // S14
    for way in ["blacklist", "cancel", "kill"] {
        let (mut it, [_, large, small]) = reserved();
        match way {
            "blacklist" => drop(
                it.try_change(large, Change { blacklist_additions: vec!["n0".parse().unwrap()], ..Default::default() })
                    .unwrap(),
            ),
            "cancel" => it.ask_any(large, gib(6), 0),
            _ => it.end(large),
        }
        it.settle();
        assert_eq!((it.counts([small]), reserved_mb(&it)), ([4], 0), "{way}");
    }
}

#[test]
fn one_that_waits_in_vain_lapses_for_a_while_and_comes_back_for_longer() {
    let (mut it, [_, _, small]) = reserved();
    let mut is_open = Vec::new();
    for _minute in 1..=7 {
        it.now.0 += 60_000;
        it.read(small);
        it.ask_any(small, gib(1), 1);
        is_open.push(it.schedule());
        it.containers(small).into_iter().for_each(|container| it.exit(container, ExitCode::SUCCESS));
    }
    assert_eq!(is_open, [1, 0, 0, 1, 1, 0, 0]);
}

//! Seeded trees of queues, with seeded asks.

use hawser_model::*;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::harness::*;

struct Draw(Xoshiro256PlusPlus);

impl Draw {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.0.random_range(0..choices.len())].clone()
    }

    /// The text of a file, and its leaves.
    fn queues(&mut self) -> (String, Vec<String>) {
        let is_by_weight = self.pick(&[true, false]);
        let mut text =
            format!("preempt = {}\npreempt-interval = '1s'\npreempt-warning = '0s'\n", self.pick(&[true, true, false]));
        text +=
            &format!("reserve = {}\ncount-vcores = {}\n", self.pick(&[true, false]), self.pick(&[true, true, false]));
        let (mut open, mut leaves) = (vec!["root".to_owned()], Vec::new());
        while let Some(path) = open.pop() {
            let is_parent = path == "root" || (path.len() < 8 && self.pick(&[true, false, false]));
            let orders: &[_] = match (is_parent, is_by_weight) {
                (true, true) => &["fair", "drf"],
                (true, false) => &["utilization", "priority"],
                (false, _) => &["fifo", "fair", "drf"],
            };
            // Minimums may add up to more than there is.
            let share: &[_] = if is_by_weight {
                &["weight = 1", "weight = 3", "minimum = '30%'", "minimum = '60%'", "minimum = '60%'"]
            } else {
                &["guarantee = '1w'", "guarantee = '3w'", "guarantee = '20%'"]
            };
            let limits = [
                "",
                "",
                "maximum = '60%'",
                "max-running = 2",
                "user-minimum = '30%'",
                "user-factor = 1",
                "preempt-within = true",
                "priority = 1",
                "preemptable = false",
            ];
            let limits: &[_] =
                if path == "root" && self.pick(&[true, false]) { &["preempt-within = false"] } else { &limits };
            let own = if path == "root" {
                "fair-timeout = '0s'\nminimum-timeout = '0s'\nfair-threshold = 1"
            } else {
                self.pick(share)
            };
            text +=
                &format!("[[queue]]\nname = '{path}'\norder = '{}'\n{own}\n{}\n", self.pick(orders), self.pick(limits));
            match is_parent {
                true => open.extend((0..self.pick(&[2, 3])).map(|child| format!("{path}.{child}"))),
                false => leaves.push(path),
            }
        }
        (text, leaves)
    }
}

fn check_limits(it: &Harness) {
    let (queues, reports) = (it.cluster.queues(), it.cluster.queue_reports(&None));
    for ((id, spec), report) in queues.iter().zip(reports) {
        assert!(report.used.fits_in(&queues.scheduling.usable(&report.maximum)), "{} is over its maximum", spec.path);
        assert!(it.cluster.index().census.queue(id).admitted <= spec.max_running.unwrap_or(u32::MAX));
    }
}

/// Unless its own applications may take from each other, a leaf that has lost containers still has its minimum.
fn check_minimums(it: &Harness, lost: &[ContainerId]) {
    let (queues, shares) = (it.cluster.queues(), it.cluster.shares(&None));
    for leaf in lost.iter().map(|id| it.cluster.queue_of(it.application(id.application()))) {
        let (share, used) = (&shares[leaf.index()], &it.cluster.index().demand.partition(&None).queue(leaf).used);
        let least = share.minimum.narrowed(&share.maximum);
        let has_it = used.memory_mb >= least.memory_mb || used.vcores >= least.vcores;
        let is_own_doing = queues.inherited(leaf, |it| it.preempts_within) != Some(false);
        assert!(has_it || is_own_doing, "{} was left with {used}", queues.spec(leaf).path);
    }
}

/// Gives how many containers were preempted.
fn play(seed: u64) -> usize {
    let mut draw = Draw(SeedableRng::seed_from_u64(seed));
    let (text, leaves) = draw.queues();
    // Few enough that applications share them.
    let leaves = [(); 4].map(|()| draw.pick(&leaves));
    assert_eq!(tree(&hawser_config::to_toml(&tree(&text))), tree(&text));
    let (mut it, mut apps, mut preempted) = (Harness::with_queues(&text, 3, 8), Vec::new(), 0);
    for _ in 0..7 {
        let size = Resources::new(draw.pick(&[1024, 1024, 2048, 5120]), draw.pick(&[1, 1, 3]));
        apps.push(it.asker(draw.pick(&["ann", "bob", "cy"]), &draw.pick(&leaves), size, draw.pick(&[1, 2, 6, 30, 30])));
        match (draw.pick(&apps), draw.pick(&[0, 1, 2, 3])) {
            (app, 0) if apps.len() > 1 => apps.extract_if(.., |it| *it == app).for_each(|app| it.end(app)),
            (app, 1) => {
                it.containers(app).into_iter().step_by(2).for_each(|container| it.exit(container, ExitCode::SUCCESS))
            }
            _ => {}
        }
        // Preemption ends, although every victim asks again.
        let mut quiet = 0;
        for round in 0.. {
            let lost = it.tick();
            check_limits(&it);
            check_minimums(&it, &lost);
            (preempted, quiet) = (preempted + lost.len(), if lost.is_empty() { quiet + 1 } else { 0 });
            assert!(round < 20, "preemption goes round in a loop");
            if quiet == 2 {
                break;
            }
        }
        assert_eq!(it.plan().into_commands().count(), 0, "a settled cluster plans nothing");
        for &app in &apps {
            assert_ne!(it.why(app), "its turn in the queue", "{app} is left waiting for room that is free");
        }
    }
    preempted
}

#[test]
fn no_limit_is_passed_nothing_that_fits_is_left_waiting_and_preemption_ends() {
    let seeds = std::env::var("HAWSER_TREE_SEEDS").map_or(100, |it| it.parse().unwrap());
    let preempted: usize =
        (0..seeds).map(|seed| std::panic::catch_unwind(|| play(seed)).unwrap_or_else(|_| panic!("seed {seed}"))).sum();
    assert!(preempted > 30, "only {preempted} containers were preempted");
}

//! The planner alone, on one core: 10,000 nodes, 1,000 queues and 10,000 applications.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hawser_model::{
    Amount, Ask, AskKey, ExitCode, Factor, NodeSpec, Order, Place, QueuePath, QueueSpec, QueueTree, Quota, Resources,
    Scheduling, Submission,
};
use hawser_simulate::{News, Sandbox};

use crate::{Figure, Target};

const NODES: u64 = 10_000;
const RACKS: u64 = 250;
const PARENTS: u64 = 25;
const LEAVES: u64 = 40;
const APPLICATIONS: u64 = 10_000;
const TARGET: f64 = 300_000.0;

/// By name: the order of parents, and of leaves.
const POLICIES: [(&str, Order, Order); 5] = [
    ("capacity", Order::Utilization, Order::Fifo),
    ("priority", Order::Priority, Order::Fair),
    ("fair", Order::Fair, Order::Fair),
    ("drf", Order::Drf, Order::Drf),
    ("fifo", Order::Fair, Order::Fifo),
];

/// What makes a workload harder.
#[derive(Clone, Copy, PartialEq)]
enum Work {
    Plain,
    /// Mixed sizes, asks for nodes and racks, and user limits.
    Mixed,
    /// Each user is stopped by a limit, long before the cluster is full.
    Limited,
}

/// Numbers that look random, and are the same at each run.
fn scatter(number: u64) -> u64 {
    (number + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32
}

fn queues(parents: Order, leaves: Order, work: Work) -> Result<QueueTree> {
    let (user_minimum, user_factor) = match work {
        Work::Plain => (None, None),
        Work::Mixed => (Some(Factor::percent(20)), Some(Factor::percent(300))),
        Work::Limited => (None, Some(Factor::percent(2))),
    };
    let mut all =
        vec![QueueSpec { order: Some(parents), user_minimum, user_factor, ..QueueSpec::parent(QueuePath::root()) }];
    let mut add = |mut spec: QueueSpec, number: u64| {
        let weight = Factor::percent(100 + scatter(number) % 4 * 100);
        match parents.is_by_weight() {
            true => spec.weight = weight,
            false => (spec.guarantee, spec.priority) = (Quota::all(Amount::Weight(weight)), (number % 3) as i32),
        }
        all.push(spec);
    };
    for parent in 0..PARENTS {
        let path = QueuePath::root().child(&format!("p{parent}"))?;
        add(QueueSpec { order: Some(parents), ..QueueSpec::parent(path.clone()) }, parent);
        for leaf in 0..LEAVES {
            add(
                QueueSpec { order: Some(leaves), ..QueueSpec::leaf(path.child(&format!("q{leaf}"))?) },
                parent * LEAVES + leaf,
            );
        }
    }
    Ok(QueueTree::new(Scheduling::default(), all, Vec::new(), Vec::new())?)
}

fn cluster(parents: Order, leaves: Order, work: Work) -> Result<Sandbox> {
    let mut sandbox = Sandbox::new(queues(parents, leaves, work)?);
    for node in 0..NODES {
        let (name, rack) = (format!("n{node}"), format!("/r{}", node % RACKS).parse()?);
        let capacity = Resources::new(if work == Work::Mixed { 64 << 10 } else { 24 << 10 }, 24);
        sandbox.join(NodeSpec { rack, ..NodeSpec::new(name.parse()?, name, capacity) })?;
    }
    for number in 0..APPLICATIONS {
        let leaf = number % (PARENTS * LEAVES);
        let queue = format!("root.p{}.q{}", leaf / LEAVES, leaf % LEAVES).parse()?;
        let id =
            sandbox.submit(format!("u{}", scatter(number) % 5).parse()?, Submission { queue, ..Default::default() })?;
        let size = if work == Work::Mixed {
            Resources::new(1024 << (scatter(number + 1) % 4), 1 + number % 2)
        } else {
            Resources::new(1024, 1)
        };
        let row = |place, count| Ask { key: AskKey::new(0, size.clone()), place, count, relax_locality: true };
        let mut asks = vec![row(Place::Any, 1000)];
        for node in
            (0..10).map(|it| scatter(number * 10 + it) % NODES).filter(|_| work == Work::Mixed && number % 2 == 0)
        {
            asks.extend([
                row(Place::Node(format!("n{node}").parse()?), 3),
                row(Place::Rack(format!("/r{}", node % RACKS).parse()?), 3),
            ]);
        }
        sandbox.ask_rows(id, asks)?;
    }
    Ok(sandbox)
}

/// Plans until nothing more is granted. Gives the grants, and how long the planning of them took.
fn fill(sandbox: &mut Sandbox) -> (News, Duration) {
    let (mut news, mut spent) = (News::default(), Duration::ZERO);
    loop {
        let began = Instant::now();
        let plan = sandbox.plan();
        spent += began.elapsed();
        if plan.into_commands().map(|command| sandbox.apply(command)).count() == 0 {
            return (news, spent);
        }
        sandbox.read(&mut news);
    }
}

fn idle_plan(sandbox: &mut Sandbox) -> f64 {
    const TIMES: u32 = 1000;
    let began = Instant::now();
    (0..TIMES).for_each(|_| drop(std::hint::black_box(sandbox.plan())));
    (began.elapsed() / TIMES).as_secs_f64() * 1e6
}

pub fn planner() -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    let rate = |grants: usize, spent: Duration| grants as f64 / spent.as_secs_f64();
    for (name, parents, leaves) in POLICIES {
        let (news, spent) = fill(&mut cluster(parents, leaves, Work::Plain)?);
        let figure =
            Figure::new(format!("{name}_per_s"), format!("Placements, {name}"), rate(news.granted.len(), spent), "/s");
        figures.push(figure.aiming(Target::AtLeast(TARGET)));

        let mut sandbox = cluster(parents, leaves, Work::Mixed)?;
        let (mut running, mut grants, mut spent) = (fill(&mut sandbox).0.granted, 0, Duration::ZERO);
        for round in 0..20 {
            let ended = (0..running.len() / 100)
                .map(|it| running.swap_remove(scatter(round << 20 | it as u64) as usize % running.len()).id);
            sandbox.end(Vec::from_iter(ended), ExitCode::SUCCESS);
            let (news, took) = fill(&mut sandbox);
            (grants, spent) = (grants + news.granted.len(), spent + took);
            running.extend(news.granted);
        }
        let figure = Figure::new(
            format!("{name}_full_per_s"),
            "  99% full, with mixed sizes, locality and user limits",
            rate(grants, spent),
            "/s",
        );
        figures.push(figure.aiming(Target::AtLeast(TARGET / 3.0)));
        figures.push(Figure::new(
            format!("{name}_full_plan_us"),
            "  a plan when nothing fits",
            idle_plan(&mut sandbox),
            "µs",
        ));
    }
    let mut sandbox = cluster(Order::Utilization, Order::Fifo, Work::Limited)?;
    fill(&mut sandbox);
    let index = sandbox.cluster.index();
    ensure!(
        index.used.memory_mb < index.capacity.memory_mb / 2,
        "the user limits should have left the cluster half empty"
    );
    figures.push(Figure::new(
        "limited_plan_us",
        "A plan when every user is at their limit",
        idle_plan(&mut sandbox),
        "µs",
    ));
    Ok(figures)
}

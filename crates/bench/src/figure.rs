//! What a benchmark found.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

#[derive(Clone, Debug)]
pub struct Figure {
    /// For scripts, with the unit in it.
    pub key: String,
    pub work: String,
    pub value: f64,
    pub unit: &'static str,
    pub target: Option<Target>,
}

impl Figure {
    pub(crate) fn new(key: impl Into<String>, work: impl Into<String>, value: f64, unit: &'static str) -> Self {
        Self { key: key.into(), work: work.into(), value, unit, target: None }
    }

    pub(crate) fn aiming(self, target: Target) -> Self {
        Self { target: Some(target), ..self }
    }

    pub fn meets_target(&self) -> Option<bool> {
        self.target.map(|target| match target {
            Target::AtMost(most) => self.value <= most,
            Target::AtLeast(least) => self.value >= least,
        })
    }
}

/// The median, the 95th percentile and the worst of some times, each with its target in milliseconds if it has one.
pub(crate) fn spread(key: &str, work: &str, mut samples: Vec<Duration>, targets: [Option<f64>; 3]) -> Vec<Figure> {
    samples.sort();
    let ranks = [("median", "median", 50), ("p95", "95th percentile", 95), ("max", "worst", 100)];
    let figures = ranks.into_iter().zip(targets).filter_map(|((suffix, words, percent), target)| {
        let sample = samples.get((samples.len() * percent).div_ceil(100).checked_sub(1)?)?;
        let figure =
            Figure::new(format!("{key}_{suffix}_ms"), format!("{work}, {words}"), sample.as_secs_f64() * 1e3, "ms");
        Some(Figure { target: target.map(Target::AtMost), ..figure })
    });
    figures.collect()
}

//! One page, with nothing outside it, that shows a run: its faults, its leaders, its grants and its pauses.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use crate::{Event, Record, Verdict};

const PIXELS_PER_SECOND: f64 = 24.0;
const LANE: f64 = 22.0;
const CHART: f64 = 90.0;
const LABELS: f64 = 130.0;
/// A pause this long fills its chart.
const LONGEST_PAUSE_MS: f64 = 3000.0;

const STYLE: &str = "
:root { color-scheme: light dark; --ink: light-dark(#1c2330, #dde3ec); --faint: light-dark(#e3e7ee, #2b3340); }
body { font: 14px/1.5 system-ui, sans-serif; margin: 2em; color: var(--ink); background: light-dark(#fff, #14181f); }
.chart { display: flex; border: 1px solid var(--faint); } .chart > svg { flex: none; } .scroll { overflow-x: auto; }
text { font-size: 11px; fill: var(--ink); } line { stroke: var(--faint); }
.fault { fill: #d9822b; opacity: .6; } .leader { fill: #3b82c4; opacity: .45; stroke: light-dark(#fff, #14181f); }
.grants { fill: #3f9b6e; } .pause, .violation { fill: #d0473f; } td { padding-right: 2em; }
";

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn x(at_ms: u64) -> f64 {
    at_ms as f64 / 1000.0 * PIXELS_PER_SECOND
}

/// A box from one time to another, which says more when it is pointed at, and has a label if that fits.
fn span(class: &str, (from_ms, to_ms): (u64, u64), (top, height): (f64, f64), label: &str, tip: &str) -> String {
    let (left, width) = (x(from_ms), (x(to_ms) - x(from_ms)).max(2.0));
    let label = if width > 12.0 { escape(label) } else { String::new() };
    format!(
        "<svg x='{left:.1}' y='{top:.1}' width='{width:.1}' height='{height:.1}'><title>{:.1} s: {}</title>\
         <rect class='{class}' width='100%' height='100%'/><text x='2' y='13'>{label}</text></svg>",
        from_ms as f64 / 1000.0,
        escape(tip)
    )
}

pub(super) fn render(records: &[Record], verdict: &Verdict) -> String {
    let end_ms = records.last().map_or(0, |record| record.at_ms) + 1000;
    let targets = records
        .iter()
        .filter_map(|it| if let Event::Fault { target, .. } = &it.event { Some(target.as_str()) } else { None });
    let lanes = Vec::from_iter(std::iter::once("leader").chain(BTreeSet::from_iter(targets)));
    let lane = |name: &str| (LANE * (1 + lanes.iter().position(|lane| *lane == name).unwrap_or(0)) as f64, LANE - 4.0);
    let grants_base = LANE * (lanes.len() + 1) as f64 + CHART;
    let (pauses_base, mut marks) = (grants_base + CHART + 10.0, String::new());
    let height = pauses_base + 10.0;

    for second in (0..end_ms / 1000).step_by(10) {
        let at = x(second * 1000);
        let _ = write!(
            marks,
            "<line x1='{at}' x2='{at}' y2='{height}'/><text x='{}' y='13'>{}:{:02}</text>",
            at + 3.0,
            second / 60,
            second % 60
        );
    }
    let (mut grants, mut leaders) = (BTreeMap::<u64, u64>::new(), Vec::new());
    for &Record { at_ms, ref event } in records {
        match event {
            Event::Fault { kind, target, for_ms } => {
                marks += &span(
                    "fault",
                    (at_ms, at_ms + for_ms),
                    lane(target),
                    kind,
                    &format!("{kind} {target} for {for_ms} ms"),
                );
            }
            Event::Paused { ms } => {
                let bar = (*ms as f64 / LONGEST_PAUSE_MS).min(1.0).sqrt() * (CHART - 10.0);
                marks += &span(
                    "pause",
                    (at_ms.saturating_sub(*ms), at_ms),
                    (pauses_base - bar, bar),
                    "",
                    &format!("a grant took {ms} ms"),
                );
            }
            Event::Violation { what } => marks += &span("violation", (at_ms, at_ms), (0.0, height), "", what),
            Event::Granted { .. } => *grants.entry(at_ms / 1000).or_default() += 1,
            Event::Leader { term, name } => leaders.push((at_ms, term, name)),
            _ => {}
        }
    }
    for (position, &(from_ms, term, name)) in leaders.iter().enumerate() {
        let to_ms = leaders.get(position + 1).map_or(end_ms, |next| next.0);
        marks += &span("leader", (from_ms, to_ms), lane("leader"), name, &format!("{name} leads in term {term}"));
    }
    let most = grants.values().copied().max().unwrap_or(1);
    for (second, count) in grants {
        let bar = count as f64 / most as f64 * (CHART - 10.0);
        marks += &span(
            "grants",
            (second * 1000, second * 1000 + 900),
            (grants_base - bar, bar),
            "",
            &format!("{count} grants"),
        );
    }

    let charts =
        [(grants_base - 4.0, format!("grants/s, up to {most}")), (pauses_base - 4.0, "pauses in grants".into())];
    let labels = lanes.iter().map(|name| (lane(name).0 + 13.0, escape(name))).chain(charts);
    let labels = String::from_iter(labels.map(|(y, text)| format!("<text x='8' y='{y}'>{text}</text>")));
    let faults =
        String::from_iter(verdict.faults.iter().map(|(kind, count)| format!("<tr><td>{}<td>{count}", escape(kind))));
    let violations = String::from_iter(verdict.violations.iter().map(|violation| format!("<li>{}", escape(violation))));
    let title = if verdict.violations.is_empty() {
        "No violation".into()
    } else {
        format!("Violations: {}", verdict.violations.len())
    };
    format!(
        "<!doctype html><html lang='en'><meta charset='utf-8'><title>Hawser chaos run</title><style>{STYLE}</style>\
         <h1>{title}</h1><ul>{violations}</ul>\
         <p>{} s, {} faults, {} leaders, {} applications, {} grants, {} containers started. Point at a box for its details.</p>\
         <div class='chart'><svg width='{LABELS}' height='{height}'>{labels}</svg>\
         <div class='scroll' tabindex='0'><svg width='{:.0}' height='{height}'>{marks}</svg></div></div>\
         <h2>Faults</h2><table>{faults}</table></html>",
        end_ms / 1000,
        verdict.faults.values().sum::<u64>(),
        verdict.elections,
        verdict.applications,
        verdict.grants,
        verdict.containers_started,
        x(end_ms),
    )
}

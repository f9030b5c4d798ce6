//! Use and waiting over time.

use std::fmt::Write;

use hawser_model::Resources;

use super::Sample;

const COLUMNS: usize = 800;
const HEIGHT: f64 = 100.0;
const PANEL: f64 = 140.0;

/// A panel for each resource, and one for the jobs that wait. Each column shows the most in its span of time.
pub(super) fn svg(samples: &[Sample], total: &Resources) -> String {
    let (first, span) = (samples[0].at, (samples[samples.len() - 1].at - samples[0].at).max(1));
    let column = |sample: &Sample| ((sample.at - first) as f64 / span as f64 * (COLUMNS - 1) as f64) as usize;
    let peaks = |value: &dyn Fn(&Sample) -> f64| {
        let mut peaks = vec![0.0_f64; COLUMNS];
        for pair in samples.windows(2) {
            peaks[column(&pair[0])..=column(&pair[1])].iter_mut().for_each(|peak| *peak = peak.max(value(&pair[0])));
        }
        peaks
    };
    let use_of = |(resource, amount): (&str, u64)| {
        (format!("Use of {resource}, up to 100%"), peaks(&|it| it.used.get(resource) as f64), amount as f64)
    };
    let most_waiting = samples.iter().map(|it| it.waiting).max().unwrap_or(0);
    let waiting =
        (format!("Jobs that wait, up to {most_waiting}"), peaks(&|it| it.waiting as f64), most_waiting as f64);
    let panels = Vec::from_iter(total.amounts().map(use_of).chain([waiting]));

    let (width, height) = (COLUMNS + 40, PANEL * panels.len() as f64 + 30.0);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n"
    );
    for (place, (title, peaks, most)) in panels.iter().enumerate() {
        let point = |(x, peak): (usize, &f64)| format!("{x},{:.1} ", HEIGHT * (1.0 - peak / most.max(1.0)));
        let _ = writeln!(
            svg,
            "<g transform='translate(20 {})'><text y='-8'>{title}</text><rect width='{COLUMNS}' height='{HEIGHT}' fill='#f0f2f5'/>\
             <polygon fill='#3b6ea5' points='0,{HEIGHT} {}{COLUMNS},{HEIGHT}'/></g>",
            30.0 + PANEL * place as f64,
            String::from_iter(peaks.iter().enumerate().map(point))
        );
    }
    let (x, y, hours) = (COLUMNS + 20, height - 20.0, span as f64 / 3600.0);
    svg + &format!(
        "<text x='20' y='{y}'>0</text><text x='{x}' y='{y}' text-anchor='end'>{hours:.1} hours</text>\n</svg>\n"
    )
}

//! Charts of predictive checks and cross-validation (Gabry, Simpson, Vehtari, Betancourt and Gelman 2019).

use super::chart::{Chart, Colour, GREY, Mark, PALETTE, Point};
use crate::answer::replicated_numbers;
use crate::report::axis::Axis;
use crate::report::table::shorten;
use crate::{Checks, LabelCheck, Observation, Statistic};

const OBSERVED: Colour = PALETTE[7];
const REPLICATED: Colour = PALETTE[5];
/// The replicated data sets that are drawn.
const CURVES: usize = 30;
/// Longer data are thinned to this many points.
const MOST_POINTS: usize = 120;

pub(super) fn of_checks(checks: &Checks) -> impl Iterator<Item = Chart> {
    let of_label = |(series, check): (&[Observation], &LabelCheck)| match check.statistics.len() {
        0 => vec![],
        _ if check.intervals.is_empty() => vec![statistics(check)],
        1 => vec![statistics(check), intervals(check)],
        _ => vec![distributions(series, checks.draws), intervals(check)],
    };
    pareto_shapes(checks).into_iter().chain(checks.by_label().zip(&checks.labels).flat_map(of_label))
}

fn key() -> Vec<(String, Colour)> {
    vec![("observed".to_owned(), OBSERVED), ("replicated".to_owned(), REPLICATED)]
}

/// The steps of the distribution function of some `numbers`.
fn steps(numbers: impl Iterator<Item = f64>) -> Vec<Point> {
    let mut sorted: Vec<f64> = numbers.filter(|number| number.is_finite()).collect();
    sorted.sort_unstable_by(f64::total_cmp);
    let count = sorted.len().min(MOST_POINTS);
    let step = |place: usize| {
        let x = sorted[place * (sorted.len() - 1) / (count - 1).max(1)];
        [place, place + 1].map(|passed| (x, passed as f64 / count as f64))
    };
    (0..count).flat_map(step).collect()
}

fn distributions(series: &[Observation], draws: usize) -> Chart {
    let numbers = replicated_numbers(series);
    let replicate = |draw: usize| steps(numbers.iter().map(|number| number.1[draw]));
    let curves: Vec<Vec<Point>> = (0..draws).step_by(draws.div_ceil(CURVES)).map(replicate).collect();
    let observed = steps(numbers.iter().map(|number| number.0));
    let values = Axis::linear("", curves.iter().flatten().chain(&observed).map(|point| point.0));
    let caption = vec![format!("The distribution function of the data, and of {} replicates of it.", curves.len())];
    let marks = curves.into_iter().map(|curve| Mark::Line(curve, REPLICATED)).chain([Mark::Line(observed, OBSERVED)]);
    let chart = Chart::new(series[0].label.to_string(), values, Axis::linear("share at or below", [0.0, 1.0]));
    Chart { marks: marks.collect(), key: key(), caption, ..chart }
}

fn extent(statistic: &Statistic) -> [f64; 3] {
    [statistic.low, statistic.high, statistic.observed]
}

fn intervals(check: &LabelCheck) -> Chart {
    let all = (0..).map(f64::from).zip(&check.intervals).step_by(check.intervals.len().div_ceil(MOST_POINTS));
    let shown: Vec<(f64, &Statistic)> = all.filter(|one| extent(one.1).iter().all(|x| x.is_finite())).collect();
    let lines = shown.iter().map(|&(place, one)| Mark::Line(vec![(place, one.low), (place, one.high)], REPLICATED));
    let marks = lines.chain(shown.iter().map(|&(place, one)| Mark::Dot((place, one.observed), OBSERVED))).collect();
    let places = Axis::whole("observation", shown.iter().flat_map(|one| [one.0 - 0.5, one.0 + 0.5]));
    let values = Axis::linear("", shown.iter().flat_map(|one| extent(one.1)));
    let caption = vec![format!("The central 90% of the replicates of {} observed numbers.", shown.len())];
    Chart { marks, key: key(), caption, ..Chart::new(format!("{}, one by one", check.label), places, values) }
}

fn statistics(check: &LabelCheck) -> Chart {
    let mut marks = Vec::new();
    for (place, (_, one)) in (0..).map(f64::from).zip(&check.statistics) {
        marks.push(Mark::Block([(one.low, place - 0.3), (one.high, place + 0.3)], REPLICATED, 0.7));
        marks.push(Mark::Dot((one.observed, place), OBSERVED));
    }
    let values = Axis::linear("", check.statistics.iter().flat_map(|one| extent(&one.1)));
    let names = Axis::named("", check.statistics.iter().map(|one| shorten(&one.0, 24))).reversed();
    let caption = vec!["The central 90% of the replicates.".to_owned()];
    Chart { marks, key: key(), caption, ..Chart::new(check.label.to_string(), values, names) }
}

/// Of many observations, the worst of each stretch is drawn.
fn pareto_shapes(checks: &Checks) -> Option<Chart> {
    let limit = checks.loo?.greatest_good_k;
    let shapes = checks.observations.iter().filter_map(|observation| Some(observation.loo?.pareto_k));
    let points: Vec<Point> = (0..).map(f64::from).zip(shapes).filter(|point| point.1.is_finite()).collect();
    let stretches = points.chunks(points.len().div_ceil(4 * MOST_POINTS).max(1));
    let worst = stretches.filter_map(|stretch| stretch.iter().copied().max_by(|a, b| a.1.total_cmp(&b.1)));
    let places = Axis::whole("observation", [-0.5, checks.observations.len() as f64 - 0.5]);
    let bar = Mark::Line(vec![(places.low, limit), (places.high, limit)], GREY);
    let marks = worst.map(|point| Mark::Dot(point, PALETTE[usize::from(point.1 > limit)])).chain([bar]).collect();
    let values = Axis::linear("Pareto k", points.iter().map(|point| point.1).chain([0.0, limit + 0.05]));
    let caption = vec!["Cross-validation is unreliable for an observation above the line.".to_owned()];
    Some(Chart { marks, caption, ..Chart::new("Influence of each observation", places, values) })
}

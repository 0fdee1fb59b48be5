//! The scale and the ticks of one axis of a plot.

use super::figures::rounded;

/// On a logarithmic axis, anything less than this is zero but for rounding.
const NEGLIGIBLE: f64 = 1e-12;

#[derive(Clone)]
pub(super) struct Axis {
    pub(super) title: String,
    pub(super) low: f64,
    pub(super) high: f64,
    pub(super) ticks: Vec<(f64, String)>,
    is_logarithmic: bool,
}

impl Axis {
    /// Covers the finite `values`, with round ticks.
    pub(super) fn linear(title: &str, values: impl IntoIterator<Item = f64>) -> Axis {
        let (low, high) = extent(values).unwrap_or((0.0, 1.0));
        let (low, high) = if (high - low).is_normal() { (low, high) } else { (low - 1.0, high + 1.0) };
        let power = 10f64.powf(((high - low) / 6.0).log10().floor());
        let step = [1.0, 2.0, 5.0]
            .map(|round| round * power)
            .into_iter()
            .find(|step| (high - low) / step <= 6.5)
            .unwrap_or(10.0 * power);
        let places = (0..8).map(|tick| ((low / step).ceil() + f64::from(tick)) * step);
        let ticks =
            places.filter(|&place| place <= high + step * 1e-9).map(|place| (place, rounded(place, step * 1.001)));
        Axis { title: title.to_owned(), low, high, ticks: ticks.collect(), is_logarithmic: false }
    }

    /// As [`Axis::linear`], with ticks only at whole numbers.
    pub(super) fn whole(title: &str, values: impl IntoIterator<Item = f64>) -> Axis {
        let mut axis = Axis::linear(title, values);
        axis.ticks.retain(|tick| (tick.0 - tick.0.round()).abs() < 1e-6);
        axis.ticks.iter_mut().for_each(|tick| tick.1 = rounded(tick.0, 1.0));
        axis
    }

    /// Covers `values` with round ticks. If any is zero, the foot of the axis stands for that.
    pub(super) fn logarithmic(title: &str, values: impl Iterator<Item = f64> + Clone, name: fn(f64) -> String) -> Axis {
        let (low, high) = extent(values.clone().filter(|&value| value >= NEGLIGIBLE)).unwrap_or((0.1, 1.0));
        let least = (low.log10() + 1e-9).floor() as i32;
        let greatest = ((high.log10() - 1e-9).ceil() as i32).max(least + 1);
        let multiples: &[f64] = if high <= 50.0 * low { &[1.0, 2.0, 5.0] } else { &[1.0] };
        let stride = (greatest - least) as usize / 8 + 1;
        let powers = (least..greatest + stride as i32).step_by(stride);
        let places: Vec<f64> =
            powers.flat_map(|power| multiples.iter().map(move |each| each * 10f64.powi(power))).collect();
        let first = places.partition_point(|&place| place <= low * (1.0 + 1e-9)).saturating_sub(1);
        let last = places.partition_point(|&place| place < high * (1.0 - 1e-9)).max(first + 1);
        let mut ticks: Vec<_> = places.iter().take(last + 1).skip(first).map(|&place| (place, name(place))).collect();
        if values.into_iter().any(|value| value < NEGLIGIBLE) {
            ticks.insert(0, (ticks[0].0 * ticks[0].0 / ticks[1].0, "0".to_owned()));
        }
        Axis { title: title.to_owned(), low: ticks[0].0, high: ticks[ticks.len() - 1].0, ticks, is_logarithmic: true }
    }

    /// The `names` at 0, 1, 2 and so on.
    pub(super) fn named(title: &str, names: impl IntoIterator<Item = String>) -> Axis {
        let ticks: Vec<_> = names.into_iter().enumerate().map(|(place, name)| (place as f64, name)).collect();
        Axis { title: title.to_owned(), low: -0.5, high: ticks.len() as f64 - 0.5, ticks, is_logarithmic: false }
    }

    /// The same axis, running the other way.
    pub(super) fn reversed(self) -> Axis {
        Axis { low: self.high, high: self.low, ..self }
    }

    /// How far along the axis `value` lies, from 0 to 1.
    pub(super) fn share(&self, value: f64) -> f64 {
        let scale = |value: f64| if self.is_logarithmic { value.max(0.0).ln() } else { value };
        ((scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))).clamp(0.0, 1.0)
    }
}

/// The least and greatest of the finite `values`.
pub(super) fn extent(values: impl IntoIterator<Item = f64>) -> Option<(f64, f64)> {
    let finite = values.into_iter().filter(|value| value.is_finite());
    finite.map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}

//! What a chain notes of its runs beside their predictions, so that it is judged on the model's draws and log density too.

use bincode::{Decode, Encode};

use crate::answer::{ChainFit, Warning};

/// The runs of each chain that are noted.
pub const NOTED_RUNS: usize = 128;
const MOST_FIGURES: usize = 24;
/// So few runs give a noisy R-hat. A chain that is caught in a mode, or still on its way, has a far greater one.
const GREATEST_R_HAT: f64 = 1.1;

/// Each figure's number, with its value in each run that was noted. The log density has none.
#[derive(Default, Encode, Decode)]
pub struct Monitors {
    figures: Vec<(Option<u32>, Vec<f64>)>,
    runs: usize,
}

impl Monitors {
    /// Begins a run.
    pub fn note_log_density(&mut self, log_density: f64) {
        self.runs += 1;
        self.figures.iter_mut().for_each(|figure| figure.1.push(0.0));
        self.add_to(None, log_density);
    }

    /// Adds to a figure of that run.
    pub fn add(&mut self, figure: u32, value: f64) {
        self.add_to(Some(figure), value);
    }

    fn add_to(&mut self, number: Option<u32>, value: f64) {
        let has_room = self.figures.len() < MOST_FIGURES;
        match self.figures.iter_mut().find(|figure| figure.0 == number) {
            Some(figure) => figure.1[self.runs - 1] += value,
            None if has_room => self
                .figures
                .push((number, (1..=self.runs).map(|run| if run == self.runs { value } else { 0.0 }).collect())),
            None => {}
        }
    }

    /// If the `chains` disagree about a figure that they all have.
    pub fn warning(chains: &[&Monitors]) -> Option<Warning> {
        let runs = chains.iter().map(|chain| chain.runs).min().filter(|&runs| 2 * runs >= NOTED_RUNS)?;
        let r_hat_of = |number: Option<u32>| {
            let mut values = Vec::with_capacity(runs * chains.len());
            for chain in chains {
                // Rounding makes a running sum differ from chain to chain, even where it is constant.
                let own = &chain.figures.iter().find(|figure| figure.0 == number)?.1[..runs];
                values.extend(own.iter().map(|&value| if number.is_none() { (value * 1e3).round() } else { value }));
            }
            Some((ChainFit::of(values, runs).r_hat, number.is_none()))
        };
        let failing =
            chains[0].figures.iter().filter_map(|figure| r_hat_of(figure.0)).filter(|fit| fit.0 > GREATEST_R_HAT);
        let (r_hat, is_log_density) = failing.max_by(|one, other| one.0.total_cmp(&other.0))?;
        Some(Warning::RunsUnsettled { r_hat, is_log_density })
    }
}

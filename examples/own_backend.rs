//! A backend written outside the crate: exact inference by trying every outcome of every draw, depth first.

use std::collections::BTreeMap;

use verger::{Advance, Checkpoint, Datum, Driver, Fault, Options, Result, Session, Source};

const SPRINKLER: &str = "
(defquery sprinkler []
  (let [raining (sample (flip 0.2))
        sprinkling (sample (flip 0.4))]
    (observe (flip (if (or raining sprinkling) 0.9 0.0)) true)
    raining))";

/// The weight of each value of the query. Together they sum to the evidence.
fn enumerate(driver: &mut Driver) -> Result<BTreeMap<Datum, f64>> {
    let mut weights = BTreeMap::new();
    let mut pending = vec![(driver.start()?, 0.0)];
    while let Some((Advance { log_weight, checkpoint, .. }, before)) = pending.pop() {
        match checkpoint {
            Checkpoint::Done(value) => *weights.entry(value).or_default() += f64::exp(before + log_weight),
            Checkpoint::Dead => {}
            Checkpoint::Draw(run) => {
                let outcomes = driver.outcomes(&run, 1000)?.ok_or_else(|| Fault::new("a draw is too wide"))?;
                for (value, log_probability) in outcomes {
                    pending.push((driver.resume(&run, &value)?, before + log_weight + log_probability));
                }
            }
        }
    }
    Ok(weights)
}

pub fn main() -> Result<()> {
    let options = Options::default();
    let model = Session::new(options.clone()).compile(&Source::new("sprinkler.ppl", SPRINKLER), None)?;
    let weights = model.drive(&options, enumerate)?;
    let evidence: f64 = weights.values().sum();
    for (value, weight) in weights {
        println!("{value}: {:.4}", weight / evidence);
    }
    Ok(())
}

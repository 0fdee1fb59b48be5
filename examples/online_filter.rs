//! Follows a door from a noisy sensor, a reading at a time, in constant memory.
//!
//! Run it with `cargo run --example online_filter`.

use verger::{Options, Result, Session, Source};

const MODEL: &str = "
(defquery doorway [readings]
  (loop [open false, readings readings]
    (when (seq readings)
      (let [open (if (sample (flip 0.2)) (not open) open)]
        (when-some [seen (first readings)]
          (observe (flip (if open 0.9 0.1)) seen))
        (predict :open open)
        (recur open (rest readings))))))";

pub fn main() -> Result<()> {
    let session = Session::new(Options::default());
    let mut filter = session.filter(&Source::new("doorway.ppl", MODEL), None, "readings")?;
    for reading in [Some(false), Some(true), None, Some(true), Some(false)] {
        for prediction in filter.step(&reading)? {
            println!("{reading:?}: open with probability {:.3}", prediction.probability(&true.into()).unwrap_or(0.0));
        }
    }
    println!("log evidence {:.3}", filter.finish()?.log_evidence.unwrap_or(f64::NAN));
    Ok(())
}

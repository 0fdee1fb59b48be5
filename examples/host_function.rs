//! Finds a transmitter from three signal strengths, with the host's own model of how a signal fades.
//!
//! Run it with `cargo run --example host_function`.

use serde::Serialize;
use verger::{Options, Result, Session, Source};

#[derive(Serialize)]
struct Reading {
    receiver: [f64; 2],
    decibels: f64,
}

const MODEL: &str = "
(defquery locate [readings]
  (let [place [(sample (uniform-discrete 0 10)) (sample (uniform-discrete 0 10))]]
    (doseq [{:keys [receiver decibels]} readings]
      (observe (normal (strength place receiver) 1.5) decibels))
    place))";

fn strength((from, to): ([f64; 2], [f64; 2])) -> Result<f64> {
    let distance = (to[0] - from[0]).hypot(to[1] - from[1]);
    Ok(-40.0 - 20.0 * distance.max(0.5).log10())
}

pub fn main() -> Result<()> {
    let readings = [([0.0, 0.0], -57.6), ([9.0, 0.0], -59.3), ([0.0, 9.0], -51.1)];
    let mut session = Session::new(Options::default());
    session.register("strength", strength);
    session.bind("readings", &readings.map(|(receiver, decibels)| Reading { receiver, decibels }))?;

    let model = session.compile(&Source::new("locate.ppl", MODEL), None)?;
    let answer = model.infer(session.options(), &())?;
    let mut places: Vec<_> = answer.predictions[0].distribution.iter().flatten().collect();
    places.sort_by(|a, b| b.1.total_cmp(&a.1));
    for (place, probability) in places.into_iter().take(3) {
        let [x, y]: [u8; 2] = place.to_serde()?;
        println!("({x}, {y}) has probability {probability:.3}");
    }
    Ok(())
}

//! The wide benchmark's host: `wide_host filter ROWS` feeds an online filter, and `wide_host infer TIMES` infers one
//! small model that calls a host function, again and again.

use serde::Serialize;
use verger::{Fault, Options, Result, Session, Source};

#[derive(Serialize)]
struct Row {
    y: f64,
}

const DICE: &str = "
(defquery dice []
  (let [red (sample (uniform-discrete 1 7)), blue (sample (uniform-discrete 1 7))]
    (observe (normal (score red blue) 1) 5)
    red))";

fn filter(session: Session, rows: u32) -> Result<Option<f64>> {
    let mut filter = session.filter(&Source::new("regimes.ppl", include_str!("regimes.ppl")), None, "rows")?;
    for row in 0..rows {
        filter.step(&Row { y: (f64::from(row) / 10.0).sin() })?;
    }
    Ok(filter.finish()?.log_evidence)
}

fn infer(mut session: Session, times: u32) -> Result<Option<f64>> {
    session.register("score", |(red, blue): (f64, f64)| Ok(red.hypot(blue)));
    let model = session.compile(&Source::new("dice.ppl", DICE), None)?;
    (0..times).try_fold(None, |_, _| Ok(model.infer(session.options(), &())?.log_evidence))
}

fn main() -> Result<()> {
    let session = Session::new(Options { threads: Some(1), ..Options::default() });
    let mut words = std::env::args().skip(1);
    let log_evidence = match (words.next().as_deref(), words.next().map(|size| size.parse())) {
        (Some("filter"), Some(Ok(rows))) => filter(session, rows)?,
        (Some("infer"), Some(Ok(times))) => infer(session, times)?,
        _ => return Err(Fault::new("usage: wide_host filter ROWS, or wide_host infer TIMES")),
    };
    println!("log evidence {log_evidence:?}");
    Ok(())
}

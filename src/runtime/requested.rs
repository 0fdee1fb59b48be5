//! The options of `infer`, `conditional` and `doquery`, which programs write as maps.

use crate::datum::Datum;
use crate::fault::{Fault, Result, nearest};
use crate::options::{Backend, Options};

/// The keys that mean something here. Anglican's forms may carry others, for algorithms that Verger lacks.
const KEYS: [&str; 11] = [
    "backend",
    "samples",
    "chains",
    "warmup",
    "particles",
    "number-of-particles",
    "seed",
    "threads",
    "filtering",
    "best",
    "only",
];

/// What a program has asked for.
pub struct Requested {
    pub options: Options,
    pub seed: Option<u64>,
    /// Says which backend stands in for an algorithm of Anglican's that is not the same.
    pub substitution: Option<String>,
}

impl Requested {
    /// Reads `map` over `options`. With `lenient`, a key that means nothing here is passed over.
    pub fn read(map: &Datum, options: Options, lenient: bool) -> Result<Requested> {
        let mut requested = Requested { options, seed: None, substitution: None };
        let entries = match map {
            Datum::Map(entries) => &entries[..],
            Datum::Nil => &[],
            _ => return Err(Fault::needs(format!("its options as a map, but got {map}"))),
        };
        for (key, value) in entries {
            match key {
                Datum::Keyword(name) if KEYS.contains(&name.name()) => requested.set(name.name(), value, lenient)?,
                _ if lenient => {}
                _ => {
                    let fault = Fault::needs(format!("options that it knows, but got {key}"));
                    return Err(fault.help(match nearest(key.to_string().trim_start_matches(':'), KEYS) {
                        Some(near) => format!("did you mean :{near}?"),
                        None => format!("the options are :{}", KEYS.join(", :")),
                    }));
                }
            }
        }
        Ok(requested)
    }

    fn set(&mut self, key: &str, value: &Datum, lenient: bool) -> Result<()> {
        let count = |least: f64| {
            let count = value.as_f64().filter(|&count| count >= least && count.fract() == 0.0);
            count
                .map(|count| count as usize)
                .ok_or_else(|| Fault::needs(format!("a whole number from {least} for :{key}, but got {value}")))
        };
        let (options, is_true) = (&mut self.options, !matches!(value, Datum::Nil | Datum::Bool(false)));
        match (key, value) {
            ("backend", Datum::Keyword(name)) => {
                let stand_in = Backend::for_anglican(name.name());
                options.backend = stand_in.map_or_else(|| name.name().parse(), Ok)?;
                let differs = stand_in.is_some() && !matches!(name.name(), "lmh" | "rmh");
                self.substitution = differs
                    .then(|| format!("note: Verger has no {value}, and uses {} in its place\n", options.backend));
            }
            ("backend", _) => {
                return Err(Fault::needs(format!("a keyword such as :smc for the backend, but got {value}")));
            }
            // Anglican's :warmup is a switch, about something else.
            ("warmup", Datum::Bool(_)) if lenient => {}
            ("warmup", _) => options.warmup = Some(count(0.0)?),
            ("samples", _) => options.samples = Some(count(1.0)?),
            ("chains", _) => options.chains = Some(count(1.0)?),
            ("particles" | "number-of-particles", _) => options.particles = Some(count(1.0)?),
            ("seed", _) => self.seed = Some(count(0.0)? as u64),
            ("filtering", _) => options.filtering = is_true,
            ("best", _) => options.best = is_true,
            ("only", _) => options.only = value.as_slice().map_or_else(|| vec![value.clone()], <[Datum]>::to_vec),
            _ => {}
        }
        Ok(())
    }
}

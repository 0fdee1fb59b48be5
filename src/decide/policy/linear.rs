//! The policies of linear agents, in terms of values. A cursor holds the last state, with its action after it.

use std::sync::Arc;

use nalgebra::{DMatrix, DVector};

use super::{Cursor, Plan, PolicyState, Rule, Step, World, past_horizon};
use crate::datum::{Datum, symbol};
use crate::decide::digest::Digest;
use crate::decide::episodes::Demonstrations;
use crate::decide::learn::{Capacity, Loss};
use crate::decide::linear::{LinearLoss, Moments, Noise, Regulator, System, horizon_of, stacked, unbounded};
use crate::decide::settings::{Learning, Planning};
use crate::decide::solve::Dynamics;
use crate::dist::arrays::{read_vector, vector_value};
use crate::dist::{categorical, mvn};
use crate::fault::{Fault, Result};
use crate::math::ln;
use crate::value::{Heap, Value};

/// A linear system up to a horizon.
#[derive(Clone)]
pub struct Linear {
    system: Arc<System>,
    horizon: usize,
}

impl Linear {
    /// `parts` is the map that `linear-agent` was given.
    pub fn new(parts: &Datum, planning: Planning, has_goals: bool, max_memory: usize) -> Result<Linear> {
        if has_goals {
            return Err(no_goals());
        }
        let system = System::read(parts)?;
        Ok(Linear { horizon: horizon_of(&system, planning, max_memory)?, system: Arc::new(system) })
    }

    /// `seen` as the state at the decision that follows `taken` others.
    fn state(&self, heap: &mut Heap, taken: usize, seen: Value) -> Result<DVector<f64>> {
        if taken == self.horizon {
            return Err(past_horizon(heap, seen, self.horizon).argument(1));
        }
        vector_of(heap, seen, "a state", self.system.states()).map_err(|fault| fault.argument(1))
    }

    fn step(&self, heap: &mut Heap, taken: usize, seen: Value, action: Value) -> Result<DVector<f64>> {
        let state = self.state(heap, taken, seen)?;
        let action = vector_of(heap, action, "an action", self.system.controls()).map_err(|fault| fault.argument(2))?;
        Ok(stacked(&state, &action))
    }
}

fn no_goals() -> Fault {
    Fault::new("a linear agent cannot have a goal").help("measure its state from the goal, so that :Q draws it there")
}

fn vector_of(heap: &mut Heap, value: Value, what: &str, size: usize) -> Result<DVector<f64>> {
    let vector = read_vector(heap, value)?;
    if vector.len() == size && vector.iter().all(|number| number.is_finite()) {
        return Ok(vector);
    }
    Err(heap.wrong(&format!("{what} that is a vector of {size} finite numbers"), value))
}

impl World for Linear {
    fn digest(&self) -> Digest {
        let System { dynamics, noise, mean, start } = &*self.system;
        let numbers = dynamics.iter().chain(&noise.covariance).chain(mean).chain(&start.covariance);
        Digest::of((self.horizon, dynamics.shape(), numbers.map(|number| number.to_bits()).collect::<Vec<_>>()))
    }

    fn bytes(&self) -> usize {
        Regulator::stage_bytes(&self.system)
    }

    fn beliefs(&self) -> Option<usize> {
        None
    }

    fn features(&self) -> Vec<Datum> {
        self.system.blocks().map(|block| Datum::keyword(block.0)).into()
    }

    fn solve(&self, weights: &Datum, planning: Planning, _: Option<&Datum>) -> Result<Arc<dyn Plan>> {
        let regulator = Regulator::solve(&self.system, &self.system.utility(weights)?, self.horizon, planning);
        Ok(Arc::new(Controller { world: self.clone(), regulator: regulator.map_err(unbounded)? }))
    }

    fn loss(
        &self,
        heap: &mut Heap,
        episodes: &Demonstrations,
        learning: &Learning,
        _: Capacity,
    ) -> Result<Box<dyn Loss + '_>> {
        let mut read = Vec::new();
        for episode in episodes.iter() {
            let steps = episode.follow(Vec::new(), |mut steps, seen, action| {
                steps.push(self.step(heap, steps.len(), seen, action)?);
                Ok(steps)
            })?;
            episode.check_whole(steps.len() == self.horizon, learning)?;
            read.push(steps);
        }
        Ok(Box::new(LinearLoss::new(&self.system, read, self.horizon, learning)?))
    }
}

struct Controller {
    world: Linear,
    regulator: Regulator,
}

impl Controller {
    /// The mean of the next state, and the noise around it.
    fn next_state(&self, heap: &mut Heap, cursor: Cursor) -> Result<(DVector<f64>, &Noise)> {
        let system = &self.world.system;
        match cursor.taken {
            0 => Ok((system.mean.clone(), &system.start)),
            _ => Ok((&system.dynamics * read_vector(heap, cursor.last)?, &system.noise)),
        }
    }

    fn first_state(&self) -> Moments {
        let mut moments = Moments { mass: 0.0, second: self.world.system.start.covariance.clone() };
        moments.add_point(&self.world.system.mean, 1.0);
        moments
    }
}

fn surely(heap: &mut Heap, vector: &DVector<f64>) -> Result<Value> {
    let value = vector_value(heap, vector);
    categorical(heap, &[(value, 1.0)])
}

impl Plan for Controller {
    fn bytes(&self) -> usize {
        self.world.horizon * self.world.bytes()
    }

    fn value(&self, heap: &mut Heap, cursor: Cursor) -> Result<f64> {
        let stages = &self.regulator.stages;
        match cursor.taken.checked_sub(1) {
            Some(last) => Ok(stages[last].action_value.at(&read_vector(heap, cursor.last)?)),
            None => Ok(stages.first().map_or(0.0, |stage| stage.value.over(&self.first_state()))),
        }
    }

    fn expected(&self, heap: &mut Heap, cursor: Cursor) -> Result<(Datum, f64)> {
        let (system, first) = (&self.world.system, cursor.taken.saturating_sub(1));
        let last = (cursor.taken > 0).then(|| read_vector(heap, cursor.last)).transpose()?;
        let enter = |decision, visits: &mut Moments| {
            if decision == 0 && last.is_none() {
                *visits = self.first_state();
            }
        };
        let leave = |decision, steps: &mut Moments| {
            last.iter().filter(|_| decision == first).for_each(|last| steps.add_point(last, 1.0));
        };
        let (second, entropy) = self.regulator.flow(system, first, Dynamics::True, enter, leave);
        Ok((system.map(|row, column| Datum::Float(second[(row, column)])), entropy))
    }

    fn seen_dist(&self, heap: &mut Heap, cursor: Cursor) -> Result<Value> {
        if cursor.taken == self.world.horizon {
            return categorical(heap, &[(Value::keyword(symbol!("end")), 1.0)]);
        }
        let (mean, noise) = self.next_state(heap, cursor)?;
        if noise.axes.is_empty() { surely(heap, &mean) } else { mvn(heap, &mean, &noise.covariance) }
    }

    fn log_seen(&self, heap: &mut Heap, cursor: Cursor, seen: Option<Value>) -> Result<f64> {
        let Some(seen) = seen else { return Ok(ln(f64::from(cursor.taken == self.world.horizon))) };
        let state = self.world.state(heap, cursor.taken, seen)?;
        let (mean, noise) = self.next_state(heap, cursor)?;
        Ok(noise.log_density(&mean, &state))
    }

    fn action_dist(&self, heap: &mut Heap, cursor: Cursor, seen: Value) -> Result<Value> {
        let state = self.world.state(heap, cursor.taken, seen)?;
        let stage = &self.regulator.stages[cursor.taken];
        let mean = &stage.gain * state;
        match &stage.softness {
            Some(softness) => mvn(heap, &mean, &softness.covariance.symmetric_part()),
            None => surely(heap, &mean),
        }
    }

    fn advance(&self, heap: &mut Heap, cursor: Cursor, seen: Value, action: Value) -> Result<Cursor> {
        Ok(self.step(heap, cursor, seen, action)?.after)
    }

    fn step(&self, heap: &mut Heap, cursor: Cursor, seen: Value, action: Value) -> Result<Step> {
        let step = self.world.step(heap, cursor.taken, seen, action)?;
        let after = Cursor { taken: cursor.taken + 1, last: vector_value(heap, &step) };
        Ok(Step { after, log_probability: self.regulator.stages[cursor.taken].log_probability(&step), error: None })
    }

    fn rule(&self, _: &mut Heap, cursor: Cursor) -> Result<Rule> {
        let Some(stage) = self.regulator.stages.get(cursor.taken) else { return Ok(Rule::Decisions(Vec::new())) };
        let rows = |matrix: &DMatrix<f64>| matrix.row_iter().map(|row| row.iter().copied().collect()).collect();
        let none = DMatrix::zeros(stage.gain.nrows(), stage.gain.nrows());
        let covariance = rows(stage.softness.as_ref().map_or(&none, |softness| &softness.covariance));
        Ok(Rule::Linear { gain: rows(&stage.gain), covariance })
    }

    fn states(&self, _: Cursor) -> Result<Box<dyn Iterator<Item = PolicyState> + '_>> {
        Err(Fault::new("a linear agent's states cannot be listed").help("its policy is a gain and a covariance"))
    }

    fn toward(&self, _: Option<&Datum>) -> Result<Arc<dyn Plan>> {
        Err(no_goals())
    }

    fn can_end(&self) -> bool {
        true
    }
}

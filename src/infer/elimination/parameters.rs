//! The draws that are not summed out, where a gradient is wanted. They are nodes of the graph, as in any traced run.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::recording::Recording;
use crate::compile::{Instruction, Kind};
use crate::dist::{self, Likelihood, Support};
use crate::fault::Result;
use crate::graph::Type;
use crate::infer::forward::{self, unrepeatable};
use crate::infer::job::Job;
use crate::infer::start::{RADIUS, tame_draw};
use crate::library::{Operator, SUBTRACT};
use crate::random::{self, Rng};
use crate::tracer::finite::{Attempt, Obstacle, is_finite};
use crate::value::{PackedValue, Tag, Value};
use crate::vm::{Machine, Pause};

pub struct Parameters {
    /// The values that one run has drawn at each instruction.
    values: FxHashMap<usize, VecDeque<Value>>,
    /// Whether each must be a draw of every run, with a prior that no finite draw bears on, as those of a fit must.
    are_fixed_in_number: bool,
    /// Whether a finite draw bears on the prior of any.
    pub(super) has_mixed_prior: bool,
    drawn: u32,
    rng: Rng,
}

impl Parameters {
    /// Those of no run so far.
    pub fn new(job: &Job) -> Parameters {
        let rng = random::stream(job.options.seed, &[random::PILOT]);
        Parameters { values: FxHashMap::default(), are_fixed_in_number: false, has_mixed_prior: false, drawn: 0, rng }
    }

    /// Those of the run that makes `draws`, unless it has nothing to sum out. The machine keeps their values.
    pub fn of(
        job: &Job,
        machine: &mut Machine,
        draws: &PackedValue,
        are_fixed_in_number: bool,
    ) -> Result<Option<Parameters>> {
        let draws = machine.cx.heap.unpack(draws);
        let draws: Vec<Value> = machine.cx.heap.walk(draws).collect();
        machine.pin();
        let (mut values, mut has_finite) = (FxHashMap::<usize, VecDeque<Value>>::default(), false);
        job.start(machine)?;
        for value in draws {
            let Pause::Draw(dist) = forward::advance(machine)? else { return Err(unrepeatable()) };
            match dist::family_of(dist).support(&machine.cx.heap, dist) {
                Support::Finite(_) => has_finite = true,
                _ => values.entry(machine.pc()).or_default().push_back(value),
            }
            machine.give(value);
        }
        let inner = [Operator::Infer, Operator::Evidence].map(Operator::number);
        let is_inner = |one: &Instruction| matches!(one.kind, Kind::Builtin(number) if inner.contains(&number));
        has_finite |= job.code.program.instructions.iter().any(is_inner);
        // Each run starts the draws that it has not made somewhere else, so that climbs from many runs can find their modes.
        let doubles = values.values().flatten().filter_map(|value| value.as_float());
        let mark = doubles.fold(0, |mark, double| mark ^ double.to_bits());
        let rng = random::stream(job.options.seed, &[random::PILOT, mark]);
        Ok(has_finite.then(|| Parameters { values, are_fixed_in_number, rng, ..Parameters::new(job) }))
    }
}

impl Recording<'_> {
    /// The distribution that a case of one is at present, if it is any.
    pub(super) fn present(&mut self, case: Value) -> Option<Value> {
        let (tracer, cx) = (&mut self.finite.tracer, &mut self.machine.cx);
        let present = match self.parameters.is_some() && cx.heap.holds_symbolic(case) {
            true => tracer.operand(cx, case).map(|node| tracer.graph.value(node))?,
            false => case,
        };
        Some(present).filter(|present| present.is(Tag::Dist))
    }

    /// Makes a draw from `dist` a node, and gives whether it has. It does not if the draw is finite.
    ///
    /// A run that does not make the draw has it all the same, from its prior.
    pub(super) fn draw_parameter(&mut self, dist: Value) -> Attempt<bool> {
        let cases = self.finite.tables().rows(&dist).0.to_vec();
        let mut supports = Vec::with_capacity(cases.len());
        for &case in &cases {
            let present = self.present(case);
            supports.extend(
                present.map(|present| (present, dist::family_of(present).support(&self.machine.cx.heap, present))),
            );
        }
        if supports.iter().all(|(_, support)| matches!(support, Support::Finite(_))) {
            return Ok(false);
        }
        let (present, support) = supports[0];
        // Those of an inner query will have to be summed out.
        let is_gaussian = matches!(dist::family_of(present).likelihood(), Some(Likelihood::Gaussian(_)));
        let is_inner = self.is_inner;
        let is_plain = self.finite.is_alone() && !is_finite(dist);
        let Recording { parameters: Some(parameters), machine, finite, .. } = self else {
            return Err(Obstacle::Unsupported);
        };
        let has_one_support = supports.len() == cases.len() && supports.iter().all(|other| other.1 == support);
        let is_fixed = machine.would_fix(present) && machine.cx.heap.holds_symbolic(dist);
        if !has_one_support
            || is_fixed
            || is_inner && !is_gaussian
            || (is_inner || parameters.are_fixed_in_number) && !is_plain
        {
            return Err(Obstacle::Unsupported);
        }
        let (pc, cx) = (machine.pc(), &mut machine.cx);
        let given = parameters.values.get_mut(&pc).and_then(VecDeque::pop_front);
        let fits = |&value: &Value| {
            dist::family_of(present).log_chance(&mut cx.heap, present, value).is_ok_and(f64::is_finite)
        };
        let value = given.filter(fits).unwrap_or_else(|| tame_draw(&mut cx.heap, present, RADIUS, &mut parameters.rng));
        let drawn = finite.tracer.draw(cx, parameters.drawn, cases[0], value, true).ok_or(Obstacle::Unsupported)?;
        parameters.drawn += 1;
        parameters.has_mixed_prior |= is_finite(dist);
        if is_finite(dist) {
            // The node has the prior of the first case, so a factor makes up for that in each of the others.
            let ratio = finite.map_cases(cx, dist, drawn, |tracer, cx, case| {
                let densities = [tracer.log_density(cx, case, drawn)?, tracer.log_density(cx, cases[0], drawn)?];
                match case.same(cases[0]) {
                    true => Some(Value::float(0.0)),
                    false => tracer.primitive(cx, &SUBTRACT, Type::Real, &densities.map(|node| tracer.value_of(node))),
                }
            })?;
            self.weigh_every_run(ratio, None)?;
        }
        self.machine.pin();
        self.machine.give(drawn);
        Ok(true)
    }

    /// The values that a case of a distribution can give as its parameters change, if those are not among the values.
    pub(super) fn outcomes_for_any_parameters(&mut self, case: Value, present: Value) -> Attempt<Vec<Value>> {
        let (heap, family) = (&mut self.machine.cx.heap, dist::family_of(present));
        let Support::Finite(count) = family.support(heap, present) else { return Err(Obstacle::Unsupported) };
        self.finite.tabulator.spend_in_bulk(50 * count.min(u32::MAX.into()) as usize)?;
        if let Some(scalar) = family.scalar() {
            let parameters: Vec<f64> = heap.cells(present)[1..].iter().filter_map(|cell| cell.as_float()).collect();
            let (least, greatest) = scalar.bounds(&parameters);
            for index in
                (0..parameters.len()).filter(|index| !case.is(Tag::Dist) || heap.cells(case)[1 + index].is_symbolic())
            {
                let mut moved = parameters.clone();
                moved[index] += 1.0;
                if scalar.bounds(&moved) != (least, greatest) {
                    return Err(Obstacle::Unsupported);
                }
            }
            return Ok((0..count).map(|step| scalar.decode(least + step as f64)).collect());
        }
        if family.weighs_indices() || family.composite().is_some_and(|composite| composite != dist::Composite::Mixture)
        {
            return Ok((0..count as i64).map(Value::int).collect());
        }
        let outcomes = forward::outcomes_of(heap, present, false);
        let is_settled = outcomes.len() as u64 == count
            && outcomes.iter().all(|outcome| outcome.value.is_atom() || outcome.value.is(Tag::Str));
        if is_settled {
            Ok(outcomes.into_iter().map(|outcome| outcome.value).collect())
        } else {
            Err(Obstacle::Unsupported)
        }
    }
}

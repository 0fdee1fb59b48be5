//! Applies a built-in to each case of its arguments. The built-in itself does the work, so it needs to know nothing of
//! unions. It is given only what some live run would give it, so a fault here is a real one.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::nodes::{Kind, Part, Parts};
use super::{Attempt, Bits, Decoder, GiveUp, Mask, Packer, Unions, deeper};
use crate::library::{self, Builtin, Operator, Strictness};
use crate::value::{Items, Value};

/// A value with more bits than this may have so many cases that a pass over the states is the quicker way to find them.
const MOST_BITS_BY_PART: usize = 8;

/// Some runs, and the cells that have been chosen for them so far.
type Choices<T> = Vec<(Mask, Vec<T>)>;

impl Unions<'_, '_> {
    pub(super) fn operate(&mut self, operator: Operator, arguments: &[Value]) -> Attempt<Value> {
        self.call(operator.builtin(), arguments)
    }

    /// The caller has checked the number of arguments.
    pub(super) fn call(&mut self, builtin: &'static Builtin, arguments: &[Value]) -> Attempt<Value> {
        let strictness = |index| (builtin.inspects)(arguments, index);
        let is_hidden = |&index: &usize| self.heap().hides(arguments[index], strictness(index));
        // A collection is taken apart last, since its rule may need only that the other arguments be known.
        let urgency = |&index: &usize| match self.nodes.kind(arguments[index]) {
            Some(Kind::Union) => 0,
            None => 1,
            Some(_) => 2,
        };
        let Some(index) = (0..arguments.len()).filter(is_hidden).min_by_key(urgency) else {
            return self.run(builtin, arguments);
        };
        if let Some(value) = self.by_rule(builtin, arguments)? {
            return Ok(value);
        }
        let cases = match strictness(index) {
            _ if self.nodes.is_union(arguments[index]) => self.nodes.cases(arguments[index]),
            Strictness::Deep => self.concrete_cases(arguments[index])?,
            _ => self.surfaces(arguments[index])?,
        };
        let mut arguments = Items::from_slice(arguments);
        self.by_case(&cases, |unions, case| {
            arguments[index] = case;
            unions.call(builtin, &arguments)
        })
    }

    /// Calls `builtin` on arguments that hide nothing from it.
    fn run(&mut self, builtin: &Builtin, arguments: &[Value]) -> Attempt<Value> {
        let (before, steps) = (self.machine.cx.state, self.machine.cx.steps);
        let value = (builtin.run)(&mut self.machine.cx, arguments)?;
        let after = self.machine.cx.state;
        let steps = std::mem::replace(&mut self.machine.cx.steps, steps) - steps;
        self.spend(40 + steps as usize)?;
        if before.store.same(after.store) && before.cells.same(after.cells) { Ok(value) } else { Err(GiveUp) }
    }

    /// The union of what `apply` gives for each of the `cases` that some run takes.
    pub(super) fn by_case(
        &mut self,
        cases: &[Part],
        mut apply: impl FnMut(&mut Self, Value) -> Attempt<Value>,
    ) -> Attempt<Value> {
        let mut results = Parts::with_capacity(cases.len());
        for case in cases {
            let result = self.within(case.guard, |unions| apply(unions, case.value))?;
            if let Some(result) = result {
                results.push(Part::new(case.guard, result));
            }
        }
        self.select(&results)
    }

    /// The cases of `value` that some run takes.
    pub(super) fn live_cases(&mut self, value: Value) -> Parts {
        let mut cases = self.nodes.cases(value);
        if cases.len() > 1 {
            cases.retain(|case| self.takes(case.guard));
        }
        cases
    }

    /// The runs in which `test` is true.
    pub(super) fn truth(&mut self, test: Value) -> Attempt<Mask> {
        let (mut truthy, mut falsy) = (Parts::new(), Parts::new());
        for case in self.nodes.cases(test) {
            // Only the machine knows whether a file's cell may be tested here.
            if case.value.is_suspect() && self.takes(case.guard) {
                return Err(GiveUp);
            }
            if case.value.is_truthy() { &mut truthy } else { &mut falsy }.push(case);
        }
        Ok(if falsy.len() < truthy.len() { !self.any_guard(&falsy) } else { self.any_guard(&truthy) })
    }

    /// The cases that `split` finds in each of `cases`.
    fn refine(&mut self, cases: &[Part], split: fn(&mut Self, Value) -> Attempt<Parts>) -> Attempt<Parts> {
        let mut refined = Parts::new();
        for case in cases {
            for inner in self.within(case.guard, |unions| split(unions, case.value))?.unwrap_or_default() {
                refined.push(Part::new(self.masks.and(case.guard, inner.guard), inner.value));
            }
        }
        Ok(refined)
    }

    /// The cases of `value` that some run takes, such that none is symbolic. Their parts may be.
    pub(super) fn surfaces(&mut self, value: Value) -> Attempt<Parts> {
        match self.nodes.kind(value) {
            None => Ok(self.nodes.cases(value)),
            Some(Kind::Union) => self.refine(&self.nodes.cases(value), Self::surfaces),
            Some(Kind::Choice(constructor)) => {
                let mut cases = self.concrete_cases(self.nodes.parts(value)[0].value)?;
                for case in &mut cases {
                    case.value = self.run(library::registry()[constructor], &[case.value])?;
                }
                Ok(cases)
            }
            Some(kind) => {
                let mut parts = self.nodes.copy_of_parts(value);
                if kind.is_sequence() {
                    parts = self.compact(&parts)?;
                } else {
                    self.sort_by_key(&mut parts);
                }
                let mut choices: Choices<Part> = vec![(self.path, Vec::new())];
                for part in parts {
                    self.extend_choices(&mut choices, &[(part.guard, Some(part)), (!part.guard, None)])?;
                }
                Ok(choices.iter().map(|(guard, parts)| Part::new(*guard, self.ordinary(kind, parts))).collect())
            }
        }
    }

    /// The values that runs have for `value`, with nothing symbolic in them.
    pub(super) fn concrete_cases(&mut self, value: Value) -> Attempt<Parts> {
        let is_flat = self.nodes.cases(value).iter().all(|case| !self.heap().holds_symbolic(case.value));
        if is_flat {
            return Ok(self.live_cases(value));
        }
        self.cases_by_key(value)?.map_or_else(|| self.cases_by_part(value), Ok)
    }

    /// The same, by the distinct keys of the states, if `value` has many unions and none depends on a draw.
    fn cases_by_key(&mut self, value: Value) -> Attempt<Option<Parts>> {
        let (path, states, mut packer) = (self.path, self.masks.states_of(self.path), Packer::default());
        let packed = packer.pack(self, value, Mask::of(states))?;
        self.path = path;
        let planes: Option<Vec<Bits>> = packer.planes.iter().map(|plane| plane.plain()).collect();
        let Some(planes) = planes.filter(|planes| planes.len() > MOST_BITS_BY_PART) else { return Ok(None) };
        let (words, width) = (planes.len().div_ceil(64), self.masks.bitsets.width());
        self.spend(64 * width * (10 + 3 * words))?;
        let mut keys = vec![0; 64 * width * words];
        self.masks.bitsets.for_each_key_word(&planes, 0..width, |state, word, bits| keys[state * words + word] = bits);
        let mut alike = IndexMap::<&[u64], SmallVec<[Mask; 4]>, FxBuildHasher>::default();
        self.masks.bitsets.for_each(states, states, |state| {
            alike.entry(&keys[state * words..][..words]).or_default().push(Mask::single(state));
        });
        self.spend(alike.len() * (width / 2 + 5 * planes.len()))?;
        let (mut cases, mut decoder) = (Parts::with_capacity(alike.len()), Decoder::new(&packer.layout));
        for (key, states) in alike {
            cases.push(Part::new(self.masks.any(&states), decoder.decode(self.machine, packed, key)?));
            self.spend(0)?;
        }
        Ok(Some(cases))
    }

    /// The same, by parting the runs among the cases of each union in turn.
    fn cases_by_part(&mut self, value: Value) -> Attempt<Parts> {
        if !self.heap().holds_symbolic(value) {
            return Ok(self.nodes.cases(value));
        }
        deeper(|| {
            if value.is_symbolic() {
                let surfaces = self.surfaces(value)?;
                let is_concrete = surfaces.iter().all(|case| !self.heap().holds_symbolic(case.value));
                return if is_concrete { Ok(surfaces) } else { self.refine(&surfaces, Self::cases_by_part) };
            }
            let mut choices: Choices<Value> = vec![(self.path, Vec::new())];
            for cell in self.heap().live_cells(value) {
                let options: Vec<_> =
                    self.cases_by_part(cell)?.iter().map(|case| (case.guard, Some(case.value))).collect();
                self.extend_choices(&mut choices, &options)?;
            }
            Ok(choices.iter().map(|(guard, cells)| Part::new(*guard, self.heap_mut().rebuilt(value, cells))).collect())
        })
    }

    /// Parts each of `choices` among the `options` that its runs take, and adds the option's cell if it has one.
    fn extend_choices<T: Copy>(&mut self, choices: &mut Choices<T>, options: &[(Mask, Option<T>)]) -> Attempt<()> {
        for number in 0..choices.len() {
            let (whole, known) = (choices[number].0, choices[number].1.len());
            let mut is_first = true;
            for &(guard, cell) in options {
                self.spend(10)?;
                let runs = self.masks.and(whole, guard);
                if runs != whole && !self.masks.is_live(runs) {
                    continue;
                }
                if std::mem::take(&mut is_first) {
                    choices[number].0 = runs;
                    choices[number].1.extend(cell);
                } else {
                    self.spend(40 + known)?;
                    choices.push((runs, choices[number].1[..known].iter().copied().chain(cell).collect()));
                }
                if runs == whole {
                    break;
                }
            }
        }
        Ok(())
    }
}

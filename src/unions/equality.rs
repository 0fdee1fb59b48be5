//! The runs in which two values are equal, found part by part, with no need to list the values that runs have.

use smallvec::SmallVec;

use super::nodes::{Kind, Part};
use super::{Attempt, GiveUp, Mask, Unions, deeper};
use crate::value::Value;

impl Unions<'_, '_> {
    /// Whether `=` on `value` is [`Unions::equal`] and no more. NaN is unequal to itself, and a file's cell is checked.
    pub(super) fn is_plainly_comparable(&self, value: Value) -> bool {
        let is_plain = |value: Value| !value.is_marked() && !value.as_float().is_some_and(f64::is_nan);
        if self.nodes.is_union(value) {
            self.nodes.parts(value).iter().all(|case| is_plain(case.value))
        } else {
            is_plain(value)
        }
    }

    /// The runs in which `a` and `b` are [`crate::value::Heap::equal`].
    pub(super) fn equal(&mut self, a: Value, b: Value) -> Attempt<Mask> {
        if a.same(b) {
            return Ok(Mask::ALL);
        }
        self.spend(10)?;
        if self.nodes.is_union(a) || self.nodes.is_union(b) {
            let (union, other) = if self.nodes.is_union(a) { (a, b) } else { (b, a) };
            let mut hits = SmallVec::<[Mask; 8]>::new();
            for case in self.nodes.cases(union) {
                let equal = self.equal(case.value, other)?;
                if equal != Mask::NONE {
                    hits.push(self.masks.and(case.guard, equal));
                }
            }
            return Ok(self.masks.any(&hits));
        }
        if self.is_unforced(a) || self.is_unforced(b) {
            return Err(GiveUp);
        }
        if !self.heap().holds_symbolic(a) && !self.heap().holds_symbolic(b) {
            return Ok(if self.heap().equal(a, b) { Mask::ALL } else { Mask::NONE });
        }
        deeper(|| match (self.compared_as(a), self.compared_as(b)) {
            (Some(Kind::List), Some(Kind::List)) => self.equal_sequences(a, b),
            (Some(ours), Some(theirs)) if ours == theirs => self.equal_tables(ours, a, b),
            (None, None) if [a, b].iter().all(|own| own.is_compound() || own.is_symbolic()) => Err(GiveUp),
            _ => Ok(Mask::NONE),
        })
    }

    /// The kind that stands for all those whose values can equal `value`, if it is a collection.
    fn compared_as(&self, value: Value) -> Option<Kind> {
        match self.nodes.kind(value) {
            kind if value.is_sequential() || kind.is_some_and(Kind::is_sequence) => Some(Kind::List),
            kind if value.is_map() || kind.is_some_and(Kind::is_map) => Some(Kind::Map),
            kind => (value.is_set() || kind == Some(Kind::Set)).then_some(Kind::Set),
        }
    }

    fn equal_sequences(&mut self, a: Value, b: Value) -> Attempt<Mask> {
        let (ours, theirs) = (self.items(a)?, self.items(b)?);
        let (ours, theirs) = (self.compact(&ours)?, self.compact(&theirs)?);
        let mut equal = Mask::ALL;
        for place in 0..ours.len().max(theirs.len()) {
            equal = self.and_equal_slots(equal, ours.get(place).copied(), theirs.get(place).copied())?;
        }
        Ok(equal)
    }

    fn equal_tables(&mut self, kind: Kind, a: Value, b: Value) -> Attempt<Mask> {
        let mut equal = Mask::ALL;
        self.for_each_key(kind, [a, b].into_iter(), |unions, _, slots| {
            equal = unions.and_equal_slots(equal, slots[0], slots[1])?;
            Ok(())
        })?;
        Ok(equal)
    }

    /// The runs of `so_far` that have neither slot, or have equal values in the two.
    fn and_equal_slots(&mut self, so_far: Mask, ours: Option<Part>, theirs: Option<Part>) -> Attempt<Mask> {
        let agreeing = match (ours, theirs) {
            _ if so_far == Mask::NONE => so_far,
            (Some(ours), Some(theirs)) => {
                let (values, guards) =
                    (self.equal(ours.value, theirs.value)?, self.masks.agreeing(ours.guard, theirs.guard));
                let values = self.masks.or(values, !ours.guard);
                self.masks.and(values, guards)
            }
            _ => !ours.or(theirs).map_or(Mask::NONE, |only| only.guard),
        };
        Ok(self.masks.and(so_far, agreeing))
    }
}

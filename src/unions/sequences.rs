//! Lists and vectors whose items only some runs have. An item keeps its slot, and with it the parts that it shares
//! with other values, until something asks for positions.

use super::nodes::{Kind, Part, Parts};
use super::{Attempt, GiveUp, Mask, Unions};
use crate::library::Operator;
use crate::value::Value;

impl Unions<'_, '_> {
    /// The items of any collection, in order.
    pub(super) fn items(&mut self, collection: Value) -> Attempt<Vec<Part>> {
        match self.nodes.kind(collection) {
            None => {
                let sequence = self.heap_mut().sequence(collection)?;
                let length = self.heap().length(sequence).ok_or(GiveUp)?;
                self.spend(length.saturating_mul(2))?;
                let mut items = Vec::with_capacity(length);
                match self.heap().flat_items(sequence) {
                    Some(flat) => items.extend(flat.iter().copied().map(Part::sure)),
                    None => items.extend(self.heap().walk(sequence).map(Part::sure)),
                }
                Ok(items)
            }
            Some(Kind::List | Kind::Vector) => Ok(self.nodes.copy_of_parts(collection)),
            Some(Kind::Set | Kind::SortedMap) => Ok(self.listing(collection)),
            Some(Kind::Union) => {
                let cases = self.live_cases(collection);
                self.align_sequences(Kind::Vector, &cases)
            }
            // To list a map that has no order is a fault, unless it has one entry at most.
            Some(Kind::Map | Kind::Choice(_)) => {
                let cases = self.surfaces(collection)?;
                self.align_sequences(Kind::Vector, &cases)
            }
        }
    }

    /// The items that are those of each case in its runs.
    ///
    /// Items that all have at either end stay as they are, so a list that only some runs have added to gains one slot.
    pub(super) fn align_sequences(&mut self, kind: Kind, cases: &[Part]) -> Attempt<Vec<Part>> {
        let mut all = Vec::with_capacity(cases.len());
        for case in cases {
            all.push(self.items(case.value)?);
        }
        let Some(shortest) = all.iter().map(Vec::len).min() else { return Ok(Vec::new()) };
        self.spend(all.iter().map(Vec::len).sum())?;
        let shared = |most: usize, pick: fn(&[Part], usize) -> Part| {
            let is_same = |a: Part, b: Part| a.guard == b.guard && a.value.same(b.value);
            let is_shared = |&place: &usize| all[1..].iter().all(|own| is_same(pick(own, place), pick(&all[0], place)));
            (0..most).take_while(is_shared).count()
        };
        let (from_front, from_back) = (|own: &[Part], at: usize| own[at], |own: &[Part], at| own[own.len() - 1 - at]);
        // A list grows at its front, and a vector at its back.
        let (front, back) = if kind == Kind::List {
            let back = shared(shortest, from_back);
            (shared(shortest - back, from_front), back)
        } else {
            let front = shared(shortest, from_front);
            (front, shared(shortest - front, from_back))
        };
        let longest = all.iter().map(Vec::len).max().unwrap_or(0);
        let mut aligned = Vec::with_capacity(longest);
        aligned.extend_from_slice(&all[0][..front]);
        for place in front..longest - back {
            let slots: Vec<_> = all.iter().map(|own| own[..own.len() - back].get(place).copied()).collect();
            aligned.push(self.join_slots(cases, &slots)?);
        }
        aligned.extend_from_slice(&all[0][all[0].len() - back..]);
        Ok(aligned)
    }

    /// One part for the `slots` that `cases` have at one place.
    pub(super) fn join_slots(&mut self, cases: &[Part], slots: &[Option<Part>]) -> Attempt<Part> {
        let guard = self.join_guards(cases, slots);
        let present = cases.iter().zip(slots).filter_map(|(case, slot)| Some(Part::new(case.guard, (*slot)?.value)));
        Ok(Part::new(guard, self.select(&present.collect::<Parts>())?))
    }

    pub(super) fn join_guards(&mut self, cases: &[Part], slots: &[Option<Part>]) -> Mask {
        let guards = cases.iter().zip(slots).map(|(case, slot)| (case.guard, slot.map_or(Mask::NONE, |own| own.guard)));
        self.select_mask(&guards.collect::<smallvec::SmallVec<[_; 8]>>())
    }

    /// The items of `collection`, for those runs of the path that are in `guard`.
    pub(super) fn items_within(&mut self, guard: Mask, collection: Value) -> Attempt<Vec<Part>> {
        let mut items = self.within(guard, |unions| unions.items(collection))?.unwrap_or_default();
        items.iter_mut().for_each(|item| item.guard = self.masks.and(item.guard, guard));
        Ok(items)
    }

    /// Whether every run of the path has the first slot of a symbolic collection.
    pub(super) fn has_head(&mut self, collection: Value) -> bool {
        let head = self.nodes.parts(collection).first().map_or(Mask::NONE, |head| head.guard);
        !self.takes(!head)
    }

    /// The runs in which a symbolic collection is not empty.
    pub(super) fn occupied(&mut self, collection: Value) -> Mask {
        if self.has_head(collection) {
            return Mask::ALL;
        }
        self.any_guard(&self.nodes.copy_of_parts(collection))
    }

    /// The first of `items` that a run has, or nil.
    pub(super) fn first_of(&mut self, items: impl Iterator<Item = Part>) -> Attempt<Value> {
        let (mut left, mut cases) = (Mask::ALL, Parts::new());
        for item in items.chain([Part::sure(Value::NIL)]) {
            let guard = self.masks.and(left, item.guard);
            cases.extend(self.takes(guard).then_some(Part::new(guard, item.value)));
            left = self.masks.and(left, !item.guard);
            if !self.takes(left) {
                break;
            }
        }
        self.select(&cases)
    }

    pub(super) fn rest(&mut self, collection: Value) -> Attempt<Value> {
        if self.nodes.kind(collection) == Some(Kind::List) && self.has_head(collection) {
            return Ok(self.nodes.tail(collection));
        }
        let mut items = self.items(collection)?;
        let mut has_earlier = Mask::NONE;
        for item in &mut items {
            let own = item.guard;
            item.guard = self.masks.and(own, has_earlier);
            has_earlier = self.masks.or(has_earlier, own);
        }
        Ok(self.collection(Kind::List, items))
    }

    /// For each number from 0, the runs that have so many of `items`. `land` gets each item with each position that it
    /// may have, and the runs that have it there.
    fn count_through(&mut self, items: &[Part], mut land: impl FnMut(usize, usize, Mask)) -> Attempt<Vec<Mask>> {
        let mut counts = vec![Mask::ALL];
        let mut fewest = 0;
        for (slot, item) in items.iter().enumerate() {
            self.spend(10 * (counts.len() - fewest))?;
            let mut carried = Mask::NONE;
            for (position, runs) in counts.iter_mut().enumerate().skip(fewest) {
                let (with, without) = (self.masks.and(*runs, item.guard), self.masks.and(*runs, !item.guard));
                *runs = self.masks.or(without, carried);
                carried = with;
                if with != Mask::NONE {
                    land(slot, position, with);
                }
            }
            counts.extend((carried != Mask::NONE).then_some(carried));
            fewest += counts[fewest..].iter().take_while(|&&runs| runs == Mask::NONE).count();
        }
        Ok(counts)
    }

    pub(super) fn counts(&mut self, items: &[Part]) -> Attempt<Vec<Mask>> {
        self.count_through(items, |_, _, _| {})
    }

    pub(super) fn count(&mut self, items: &[Part]) -> Attempt<Value> {
        let counts = self.counts(items)?.into_iter().zip(0..).filter(|(runs, _)| *runs != Mask::NONE);
        Ok(self.union(&counts.map(|(runs, count)| Part::new(runs, Value::int(count))).collect::<Parts>()))
    }

    /// `items` with the gaps closed, so that each slot is the same position in every run.
    pub(super) fn compact(&mut self, items: &[Part]) -> Attempt<Vec<Part>> {
        let mut positions = Vec::<Parts>::new();
        self.count_through(items, |slot, position, runs| {
            positions.resize_with(positions.len().max(position + 1), Parts::new);
            positions[position].push(Part::new(runs, items[slot].value));
        })?;
        positions.iter().map(|cases| Ok(Part::new(self.any_guard(cases), self.select(cases)?))).collect()
    }

    /// The item at `index`, if that is a whole number in every run. Where there is none, the `default` is needed.
    pub(super) fn nth(&mut self, items: &[Part], index: Value, default: Option<Value>) -> Attempt<Option<Value>> {
        let mut wanted = Vec::new();
        for case in self.live_cases(index) {
            let Some(position) = case.value.as_int().and_then(|index| usize::try_from(index).ok()) else {
                return Ok(None);
            };
            if position < items.len() {
                wanted.resize(wanted.len().max(position + 1), Mask::NONE);
                wanted[position] = self.masks.or(wanted[position], case.guard);
            }
        }
        let mut landings = Vec::new();
        self.count_through(items, |slot, position, runs| landings.push((slot, position, runs)))?;
        landings.retain(|landing| wanted.get(landing.1).is_some_and(|&runs| runs != Mask::NONE));
        let mut cases = Parts::new();
        for own in landings.chunk_by(|a, b| a.0 == b.0) {
            let hits: Vec<_> = own.iter().map(|&(_, position, runs)| self.masks.and(runs, wanted[position])).collect();
            cases.push(Part::new(self.masks.any(&hits), items[own[0].0].value));
        }
        let missing = !self.any_guard(&cases);
        if self.takes(missing) {
            cases.push(Part::new(missing, default.ok_or(GiveUp)?));
        }
        self.select(&cases).map(Some)
    }

    /// Each of `items` that equals no earlier one.
    pub(super) fn distinct(&mut self, items: &[Part]) -> Attempt<Value> {
        let mut kept = items.to_vec();
        for (place, item) in kept.iter_mut().enumerate() {
            for earlier in &items[..place] {
                let equal = self.equal(item.value, earlier.value)?;
                let repeats = self.masks.and(equal, earlier.guard);
                item.guard = self.masks.and(item.guard, !repeats);
            }
        }
        Ok(self.collection(Kind::List, kept))
    }

    /// A counting sort, unless two values that differ might tie.
    pub(super) fn sort(&mut self, comparator: Value, items: &[Part]) -> Attempt<Option<Value>> {
        let occurrences = self.occurrences(items)?;
        let values: Vec<Value> = occurrences.iter().map(|own| own[0].value).collect();
        let values = self.heap_mut().list(&values);
        let sorted = self.operate(Operator::Sort, &[comparator, values, values])?;
        let sorted = self.heap_mut().items(sorted)?;
        for pair in sorted.windows(2) {
            if self.operate(Operator::Compare, pair)?.as_int() == Some(0) {
                return Ok(None);
            }
        }
        let mut slots = Vec::new();
        for value in sorted {
            let own = occurrences.iter().find(|own| own[0].value.same(value)).ok_or(GiveUp)?;
            let mut at_least = Mask::ALL;
            for runs in self.counts(own)? {
                at_least = self.masks.and(at_least, !runs);
                slots.push(Part::new(at_least, value));
            }
        }
        slots.retain(|slot| slot.guard != Mask::NONE);
        // Every run has as many items as before, which shows only once the gaps are closed.
        let sorted = self.compact(&slots)?;
        Ok(Some(self.collection(Kind::List, sorted)))
    }
}

//! What the built-ins on collections do with unions and guarded members, where case by case would cost far more.
//!
//! A rule covers the usual arguments. It gives nothing for any others, and the built-in is then applied to each case.

use super::nodes::{Kind, Part};
use super::{Attempt, Unions};
use crate::library::{Builtin, Expansion, Operator};
use crate::value::{Tag, Value};

impl Unions<'_, '_> {
    pub(super) fn by_rule(&mut self, builtin: &'static Builtin, arguments: &[Value]) -> Attempt<Option<Value>> {
        let kind = self.nodes.kind(arguments[0]).filter(|&kind| kind != Kind::Union);
        match (builtin.expansion, builtin.operator, kind) {
            (Expansion::Constructor(family), ..) => self.choice(builtin, family, arguments),
            (Expansion::KindTest, _, Some(kind)) | (_, Some(Operator::Not), Some(kind)) => {
                let example = self.ordinary(kind, &[]);
                let example = if kind.is_collection() { example } else { example.with_tag(Tag::Dist) };
                self.call(builtin, &[example]).map(Some)
            }
            (_, Some(operator), _) => {
                if let Some(kind) = kind.filter(|kind| kind.is_collection())
                    && let Some(value) = self.read_collection(operator, kind, arguments)?
                {
                    return Ok(Some(value));
                }
                for rule in [Self::compute, Self::build_sequence, Self::build_table] {
                    if let Some(value) = rule(self, operator, arguments)? {
                        return Ok(Some(value));
                    }
                }
                Ok(None)
            }
            _ => Ok(None),
        }
    }

    /// The first argument is a symbolic collection of this kind.
    fn read_collection(&mut self, operator: Operator, kind: Kind, arguments: &[Value]) -> Attempt<Option<Value>> {
        use Operator::*;
        let whole = arguments[0];
        let is_known = |unions: &Self, key: Value| kind.is_table() && !unions.heap().holds_symbolic(key);
        Ok(Some(match (operator, &arguments[1..]) {
            (IsEmpty, []) => {
                let occupied = self.occupied(whole);
                self.boolean(!occupied)
            }
            (NotEmpty, []) => {
                let occupied = self.occupied(whole);
                self.either(occupied, whole, Value::NIL)?
            }
            (Seq, []) => {
                let list = self.operate(Items, &[whole])?;
                let occupied = self.occupied(whole);
                self.either(occupied, list, Value::NIL)?
            }
            (Count, []) => self.count(&self.nodes.copy_of_parts(whole))?,
            (Items, []) if kind.is_sequence() => self.nodes.as_kind(Kind::List, whole),
            (Vec, []) if kind.is_sequence() => self.nodes.as_kind(Kind::Vector, whole),
            (Listable, []) if kind == Kind::Map => self.nodes.as_kind(Kind::SortedMap, whole),
            (Listable, []) => whole,
            (AsMap, []) if kind != Kind::List => whole,
            (First, []) if kind.is_sequence() && self.has_head(whole) => self.nodes.parts(whole)[0].value,
            (First, []) => {
                let items = self.items(whole)?;
                self.first_of(items.into_iter())?
            }
            (Peek, []) if kind == Kind::List => self.operate(First, &[whole])?,
            (Last, []) | (Peek, []) if kind.is_sequence() => {
                self.first_of(self.nodes.copy_of_parts(whole).into_iter().rev())?
            }
            (Rest, []) => self.rest(whole)?,
            (Next | Second, []) => {
                let rest = self.rest(whole)?;
                self.operate(if operator == Next { Seq } else { First }, &[rest])?
            }
            (Nth, [index, default @ ..]) if kind.is_sequence() => {
                return self.nth(&self.nodes.copy_of_parts(whole), *index, default.first().copied());
            }
            (Get, [index, default @ ..]) if kind == Kind::Vector => {
                let default = default.first().copied().unwrap_or_default();
                return self.nth(&self.nodes.copy_of_parts(whole), *index, Some(default));
            }
            (Invoke, &[index]) if kind == Kind::Vector => {
                return self.nth(&self.nodes.copy_of_parts(whole), index, None);
            }
            (Get | Invoke, [key] | [key, _]) if is_known(self, *key) => {
                let entry = self.look_up(whole, *key)?;
                let found = if operator == Invoke && kind == Kind::Set { entry.value.trusted() } else { entry.value };
                self.either(entry.guard, found, arguments.get(2).copied().unwrap_or_default())?
            }
            (Contains, &[key]) if is_known(self, key) => {
                let entry = self.look_up(whole, key)?;
                self.boolean(entry.guard)
            }
            (Assoc, &[key, value]) if kind.is_map() && is_known(self, key) => self.insert(kind, whole, key, value)?,
            (Keys | Vals, []) if kind == Kind::SortedMap => {
                let mut sides = self.listing(whole);
                sides
                    .iter_mut()
                    .for_each(|pair| pair.value = self.heap().cells(pair.value)[usize::from(operator == Vals)]);
                let sides = self.collection(Kind::List, sides);
                self.operate(Seq, &[sides])?
            }
            _ => return Ok(None),
        }))
    }

    /// The rules that compare, and those that break a call into simpler ones.
    fn compute(&mut self, operator: Operator, arguments: &[Value]) -> Attempt<Option<Value>> {
        use Operator::*;
        let is_path = |unions: &Self, path: Value| path.is_sequential() && unions.heap().length(path) > Some(0);
        Ok(Some(match (operator, arguments) {
            (Equal | NotEqual, &[a, b]) if self.is_plainly_comparable(a) && self.is_plainly_comparable(b) => {
                let equal = self.equal(a, b)?;
                self.boolean(if operator == Equal { equal } else { !equal })
            }
            (Not, &[test]) => {
                let truth = self.truth(test)?;
                self.boolean(!truth)
            }
            (Add | Multiply | Max | Min, [first, more @ ..]) if more.len() > 1 => {
                more.iter().try_fold(*first, |so_far, &next| self.operate(operator, &[so_far, next]))?
            }
            (Assoc, [first, more @ ..]) if more.len() > 2 && more.len() % 2 == 0 => {
                more.chunks(2).try_fold(*first, |so_far, entry| self.operate(Assoc, &[so_far, entry[0], entry[1]]))?
            }
            (Invoke, [key, holder, default @ ..]) if key.is(Tag::Keyword) && default.len() < 2 => {
                let key = if default.is_empty() { key.spelt_out() } else { *key };
                self.operate(Get, &[&[*holder, key], default].concat())?
            }
            (GetIn, [holder, path, default @ ..]) if is_path(self, *path) => {
                let (mut inner, path) = (*holder, self.heap_mut().items(*path)?);
                for (depth, &key) in path.iter().enumerate() {
                    let default = default.iter().map(|&own| if depth + 1 == path.len() { own } else { Value::NIL });
                    inner =
                        self.operate(Get, &[inner, key].into_iter().chain(default).collect::<crate::value::Items>())?;
                }
                inner
            }
            (AssocIn, &[holder, path, value]) if is_path(self, path) => {
                let (key, deeper) = (self.operate(First, &[path])?, self.operate(Next, &[path])?);
                let inner = self.operate(Get, &[holder, key, Value::NIL])?;
                let value = if deeper.is_nil() { value } else { self.operate(AssocIn, &[inner, deeper, value])? };
                self.operate(Assoc, &[holder, key, value])?
            }
            _ => return Ok(None),
        }))
    }

    /// The kind of collection that adding items to `value` gives, if that is one kind in all runs.
    fn kind_added_to(&self, value: Value) -> Option<Kind> {
        match self.nodes.kind(value) {
            Some(kind) if kind.is_sequence() => Some(kind),
            None if value.is_vector() => Some(Kind::Vector),
            None if value.is_seq() || value.is_nil() => Some(Kind::List),
            _ => self.table_kind(value),
        }
    }

    fn build_sequence(&mut self, operator: Operator, arguments: &[Value]) -> Attempt<Option<Value>> {
        use Operator::*;
        let (kind, items) = match (operator, arguments) {
            (Items, &[whole]) => (Kind::List, self.items(whole)?),
            (Vec, &[whole]) => (Kind::Vector, self.items(whole)?),
            (Reverse | Reversed | ReversedVector, &[whole]) => {
                let kind = if operator == ReversedVector { Kind::Vector } else { Kind::List };
                (kind, self.items(whole)?.into_iter().rev().collect())
            }
            (Cons, &[first, rest]) => (Kind::List, [&[Part::sure(first)], &self.items(rest)?[..]].concat()),
            (Concat | ConcatAll, _) => {
                let wholes = match arguments {
                    &[all] if operator == ConcatAll => self.items(all)?,
                    _ => arguments.iter().copied().map(Part::sure).collect(),
                };
                let parts = wholes.iter().map(|whole| self.items_within(whole.guard, whole.value));
                (Kind::List, parts.collect::<Attempt<std::vec::Vec<_>>>()?.concat())
            }
            (Pluck, &[key, whole]) if key.is(Tag::Keyword) => {
                let mut items = self.items(whole)?;
                for item in &mut items {
                    let field =
                        self.within(item.guard, |unions| unions.operate(Get, &[item.value, key.spelt_out()]))?;
                    item.value = field.unwrap_or_default();
                }
                (Kind::List, items)
            }
            (Distinct, &[whole]) => return self.items(whole).and_then(|items| self.distinct(&items)).map(Some),
            (Sort, &[comparator, keys, whole]) if keys.same(whole) && !comparator.is_symbolic() => {
                return self.items(whole).and_then(|items| self.sort(comparator, &items));
            }
            (Conj, [whole, added @ ..]) => {
                return self.add_items(*whole, &added.iter().copied().map(Part::sure).collect::<std::vec::Vec<_>>());
            }
            // Nil stays nil if nothing is added to it.
            (Into, &[whole, added]) if !whole.is_nil() && self.kind_added_to(whole).is_some() => {
                return self.items(added).and_then(|added| self.add_items(whole, &added));
            }
            _ => return Ok(None),
        };
        Ok(Some(self.collection(kind, items)))
    }

    /// `conj` of each of the `added` items that a run has.
    fn add_items(&mut self, whole: Value, added: &[Part]) -> Attempt<Option<Value>> {
        let is_pair = |item: &Part| item.value.is(Tag::Vector) && item.value.width() == 2;
        Ok(Some(match self.kind_added_to(whole) {
            _ if added.is_empty() => whole,
            Some(Kind::Vector) => {
                let items = [&self.items(whole)?, added].concat();
                self.collection(Kind::Vector, items)
            }
            Some(Kind::List) => {
                let items = added.iter().rev().copied().chain(self.items(whole)?).collect();
                self.collection(Kind::List, items)
            }
            Some(Kind::Set) => {
                let added = self.set_of(added)?;
                self.operate(Operator::Union, &[whole, added])?
            }
            _ => {
                let mut map = whole;
                for item in added {
                    let pairs =
                        self.within(item.guard, |unions| Ok(unions.live_cases(item.value)))?.unwrap_or_default();
                    let is_map = map.is_map() || self.table_kind(map).is_some_and(Kind::is_map);
                    if !is_map || !pairs.iter().all(is_pair) {
                        return Ok(None);
                    }
                    let changed = self.within(item.guard, |unions| {
                        let key = unions.operate(Operator::First, &[item.value])?;
                        let value = unions.operate(Operator::Second, &[item.value])?;
                        unions.operate(Operator::Assoc, &[map, key, value])
                    })?;
                    map = self.either(item.guard, changed.unwrap_or(map), map)?;
                }
                map
            }
        }))
    }

    fn build_table(&mut self, operator: Operator, arguments: &[Value]) -> Attempt<Option<Value>> {
        use Operator::*;
        let are_sets = |unions: &Self| arguments.iter().all(|&set| unions.table_kind(set) == Some(Kind::Set));
        let sure = |values: &[Value]| values.iter().copied().map(Part::sure).collect::<std::vec::Vec<_>>();
        Ok(Some(match (operator, arguments) {
            (Set, &[whole]) if are_sets(self) => whole,
            (Set, &[whole]) => self.items(whole).and_then(|items| self.set_of(&items))?,
            (HashSet, _) => self.set_of(&sure(arguments))?,
            (Frequencies, &[whole]) if !self.heap().keeps_order => {
                self.items(whole).and_then(|items| self.frequencies(&items))?
            }
            (Disj | Dissoc, [table, keys @ ..]) => {
                let fits = |kind: &Kind| kind.is_map() == (operator == Dissoc);
                let Some(kind) = self.table_kind(*table).filter(fits) else { return Ok(None) };
                let keys = self.set_of(&sure(keys))?;
                self.without(kind, *table, keys)?
            }
            (Union | Intersection | Difference, [first, others @ ..]) if are_sets(self) => {
                others.iter().try_fold(*first, |so_far, &other| match operator {
                    Union => self.combine_sets([so_far, other], |unions, a, b| unions.masks.or(a, b)),
                    Intersection => self.combine_sets([so_far, other], |unions, a, b| unions.masks.and(a, b)),
                    _ => self.without(Kind::Set, so_far, other),
                })?
            }
            (Subset, &[part, whole]) | (Superset, &[whole, part]) if are_sets(self) => {
                let holds = self.subset(part, whole)?;
                self.boolean(holds)
            }
            _ => return Ok(None),
        }))
    }
}

//! The loop that nearly all time is spent in. An op does the common case of its instruction, or nothing.

use std::cmp::Ordering;

use super::machine::{Evidence, Machine, Pause, STEPS_PER_CHOICE, SURCHARGE_PER_BUILTIN, Waiting};
use super::op::{Constructor, NO_BRANCH, Op, Operands, Outcomes};
use super::plain::predicted;
use super::stream::split_stream;
use crate::compile::{Join, Slot};
use crate::dist;
use crate::fault::Result;
use crate::value::{Heap, Tag, Value};

impl Machine<'_> {
    /// Runs until a pause, a fault, or an instruction that is left for [`Machine::step`].
    #[inline(always)]
    pub fn run_fast(&mut self) -> Result<Option<Pause>> {
        let is_outermost = self.base == self.code.bottom() && self.memory.calls.is_empty();
        if is_outermost { self.run_ops::<true>() } else { self.run_ops::<false>() }
    }

    /// Inlining leaves most work in the `OUTERMOST` call, where registers and constants are found alike.
    #[inline(never)]
    fn run_ops<const OUTERMOST: bool>(&mut self) -> Result<Option<Pause>> {
        let Machine { code, cx, memory, .. } = self;
        let (ops, mut stack) = (code.ops.as_slice(), memory.stack.slots());
        let pool = |operands: Operands| &code.operands[operands.0 as usize..operands.1 as usize];
        let (mut pc, mut base, bottom) = (self.pc, self.base, code.bottom());

        let stop = loop {
            macro_rules! read {
                ($slot:expr) => {
                    stack.get(Slot::position($slot, if OUTERMOST { base } else { bottom }, base))
                };
            }
            /// Stores an optional result, or leaves the instruction to the plain path.
            macro_rules! write {
                ($to:expr, $result:expr) => {{
                    let Some(value) = $result else { break Ok(None) };
                    stack.set(base + $to as usize, value);
                    pc += 1;
                    value
                }};
            }
            /// As `write`, and takes the branch that follows, if one does.
            macro_rules! test {
                ($to:expr, $result:expr, $otherwise:expr) => {{
                    let value = write!($to, $result);
                    if $otherwise != NO_BRANCH {
                        pc = branch(value.is_truthy(), pc + 1, $otherwise);
                    }
                }};
            }
            macro_rules! count_step {
                () => {
                    if cx.steps >= self.check_at || cx.heap.top() > self.collect_at {
                        break Ok(None);
                    }
                    cx.steps += 1;
                };
            }

            macro_rules! call {
                ($to:expr, $entry:expr, $frame:expr, $arguments:expr) => {{
                    let callee = base + $frame as usize;
                    if callee + code.largest_frame > stack.size() {
                        break Ok(None);
                    }
                    count_step!();
                    for (index, &argument) in $arguments.iter().enumerate() {
                        stack.set(callee + index, read!(argument));
                    }
                    memory.calls.push(Waiting { pc: pc as u32, target: $to, base });
                    (pc, base) = ($entry as usize, callee);
                    if OUTERMOST {
                        (self.pc, self.base) = (pc, base);
                        return self.run_ops::<false>();
                    }
                }};
            }

            match ops[pc] {
                Op::Plain => break Ok(None),
                Op::Move { to, from } => _ = write!(to, Some(read!(from))),
                Op::Select { to, test, consequent, alternative } => {
                    write!(to, truth(read!(test)).map(|truth| read!(if truth { consequent } else { alternative })));
                }
                Op::Build { tag, to, cells } => {
                    let start = cx.heap.top();
                    // Cells go in pairs, to halve the checks for room.
                    let (pairs, rest) = pool(cells).as_chunks();
                    for &[first, second] in pairs {
                        cx.heap.push_pair(read!(first), read!(second));
                    }
                    if let &[last] = rest {
                        cx.heap.push(read!(last));
                    }
                    write!(to, Some(cx.heap.finish(tag, start)));
                }
                Op::Capture { to, closure, index } => {
                    _ = write!(to, Some(cx.heap.cells(read!(closure))[index as usize + 1]))
                }
                Op::Builtin { .. } if self.mode.tracing => break Ok(None),
                Op::Builtin { to, number, arguments } => {
                    let builtin = code.builtins[number as usize];
                    let run = builtin.run;
                    cx.surcharge += SURCHARGE_PER_BUILTIN;
                    let result = match *pool(arguments) {
                        [a] => run(cx, &[read!(a)]),
                        [a, b] => run(cx, &[read!(a), read!(b)]),
                        ref arguments => {
                            memory.arguments.clear();
                            memory.arguments.extend(arguments.iter().map(|&argument| read!(argument)));
                            run(cx, &memory.arguments)
                        }
                    };
                    if builtin.purity.has_effect() {
                        memory.memo.note_effect_of(builtin, &result);
                    }
                    match result {
                        Ok(value) => _ = write!(to, Some(value)),
                        Err(fault) => break Err(fault),
                    }
                }
                Op::Scalar { family, to, a, b } => {
                    write!(to, construct(&mut cx.heap, &code.families[usize::from(family)], read!(a), read!(b)));
                }
                Op::Add { to, a, b } => _ = write!(to, arithmetic(read!(a), read!(b), i64::checked_add, |a, b| a + b)),
                Op::AddInt { to, a, b } => {
                    write!(to, arithmetic(read!(a), Value::int(b.into()), i64::checked_add, |a, b| a + b));
                }
                Op::Subtract { to, a, b } => {
                    _ = write!(to, arithmetic(read!(a), read!(b), i64::checked_sub, |a, b| a - b))
                }
                Op::Multiply { to, a, b } => {
                    _ = write!(to, arithmetic(read!(a), read!(b), i64::checked_mul, |a, b| a * b))
                }
                Op::Divide { to, a, b } => _ = write!(to, arithmetic(read!(a), read!(b), |_, _| None, |a, b| a / b)),
                Op::Modulo { to, a, b } => {
                    let whole = read!(a).as_int().zip(read!(b).as_int().filter(|&divisor| divisor > 0));
                    write!(to, whole.map(|(a, b)| Value::int(a.rem_euclid(b))));
                }
                Op::ModuloInt { to, a, b } => {
                    write!(to, read!(a).as_int().and_then(|a| a.checked_rem_euclid(b.into())).map(Value::int));
                }
                Op::Extreme { greatest, to, a, b } => {
                    let whole = read!(a).as_int().zip(read!(b).as_int());
                    write!(to, whole.map(|(a, b)| Value::int(if greatest { a.max(b) } else { a.min(b) })));
                }
                Op::HasParity { odd, to, of, otherwise } => {
                    test!(to, read!(of).as_int().map(|whole| Value::bool((whole % 2 != 0) == odd)), otherwise);
                }
                Op::Compare { outcomes, to, a, b, otherwise } => {
                    test!(to, compare(read!(a), read!(b)).map(|order| holds(outcomes, order)), otherwise);
                }
                Op::Equal { to, a, b, otherwise } => {
                    test!(to, equal(read!(a), read!(b)).map(Value::bool), otherwise);
                }
                Op::IsReduced { to, of, otherwise } => {
                    let of = read!(of);
                    test!(to, (!of.is(Tag::Symbolic)).then(|| Value::bool(of.is(Tag::Node))), otherwise);
                }
                Op::IsEmpty { to, of, otherwise } => {
                    test!(to, sequence(read!(of)).map(|all| Value::bool(all.width() == 0)), otherwise)
                }
                Op::Next { item, rest, of, then } => {
                    let all = read!(of);
                    match if all.is(Tag::List) {
                        Some(split_list(&cx.heap, all))
                    } else if all.is(Tag::Stream) && memory.memo.is_idle() {
                        split_stream(cx, all)
                    } else if all.is(Tag::Map) && !self.mode.tracing {
                        split_map(&mut cx.heap, all)
                    } else {
                        sequence(all).and_then(|all| cx.heap.split(all).ok())
                    } {
                        Some(Some((first, more))) => {
                            stack.set(base + item as usize, first);
                            stack.set(base + rest as usize, more);
                            pc += usize::from(then);
                        }
                        Some(None) => pc += 2,
                        None => break Ok(None),
                    }
                }
                Op::CompareInt { outcomes, to, a, b, otherwise } => {
                    test!(to, compare(read!(a), Value::int(b.into())).map(|order| holds(outcomes, order)), otherwise);
                }
                Op::Predict { label, value } if self.mode.predicts && self.cut.is_none() => {
                    let is_counted = |label| !cx.heap.lookup(cx.state.counts, label).is_some_and(Value::is_symbolic);
                    if self.mode.tracing
                        && !(self.mode.passes_predictions && read!(label).is_atom() && is_counted(read!(label)))
                    {
                        break Ok(None);
                    }
                    memory.memo.note_effect();
                    memory.predictions.push(predicted(cx, read!(label), read!(value), self.log_weight));
                    pc += 1;
                }
                Op::Predict { .. } => break Ok(None),
                Op::Feature { name, amount } if self.mode.lists_features => {
                    if memory.features.add(read!(name), read!(amount)).is_none() {
                        break Ok(None);
                    }
                    memory.memo.note_effect();
                    pc += 1;
                }
                Op::Feature { .. } => break Ok(None),
                Op::Seq { to, of, otherwise } => {
                    test!(
                        to,
                        sequence(read!(of)).map(|all| if all.width() == 0 { Value::NIL } else { all }),
                        otherwise
                    );
                }
                Op::Items { to, of } => _ = write!(to, sequence(read!(of))),
                Op::First { to, of } => _ = write!(to, first(&cx.heap, read!(of))),
                Op::Rest { to, of } => _ = write!(to, rest(&cx.heap, read!(of))),
                Op::Get { to, of, key, default } => {
                    let (of, key) = (read!(of), read!(key));
                    let found = if of.is(Tag::Map) && key.is_atom() {
                        cx.heap.lookup_same(of, key).or_else(|| missed(&cx.heap, of, key, read!(default)))
                    } else {
                        item_or_entry(&cx.heap, of, key)
                    };
                    write!(to, found);
                }
                Op::Field { to, of, name } => {
                    let (of, key) = (read!(of), Value::keyword(name));
                    if !of.is(Tag::Map) {
                        break Ok(None);
                    }
                    write!(to, cx.heap.lookup_same(of, key).or_else(|| missed(&cx.heap, of, key, Value::NIL)));
                }
                Op::Nth { to, of, index } => _ = write!(to, cx.heap.indexed_item(read!(of), read!(index))),
                Op::Peek { to, of } => _ = write!(to, cx.heap.last_of_vector(read!(of))),
                Op::Index { to, of, index } => _ = write!(to, item_or_entry(&cx.heap, read!(of), read!(index))),
                Op::Assoc { to, of, key, value } => {
                    _ = write!(to, assoc(&mut cx.heap, read!(of), read!(key), read!(value)))
                }
                Op::Conj { to, of, item } => {
                    write!(to, read!(of).is_vector().then(|| cx.heap.vector_push(read!(of), read!(item))));
                }
                Op::Cons { to, first, rest } => _ = write!(to, cx.heap.cons_on_list(read!(first), read!(rest))),
                Op::Jump { to } => pc = to as usize,
                Op::Branch { test, otherwise } => match truth(read!(test)) {
                    Some(truth) => pc = branch(truth, pc + 1, otherwise),
                    None => break Ok(None),
                },
                Op::Recall { site } if !self.mode.tracing && memory.memo.rests(site as usize) => pc += 1,
                Op::Remember if !self.mode.tracing && !memory.memo.ends_at(pc, base) => pc += 1,
                Op::Recall { .. } | Op::Remember => break Ok(None),
                Op::Attempt { fault } if read!(fault).is_nil() => pc += 1,
                Op::Attempt { .. } => break Ok(None),
                Op::Loop { head, join: Join::No } => {
                    count_step!();
                    pc = head as usize;
                }
                Op::Loop { head, join } => {
                    let pauses = self.mode.joins.is_some_and(|least| join >= least);
                    if pauses && self.mode.tracing || !memory.memo.is_idle() {
                        break Ok(None);
                    }
                    count_step!();
                    // Only the entry to a recursion goes forward.
                    let place = if head as usize > pc { usize::MAX } else { pc };
                    (pc, self.rounds) = (head as usize, self.rounds.wrapping_add(1));
                    if pauses {
                        break Ok(Some(Pause::Join { join, place }));
                    }
                }
                Op::Call { to, entry, frame, arguments } => call!(to, entry, frame, pool(arguments)),
                Op::CallOnOne { to, entry, frame, argument } => call!(to, entry, frame, [argument]),
                Op::Return { .. } if OUTERMOST => break Ok(None),
                Op::Return { value } => {
                    let Some(caller) = memory.calls.pop() else { break Ok(None) };
                    stack.set(caller.base + caller.target as usize, read!(value));
                    (pc, base) = (caller.pc as usize + 1, caller.base);
                }
                Op::Sample { dist } => {
                    let dist = read!(dist);
                    memory.memo.note_effect();
                    cx.steps += STEPS_PER_CHOICE;
                    let is_plain = !self.mode.tracing && self.fixed.values.is_empty();
                    break Ok((dist.is(Tag::Dist) && is_plain).then_some(Pause::Draw(dist)));
                }
                Op::Observe { to, dist, value } => {
                    let dist = read!(dist);
                    let is_plain = !self.mode.tracing && !self.mode.agent && self.mode.evidence == Evidence::All;
                    let Some(family) = dist::family(dist).filter(|_| is_plain) else { break Ok(None) };
                    let Ok(log_density) = family.log_density(&mut cx.heap, dist, read!(value)) else { break Ok(None) };
                    if !log_density.is_finite() {
                        if !family.could_observe(read!(value)) || self.mode.names_supports {
                            break Ok(None);
                        }
                        self.pc = pc;
                        self.base = base;
                        let value = read!(value);
                        return self.weigh(log_density, value);
                    }
                    code.count_visit(pc, &mut self.visits);
                    cx.steps += STEPS_PER_CHOICE;
                    (self.log_weight, self.observed) = (self.log_weight + log_density, true);
                    write!(to, Some(Value::NIL));
                }
            }
        };
        (self.pc, self.base) = (pc, base);
        stop
    }
}

/// Left alone, this compiles to a conditional move, and the next op then waits for the test. A real branch is predicted.
#[inline(always)]
fn branch(truth: bool, next: usize, otherwise: u32) -> usize {
    if truth {
        std::hint::black_box(());
        next
    } else {
        otherwise as usize
    }
}

#[inline(always)]
fn truth(value: Value) -> Option<bool> {
    value.as_bool().or_else(|| (!value.is(Tag::Symbolic) && !value.is_suspect()).then(|| !value.is_nil()))
}

#[inline(always)]
fn equal(a: Value, b: Value) -> Option<bool> {
    if a.is_marked() || b.is_marked() {
        return equal_cells(a, b);
    }
    (a.is_atom() && !b.is(Tag::Symbolic) || b.is_atom() && !a.is(Tag::Symbolic)).then(|| a.same(b))
}

/// `=`, where a value from a file meets an integer, nil or the same text.
#[inline(never)]
fn equal_cells(a: Value, b: Value) -> Option<bool> {
    match (a.as_whole(), b.as_whole()) {
        (Some(a), Some(b)) => Some(a == b),
        _ if a.is(Tag::Str) && a.unmarked().same(b.unmarked()) => Some(true),
        _ => (a.is_nil() || b.is_nil()).then_some(false),
    }
}

/// What a look-up gives where no key of a flat map is the same as its atom, unless a file may be the cause of that.
#[inline(never)]
fn missed(heap: &Heap, map: Value, key: Value, default: Value) -> Option<Value> {
    if key.is_marked() {
        return heap.lookup_same(map, key.unmarked()).or_else(|| heap.lookup(map, key));
    }
    if heap.may_miss_wrongly(map, key) { heap.lookup(map, key) } else { Some(default) }
}

/// What a vector has at an index, or a map for an atom.
#[inline(always)]
fn item_or_entry(heap: &Heap, of: Value, key: Value) -> Option<Value> {
    #[inline(never)]
    fn entry(heap: &Heap, of: Value, key: Value) -> Option<Value> {
        (of.is_map() && key.is_atom()).then(|| heap.lookup(of, key)).flatten()
    }
    if of.is_vector() { heap.indexed_item(of, key) } else { entry(heap, of, key) }
}

#[inline(always)]
fn construct(heap: &mut Heap, constructor: &Constructor, a: Value, b: Value) -> Option<Value> {
    let number = |value: Value| value.as_float().or_else(|| Some(value.as_int()? as f64));
    let (parameters, start) = ([number(a)?, number(b)?], heap.top());
    if !constructor.family.accepts_pair(parameters[0], parameters[1]) {
        return None;
    }
    heap.push(constructor.name);
    heap.push(Value::float(parameters[0]));
    if constructor.arity == 2 {
        heap.push(Value::float(parameters[1]));
    }
    Some(heap.finish(Tag::Dist, start).with_extra(constructor.number))
}

/// Two doubles, or a double and an integer, as doubles.
#[inline(always)]
fn doubles(a: Value, b: Value) -> Option<(f64, f64)> {
    match (a.as_float(), b.as_float()) {
        (Some(a), Some(b)) => Some((a, b)),
        (Some(a), None) => Some((a, b.as_int()? as f64)),
        (None, Some(b)) => Some((a.as_int()? as f64, b)),
        (None, None) => None,
    }
}

#[inline(always)]
fn arithmetic(
    a: Value,
    b: Value,
    whole: impl Fn(i64, i64) -> Option<i64>,
    real: impl Fn(f64, f64) -> f64,
) -> Option<Value> {
    match (a.as_int(), b.as_int()) {
        (Some(a), Some(b)) => whole(a, b).map(Value::int),
        _ => doubles(a, b).map(|(a, b)| Value::float(real(a, b))),
    }
}

#[inline(always)]
fn compare(a: Value, b: Value) -> Option<Ordering> {
    match (a.as_int(), b.as_int()) {
        (Some(a), Some(b)) => Some(a.cmp(&b)),
        _ => doubles(a, b).and_then(|(a, b)| a.partial_cmp(&b)),
    }
}

#[inline(always)]
fn holds(outcomes: Outcomes, order: Ordering) -> Value {
    Value::bool(outcomes >> (order as i8 + 1) & 1 != 0)
}

#[inline(always)]
fn split_list(heap: &Heap, list: Value) -> Option<(Value, Value)> {
    heap.cells(list).get(list.extra()).map(|&first| (first, list.list_rest()))
}

#[inline(never)]
fn split_map(heap: &mut Heap, map: Value) -> Option<Option<(Value, Value)>> {
    let entries = heap.sequence(map).ok()?;
    heap.split(entries).ok()
}

/// A collection as a sequence, where that takes no work. Only the empty one has no cells.
#[inline(always)]
fn sequence(collection: Value) -> Option<Value> {
    if (Tag::List as u8..=Tag::Cycle as u8).contains(&collection.tag_number()) {
        Some(collection)
    } else if collection.is(Tag::Vector) {
        Some(collection.with_tag(Tag::List))
    } else if collection.is(Tag::BigVector) {
        Some(collection.with_tag(Tag::View))
    } else {
        collection.is_nil().then_some(Value::EMPTY_LIST)
    }
}

#[inline(always)]
fn first(heap: &Heap, of: Value) -> Option<Value> {
    if of.is(Tag::List) || of.is(Tag::Vector) {
        return heap.cells(of).get(of.extra()).copied();
    }
    Some(heap.split(sequence(of)?).ok()??.0)
}

#[inline(always)]
fn rest(heap: &Heap, of: Value) -> Option<Value> {
    if of.is(Tag::List) {
        return Some(of.list_rest());
    }
    Some(heap.split(sequence(of)?).ok()??.1)
}

#[inline(always)]
fn assoc(heap: &mut Heap, of: Value, key: Value, value: Value) -> Option<Value> {
    if of.is_map() && key.is_atom() {
        return Some(heap.map_assoc(of, key, value));
    }
    let index = usize::try_from(key.as_int()?).ok()?;
    (of.is_vector() && index < heap.vector_count(of)).then(|| heap.vector_set(of, index, value))
}

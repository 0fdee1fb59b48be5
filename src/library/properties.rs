//! What a built-in declares about itself, for the compiler and the tracer.

use super::Context;
use crate::dist::Family;
use crate::math::Primitive;
use crate::value::{Heap, Tag, Value};

/// What the compiler may do with a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purity {
    /// The result depends on the arguments alone, so a call may be folded, or dropped where it feeds only itself.
    Pure,
    /// Pure, and it fails only where its result would misread a file's cell, so an unused call is always dropped.
    Total,
    /// Pure, and the result may be lazy or endless. A program without such a call needs no code for those.
    Endless,
    /// It reads the run's state, keeps the run's own books, or asks something of the host.
    Effect,
    /// An effect that the program or its user can see: it stores, changes an atom or prints.
    Writes,
}

impl Purity {
    pub fn has_effect(self) -> bool {
        matches!(self, Purity::Effect | Purity::Writes)
    }
}

/// What a function means to the top level of a program, which decides from this what belongs to each run.
///
/// A function of the prelude declares each as metadata before its name, as in `(defn ^:observes factor ...)`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Samples,
    /// It draws, and in a `def` that makes up data.
    MakesUp,
    /// It uses the store, or the content of an atom.
    HasState,
    MakesAtom,
    ChangesAtom,
    Observes,
    /// It observes, and in the first Anglican gave the log density too.
    GaveDensity,
    Predicts,
    /// Its first argument, or its second, is a query or an agent, whose draws are not the run's own.
    NestsFirst,
    NestsSecond,
    /// It gives a function that runs a query.
    Conditions,
    /// It makes a function of its arguments, and calls none of them.
    Combines,
}

impl Role {
    /// As the prelude writes it.
    pub(super) fn metadata(self) -> &'static str {
        match self {
            Role::Samples => "^:samples",
            Role::MakesUp => "^:makes-up",
            Role::HasState => "^:has-state",
            Role::MakesAtom => "^:makes-atom",
            Role::ChangesAtom => "^:changes-atom",
            Role::Observes => "^:observes",
            Role::GaveDensity => "^:gave-density",
            Role::Predicts => "^:predicts",
            Role::NestsFirst => "^:nests-first",
            Role::NestsSecond => "^:nests-second",
            Role::Conditions => "^:conditions",
            Role::Combines => "^:combines",
        }
    }
}

/// How the time of a call depends on its arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cost {
    /// It is small for any ordinary arguments, so the call may be made in vain.
    Small,
    Unbounded,
}

/// What a built-in has to do with the order of a map's entries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    MayMatter,
    /// It makes a sequence of one map's keys or values.
    Lists,
    /// But for rounding, its result is the same for any order of its items, or of its arguments.
    Ignores,
}

/// The arguments in whose numbers a built-in's result is linear, but for a constant. Beliefs pass through such a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Linearity {
    Nonlinear,
    /// All of them together, as in a sum.
    Joint,
    /// Any one while the others are fixed, as in a product.
    Each,
    /// The one with this index, where there are several.
    Only(usize),
}

/// How much of an argument a built-in inspects. The rest it only moves about, so that part may be symbolic.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Strictness {
    Lazy,
    /// What the argument is, but not the items in it.
    Shallow,
    Deep,
}

/// The strictness of a built-in in the argument with this index, given all of them.
pub type Inspects = fn(&[Value], usize) -> Strictness;

/// From the arguments, and a weight for each number of the result, to the derivatives of their weighted sum by the
/// argument with this index, in its shape.
pub type PullBack = fn(&mut Context, &[Value], &[f64], usize) -> Option<Value>;

/// The patterns of strictness that several built-ins share.
pub mod inspects {
    use super::Strictness::{Deep, Lazy, Shallow};
    use super::{Heap, Inspects, Strictness, Tag, Value};

    pub const NOTHING: Inspects = |_, _| Lazy;
    pub const SURFACES: Inspects = |_, _| Shallow;
    pub const EVERYTHING: Inspects = |_, _| Deep;
    /// A collection, and then keys or indices.
    pub const COLLECTION_FIRST: Inspects = |_, index| if index == 0 { Shallow } else { Deep };
    /// A count or some keys, and then a collection.
    pub const COLLECTION_LAST: Inspects = |_, index| if index == 0 { Deep } else { Shallow };
    /// A collection, a key and a default.
    pub const LOOK_UP: Inspects = |arguments, index| match index {
        0 => searched(arguments[0]),
        1 => Deep,
        _ => Lazy,
    };

    /// The strictness of a look-up in `collection`. A distribution converts the parameter that is asked for.
    pub fn searched(collection: Value) -> Strictness {
        if collection.is(Tag::Dist) { Deep } else { Shallow }
    }

    /// Whether `sequence` is a concrete one with an end, whose items all pass `test`.
    pub fn all_items(heap: &Heap, sequence: Value, test: impl Fn(Value) -> bool) -> bool {
        sequence.is_sequential() && heap.length(sequence).is_some() && heap.walk(sequence).all(test)
    }

    /// Whether a collection and a concrete path of keys lead only through concrete maps and vectors.
    pub fn is_concrete_path(heap: &Heap, arguments: &[Value]) -> bool {
        let (mut holder, path) = (arguments[0], arguments[1]);
        if !all_items(heap, path, |key| !heap.holds_symbolic(key)) {
            return false;
        }
        heap.walk(path).all(|key| {
            let is_plain = holder.is_nil() || holder.is_map() || holder.is_vector() && key.is(Tag::Int);
            let inner = if holder.is_map() { heap.lookup(holder, key) } else { heap.indexed_item(holder, key) };
            holder = inner.unwrap_or_default();
            is_plain
        })
    }

    /// Whether all that is added to a concrete map is `[key value]` with a concrete key.
    pub fn are_entries(heap: &Heap, map: Value, mut items: impl Iterator<Item = Value>) -> bool {
        let is_entry =
            |item: Value| item.is(Tag::Vector) && item.width() == 2 && !heap.holds_symbolic(heap.cells(item)[0]);
        map.is_map() && items.all(is_entry)
    }

    /// Whether items are added to `collection` by position, and so are never compared.
    pub fn keeps_order(collection: Value) -> bool {
        collection.is_sequential() || collection.is_nil()
    }
}

/// How the tracer expands a call into functions of doubles, which have column forms and derivatives.
///
/// A call that does not fit its expansion is traced as it is, and runs row by row.
#[derive(Clone, Copy)]
pub enum Expansion {
    Opaque,
    /// It takes any numbers as doubles.
    Real(&'static Primitive),
    /// One double among its numbers makes it this function of them all, folded from the left.
    Arithmetic(Arithmetic),
    /// It gives one of its numbers unconverted, as `max` does.
    Extreme(&'static Primitive),
    /// It gives a boolean, for which the function gives 0 or 1.
    Comparison(&'static Primitive),
    /// It folds its numbers, or those of its one sequence, as doubles.
    Fold(&'static Primitive),
    /// It combines two arrays element by element.
    Elementwise(&'static Primitive),
    /// It sums products over the last axis of one array and the first of another.
    Product,
    /// It lays the numbers of its first argument out anew, as doubles.
    Rearrangement,
    /// It lists what nested sequences hold, and looks at nothing else.
    Flattening,
    /// It takes a comparator, keys and items.
    Sort,
    /// Where this holds of its arguments it only moves their symbolic values about, whatever else it inspects.
    Moves(fn(&Heap, &[Value]) -> bool),
    /// It says the same of every number, of both booleans, and of every distribution.
    KindTest,
    Equality,
    Constructor(&'static dyn Family),
    /// It takes a distribution and a value.
    LogDensity,
    /// It takes a distribution and a point.
    Tail(Tail),
}

/// A probability on one side of a point.
#[derive(Clone, Copy)]
pub enum Tail {
    Below,
    LogBelow,
    LogAbove,
}

#[derive(Clone, Copy)]
pub struct Arithmetic {
    /// The function for a lone argument, and that for each pair of several.
    pub unary: Option<&'static Primitive>,
    pub binary: Option<&'static Primitive>,
    pub zero_divisor: ZeroDivisor,
}

/// When a second argument of zero is a fault.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ZeroDivisor {
    Never,
    IfExact,
    Always,
}

impl Expansion {
    pub(super) const fn unary(function: &'static Primitive) -> Expansion {
        Expansion::Arithmetic(Arithmetic { unary: Some(function), binary: None, zero_divisor: ZeroDivisor::Never })
    }

    pub(super) const fn binary(
        function: &'static Primitive,
        unary: Option<&'static Primitive>,
        zero_divisor: ZeroDivisor,
    ) -> Expansion {
        Expansion::Arithmetic(Arithmetic { unary, binary: Some(function), zero_divisor })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::library::registry;

    fn primitives(expansion: Expansion) -> Vec<&'static Primitive> {
        use Expansion::*;
        match expansion {
            Real(one) | Extreme(one) | Comparison(one) | Fold(one) | Elementwise(one) => vec![one],
            Arithmetic(arithmetic) => arithmetic.unary.into_iter().chain(arithmetic.binary).collect(),
            Opaque | Moves(_) | Product | Rearrangement | Sort | KindTest | Equality | Constructor(_) => Vec::new(),
            Flattening | LogDensity | Tail(_) => Vec::new(),
        }
    }

    #[test]
    fn each_derivative_agrees_with_finite_differences() {
        const STEP: f64 = 1e-6;
        const POINTS: [[f64; 2]; 6] = [[0.3, 0.8], [0.9, -0.4], [-0.7, 0.3], [-2.2, -1.3], [3.7, 1.6], [14.2, 2.5]];
        for builtin in registry() {
            for primitive in primitives(builtin.expansion) {
                let value = primitive.value;
                let points: Vec<_> = POINTS.iter().filter(|&&[x, y]| value(x, y).is_finite()).collect();
                assert!(!points.is_empty(), "`{}` needs a point in its domain", builtin.name);
                for &[x, y] in points {
                    let rises = [value(x + STEP, y) - value(x - STEP, y), value(x, y + STEP) - value(x, y - STEP)];
                    let partials = (primitive.derivative)(x, y, value(x, y));
                    for (partial, slope) in partials.into_iter().zip(rises.map(|rise| rise / (2.0 * STEP))) {
                        let is_close = (partial - slope).abs() < 1e-7 * (1.0 + slope.abs());
                        assert!(is_close, "`{}` at {x} and {y}: {partial}, not {slope}", builtin.name);
                    }
                }
            }
        }
    }
}

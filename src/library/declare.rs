//! How a built-in is declared. Its arity, argument errors, documentation, tests and optimisations all come from the one
//! entry.

use super::properties::{Cost, Expansion, Inspects, Linearity, Order, PullBack, Purity, Role, inspects};
use super::{Context, Operator};
use crate::fault::Result;
use crate::value::{Heap, Value};

/// A function written in Rust. It never calls the VM: whatever takes a function is in the prelude.
pub struct Builtin {
    /// Names that start with `%` serve the prelude, and users do not see them.
    pub name: &'static str,
    pub parameters: &'static [(&'static str, Takes)],
    pub doc: &'static str,
    /// Expressions, each with what it prints.
    pub examples: &'static [(&'static str, &'static str)],
    pub purity: Purity,
    pub cost: Cost,
    pub inspects: Inspects,
    pub expansion: Expansion,
    /// The derivatives of a call that is not expanded. Without them, they are found by differences.
    pub pull_back: Option<PullBack>,
    /// Whether it only picks numbers out of an array that is its first argument, or measures that.
    pub moves_numbers: bool,
    pub linearity: Linearity,
    pub order: Order,
    pub operator: Option<Operator>,
    pub role: Option<Role>,
    /// The function of the prelude that stands in for it on a list that a loop draws, and folds the list in that loop.
    pub fused: Option<&'static str>,
    /// The caller has checked the number of arguments.
    pub run: fn(&mut Context, &[Value]) -> Result<Value>,
}

/// How many arguments a parameter takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Takes {
    One,
    Optional,
    Rest,
}

impl Builtin {
    /// The properties that an entry leaves out. They are right for any built-in, and let nothing be optimised.
    pub(super) const DEFAULT: Builtin = Builtin {
        name: "",
        parameters: &[],
        doc: "",
        examples: &[],
        purity: Purity::Writes,
        cost: Cost::Unbounded,
        inspects: inspects::EVERYTHING,
        expansion: Expansion::Opaque,
        pull_back: None,
        moves_numbers: false,
        linearity: Linearity::Nonlinear,
        order: Order::MayMatter,
        operator: None,
        role: None,
        fused: None,
        run: |_, _| Ok(Value::NIL),
    };

    /// Whether a call may be made in vain.
    pub fn is_quick(&self) -> bool {
        self.purity == Purity::Total || self.purity == Purity::Pure && self.cost == Cost::Small
    }

    /// The fewest arguments, and the most if there is a limit.
    pub fn arity(&self) -> (usize, Option<usize>) {
        let count = |takes| self.parameters.iter().filter(|parameter| parameter.1 == takes).count();
        (count(Takes::One), (count(Takes::Rest) == 0).then_some(self.parameters.len()))
    }

    #[inline]
    pub fn accepts(&self, count: usize) -> bool {
        let (fewest, most) = self.arity();
        count >= fewest && most.is_none_or(|most| count <= most)
    }
}

/// A type that one argument can be read as.
pub trait Argument: Sized {
    /// `name` is the parameter's, for the message.
    fn read(heap: &mut Heap, value: Value, name: &str) -> Result<Self>;
}

/// The type of a parameter: an [`Argument`], an `Option` of one, or `&[Value]` for all the rest.
pub trait Parameter<'a>: Sized {
    const TAKES: Takes;

    fn take(heap: &mut Heap, arguments: &'a [Value], index: usize, name: &str) -> Result<Self>;
}

impl<T: Argument> Parameter<'_> for T {
    const TAKES: Takes = Takes::One;

    #[inline(always)]
    fn take(heap: &mut Heap, arguments: &[Value], index: usize, name: &str) -> Result<T> {
        T::read(heap, arguments[index], name).map_err(|fault| fault.argument(index))
    }
}

impl<T: Argument> Parameter<'_> for Option<T> {
    const TAKES: Takes = Takes::Optional;

    #[inline(always)]
    fn take(heap: &mut Heap, arguments: &[Value], index: usize, name: &str) -> Result<Option<T>> {
        (index < arguments.len()).then(|| T::take(heap, arguments, index, name)).transpose()
    }
}

impl<'a> Parameter<'a> for &'a [Value] {
    const TAKES: Takes = Takes::Rest;

    #[inline(always)]
    fn take(_: &mut Heap, arguments: &'a [Value], index: usize, _: &str) -> Result<&'a [Value]> {
        Ok(arguments.get(index..).unwrap_or_default())
    }
}

impl Argument for Value {
    #[inline(always)]
    fn read(_: &mut Heap, value: Value, _: &str) -> Result<Value> {
        Ok(value)
    }
}

impl Argument for f64 {
    #[inline(always)]
    fn read(heap: &mut Heap, value: Value, _: &str) -> Result<f64> {
        heap.number(value).ok_or_else(|| heap.wrong("a number", value))
    }
}

impl Argument for i64 {
    #[inline(always)]
    fn read(heap: &mut Heap, value: Value, _: &str) -> Result<i64> {
        value.as_whole().ok_or_else(|| heap.wrong("an integer", value))
    }
}

impl Argument for String {
    fn read(heap: &mut Heap, value: Value, _: &str) -> Result<String> {
        heap.text(value).ok_or_else(|| heap.wrong("a string", value))
    }
}

impl Argument for crate::value::Items {
    #[inline]
    fn read(heap: &mut Heap, value: Value, _: &str) -> Result<Self> {
        heap.items(value)
    }
}

/// Declares a file's built-ins as its `BUILTINS`. `library/state.rs` shows the form.
///
/// Other fields of [`Builtin`] may be set in brackets before the body. A body gives a `Result<Value>`. A fault from
/// `Fault::needs` gets the built-in's name put before it.
macro_rules! builtins {
    ($(
        $(#[doc = $doc:literal])+
        $(#[example($example:literal => $printed:literal)])*
        $purity:ident $name:literal ($context:pat_param $(, $parameter:ident: $type:ty)*)
        $([$($property:ident: $setting:expr),+])? $body:block
    )*) => {
        pub const BUILTINS: &[$crate::library::Builtin] = &[$(
            $crate::library::Builtin {
                name: $name,
                parameters: &[$((stringify!($parameter), <$type as $crate::library::Parameter>::TAKES)),*],
                doc: concat!($($doc, "\n"),+),
                examples: &[$(($example, $printed)),*],
                purity: $crate::library::Purity::$purity,
                run: |context, _arguments| {
                    let mut _indices = 0..;
                    $(let $parameter = <$type as $crate::library::Parameter>::take(
                        &mut context.heap, _arguments, _indices.next().unwrap_or(0), stringify!($parameter))?;)*
                    let $context = context;
                    $body
                },
                $($($property: $setting,)+)?
                ..$crate::library::Builtin::DEFAULT
            }
        ),*];
    };
}
pub(crate) use builtins;

//! How a family is declared, and the table of them all.

use super::{Family, GROUPS};
use crate::fault::Result;
use crate::value::{Heap, Tag, Value};

/// A family with its constructor, which the library makes a built-in.
#[derive(Clone, Copy)]
pub struct Declaration {
    pub name: &'static str,
    pub parameters: &'static [&'static str],
    pub doc: &'static str,
    /// Expressions, each with what it prints.
    pub examples: &'static [(&'static str, &'static str)],
    pub family: &'static dyn Family,
    pub build: fn(&mut Heap, &[Value]) -> Result<Value>,
}

const COUNT: usize = {
    let (mut count, mut group) = (0, 0);
    while group < GROUPS.len() {
        count += GROUPS[group].len();
        group += 1;
    }
    count
};

/// Every family.
pub const DECLARATIONS: &[Declaration] = &{
    let mut all = [GROUPS[0][0]; COUNT];
    let (mut start, mut group) = (0, 0);
    while group < GROUPS.len() {
        all.split_at_mut(start).1.split_at_mut(GROUPS[group].len()).0.copy_from_slice(GROUPS[group]);
        start += GROUPS[group].len();
        group += 1;
    }
    all
};

/// The place in [`DECLARATIONS`] of the constructor called `name`.
pub const fn number_of(name: &str) -> Option<usize> {
    let mut number = 0;
    while number < COUNT {
        if DECLARATIONS[number].name.eq_ignore_ascii_case(name) {
            return Some(number);
        }
        number += 1;
    }
    None
}

/// What follows from a family's entry.
pub trait Declared: Sync {
    fn name(&self) -> &'static str;

    /// The family's place in [`DECLARATIONS`].
    fn number(&self) -> usize;

    /// The name, as the first cell of a distribution.
    fn symbol(&self) -> Value;

    /// Starts a distribution with `cells` after its name. More may be pushed before [`Declared::close`].
    #[inline(always)]
    fn open(&self, heap: &mut Heap, cells: &[Value]) -> usize {
        let start = heap.top();
        heap.push(self.symbol());
        cells.iter().for_each(|&cell| heap.push(cell));
        start
    }

    #[inline(always)]
    fn close(&self, heap: &Heap, start: usize) -> Value {
        heap.finish(Tag::Dist, start).with_extra(self.number())
    }

    /// The distribution with `cells` after its name. Nothing is checked.
    #[inline(always)]
    fn assemble(&self, heap: &mut Heap, cells: &[Value]) -> Value {
        let start = self.open(heap, cells);
        self.close(heap, start)
    }
}

/// A derived number as a cell, which is left out when the distribution is printed.
#[inline(always)]
pub fn hide(number: f64) -> Value {
    Value::raw(number.to_bits())
}

/// The number in a cell that is a double or a result of [`hide`].
#[inline(always)]
pub fn number_in(cell: Value) -> f64 {
    f64::from_bits(cell.bits())
}

/// Declares a file's families as its `DECLARATIONS`, and a type for each, which must implement [`Family`].
macro_rules! families {
    ($(
        $(#[doc = $doc:literal])+
        $(#[example($example:literal => $printed:literal)])*
        $family:ident $name:literal ($($parameter:ident),*)
    )*) => {
        pub const DECLARATIONS: &[$crate::dist::declare::Declaration] = &[$(
            $crate::dist::declare::Declaration {
                name: $name,
                parameters: &[$(stringify!($parameter)),*],
                doc: concat!($($doc, "\n"),+),
                examples: &[$(($example, $printed)),*],
                family: &$family,
                build: <$family as $crate::dist::Family>::build,
            }
        ),*];

        $(
            pub struct $family;

            impl $crate::dist::declare::Declared for $family {
                fn name(&self) -> &'static str {
                    $name.trim_start_matches('%').trim_end_matches("-dist")
                }

                #[inline(always)]
                fn number(&self) -> usize {
                    const { $crate::dist::number_of($name).expect("the file is in GROUPS") }
                }

                #[inline(always)]
                fn symbol(&self) -> $crate::value::Value {
                    $crate::value::Value::symbol($crate::datum::symbol!($family.name()))
                }
            }
        )*
    };
}
pub(super) use families;

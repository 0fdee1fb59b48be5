//! The built-ins that the compiler, the machine or the evaluator of unions has code of its own for.

use super::{Builtin, GROUPS, registry};

macro_rules! operators {
    ($($operator:ident)*) => {
        /// How Rust refers to a built-in. The crate compiles only if exactly one entry declares itself as each.
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub enum Operator { $($operator,)* }

        const COUNT: usize = [$(Operator::$operator),*].len();
    };
}

operators! {
    Add Subtract Multiply Divide Mod Inc Dec Min Max
    IsOdd IsEven IsNegative IsZero IsPositive
    Less LessOrEqual EqualNumbers GreaterOrEqual Greater Equal Compare
    Not IsNil IsReduced IsEmpty IsEndless
    Seq Items Count First Second Nth Next Rest Take Cons Conj Reversed ReversedVector
    Vec Vector List HashMap Record
    Get GetIn Assoc AssocIn Invoke Pluck Flatten Listable MemKey Conditional Infer Evidence MemoizedTable
    NotEmpty Last Peek Reverse Into Concat ConcatAll Distinct Sort NotEqual
    Set HashSet Contains Dissoc Disj Union Intersection Difference Subset Superset Keys Vals AsMap Frequencies
    LogCdf LogCcdf
}

/// For each operator, the index of its built-in in the registry.
static NUMBERS: [usize; COUNT] = {
    let mut numbers = [usize::MAX; COUNT];
    let (mut group, mut number, mut declared) = (0, 0, 0);
    while group < GROUPS.len() {
        let mut builtins = GROUPS[group].1;
        while let [builtin, rest @ ..] = builtins {
            if let Some(operator) = builtin.operator {
                assert!(numbers[operator as usize] == usize::MAX, "two built-ins declare one operator");
                numbers[operator as usize] = number;
                declared += 1;
            }
            builtins = rest;
            number += 1;
        }
        group += 1;
    }
    assert!(declared == COUNT, "no built-in declares some operator");
    numbers
};

impl Operator {
    /// The index of its built-in in the registry.
    #[inline]
    pub fn number(self) -> usize {
        NUMBERS[self as usize]
    }

    pub fn builtin(self) -> &'static Builtin {
        registry()[self.number()]
    }
}

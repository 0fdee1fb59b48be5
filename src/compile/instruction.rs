//! Register code, in the uniform shape that analyses and the VM's plain path read.

use std::sync::Arc;

use smallvec::SmallVec;

use super::activation::Activation;
use crate::datum::Symbol;
use crate::fault::Fault;
use crate::library::{self, Purity};
use crate::source::Span;
use crate::value::Tag;

/// A register of the running function. Its parameters come first, and then its own closure.
pub type Register = u32;

/// A register, or an index into the program's constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot(i32);

impl Slot {
    /// The first constant of every program.
    pub const NIL: Slot = Slot::constant(0);

    pub const fn register(register: Register) -> Slot {
        Slot(register as i32)
    }

    pub const fn constant(index: usize) -> Slot {
        Slot(!(index as i32))
    }

    pub fn as_register(self) -> Option<Register> {
        Register::try_from(self.0).ok()
    }

    pub fn as_constant(self) -> Option<usize> {
        usize::try_from(!self.0).ok()
    }

    /// Where it lies in a stack that has the constants backwards below `bottom`, and the registers from `base` on.
    #[inline(always)]
    pub fn position(self, bottom: usize, base: usize) -> usize {
        std::hint::select_unpredictable(self.0 < 0, bottom, base).wrapping_add(self.0 as usize)
    }
}

#[derive(Clone, Debug)]
pub struct Instruction {
    pub kind: Kind,
    /// Where the result goes.
    pub target: Option<Register>,
    pub operands: SmallVec<[Slot; 4]>,
    pub origin: Arc<Origin>,
}

/// Each variant's comment starts with its operands.
#[derive(Clone, Debug)]
pub enum Kind {
    /// `value`
    Move,
    /// `value others...`: a `Move` of the first, for which the others are needed too, so that their faults are met.
    MoveAfter,
    /// `test consequent alternative`: an `if` whose arms need no code.
    Select,
    /// `cells...`: a flat collection.
    Build(Tag),
    /// `name captures...`: a closure of the lambda with this number.
    Closure(usize),
    /// `closure`: its capture with this index.
    Capture(usize),
    /// `arguments...`: a call of the built-in with this number.
    Builtin(usize),
    /// `parameters... closure`: a call of the function with this number.
    Call {
        function: usize,
        tail: bool,
    },
    /// `callee arguments...`, where `spread` makes the last a collection of further arguments.
    Invoke {
        spread: bool,
        tail: bool,
    },
    /// `value`
    Return,
    Jump(usize),
    /// `test`: jumps if it is false.
    Branch(usize),
    /// The one back edge of a loop, at its bottom.
    Loop(usize, Join),
    /// The first instruction of a function. Recursion is a back edge too.
    Enter(Join),
    /// `distribution`
    Sample,
    /// `distribution value`
    Observe,
    /// `log-weight`
    Factor,
    /// `test`
    Condition,
    /// `label value`
    Predict,
    /// `seen options`
    Decide,
    /// `name amount`
    Feature,
    /// `tag`: marks the call just before it as the body of a `catch`.
    Caught,
    /// `tag value`
    Throw,
    /// `inputs...`: skips past its `Remember`, if what the code between does with these inputs is known. They nest.
    Recall(Stretch),
    /// `result`, if the code since its `Recall` has one. A target gets whether that code's outcome is remembered.
    Remember(Stretch),
    /// `fault`: starts code that was moved earlier, and jumps to its end unless the operand is nil. A fault in that code
    /// goes to the same register, which is the target too.
    Attempt(usize),
    /// `fault`: raises the one that an `Attempt` has kept, if it has.
    Settle,
    /// `values...`: what a deleted `predict` or a fused fold would have used. They are not unused, and so need not be
    /// kept for their faults.
    Discard,
    Fail(Fault),
}

/// A kind of code whose outcome is remembered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stretch {
    /// It is remembered where it turns out to have no effect, and for as long as that pays.
    Pure,
    /// The same, for a function that the program has memoized, whatever it costs.
    Memoized,
    /// It calls nothing, and has no effect but to weigh evidence.
    Weighing,
}

/// Whether runs wait for each other at a back edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Join {
    /// No round draws, so runs cannot fall out of step.
    No,
    /// A round may draw, but meets no evidence.
    Quiet,
    /// A round may draw and observe: it is a step of the filter.
    Step,
}

/// The call that an instruction came from.
#[derive(Debug)]
pub struct Origin {
    pub span: Span,
    pub arguments: Box<[Span]>,
    /// The name of the function whose text holds the span.
    pub within: Symbol,
    /// The call of that function, if it was inlined.
    pub caller: Option<Arc<Origin>>,
    /// That function's variables, if the recipe names them.
    pub activation: Option<Arc<Activation>>,
}

impl Kind {
    pub fn destination(&self) -> Option<usize> {
        match *self {
            Kind::Jump(to) | Kind::Branch(to) | Kind::Attempt(to) | Kind::Loop(to, _) => Some(to),
            _ => None,
        }
    }

    pub(super) fn redirect(&mut self, redirect: impl FnOnce(usize) -> usize) {
        if let Kind::Jump(to) | Kind::Branch(to) | Kind::Attempt(to) | Kind::Loop(to, _) = self {
            *to = redirect(*to);
        }
    }

    /// Whether the next instruction can follow this one.
    pub fn falls_through(&self) -> bool {
        match self {
            Kind::Return | Kind::Jump(_) | Kind::Loop(..) | Kind::Throw | Kind::Fail(_) => false,
            Kind::Call { tail, .. } => !tail,
            _ => true,
        }
    }

    /// Whether it has no effect, but perhaps to jump forward or to fault.
    pub fn only_computes(&self) -> bool {
        matches!(self, Kind::Jump(_) | Kind::Branch(_) | Kind::Recall(Stretch::Pure) | Kind::Remember(Stretch::Pure))
            || matches!(self.purity(), Purity::Pure | Purity::Total)
    }

    /// Whether it only computes, and costs so little that it may be done in vain.
    pub fn is_quick(&self) -> bool {
        if let Kind::Builtin(number) = *self { library::registry()[number].is_quick() } else { self.only_computes() }
    }

    pub fn purity(&self) -> Purity {
        match self {
            Kind::Move | Kind::MoveAfter | Kind::Select | Kind::Build(_) | Kind::Closure(_) | Kind::Capture(_) => {
                Purity::Total
            }
            Kind::Builtin(number) => library::registry()[*number].purity,
            _ => Purity::Effect,
        }
    }
}

impl Origin {
    /// That of code which no call in the function called `within` has made.
    pub(super) fn around(span: Span, within: Symbol) -> Arc<Origin> {
        Arc::new(Origin { span, arguments: [].into(), within, caller: None, activation: None })
    }

    /// This call and those that it was inlined into, innermost first.
    pub fn chain(&self) -> impl Iterator<Item = &Origin> {
        std::iter::successors(Some(self), |origin| origin.caller.as_deref())
    }
}

//! Folds a list in the loop that makes it, as in `(reduce + (repeatedly n roll))`.
//!
//! The fold's step goes into that loop, which is emitted already. If nothing else reads the list, it is then never built,
//! and runs with one total so far can merge. The step thus runs early, and in runs that never come to the fold. So it may
//! have no effect, and a fault in it waits until the fold's own place.

use std::ops::Range;
use std::sync::Arc;

use super::emit::{Emitter, Goal, Known, Label, Scope, Shape};
use super::instruction::{Instruction, Kind, Origin, Register, Slot};
use crate::datum::{Symbol, symbol};
use crate::fault::Result;
use crate::library::{self, Purity};
use crate::syntax::ir::{Expr, ExprKind};
use crate::value::{Tag, Value};

/// The place in a loop where it adds an item to its list.
#[derive(Clone)]
pub struct Gather {
    place: Label,
    item: Known,
    /// The item and, if it is a collection that is built there, its cells.
    slots: Vec<Slot>,
}

/// A loop that makes a list.
#[derive(Clone)]
pub struct Maker {
    start: Label,
    end: Label,
    /// The registers below this have their values before the loop starts.
    first_register: Register,
    may_draw: bool,
    gather: Gather,
}

#[derive(Default)]
pub struct Fusion {
    /// That of the innermost loop being emitted.
    gather: Option<Gather>,
    /// Whether a step is being emitted, which may yet be taken back.
    is_trying: bool,
}

impl Known {
    /// The loop that made its items, in their order.
    pub fn maker(&self) -> Option<&Maker> {
        if let Some(Shape::Made(maker)) = self.shape.as_deref() { Some(maker) } else { None }
    }

    /// Whether a loop drew its items. Only then is a fold better done in that loop than by a built-in.
    pub fn is_drawn(&self) -> bool {
        self.maker().is_some_and(|maker| maker.may_draw)
    }
}

impl Emitter<'_, '_> {
    /// `(%gathered loop)`: the loop gives the list of what it has handed to `%gather`, last first.
    pub fn gathered(&mut self, rounds: &Expr, scope: &mut Scope) -> Result<Known> {
        let (start, first_register, first) = (self.label_here(), self.registers, self.instructions.len());
        let outer = self.fusion.gather.take();
        let list = self.expression(rounds, scope, Goal::Use)?;
        let gather = std::mem::replace(&mut self.fusion.gather, outer);
        let draws = |one: &Instruction| matches!(one.kind, Kind::Sample | Kind::Call { .. } | Kind::Invoke { .. });
        let (end, may_draw) = (self.label_here(), self.instructions[first..].iter().any(draws));
        Ok(match gather.filter(|_| self.compilation.recipe.inlining && !self.compilation.forcing_acts) {
            Some(gather) => list.shaped(Shape::MadeBackward(Maker { start, end, first_register, may_draw, gather })),
            None => list,
        })
    }

    /// `(%gather item list)` is `cons`.
    pub fn gather(&mut self, arguments: Vec<Known>, origin: &Arc<Origin>) -> Known {
        let (mut item, mut slots) = (Known::plain(arguments[0].slot), vec![arguments[0].slot]);
        if let Some(Shape::Collection { tag, cells }) = arguments[0].shape.as_deref() {
            slots.extend(cells.iter().map(|cell| cell.slot));
            item = item
                .shaped(Shape::Collection { tag: *tag, cells: slots[1..].iter().copied().map(Known::plain).collect() });
        }
        self.fusion.gather = Some(Gather { place: self.label_here(), item, slots });
        self.builtin_named("cons", arguments, origin)
    }

    /// The result of a fold of `list`, if it can be fused. `fold` is its step, its first total, and perhaps a function that
    /// makes the result of the last.
    pub fn fused(
        &mut self,
        list: &Expr,
        fold: &[Expr],
        scope: &mut Scope,
        origin: &Arc<Origin>,
    ) -> Result<Option<Known>> {
        let list = self.expression(list, scope, Goal::Use)?;
        if !list.maker().is_some_and(|maker| maker.may_draw || self.follows_for_sure(maker.end)) {
            return Ok(None);
        }
        let fold = self.expressions(fold, scope)?;
        match (self.fuse(fold[0].clone(), fold[1].clone(), &list, origin)?, fold.get(2)) {
            (Some(total), Some(finish)) => self.call(finish.clone(), vec![total], origin, Goal::Use).map(Some),
            (total, _) => Ok(total),
        }
    }

    /// The result of a built-in, if the prelude has its step as `%NAME-step` and that can be fused.
    pub fn fused_builtin(&mut self, number: usize, arguments: &[Known], origin: &Arc<Origin>) -> Result<Option<Known>> {
        let list = match arguments {
            [list] if list.is_drawn() => list,
            _ => return Ok(None),
        };
        let name = Symbol::new(&format!("%{}-step", library::registry()[number].name));
        let Some(step) = self.compilation.library(name)? else { return Ok(None) };
        let (step, nothing) = (self.constant(step), self.constant(Value::EMPTY_LIST));
        let initial = self.builtin(number, vec![nothing], origin);
        self.fuse(step, initial, list, origin)
    }

    /// The function to call in place of `apply`, if its `arguments` make a fold that may be fused.
    pub fn applied_in_turn(&mut self, arguments: &[Known]) -> Result<Option<Known>> {
        let [callee, list] = arguments else { return Ok(None) };
        let builtin = self.constant_of(callee).filter(|callee| callee.is(Tag::Builtin) && list.is_drawn());
        if !builtin
            .is_some_and(|builtin| matches!(library::registry()[builtin.extra()].name, "+" | "*" | "max" | "min"))
        {
            return Ok(None);
        }
        Ok(self.compilation.library(symbol!("%apply-in-turn"))?.map(|in_turn| self.constant(in_turn)))
    }

    /// `(take n (repeatedly f))`, if that is the call, as `(repeatedly n f)`. Nothing else can see the lazy sequence.
    pub fn taken_repeatedly(
        &mut self,
        callee: &Expr,
        arguments: &[Expr],
        scope: &mut Scope,
        origin: &Arc<Origin>,
    ) -> Result<Option<Known>> {
        let names = |expr: &Expr, wanted: Symbol| match expr.kind {
            ExprKind::Global(name) => name == wanted && !self.compilation.world.globals.contains_key(&name),
            _ => false,
        };
        let [count, Expr { kind: ExprKind::Call(source, function), .. }] = arguments else { return Ok(None) };
        let is_the_call = names(callee, symbol!("take")) && names(source, symbol!("repeatedly")) && function.len() == 1;
        if !is_the_call || !self.compilation.recipe.inlining {
            return Ok(None);
        }
        let count = self.expression(count, scope, Goal::Use)?;
        let (repeatedly, function) = (self.expression(source, scope, Goal::Use)?, self.expressions(function, scope)?);
        // It is for `take` to refuse a bad count.
        let nothing = self.constant(Value::EMPTY_LIST);
        self.builtin_named("take", vec![count.clone(), nothing], origin);
        self.call(repeatedly, [vec![count], function].concat(), origin, Goal::Use).map(Some)
    }

    /// The last of `(step total item)` for each item, from `initial` on, unless the step cannot go into the maker's loop.
    fn fuse(&mut self, step: Known, initial: Known, list: &Known, origin: &Arc<Origin>) -> Result<Option<Known>> {
        let Some(maker) = list.maker().filter(|_| !self.fusion.is_trying) else { return Ok(None) };
        let is_early = |slot: Slot| slot.as_register().is_none_or(|register| register < maker.first_register);
        if !is_early(initial.slot) {
            return Ok(None);
        }
        let (first, first_label, work) = (self.instructions.len(), self.labels.len(), self.work);
        let (total, fault, end) = (self.register(), self.register(), self.label());
        let outer = std::mem::replace(&mut self.fusion, Fusion { gather: None, is_trying: true });
        let lookups = std::mem::take(&mut self.lookups);
        self.push(Kind::Attempt(end), Some(fault), &[Slot::register(fault)], origin);
        let arguments = vec![Known::plain(Slot::register(total)), maker.gather.item.clone()];
        self.call(step, arguments, origin, Goal::Assign(total, end))?;
        self.place(end);
        self.lookups = lookups;
        let gather = std::mem::replace(&mut self.fusion, outer).gather;

        let is_at_hand =
            |&slot: &Slot| is_early(slot) || maker.gather.slots.contains(&slot) || slot.as_register() >= Some(total);
        let can_move = |one: &Instruction| has_no_effect(&one.kind) && one.operands.iter().all(is_at_hand);
        if !self.instructions[first + 1..].iter().all(can_move) {
            self.instructions.truncate(first);
            self.labels.truncate(first_label);
            self.work = work;
            return Ok(None);
        }
        self.move_back(maker.gather.place, first, first_label..self.labels.len());
        let first = self.instructions.len();
        self.push(Kind::Move, Some(total), &[initial.slot], origin);
        self.push(Kind::Move, Some(fault), &[Slot::NIL], origin);
        self.move_back(maker.start, first, 0..0);
        self.effect(Kind::Discard, &[list.slot], origin);
        self.effect(Kind::Settle, &[Slot::register(fault)], origin);
        // The step of `map` or `filter` makes a list in its turn.
        let shape = gather.map(|gather| Shape::MadeBackward(Maker { gather, ..*maker }).into());
        Ok(Some(Known { slot: Slot::register(total), shape }))
    }

    /// Whether every run that passes `place` comes to the code being emitted.
    fn follows_for_sure(&self, place: Label) -> bool {
        self.instructions[self.labels[place]..].iter().all(|one| match one.kind {
            Kind::Discard | Kind::Settle => true,
            _ => one.kind.destination().is_none() && has_no_effect(&one.kind),
        })
    }

    /// Moves the instructions from `first` on, with their `own` labels, to just after `place`.
    fn move_back(&mut self, place: Label, first: usize, own: Range<Label>) {
        let (to, count) = (self.labels[place], self.instructions.len() - first);
        self.instructions[to..].rotate_right(count);
        for (label, index) in self.labels.iter_mut().enumerate().filter(|placed| *placed.1 > to) {
            *index = if own.contains(&label) { *index - first + to } else { *index + count };
        }
    }

    fn label_here(&mut self) -> Label {
        let label = self.label();
        self.place(label);
        label
    }
}

/// A loop is left out too, since it might never end.
fn has_no_effect(kind: &Kind) -> bool {
    matches!(kind, Kind::Jump(_) | Kind::Branch(_) | Kind::Recall | Kind::Remember)
        || matches!(kind.purity(), Purity::Pure | Purity::Total)
}

//! Folds a list in the loop that makes it, as in `(reduce + (repeatedly n roll))`.
//!
//! The fold's step goes into that loop, which is emitted already. If nothing else reads the list, it is then never built,
//! and runs with one total so far can merge. The step thus runs early, and in runs that never come to the fold. So it may
//! have no effect, and a fault in it waits until the fold's own place.

use std::ops::Range;
use std::sync::Arc;

use super::emit::{Emitter, Goal, Known, Label, Scope, Shape};
use super::instruction::{Instruction, Kind, Origin, Register, Slot};
use crate::fault::Result;
use crate::library::Operator;
use crate::shortcut::Shortcut;
use crate::syntax::ir::Expr;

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
    /// What the lists were made of that this one is mapped or filtered from.
    sources: Vec<Slot>,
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
        Ok(match gather.filter(|_| self.compilation.allows(Shortcut::Fusion) && !self.compilation.forcing_acts) {
            Some(gather) => list.shaped(Shape::MadeBackward(Maker {
                start,
                end,
                first_register,
                may_draw,
                gather,
                sources: Vec::new(),
            })),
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
        self.operate(Operator::Cons, arguments, origin)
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
        let Some(maker) = list.maker().filter(|_| !self.fusion.is_trying) else { return Ok(None) };
        let is_sure = self.follows_for_sure(maker.end);
        // A built-in that meets a lazy sequence runs the user's code, whose faults cannot wait.
        if !is_sure && (!maker.may_draw || self.compilation.world.lazy) {
            return Ok(None);
        }
        let fold = self.expressions(fold, scope)?;
        let Some(total) = self.fuse(&fold[0], &fold[1], maker, is_sure, origin)? else { return Ok(None) };
        self.compilation.note(Shortcut::Fusion);
        self.effect(Kind::Discard, &[list.slot], origin);
        match fold.get(2) {
            Some(finish) => self.call(finish.clone(), vec![total], origin, Goal::Use).map(Some),
            None => Ok(Some(total)),
        }
    }

    /// The last of `(step total item)` for each item, from `initial` on, unless the step cannot go into the maker's loop.
    fn fuse(
        &mut self,
        step: &Known,
        initial: &Known,
        maker: &Maker,
        is_sure: bool,
        origin: &Arc<Origin>,
    ) -> Result<Option<Known>> {
        let is_early = |slot: Slot| slot.as_register().is_none_or(|register| register < maker.first_register);
        if !is_early(initial.slot) {
            return Ok(None);
        }
        let (first, first_label, work) = (self.instructions.len(), self.labels.len(), self.work);
        let (total, fault, stepped, end) = (self.register(), self.register(), self.label(), self.label());
        let outer = std::mem::replace(&mut self.fusion, Fusion { gather: None, is_trying: true });
        let lookups = std::mem::take(&mut self.lookups);
        self.push(Kind::Attempt(end), Some(fault), &[Slot::register(fault)], origin);
        let arguments = vec![Known::plain(Slot::register(total)), maker.gather.item.clone()];
        self.call(step.clone(), arguments, origin, Goal::Assign(total, stepped))?;
        self.place(stepped);
        // A step that ignores its item must not let the item's faults go with the list.
        let parts = &maker.gather.slots[usize::from(maker.gather.item.shape.is_some())..];
        let sources = [&maker.sources, parts].concat();
        self.push(Kind::MoveAfter, Some(total), &[&[Slot::register(total)], &sources[..]].concat(), origin);
        self.place(end);
        self.lookups = lookups;
        let gather = std::mem::replace(&mut self.fusion, outer).gather;

        let is_at_hand =
            |&slot: &Slot| is_early(slot) || maker.gather.slots.contains(&slot) || slot.as_register() >= Some(total);
        let can_move = |one: &Instruction| match one.kind {
            // The prelude's loops end, unless a sequence is endless.
            Kind::Loop(..) => is_sure && one.origin.span.is_library() && !self.compilation.world.lazy,
            Kind::MoveAfter => true,
            _ => (one.kind.is_quick() || is_sure && one.kind.only_computes()) && one.operands.iter().all(is_at_hand),
        };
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
        self.effect(Kind::Settle, &[Slot::register(fault)], origin);
        // The step of `map` or `filter` makes a list in its turn.
        let shape = gather.map(|gather| Shape::MadeBackward(Maker { gather, sources, ..*maker }).into());
        Ok(Some(Known { slot: Slot::register(total), shape }))
    }

    /// Whether every run that passes `place` comes to the code being emitted, unless it faults.
    fn follows_for_sure(&self, place: Label) -> bool {
        self.instructions[self.labels[place]..].iter().all(|one| match one.kind {
            Kind::Discard | Kind::Settle | Kind::Attempt(_) | Kind::Sample | Kind::Predict => true,
            Kind::Loop(..) => one.origin.span.is_library(),
            // A label that has no place yet lies past the code being emitted.
            _ => one.kind.only_computes() && one.kind.destination().is_none_or(|label| self.labels[label] > 0),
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

//! Translates the expressions of one function. Registers are never reused, but for the variables of loops.

use std::rc::Rc;
use std::sync::Arc;

use super::activation::Activation;
use super::fusion::{Fusion, Maker};
use super::instruction::{Instruction, Join, Kind, Origin, Register, Slot, Stretch};
use super::lookups::Lookups;
use super::reach::Compilation;
use crate::datum::Symbol;
use crate::fault::{Fault, Result};
use crate::shortcut::Shortcut;
use crate::source::Span;
use crate::syntax::ir::{Expr, ExprKind, Lambda, Local, Variable};
use crate::value::{Tag, Value};

/// Where a value will be, and what is known of it before the program runs.
#[derive(Clone)]
pub struct Known {
    pub slot: Slot,
    pub shape: Option<Rc<Shape>>,
}

/// How a value is made. The instruction that makes it is emitted all the same, and goes if nothing needs it.
pub enum Shape {
    Closure {
        lambda: usize,
        captures: Vec<Known>,
    },
    Collection {
        tag: Tag,
        cells: Vec<Known>,
    },
    Negation(Known),
    /// The value of this key in some map.
    Entry(Known),
    /// What the built-in with this number lists of a map.
    Listing {
        builtin: usize,
        map: Known,
    },
    /// A list or vector of the items that a loop made, in their order or last first.
    Made(Maker),
    MadeBackward(Maker),
}

impl Known {
    pub const NIL: Known = Known::plain(Slot::NIL);

    pub const fn plain(slot: Slot) -> Known {
        Known { slot, shape: None }
    }

    pub fn shaped(self, shape: Shape) -> Known {
        Known { shape: Some(Rc::new(shape)), ..self }
    }
}

/// The variables of one call of a lambda, whether it is inlined or not.
pub struct Scope {
    pub locals: Vec<Known>,
    pub captures: Vec<Known>,
    pub this: Known,
    pub name: Symbol,
    pub caller: Option<Arc<Origin>>,
    pub innermost_loop: Option<Loop>,
    pub activation: Option<Arc<Activation>>,
}

#[derive(Clone)]
pub struct Loop {
    pub variables: Vec<Register>,
    pub bottom: Label,
}

pub type Label = usize;

/// What is to become of an expression's value.
#[derive(Clone, Copy)]
pub enum Goal {
    /// The code after it uses it.
    Use,
    /// It goes to a register, and the code to a label.
    Assign(Register, Label),
    Return,
}

pub struct Emitter<'a, 'w> {
    pub compilation: &'a mut Compilation<'w>,
    pub instructions: Vec<Instruction>,
    pub registers: Register,
    /// The function being emitted, and the loop that its calls of itself in tail position go round.
    pub own: Option<(usize, Loop)>,
    /// The functions whose bodies are open, outermost first.
    pub open: Vec<usize>,
    /// The expressions translated so far, which bounds inlining.
    pub work: usize,
    pub lookups: Lookups,
    pub fusion: Fusion,
    /// The instruction that each label is at.
    pub labels: Vec<usize>,
}

impl<'a, 'w> Emitter<'a, 'w> {
    pub fn new(compilation: &'a mut Compilation<'w>) -> Self {
        let (instructions, open, lookups, fusion, labels) = Default::default();
        Emitter { compilation, instructions, registers: 0, own: None, open, work: 0, lookups, fusion, labels }
    }

    /// Emits the body of `function`, for calls that are not inlined.
    pub fn function(&mut self, function: usize) -> Result<()> {
        let (number, arity) = self.compilation.source(function);
        let lambda = self.compilation.world.lambda(number).clone();
        let count = lambda.arities[arity].required + usize::from(lambda.arities[arity].variadic);
        let variables: Vec<Register> = (0..=count).map(|_| self.register()).collect();
        let parameters = variables[..count].iter().map(|&register| Known::plain(Slot::register(register))).collect();
        let closure = Slot::register(variables[count]);
        let origin = Origin::around(lambda.span.clone(), lambda.name);

        self.effect(Kind::Enter(Join::No), &[], &origin);
        let (head, bottom) = (self.label(), self.label());
        self.place(head);
        self.own = Some((function, Loop { variables, bottom }));
        let captures: Vec<Known> =
            (0..lambda.captures.len()).map(|index| self.value(Kind::Capture(index), &[closure], &origin)).collect();
        let this = match captures.is_empty() {
            true => self.closure(number, Vec::new(), &origin),
            false => Known::plain(closure).shaped(Shape::Closure { lambda: number, captures: captures.clone() }),
        };
        self.body(function, this, captures, parameters, None, Goal::Return)?;
        self.place(bottom);
        self.effect(Kind::Loop(head, Join::No), &[], &origin);
        Ok(())
    }

    pub fn body(
        &mut self,
        function: usize,
        this: Known,
        captures: Vec<Known>,
        mut locals: Vec<Known>,
        caller: Option<Arc<Origin>>,
        goal: Goal,
    ) -> Result<Known> {
        let (number, arity) = self.compilation.source(function);
        let lambda = self.compilation.world.lambda(number).clone();
        locals.resize(lambda.arities[arity].locals.len().max(locals.len()), Known::NIL);
        let names_variables = self.compilation.recipe.names_variables;
        let activation = names_variables.then(|| Arc::new(Activation::new(lambda.clone(), arity)));
        let mut scope = Scope { locals, captures, this, name: lambda.name, caller, innermost_loop: None, activation };
        self.open.push(function);
        let body = &lambda.arities[arity].body;
        let may_remember =
            self.compilation.allows(Shortcut::Memo) && !lambda.span.is_library() && !matches!(goal, Goal::Return);
        let value =
            if may_remember { self.marked(body, &mut scope, goal) } else { self.expression(body, &mut scope, goal) }?;
        self.open.pop();
        scope.activation.iter().for_each(|activation| activation.finish(&scope));
        Ok(value)
    }

    /// Emits a function's body with a mark before each of its steps and at its end, for `memo` to choose among.
    fn marked(&mut self, mut body: &Expr, scope: &mut Scope, goal: Goal) -> Result<Known> {
        let origin = scope.origin(&body.span, &[]);
        self.effect(Kind::Recall(Stretch::Pure), &[], &origin);
        while let ExprKind::Let(steps, last) = &body.kind {
            for step in steps {
                self.bind(step, scope)?;
                self.effect(Kind::Recall(Stretch::Pure), &[], &origin);
            }
            body = last;
        }
        let value = self.expression(body, scope, Goal::Use)?;
        self.effect(Kind::Remember(Stretch::Pure), &[], &origin);
        Ok(self.deliver(value, goal, &origin))
    }

    fn bind(&mut self, (local, step): &(Option<Local>, Expr), scope: &mut Scope) -> Result<()> {
        let value = self.expression(step, scope, Goal::Use)?;
        local.iter().for_each(|&local| scope.locals[local] = value.clone());
        Ok(())
    }

    /// The instructions, with each label turned into an index.
    pub fn finish(mut self) -> Vec<Instruction> {
        self.instructions.iter_mut().for_each(|instruction| instruction.kind.redirect(|label| self.labels[label]));
        self.instructions
    }

    /// The result has a meaning only for [`Goal::Use`]. For any other goal the code ends in a jump or a return.
    pub fn expression(&mut self, expr: &Expr, scope: &mut Scope, goal: Goal) -> Result<Known> {
        self.work += 1;
        stacker::maybe_grow(128 << 10, 4 << 20, || self.translate(expr, scope, goal))
    }

    fn translate(&mut self, expr: &Expr, scope: &mut Scope, goal: Goal) -> Result<Known> {
        let value = match &expr.kind {
            ExprKind::Constant(datum) => {
                let value = self.compilation.world.adopt(datum);
                self.constant(value)
            }
            ExprKind::Variable(variable) => scope.variable(*variable),
            ExprKind::Global(name) | ExprKind::Library(name) => {
                let defined =
                    self.compilation.world.globals.get(name).filter(|_| matches!(expr.kind, ExprKind::Global(_)));
                match defined.copied().map_or_else(|| self.compilation.library(*name), |value| Ok(Some(value)))? {
                    Some(value) => self.constant(value),
                    None => self.fail(Fault::new(format!("`{name}` is not defined")), &scope.origin(&expr.span, &[])),
                }
            }
            ExprKind::Lambda(lambda) => self.lambda(lambda, scope),
            ExprKind::Let(steps, body) => {
                steps.iter().try_for_each(|step| self.bind(step, scope))?;
                return self.expression(body, scope, goal);
            }
            ExprKind::If(parts) => return self.conditional(parts, &expr.span, scope, goal),
            ExprKind::Loop(steps, body) => {
                return self.forking(goal, |emitter, goal| emitter.repeat(steps, body, scope, goal));
            }
            ExprKind::Recur(values) => {
                let values = self.expressions(values, scope)?;
                let target =
                    scope.innermost_loop.clone().ok_or_else(|| Fault::new("`recur` has no loop").at(&expr.span))?;
                self.go_round(&target, &values, &scope.origin(&expr.span, &[]));
                return Ok(Known::NIL);
            }
            ExprKind::Call(callee, arguments) => {
                return self.call_expression(callee, arguments, &expr.span, scope, goal);
            }
        };
        Ok(match goal {
            Goal::Use => value,
            _ => self.deliver(value, goal, &scope.origin(&expr.span, &[])),
        })
    }

    pub fn expressions(&mut self, exprs: &[Expr], scope: &mut Scope) -> Result<Vec<Known>> {
        exprs.iter().map(|expr| self.expression(expr, scope, Goal::Use)).collect()
    }

    fn lambda(&mut self, lambda: &Arc<Lambda>, scope: &Scope) -> Known {
        let captures = lambda.captures.iter().map(|&variable| scope.variable(variable)).collect();
        let number = self.compilation.world.number(lambda);
        self.closure(number, captures, &scope.origin(&lambda.span, &[]))
    }

    fn closure(&mut self, lambda: usize, captures: Vec<Known>, origin: &Arc<Origin>) -> Known {
        if let Some(captures) = self.constants_of(&captures) {
            let closure = self.compilation.world.closure(lambda, &captures);
            return self.constant(closure);
        }
        let name = self.constant(Value::symbol(self.compilation.world.lambda(lambda).name));
        let operands: Vec<Slot> = [&name].into_iter().chain(&captures).map(|known| known.slot).collect();
        self.value(Kind::Closure(lambda), &operands, origin).shaped(Shape::Closure { lambda, captures })
    }

    fn conditional(&mut self, parts: &[Expr; 3], span: &Span, scope: &mut Scope, goal: Goal) -> Result<Known> {
        let mut test = self.expression(&parts[0], scope, Goal::Use)?;
        let mut arms = [&parts[1], &parts[2]];
        while let Some(Shape::Negation(negated)) = test.shape.as_deref() {
            test = negated.clone();
            arms.reverse();
        }
        if let Some(truth) = self.truth(&test) {
            return self.expression(arms[usize::from(!truth)], scope, goal);
        }
        let origin = scope.origin(span, &[]);
        if arms.iter().all(|arm| matches!(arm.kind, ExprKind::Constant(_) | ExprKind::Variable(_))) {
            let consequent = self.expression(arms[0], scope, Goal::Use)?;
            let alternative = self.expression(arms[1], scope, Goal::Use)?;
            let value = self.value(Kind::Select, &[test.slot, consequent.slot, alternative.slot], &origin);
            return Ok(self.deliver(value, goal, &origin));
        }
        self.forking(goal, |emitter, goal| {
            let otherwise = emitter.label();
            emitter.effect(Kind::Branch(otherwise), &[test.slot], &origin);
            emitter.skippable(arms[0], scope, goal)?;
            emitter.place(otherwise);
            emitter.skippable(arms[1], scope, goal)
        })
    }

    /// An arm of a conditional, or the body of a loop.
    fn skippable(&mut self, expr: &Expr, scope: &mut Scope, goal: Goal) -> Result<Known> {
        let mark = self.lookups.mark();
        let value = self.expression(expr, scope, goal);
        self.lookups.forget_since(mark);
        value
    }

    /// Runs `emit`, whose code has several ends, with a goal that they can share.
    fn forking(&mut self, goal: Goal, emit: impl FnOnce(&mut Self, Goal) -> Result<Known>) -> Result<Known> {
        let Goal::Use = goal else { return emit(self, goal) };
        let (result, after) = (self.register(), self.label());
        emit(self, Goal::Assign(result, after))?;
        self.place(after);
        Ok(Known::plain(Slot::register(result)))
    }

    fn repeat(&mut self, steps: &[(usize, Expr)], body: &Expr, scope: &mut Scope, goal: Goal) -> Result<Known> {
        let origin = scope.origin(&body.span, &[]);
        for (local, step) in steps {
            scope.locals[*local] = self.expression(step, scope, Goal::Use)?;
        }
        let mut variables = Vec::new();
        for (local, _) in steps {
            scope.locals[*local] = self.value(Kind::Move, &[scope.locals[*local].slot], &origin);
            variables.extend(scope.locals[*local].slot.as_register());
        }
        let (head, bottom) = (self.label(), self.label());
        self.place(head);
        let outer = scope.innermost_loop.replace(Loop { variables, bottom });
        self.skippable(body, scope, goal)?;
        scope.innermost_loop = outer;
        self.place(bottom);
        self.effect(Kind::Loop(head, Join::No), &[], &origin);
        Ok(Known::NIL)
    }

    /// Gives the variables of a loop their next values, all at once, and jumps to its bottom.
    pub fn go_round(&mut self, target: &Loop, values: &[Known], origin: &Arc<Origin>) {
        let mut moves = Vec::new();
        for (index, (&variable, value)) in target.variables.iter().zip(values).enumerate() {
            let overwritten =
                value.slot.as_register().is_some_and(|source| target.variables[..index].contains(&source));
            let source = if overwritten { self.value(Kind::Move, &[value.slot], origin).slot } else { value.slot };
            moves.push((variable, source));
        }
        for (variable, source) in moves.into_iter().filter(|&(variable, source)| source != Slot::register(variable)) {
            self.push(Kind::Move, Some(variable), &[source], origin);
        }
        self.effect(Kind::Jump(target.bottom), &[], origin);
    }

    pub fn deliver(&mut self, value: Known, goal: Goal, origin: &Arc<Origin>) -> Known {
        match goal {
            Goal::Use => value,
            Goal::Assign(register, label) => {
                self.push(Kind::Move, Some(register), &[value.slot], origin);
                self.effect(Kind::Jump(label), &[], origin)
            }
            Goal::Return => self.effect(Kind::Return, &[value.slot], origin),
        }
    }

    pub fn constant(&mut self, value: Value) -> Known {
        Known::plain(Slot::constant(self.compilation.constants.insert_full(value.identity()).0))
    }

    pub fn constant_of(&self, known: &Known) -> Option<Value> {
        known.slot.as_constant().map(|index| self.compilation.constants[index].value())
    }

    pub fn constants_of(&self, knowns: &[Known]) -> Option<Vec<Value>> {
        knowns.iter().map(|known| self.constant_of(known)).collect()
    }

    pub fn truth(&self, known: &Known) -> Option<bool> {
        match known.shape.as_deref() {
            Some(Shape::Closure { .. } | Shape::Collection { .. }) => Some(true),
            _ => self.constant_of(known).and_then(|value| self.compilation.world.heap().truth(value).ok()),
        }
    }

    /// Emits an instruction with a result.
    pub fn value(&mut self, kind: Kind, operands: &[Slot], origin: &Arc<Origin>) -> Known {
        let target = self.register();
        self.push(kind, Some(target), operands, origin);
        Known::plain(Slot::register(target))
    }

    /// Emits an instruction with no result.
    pub fn effect(&mut self, kind: Kind, operands: &[Slot], origin: &Arc<Origin>) -> Known {
        self.push(kind, None, operands, origin);
        Known::NIL
    }

    /// A mistake is a fault only in a run that meets it.
    pub fn fail(&mut self, fault: Fault, origin: &Arc<Origin>) -> Known {
        self.effect(Kind::Fail(fault), &[], origin)
    }

    pub fn push(&mut self, kind: Kind, target: Option<Register>, operands: &[Slot], origin: &Arc<Origin>) {
        let is_control =
            kind.destination().is_some() || matches!(kind, Kind::Recall(Stretch::Pure) | Kind::Remember(Stretch::Pure));
        if kind.purity().has_effect() && !is_control {
            self.lookups.forget_all();
        }
        self.instructions.push(Instruction { kind, target, operands: operands.into(), origin: origin.clone() });
    }

    pub fn register(&mut self) -> Register {
        self.registers += 1;
        self.registers - 1
    }

    pub fn label(&mut self) -> Label {
        self.labels.push(0);
        self.labels.len() - 1
    }

    pub fn place(&mut self, label: Label) {
        self.labels[label] = self.instructions.len();
    }
}

impl Scope {
    fn variable(&self, variable: Variable) -> Known {
        match variable {
            Variable::Local(local) => self.locals[local].clone(),
            Variable::Captured(index) => self.captures[index].clone(),
            Variable::This => self.this.clone(),
        }
    }

    pub fn origin(&self, span: &Span, arguments: &[Expr]) -> Arc<Origin> {
        let arguments = arguments.iter().map(|argument| argument.span.clone()).collect();
        let (caller, activation) = (self.caller.clone(), self.activation.clone());
        Arc::new(Origin { span: span.clone(), arguments, within: self.name, caller, activation })
    }
}

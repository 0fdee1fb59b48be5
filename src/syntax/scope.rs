//! The local names in force, and what each function captures.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::form::Form;
use super::ir::{Local, Variable};
use crate::datum::Symbol;

#[derive(Default)]
pub struct Scope {
    /// For each name its meanings, the innermost last.
    meanings: FxHashMap<Symbol, Vec<Binding>>,
    /// The names in the order in which they were bound.
    bound: Vec<Symbol>,
    /// The functions being resolved, the innermost last.
    functions: Vec<Function>,
}

#[derive(Clone)]
pub enum Binding {
    /// A variable of the function at that depth.
    Variable(usize, Variable),
    /// A name that stands for a form.
    Alias(Form),
}

#[derive(Default)]
struct Function {
    captures: IndexMap<Variable, Symbol, FxBuildHasher>,
    /// Of the arity being resolved.
    locals: Vec<Symbol>,
}

impl Scope {
    pub fn get(&self, name: Symbol) -> Option<&Binding> {
        self.meanings.get(&name)?.last()
    }

    pub fn bind(&mut self, name: Symbol, binding: Binding) {
        self.meanings.entry(name).or_default().push(binding);
        self.bound.push(name);
    }

    pub fn bind_variable(&mut self, name: Symbol, variable: Variable) {
        self.bind(name, Binding::Variable(self.functions.len() - 1, variable));
    }

    pub fn bind_local(&mut self, name: Symbol) -> Local {
        let local = self.new_local(name);
        self.bind_variable(name, Variable::Local(local));
        local
    }

    pub fn new_local(&mut self, name: Symbol) -> Local {
        let function = self.functions.last_mut().expect("every form is resolved inside a function");
        function.locals.push(name);
        function.locals.len() - 1
    }

    /// A new local with the name of `local`.
    pub fn copy_local(&mut self, local: Local) -> Local {
        self.new_local(self.functions[self.functions.len() - 1].locals[local])
    }

    /// A point to [`Scope::unwind`] to.
    pub fn mark(&self) -> usize {
        self.bound.len()
    }

    pub fn unwind(&mut self, mark: usize) {
        for name in self.bound.drain(mark..) {
            self.meanings.entry(name).or_default().pop();
        }
    }

    /// A variable of the function at `depth`, as the innermost function sees it. Each between them captures it.
    pub fn reach(&mut self, name: Symbol, depth: usize, variable: Variable) -> Variable {
        let inner = self.functions[depth + 1..].iter_mut();
        inner.fold(variable, |variable, function| Variable::Captured(function.captures.insert_full(variable, name).0))
    }

    pub fn enter_function(&mut self) {
        self.functions.push(Function::default());
    }

    /// Gives the names of the locals that the arity used.
    pub fn finish_arity(&mut self) -> Vec<Symbol> {
        self.functions.last_mut().map(|function| std::mem::take(&mut function.locals)).unwrap_or_default()
    }

    /// Gives the function's captures, and their names.
    pub fn leave_function(&mut self) -> (Vec<Variable>, Vec<Symbol>) {
        self.functions.pop().into_iter().flat_map(|function| function.captures).unzip()
    }
}

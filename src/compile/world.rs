//! What a session has defined so far.

use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::datum::{Datum, Symbol};
use crate::fault::Result;
use crate::library::{self, Entry, Purity};
use crate::syntax::ir::Lambda;
use crate::value::{FLAT, Heap, Store, Value};

/// The globals, the constants that they are made of, and the source of every closure. A clone shares until written.
#[derive(Clone, Default)]
pub struct World {
    pub constants: Arc<Store>,
    pub globals: IndexMap<Symbol, Value, FxBuildHasher>,
    /// Whether a lazy or endless sequence may exist. Until one does, no code is compiled for them.
    pub lazy: bool,
    /// By address. A closure holds an index into this.
    lambdas: IndexMap<usize, Arc<Lambda>, FxBuildHasher>,
}

impl World {
    pub fn heap(&self) -> Heap<'_> {
        Heap::over(&self.constants, Store::none())
    }

    /// The value that `build` allocates, as a constant.
    pub fn constant(&mut self, build: impl FnOnce(&mut Heap) -> Value) -> Value {
        let Ok(value) = Arc::make_mut(&mut self.constants).constant::<std::convert::Infallible>(|heap| Ok(build(heap)));
        value
    }

    pub fn adopt(&mut self, datum: &Datum) -> Value {
        let Some(rows) = datum.as_slice().filter(|rows| rows.len() > FLAT && matches!(datum, Datum::Vector(_))) else {
            return self.constant(|heap| heap.adopt(datum));
        };
        // A table goes a leaf at a time, so that there are never three copies of it.
        let mut items = Vec::with_capacity(rows.len());
        for leaf in rows.chunks(FLAT) {
            let leaf = self.adopt(&Datum::Vector(leaf.into()));
            items.extend_from_slice(self.heap().cells(leaf));
        }
        self.constant(|heap| heap.vector(&items))
    }

    /// `constants` with no order in their maps, so that each is one state with the equal map that a run builds.
    pub(super) fn without_orders(&mut self, constants: &[Value]) -> Vec<Value> {
        let mut done = Default::default();
        let all = self.constant(|heap| {
            let stripped: Vec<_> = constants.iter().map(|&constant| heap.without_orders(constant, &mut done)).collect();
            heap.list(&stripped)
        });
        self.heap().cells(all).to_vec()
    }

    /// The closure of a lambda that captures nothing.
    pub fn function(&mut self, lambda: &Arc<Lambda>) -> Value {
        let number = self.number(lambda);
        self.closure(number, &[])
    }

    pub(super) fn closure(&mut self, lambda: usize, captures: &[Value]) -> Value {
        let name = Value::symbol(self.lambda(lambda).name);
        self.constant(|heap| {
            let start = heap.top();
            [name].iter().chain(captures).for_each(|&cell| heap.push(cell));
            heap.finish_closure(lambda, start)
        })
    }

    pub(super) fn number(&mut self, lambda: &Arc<Lambda>) -> usize {
        self.lambdas.insert_full(Arc::as_ptr(lambda).addr(), lambda.clone()).0
    }

    pub(super) fn lambda(&self, number: usize) -> &Arc<Lambda> {
        &self.lambdas[number]
    }

    pub(super) fn lambdas(&self) -> impl Iterator<Item = &Arc<Lambda>> {
        self.lambdas.values()
    }

    /// The library's definition of `name`.
    pub fn library(&mut self, name: Symbol) -> Result<Option<Value>> {
        Ok(library::lookup(name)?.map(|entry| match entry {
            Entry::Builtin(number) => {
                let builtin = library::registry()[number];
                self.lazy |= builtin.purity == Purity::Endless;
                Value::builtin(Symbol::new(builtin.name), number)
            }
            Entry::Lambda(lambda) => self.function(&lambda),
            Entry::Constant(value) => value,
        }))
    }
}

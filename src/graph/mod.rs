//! A run as a typed graph of operations on its draws. It knows no machine and no backend.
//!
//! `evaluate` gives each operation its meaning, for one row and for a column of rows. The rows of a [`Table`] are
//! particles or the outcomes of a draw, and those of a plate are rows of data. [`Incremental`] keeps a graph up to date
//! while its draws change, and a `tape` gives its gradient.

mod arrange;
mod evaluate;
mod plate;
mod readers;
mod rolling;
mod table;
pub mod tape;
mod update;
mod worklist;

use std::ops::Range;

pub use self::readers::Readers;
pub use self::table::{Cells, Table};
pub use self::update::{Halt, Incremental};
use crate::dist::{self, ScalarFamily};
use crate::library::Builtin;
use crate::math::Primitive;
use crate::value::{Roots, Tag, Value};

pub type NodeId = u32;

/// What every value of a node is. An evaluation that would give anything else fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// A double.
    Real,
    Boolean,
    /// An integer, a ratio or a double. Arithmetic on the first two is exact, so it is left to the built-ins.
    Number,
    Distribution,
    Any,
}

/// Each variant's comment starts with its arguments, if it has any.
#[derive(Clone, Copy)]
pub enum Op {
    Constant,
    /// A column that comes from outside: of a table, or of a plate's rows.
    Input,
    /// `distribution`: the value of the run's draw with this number.
    Draw(u32),
    /// `x` or `x y`, both real.
    Primitive(&'static Primitive),
    /// `a b c d ...`, all real: `a b + c d + ...`.
    Dot,
    /// `test consequent alternative`, where the test is a boolean.
    Select,
    /// `value`: any number as a real, or any value as a boolean, by the type of the node.
    Convert,
    /// `x parameters...`, all real or boolean: the log density under the scalar family with this number.
    ScalarDensity(u16),
    /// `distribution value`: the log density under any built-in distribution.
    Density,
    /// `cells...`: a compound value with this tag and this extra field.
    Build(Tag, usize),
    /// `vector`: one item of a vector of so many. It is a double, or a row of a matrix.
    Item {
        index: u32,
        length: u32,
    },
    /// `arguments...`: any pure built-in.
    Call(&'static Builtin),
    /// `log-weight`: evidence that the run meets.
    Weight,
    /// `value`: something that the run's course depends on. The graph holds only while it stays as it was.
    Guard,
    /// `value`: the run's prediction with this number.
    Output(u32),
}

#[derive(Clone)]
pub struct Node {
    pub op: Op,
    pub ty: Type,
    /// Whether it may be dropped if nothing reads it, since it cannot fault or another node meets the same faults.
    pub is_optional: bool,
    /// Whether the run's course was decided by its type, which must then be checked in every move.
    pub is_type_relied_on: bool,
    arguments: Range<u32>,
}

/// A node comes after its arguments.
#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    /// The present value of each node. In a table, that of its first row.
    pub values: Vec<Value>,
    arguments: Vec<NodeId>,
}

impl Type {
    /// The most that is true of a constant.
    #[inline]
    pub fn of(value: Value) -> Type {
        match value.tag() {
            Tag::Float => Type::Real,
            Tag::Bool => Type::Boolean,
            Tag::Dist => Type::Distribution,
            _ if value.is_number() => Type::Number,
            _ => Type::Any,
        }
    }

    /// As [`Type::of`], but a double from a file stays boxed if it bears a mark.
    #[inline]
    pub fn in_column(value: Value) -> Type {
        if value.is_marked() { Type::of(value).or(Type::Number) } else { Type::of(value) }
    }

    /// The most that is true of a value of either type.
    #[inline]
    pub fn or(self, other: Type) -> Type {
        match (self, other) {
            _ if self == other => self,
            (Type::Real, Type::Number) | (Type::Number, Type::Real) => Type::Number,
            _ => Type::Any,
        }
    }

    /// Whether a column of its values is one of bare doubles, with 1 for true and 0 for false.
    #[inline]
    pub fn is_unboxed(self) -> bool {
        matches!(self, Type::Real | Type::Boolean)
    }

    /// The value that `number` stands for in such a column.
    #[inline(always)]
    pub fn boxed(self, number: f64) -> Value {
        debug_assert!(self.is_unboxed());
        if self == Type::Boolean { Value::bool(number != 0.0) } else { Value::float(number) }
    }
}

/// A double or a boolean, as a column holds it.
#[inline(always)]
pub fn unboxed(value: Value) -> f64 {
    debug_assert!(Type::of(value).is_unboxed());
    value.as_float().unwrap_or(value.bits() as f64)
}

impl Node {
    fn is_real_primitive(&self) -> bool {
        matches!((self.op, self.ty), (Op::Primitive(_), Type::Real))
    }
}

impl Op {
    /// Equal for equal operations.
    #[inline]
    pub fn key(self) -> (u8, usize) {
        match self {
            Op::Constant => (0, 0),
            Op::Input => (1, 0),
            Op::Draw(number) => (2, number as usize),
            Op::Primitive(primitive) => (3, std::ptr::from_ref(primitive).addr()),
            Op::Dot => (4, 0),
            Op::Select => (5, 0),
            Op::Convert => (6, 0),
            Op::ScalarDensity(family) => (7, family.into()),
            Op::Density => (8, 0),
            Op::Build(tag, extra) => (9, extra << 8 | tag as usize),
            Op::Call(builtin) => (10, std::ptr::from_ref(builtin).addr()),
            Op::Item { index, length } => (14, (index as usize) << 32 | length as usize),
            Op::Weight => (11, 0),
            Op::Guard => (12, 0),
            Op::Output(number) => (13, number as usize),
        }
    }

    /// Whether it can meet a fault of the program's.
    fn can_fault(self) -> bool {
        matches!(self, Op::ScalarDensity(_) | Op::Density | Op::Call(_))
    }
}

/// The family of an [`Op::ScalarDensity`].
#[inline]
fn scalar_family(number: u16) -> Option<&'static dyn ScalarFamily> {
    dist::numbered(number.into()).scalar()
}

impl Graph {
    /// Adds a node whose present value is `value`.
    #[inline]
    pub fn push(&mut self, op: Op, ty: Type, arguments: &[NodeId], value: Value) -> NodeId {
        debug_assert!(arguments.iter().all(|&argument| (argument as usize) < self.nodes.len()));
        let start = self.arguments.len() as u32;
        self.arguments.extend_from_slice(arguments);
        let arguments = start..self.arguments.len() as u32;
        self.nodes.push(Node { op, ty, is_optional: !op.can_fault(), is_type_relied_on: false, arguments });
        self.values.push(value);
        (self.nodes.len() - 1) as NodeId
    }

    #[inline(always)]
    pub fn node(&self, node: NodeId) -> &Node {
        &self.nodes[node as usize]
    }

    #[inline(always)]
    pub fn value(&self, node: NodeId) -> Value {
        self.values[node as usize]
    }

    #[inline(always)]
    pub fn arguments(&self, node: NodeId) -> &[NodeId] {
        &self.arguments[indices(&self.node(node).arguments)]
    }

    pub fn ids(&self) -> Range<NodeId> {
        0..self.nodes.len() as NodeId
    }

    /// The number of nodes and edges.
    pub fn size(&self) -> usize {
        self.nodes.len() + self.arguments.len()
    }

    pub fn clear(&mut self) {
        self.nodes.clear();
        self.values.clear();
        self.arguments.clear();
    }
}

impl Roots for Graph {
    fn visit(&mut self, relocate: &mut dyn FnMut(&mut Value)) {
        self.values.visit(relocate);
    }
}

#[inline(always)]
fn indices(range: &Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
}

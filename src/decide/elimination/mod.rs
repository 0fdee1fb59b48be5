//! The sparse LU factorisation of I - M, where M has no negative entry, by eliminating one node after another.
//!
//! M holds the moves of a graph: their probabilities, or exp of their utilities. G = (I - M)⁻¹ then sums over all paths.
//!
//! The order comes from the `amd` crate. The elimination is written here, since it must not pivot. Eliminating a node
//! replaces each path through it with a move, and nothing is subtracted but in 1 - (the node's loops). So the least sum
//! keeps as many digits as the greatest, and the sums diverge exactly if some node's loops reach 1. A solver that pivots
//! promises neither. That of `faer` 0.24 also holds no numbers with a wider range, and is slower on a map.

mod factors;
mod number;
mod pattern;
mod vectors;

pub use factors::{Factors, Side};
pub use number::Number;
pub use pattern::Pattern;
pub use vectors::{Lanes, Vectors, WIDTH, add_lanes};

//! Numerical routines that know nothing of the language.

mod aligned;
mod buffer;
mod cholesky;
mod columns;
mod elementary;
mod logistic;
pub mod minimise;
mod packed;
mod primitive;
mod products;
mod rounded;
mod scaled;
pub mod special;
pub mod tails;
pub mod trigonometry;
mod weights;
mod ziggurat;

pub use aligned::{Aligned, LINE, padding};
pub use buffer::Buffer;
pub use cholesky::PivotedCholesky;
pub use columns::{Column, all_rows, exp_each, exp_each_negative, fill_rows, ln_each, update_rows};
pub use elementary::{Elementary, Polynomial, Standard};
pub use logistic::{inv_logit, log1p_exp};
pub use packed::{factorise_packed, packed_row, pull_back_packed};
pub use primitive::Primitive;
pub(crate) use primitive::primitive;
pub use products::{
    add_product, add_scaled, dot, log_row_products, long_dot, max_product, row_products, striped_dot, weighted_moments,
};
pub use rounded::*;
pub use scaled::Scaled;
pub use weights::{
    FAINT, any_faint, greatest, log_add, log_complement, log_ratio, log_sum_exp, sum, variance_and_mean, weight_sums,
};
pub use ziggurat::standard_normal;

//! Numerical routines that know nothing of the language.

mod cholesky;
mod columns;
mod elementary;
mod logistic;
pub mod minimise;
mod primitive;
mod products;
mod rounded;
mod scaled;
pub mod special;
pub mod tails;
pub mod trigonometry;
mod weights;
mod ziggurat;

pub use cholesky::PivotedCholesky;
pub use columns::{Column, all_rows, exp_each, exp_each_negative, fill_rows, ln_each, update_rows};
pub use elementary::{Elementary, Polynomial, Standard};
pub use logistic::{inv_logit, log1p_exp};
pub use primitive::Primitive;
pub(crate) use primitive::primitive;
pub use products::{add_product, dot, log_row_products, max_product, row_products};
pub use rounded::*;
pub use scaled::Scaled;
pub use weights::{FAINT, any_faint, greatest, log_add, log_complement, log_ratio, log_sum_exp, sum, weight_sums};
pub use ziggurat::standard_normal;

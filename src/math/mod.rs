//! Numerical routines that know nothing of the language.

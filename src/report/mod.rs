//! Answers and faults as people and other programs read them.

mod diagnostic;

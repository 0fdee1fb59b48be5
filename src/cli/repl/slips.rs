//! Slips that are common at the prompt, and whose outcome alone would not explain them.

use verger::{Datum, Entry, Fault, Standing, Workbench};

use super::input::call_in;

/// `(predict a b)` is rarely meant as `b` under each value of `a`, which may make thousands of tables.
pub fn random_label(entry: &Entry, bench: &Workbench) -> Result<(), Fault> {
    let Some(("predict", arguments)) = call_in(entry.span().text()) else { return Ok(()) };
    let [Datum::Symbol(label), value] = &arguments[..] else { return Ok(()) };
    let definition = bench.listing().into_iter().rfind(|line| line.name == Some(*label));
    if bench.session().defines("predict") || definition.is_none_or(|line| line.standing != Standing::Random) {
        return Ok(());
    }
    Err(Fault::new(format!("`{label}` is random, but the first of two parts of a `predict` is its label"))
        .at(entry.span())
        .help(format!("(predict [{label} {value}]) asks about both")))
}

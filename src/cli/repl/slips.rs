//! Slips that are common at the prompt, and whose outcome alone would not explain them.

use verger::{Datum, Entry, Fault, FaultKind, Standing, Workbench};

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

/// Says so if `fault` is that of a toss that was written for the other kind of coin.
pub fn with_coin_named(fault: Fault) -> Fault {
    let observed = fault.span.as_ref().and_then(|span| call_in(span.text())?.1.into_iter().rev().nth(1));
    let family = observed.and_then(|distribution| Some(distribution.as_slice()?.first()?.to_string()));
    let value = fault.values.first().filter(|_| fault.kind == FaultKind::Impossible);
    match (family.as_deref(), value.map(|value| matches!(value, Datum::Bool(_)))) {
        (Some("flip"), Some(false)) => fault.help("`flip` gives true or false; `bernoulli` gives 1 or 0"),
        (Some("bernoulli"), Some(true)) => fault.help("`bernoulli` gives 1 or 0; `flip` gives true or false"),
        _ => fault,
    }
}

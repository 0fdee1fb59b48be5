//! Densities are checked against values worked out elsewhere, and then everything else against the densities.

mod densities;
mod moments;
mod samplers;

use super::{Column, DECLARATIONS, Family, Outcome, family, number_of};
use crate::datum::Datum;
use crate::fault::Result;
use crate::source::Source;
use crate::value::{Heap, Store, Value};

fn heap() -> Heap<'static> {
    Heap::over(Store::none(), Store::none())
}

fn read(text: &str) -> Vec<Datum> {
    crate::syntax::read_data(&Source::new("test", text)).unwrap()
}

/// The value of a literal, or of a call of a constructor.
fn evaluate(heap: &mut Heap, form: &Datum) -> Result<Value> {
    if let Datum::Vector(items) = form {
        let items = items.iter().map(|item| evaluate(heap, item)).collect::<Result<Vec<_>>>()?;
        return Ok(heap.vector(&items));
    }
    let Datum::List(call) = form else { return Ok(heap.adopt(form)) };
    let arguments = call[1..].iter().map(|argument| evaluate(heap, argument)).collect::<Result<Vec<_>>>()?;
    (DECLARATIONS[number_of(&call[0].to_string()).unwrap()].build)(heap, &arguments)
}

fn build(heap: &mut Heap, form: &Datum) -> (&'static dyn Family, Value) {
    let dist = evaluate(heap, form).unwrap_or_else(|fault| panic!("{form}: {fault}"));
    (family(dist).unwrap(), dist)
}

fn outcomes(heap: &mut Heap, dist: Value) -> Vec<Outcome> {
    let mut outcomes = Vec::new();
    family(dist).unwrap().outcomes(heap, dist, &mut outcomes);
    outcomes
}

fn shared(parameters: &[f64]) -> Vec<Column<'static>> {
    parameters.iter().copied().map(Column::Same).collect()
}

/// Each scalar family, with every choice of its parameters from `numbers` that it accepts.
fn scalar_grid(numbers: &[f64]) -> impl Iterator<Item = (&'static dyn Family, Vec<Vec<f64>>)> {
    DECLARATIONS.iter().filter_map(|declaration| {
        let scalar = declaration.family.scalar()?;
        let mut grid = vec![Vec::new()];
        for _ in declaration.parameters {
            grid = grid.iter().flat_map(|start| numbers.iter().map(|&next| [start, &[next][..]].concat())).collect();
        }
        grid.retain(|parameters| scalar.accepts(parameters));
        Some((declaration.family, grid))
    })
}

const EXTREMES: &[f64] = &[
    f64::MIN,
    -1e15,
    -3.0,
    0.0,
    5e-324,
    1e-300,
    1e-20,
    0.001,
    0.5,
    1.0 - 1e-16,
    1.0,
    2.0,
    70.0,
    1e9,
    4e15,
    1e40,
    1e300,
    f64::MAX,
];

#[test]
fn constructors_name_the_parameter_and_show_its_value() {
    for (form, message, argument) in [
        ("(normal 0 -0.31)", "needs a positive sd, but got -0.31", Some(1)),
        ("(normal nil 1)", "needs a number for mean, but got nil", Some(0)),
        ("(normal ##NaN 1)", "needs a finite mean, but got ##NaN", Some(0)),
        ("(flip 3/2)", "needs a probability p from 0 to 1, but got 3/2", Some(0)),
        ("(poisson ##Inf)", "needs a finite lambda, but got ##Inf", Some(0)),
        ("(binomial 2.5 0.5)", "needs an integer from 0 for n, but got 2.5", Some(0)),
        ("(uniform-discrete 2 2)", "needs min below max, but got 2 and 2", None),
        ("(discrete [1 -1 2])", "needs a non-negative weight, but got -1", Some(0)),
        ("(discrete [1e308 1e308])", "needs weights with a finite sum, but got [1.0E308 1.0E308]", Some(0)),
        ("(categorical {})", "needs a weight above 0, but got {}", Some(0)),
        ("(categorical [0.5 0.5])", "needs [value weight] pairs, but got 0.5", Some(0)),
        ("(ordered-logistic 0 [2 1])", "needs finite cutpoints that rise, but got [2 1]", Some(1)),
        ("(categorical-logit [])", "needs logits below ##Inf, and at least one above ##-Inf, but got []", Some(0)),
        ("(lkj 0 1)", "needs a size of at least 1, but got 0", Some(0)),
        ("(mixture [1 1] [(flip 1)])", "needs a weight for each component, but got 2 weights and 1 components", None),
        ("(mixture [1] [3])", "needs built-in distributions, but got 3", Some(1)),
        (
            "(mixture [1 1] [(dirac 0) (normal 0 1)])",
            "needs components that are all discrete, or all of one continuous kind, but got [(dirac 0) (normal 0.0 1.0)]",
            Some(1),
        ),
        (
            "(mvn-cholesky [0 0] [[2 1] [1 2]])",
            "needs a lower triangular matrix with a positive diagonal, but got [[2 1] [1 2]]",
            Some(1),
        ),
        ("(dirichlet [1 0])", "needs a positive alpha, but got 0", Some(0)),
        (
            "(mvn [0 0] [[1 2] [2 1]])",
            "needs a symmetric, positive semidefinite matrix, but got [[1 2] [2 1]]",
            Some(1),
        ),
        (
            "(mvn [0 0] [[2 1] [0 2]])",
            "needs a symmetric, positive semidefinite matrix, but got [[2 1] [0 2]]",
            Some(1),
        ),
        ("(mvn [0 0] [[1]])", "needs a 2 by 2 matrix, to match the vector, but got [[1]]", Some(1)),
        ("(truncated (flip 0.5) 0 1)", "needs a built-in distribution of numbers, but got (flip 0.5)", Some(0)),
        (
            "(truncated (poisson 2) 1.2 1.8)",
            "needs some probability between the bounds, but got (poisson 2.0) from 1.2 to 1.8",
            None,
        ),
    ] {
        let fault = evaluate(&mut heap(), &read(form)[0]).unwrap_err();
        assert_eq!((fault.message.as_str(), fault.argument), (message, argument));
    }
}

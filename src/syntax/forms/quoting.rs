//! Forms as data.

use super::Meaning::Macro;
use super::{Use, declare};
use crate::fault::Result;
use crate::syntax::deeper;
use crate::syntax::form::{Form, FormKind, Fresh};

declare! {
    /// The form itself, not evaluated. It is written `'form`.
    #[example("'(+ 1 x)" => "(+ 1 x)")]
    "quote" "form" => Macro(|used, _| match used.parts {
        [form] => Ok(used.at().constant(form.to_datum())),
        _ => Err(used.malformed()),
    });

    /// As `quote`, with holes that `unquote` and `unquote-splicing` fill. It is written with a backquote.
    #[example("(let [x 2] `(+ 1 ~x))" => "(+ 1 2)")]
    "syntax-quote" "form" => Macro(|used, _| match used.parts {
        [form] => Ok(template(form)),
        _ => Err(used.malformed()),
    });

    /// Inside a backquote, the value of the form. It is written `~form`.
    #[example("`[a ~(+ 1 2)]" => "[a 3]")]
    "unquote" "form" => Macro(stray);

    /// Inside a backquote, each item of the form's value. It is written `~@form`.
    #[example("`(+ ~@[1 2])" => "(+ 1 2)")]
    "unquote-splicing" "form" => Macro(stray);
}

fn stray(used: Use, _: &mut Fresh) -> Result<Form> {
    Err(used.form.fault("`~` has a meaning only inside a backquote").help("a draw is written (sample distribution)"))
}

/// The code that builds `form`.
fn template(form: &Form) -> Form {
    let at = form.here();
    if let Some(hole) = form.behind("unquote") {
        return hole.clone();
    }
    let constructor = match form.kind {
        FormKind::List(_) => "list",
        FormKind::Vector(_) => "vector",
        FormKind::Map(_) => "hash-map",
        FormKind::Set(_) => "hash-set",
        _ => return at.constant(form.to_datum()),
    };
    let runs = form.parts().iter().map(|part| match part.behind("unquote-splicing") {
        Some(items) => items.clone(),
        None => at.vector([deeper(|| template(part))]),
    });
    let constructor = at.form(FormKind::Library(crate::datum::Symbol::new(constructor)));
    at.library("apply", [constructor, at.library("concat", runs)])
}

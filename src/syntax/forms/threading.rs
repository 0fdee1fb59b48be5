//! Passing a value through a series of forms.

use super::Meaning::Macro;
use super::{Use, declare};
use crate::fault::Result;
use crate::syntax::form::{Form, Fresh};

declare! {
    /// Passes the value through the steps, as the first argument of each.
    #[example("(-> {:a 1} (assoc :b 2) :b inc)" => "3")]
    "->" "value step..." => Macro(|used, _| thread(used, as_first));

    /// Passes the value through the steps, as the last argument of each.
    #[example("(->> (range 5) (filter odd?) (reduce +))" => "4")]
    "->>" "value step..." => Macro(|used, _| thread(used, as_last));

    /// Passes the value through the steps, under a name.
    #[example("(as-> 3 x (- 10 x) [x x])" => "[7 7]")]
    "as->" "value name step..." => Macro(by_name);

    /// As `->`, taking only the steps whose tests hold.
    #[example("(cond-> 1 true inc false (* 10))" => "2")]
    "cond->" "value test step ..." => Macro(|used, fresh| where_tests_hold(used, fresh, as_first));

    /// As `->>`, taking only the steps whose tests hold.
    #[example("(cond->> [1 2] true (map inc))" => "(2 3)")]
    "cond->>" "value test step ..." => Macro(|used, fresh| where_tests_hold(used, fresh, as_last));

    /// As `->`, stopping at the first nil.
    #[example("(some-> {:a 1} :b inc)" => "nil")]
    "some->" "value step..." => Macro(|used, fresh| until_nil(used, fresh, as_first));

    /// As `->>`, stopping at the first nil.
    #[example("(some->> [1 2] seq (map inc))" => "(2 3)")]
    "some->>" "value step..." => Macro(|used, fresh| until_nil(used, fresh, as_last));
}

/// Puts a value into a step.
type Insert = fn(Form, &Form) -> Form;

fn call_parts(step: &Form) -> &[Form] {
    step.list().filter(|parts| !parts.is_empty()).unwrap_or(std::slice::from_ref(step))
}

fn as_first(value: Form, step: &Form) -> Form {
    let parts = call_parts(step);
    step.here().list([parts[0].clone(), value].into_iter().chain(parts[1..].iter().cloned()))
}

fn as_last(value: Form, step: &Form) -> Form {
    step.here().list(call_parts(step).iter().cloned().chain([value]))
}

fn thread(used: Use, insert: Insert) -> Result<Form> {
    let (value, steps) = used.split()?;
    Ok(steps.iter().fold(value.clone(), insert))
}

/// Binds `name` to `first` and to each of `steps` in turn, and gives the last.
fn rebinding(used: Use, name: &Form, first: &Form, steps: impl Iterator<Item = Form>) -> Form {
    let mut values: Vec<_> = [first.clone()].into_iter().chain(steps).collect();
    let last = values.pop().unwrap_or_else(|| first.clone());
    used.at().bind(values.into_iter().flat_map(|value| [name.clone(), value]), last)
}

fn by_name(used: Use, _: &mut Fresh) -> Result<Form> {
    let [value, name, steps @ ..] = used.parts else { return Err(used.malformed()) };
    Ok(rebinding(used, name, value, steps.iter().cloned()))
}

fn where_tests_hold(used: Use, fresh: &mut Fresh, insert: Insert) -> Result<Form> {
    let (value, clauses) = used.split()?;
    let (clauses, []) = clauses.as_chunks() else { return Err(used.malformed()) };
    let held = fresh.name(value.here());
    let step = |[test, step]: &[Form; 2]| used.at().branch(test.clone(), insert(held.clone(), step), held.clone());
    Ok(rebinding(used, &held, value, clauses.iter().map(step)))
}

fn until_nil(used: Use, fresh: &mut Fresh, insert: Insert) -> Result<Form> {
    let (at, (value, steps)) = (used.at(), used.split()?);
    let held = fresh.name(value.here());
    let step = |step| at.branch(at.library("nil?", [held.clone()]), at.nil(), insert(held.clone(), step));
    Ok(rebinding(used, &held, value, steps.iter().map(step)))
}

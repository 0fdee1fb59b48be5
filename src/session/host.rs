//! Functions and distributions that a host writes in Rust.

use std::sync::Arc;

use rand::SeedableRng;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Session;
use crate::datum::{Datum, Symbol};
use crate::fault::{Fault, Result};
use crate::random::Rng;
use crate::source::Source;
use crate::syntax::{Namespace, library_function};
use crate::value::FileNotes;

/// A family of distributions written in Rust. See [`Session::register_distribution`].
pub trait Distribution: Send + Sync + 'static {
    /// The constructor's arguments, as a tuple.
    type Parameters: DeserializeOwned;
    /// What is drawn and scored.
    type Value: Serialize + DeserializeOwned;

    /// Draws a value. All its randomness must come from `rng`.
    fn sample(&self, parameters: &Self::Parameters, rng: &mut Rng) -> Result<Self::Value>;

    /// The natural log of the mass or density of `value`, which is minus infinity outside the support.
    fn log_density(&self, parameters: &Self::Parameters, value: &Self::Value) -> Result<f64>;

    /// Every value that can be drawn, each once, where there are few enough to list. Then inference can be exact.
    fn support(&self, _parameters: &Self::Parameters) -> Option<Vec<Self::Value>> {
        None
    }
}

impl Session {
    /// Defines `name` as a Rust function of a tuple of arguments, which are converted as by [`Datum::to_serde`].
    ///
    /// Equal arguments must give equal results, since inference may call it from any thread, in any order and any
    /// number of times. A fault that it returns is shown at the call.
    ///
    /// ```
    /// # use verger::{Datum, Options, Session, Source};
    /// let mut session = Session::new(Options::default());
    /// session.register("distance", |(from, to): ([f64; 2], [f64; 2])| Ok((to[0] - from[0]).hypot(to[1] - from[1])));
    /// assert_eq!(session.eval(&Source::new("example", "(distance [0 0] [3 4])"))?, Datum::Float(5.0));
    /// # Ok::<(), verger::Fault>(())
    /// ```
    pub fn register<Arguments: DeserializeOwned, Output: Serialize>(
        &mut self,
        name: &str,
        function: impl Fn(Arguments) -> Result<Output> + Send + Sync + 'static,
    ) {
        let own_name = Symbol::new(name);
        self.register_raw(name, move |arguments| Datum::from_serde(&function(converted(own_name, arguments)?)?));
    }

    /// As [`Session::register`], for a function that takes its arguments as they are.
    pub fn register_raw(&mut self, name: &str, function: impl Fn(&[Datum]) -> Result<Datum> + Send + Sync + 'static) {
        let number = self.runtime.register(Arc::new(function));
        self.define_with(name, &format!("[& arguments] (apply %host {number} arguments)"));
    }

    /// Defines `name` as the constructor of a family of distributions, for `sample` and `observe` on every backend.
    pub fn register_distribution<D: Distribution>(&mut self, name: &str, family: D) {
        let (own_name, family) = (Symbol::new(name), Arc::new(family));
        // Each method is given the constructor's arguments, and one more.
        let mut method = |method: fn(&D, &D::Parameters, &Datum) -> Result<Datum>| {
            let family = family.clone();
            self.runtime.register(Arc::new(move |given: &[Datum]| {
                method(&family, &converted(own_name, given[0].as_slice().unwrap_or_default())?, &given[1])
            }))
        };
        let draw = method(|family, parameters, seed| {
            Datum::from_serde(&family.sample(parameters, &mut Rng::seed_from_u64(seed.to_serde()?))?)
        });
        let score = method(|family, parameters, value| Ok(family.log_density(parameters, &value.to_serde()?)?.into()));
        let outcomes = method(|family, parameters, _| {
            let weighed = |value| family.log_density(parameters, &value).map(|log_mass| (value, log_mass));
            let all =
                family.support(parameters).map(|support| support.into_iter().map(weighed).collect::<Result<Vec<_>>>());
            Datum::from_serde(&all.transpose()?)
        });
        let constructor = format!(
            "[& given]
             (%record '{name} :distribution {{:parameters (vec given)}}
                      {{:sample* (fn [_] (if-let [outcomes (%host {outcomes} given nil)]
                                           (sample (log-categorical outcomes))
                                           (%host {draw} given (sample (%seed-dist)))))
                        :observe* (fn [_ value] (%host {score} given value))}})",
            name = if is_plain(name) { name } else { "distribution" },
        );
        self.define_with(name, &constructor);
    }

    /// Defines `name` as a function in the library's own terms, so that faults point at its callers.
    fn define_with(&mut self, name: &str, function: &str) {
        let value = self.library_closure(if is_plain(name) { name } else { "host" }, function);
        Namespace::define(&mut self.namespace, Symbol::new(name));
        self.runtime.define(Symbol::new(name), value);
    }

    pub(super) fn library_closure(&mut self, name: &str, function: &str) -> crate::value::Value {
        let source = Source::library("host", format!("(defn {name} {function})"));
        let span = crate::source::Span::new(&source, 0..source.text().len());
        self.runtime.function(&library_function(&span).expect("the session's own code is well formed"))
    }
}

/// Holds the locks that all sessions share, until this is dropped. A host that forks while its other threads use Verger
/// takes it before the fork and drops it on both sides, so that the child finds no lock held for ever.
pub fn before_fork() -> impl Sized {
    // Whoever holds the first may ask for the second.
    (FileNotes::hold_all(), Symbol::hold_all())
}

/// Whether `name` reads back as itself.
fn is_plain(name: &str) -> bool {
    name != "&" && crate::syntax::read_datum(&Source::new("name", name)).is_ok_and(|read| read == Datum::symbol(name))
}

fn converted<Arguments: DeserializeOwned>(name: Symbol, arguments: &[Datum]) -> Result<Arguments> {
    let none = arguments.is_empty().then(|| Datum::Nil.to_serde().ok()).flatten();
    none.map_or_else(|| Datum::List(arguments.into()).to_serde(), Ok)
        .map_err(|fault| Fault::new(format!("the arguments of `{name}` are wrong: {}", fault.message)))
}

//! Planning and learning from Rust.

use super::Session;
use crate::datum::Datum;
use crate::decide::{Episodes, Fit, Learning, Planning, Policy};
use crate::fault::Result;

impl Session {
    /// The policy of `agent` for a map of `weights`. The agent is a value that this session has given: a function of no
    /// arguments, or a `linear-agent`.
    ///
    /// ```
    /// use verger::{Datum, Options, Planning, Rule, Session, Source};
    ///
    /// let mut session = Session::new(Options::default());
    /// let shopper = session.eval(&Source::new("shop.ppl", "(fn [] (feature :price (decide :shelf [3 5])))"))?;
    /// let weights = Datum::map([(Datum::keyword("price"), Datum::Float(-1.0))]);
    /// let policy = session.policy(&shopper, &weights, Planning::default())?;
    /// let Rule::Decisions(decisions) = policy.rule()? else { unreachable!() };
    /// let cheaper = &decisions[0].actions[0];
    /// assert_eq!(cheaper.value, 3.into());
    /// assert!((cheaper.probability - 1.0 / (1.0 + f64::exp(-2.0))).abs() < 1e-12);
    /// # Ok::<(), verger::Fault>(())
    /// ```
    pub fn policy(&mut self, agent: &Datum, weights: &Datum, planning: Planning) -> Result<Policy> {
        self.running(0, |runtime, _, controls| {
            runtime.plan(agent, controls, |planner, heap, agent| planner.policy(heap, agent, weights, planning, None))
        })
    }

    /// As [`Session::policy`], for runs that end when the agent sees `goal`. The agent is explored once for all goals.
    pub fn policy_toward(
        &mut self,
        agent: &Datum,
        weights: &Datum,
        planning: Planning,
        goal: &Datum,
    ) -> Result<Policy> {
        self.running(0, |runtime, _, controls| {
            runtime.plan(agent, controls, |planner, heap, agent| {
                planner.policy(heap, agent, weights, planning, Some(goal))
            })
        })
    }

    /// The weights under which `agent` best explains `episodes`, with their standard errors and their policy.
    ///
    /// ```
    /// use verger::{Datum, Episodes, Learning, Options, Session, Source};
    ///
    /// let mut session = Session::new(Options::default());
    /// let shopper = session.eval(&Source::new("shop.ppl", "(fn [] (feature :price (decide :shelf [3 4])))"))?;
    /// let sales = Source::new("sales.csv", "episode,seen,action\n1,:shelf,3\n2,:shelf,3\n3,:shelf,4\n");
    /// let fit = session.learn(&shopper, &Episodes::from_csv(&sales)?, &Learning { l2: Some(0.0), ..Learning::default() })?;
    /// let weight = fit.weights.get(&Datum::keyword("price")).and_then(Datum::as_f64).unwrap();
    /// assert!((weight - f64::ln(0.5)).abs() < 1e-6);
    /// # Ok::<(), verger::Fault>(())
    /// ```
    pub fn learn(&mut self, agent: &Datum, episodes: &Episodes, learning: &Learning) -> Result<Fit> {
        self.running(0, |runtime, _, controls| {
            runtime.plan(agent, controls, |planner, heap, agent| planner.fit(heap, agent, episodes, learning))
        })
    }
}

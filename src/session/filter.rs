//! Starting an online filter.

use std::sync::Arc;

use super::Session;
use crate::fault::Result;
use crate::runtime::Filter;
use crate::source::Source;

impl Session {
    /// Compiles `source` as [`Session::compile`] does, with `name` bound to the rows that [`Filter::step`] will give,
    /// and starts filtering under the session's options.
    ///
    /// ```
    /// # use verger::{Options, Session, Source};
    /// let program = "(defquery door [readings]
    ///                  (reduce (fn [was-open seen]
    ///                            (let [open (sample (flip (if was-open 0.8 0.2)))]
    ///                              (observe (flip (if open 0.9 0.1)) seen)
    ///                              (predict :open open)
    ///                              open))
    ///                          false readings))";
    /// let mut filter = Session::new(Options::default()).filter(&Source::new("door.ppl", program), None, "readings")?;
    /// let open = filter.step(&true)?[0].mean.unwrap();
    /// assert!((open - 0.18 / 0.26).abs() < 1e-12);
    /// # Ok::<(), verger::Fault>(())
    /// ```
    pub fn filter(&self, source: &Arc<Source>, query: Option<&str>, name: &str) -> Result<Filter> {
        let mut session = self.clone();
        session.options.filtering = true;
        let rows = session.runtime.open_stream(None);
        session.bind_value(name, rows);
        let stream = session.runtime.stream().expect("it has just been opened").clone();
        let (options, source, query) = (session.options.clone(), source.clone(), query.map(String::from));
        let compile = move || session.compile(&source, query.as_deref()).map(Arc::new);
        Filter::start(stream, compile, options, self.watcher.clone())
    }
}

//! Rows that arrive while a program runs.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Poll;

use crate::fault::{Fault, FaultKind, Result};
use crate::value::{PackedValue, Value};

/// Gives the next row, or none at the end. It may break off a wait for one, and is then asked again.
pub type RowSource = Box<dyn FnMut() -> Result<Poll<Option<PackedValue>>> + Send>;

/// What a row takes besides its cells.
const BYTES_PER_ROW: usize = 2 * size_of::<PackedValue>();

/// Rows that are read forward only and as late as can be, with those that runs may still ask for.
pub struct Stream {
    window: Mutex<Window>,
    /// How many rows the runs can see, where the end counts as one. A filter that goes back sees fewer than have arrived.
    /// It grows only under the lock, after the row has been put in the window.
    shown: AtomicU64,
    /// One more than the last row that a run has asked for.
    wanted: AtomicU64,
    /// Whether no row will follow those that are kept.
    has_ended: AtomicBool,
}

#[derive(Default)]
struct Window {
    /// None if the host pushes the rows.
    source: Option<RowSource>,
    rows: VecDeque<PackedValue>,
    bytes: usize,
    /// The number of the first row that is kept.
    first: u64,
}

impl Stream {
    pub fn new(source: Option<RowSource>) -> Stream {
        let window = Mutex::new(Window { source, ..Window::default() });
        Stream { window, shown: 0.into(), wanted: 0.into(), has_ended: false.into() }
    }

    fn window(&self) -> MutexGuard<'_, Window> {
        self.window.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lends `read` the row with this `number`, or none if the stream ends before it. It is pending until it is shown.
    #[inline]
    pub fn with_row<T>(&self, number: u64, read: impl FnOnce(Option<&PackedValue>) -> T) -> Result<Poll<T>> {
        if number >= self.shown() {
            if number >= self.wanted.load(Relaxed) {
                self.wanted.fetch_max(number + 1, Relaxed);
            }
            return Ok(Poll::Pending);
        }
        let window = self.window();
        let Some(offset) = number.checked_sub(window.first) else {
            let fault = Fault::new(format!("row {} of the stream is gone: a stream is read forward only", number + 1));
            return Err(fault.help("keep the rows that you need in a variable, or pass the data as a file"));
        };
        Ok(Poll::Ready(read(window.rows.get(offset as usize))))
    }

    /// Shows the rows that runs are waiting for. It blocks until they have arrived.
    pub fn fetch(&self) -> Result<()> {
        let mut window = self.window();
        while self.shown() < self.wanted.load(Relaxed) {
            if self.show_next_of(&mut window)?.is_pending() && window.source.is_none() {
                let fault = Fault::of_kind(FaultKind::Starved, "an inner query needs a row that has not arrived");
                return Err(fault.help("read the rows in the outer query, and hand them to the inner one"));
            }
        }
        Ok(())
    }

    /// Shows the next row or the end, unless it has yet to arrive, and says how many are now shown.
    pub fn show_next(&self) -> Result<Poll<u64>> {
        self.show_next_of(&mut self.window())
    }

    fn show_next_of(&self, window: &mut Window) -> Result<Poll<u64>> {
        let shown = self.shown();
        if shown == window.arrived() && !self.has_ended.load(Relaxed) {
            match window.source.as_mut().map_or(Ok(Poll::Pending), |source| source())? {
                Poll::Ready(Some(row)) => window.push(row),
                Poll::Ready(None) => self.end(),
                Poll::Pending => return Ok(Poll::Pending),
            }
        }
        self.shown.store(shown + 1, Relaxed);
        Ok(Poll::Ready(shown + 1))
    }

    #[inline]
    pub fn shown(&self) -> u64 {
        self.shown.load(Relaxed)
    }

    /// Hides all but the first `rows`, so that runs wait for the others again.
    pub fn rewind(&self, rows: u64) {
        self.shown.store(rows, Relaxed);
        self.wanted.store(rows, Relaxed);
    }

    pub fn push(&self, row: PackedValue) {
        self.window().push(row);
    }

    /// Ends the stream after the rows that have arrived.
    pub fn end(&self) {
        self.has_ended.store(true, Relaxed);
    }

    /// The number of rows, once it has ended.
    pub fn length(&self) -> Option<u64> {
        self.has_ended.load(Relaxed).then(|| self.window().arrived())
    }

    /// Takes the rows before `first` to have gone by, and `rows` to have followed them.
    pub fn restore(&self, first: u64, rows: Vec<PackedValue>) {
        let mut window = self.window();
        *window = Window { source: window.source.take(), first, ..Window::default() };
        rows.into_iter().for_each(|row| window.push(row));
        self.has_ended.store(false, Relaxed);
        self.rewind(0);
    }

    /// The rows with these `numbers`, which are all kept.
    pub fn rows(&self, numbers: std::ops::Range<u64>) -> Vec<PackedValue> {
        let window = self.window();
        numbers.filter_map(|number| window.rows.get(number.checked_sub(window.first)? as usize).cloned()).collect()
    }

    /// The first row that is kept.
    pub fn first(&self) -> u64 {
        self.window().first
    }

    /// The memory that the rows which are kept take.
    pub fn bytes(&self) -> usize {
        self.window().bytes
    }

    /// Drops the rows before `row`.
    pub fn forget_before(&self, row: u64) {
        let window = &mut *self.window();
        let dropped = row.saturating_sub(window.first).min(window.rows.len() as u64);
        window.bytes -= window.rows.drain(..dropped as usize).map(|row| bytes_of(&row)).sum::<usize>();
        window.first += dropped;
    }
}

impl Window {
    fn arrived(&self) -> u64 {
        self.first + self.rows.len() as u64
    }

    fn push(&mut self, row: PackedValue) {
        self.bytes += bytes_of(&row);
        self.rows.push_back(row);
    }
}

fn bytes_of(row: &PackedValue) -> usize {
    BYTES_PER_ROW + row.size() * Value::BYTES
}

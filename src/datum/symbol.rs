//! Interned names.

use std::cmp::Ordering;
use std::fmt;
use std::sync::{LazyLock, Mutex, PoisonError};

use rustc_hash::FxHashMap;

static NAMES: boxcar::Vec<Box<str>> = boxcar::Vec::new();
static SYMBOLS: LazyLock<Mutex<FxHashMap<&'static str, Symbol>>> = LazyLock::new(Mutex::default);

/// The name of a symbol or keyword, interned for the life of the process.
///
/// The high half holds the name's first four bytes, so that most names sort without being looked up.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Symbol(pub(crate) u64);

impl Symbol {
    /// The symbol called `name`.
    pub fn new(name: &str) -> Symbol {
        let mut symbols = SYMBOLS.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&symbol) = symbols.get(name) {
            return symbol;
        }
        let mut prefix = [0; 8];
        prefix.iter_mut().zip(name.bytes().take(4)).for_each(|(slot, byte)| *slot = byte);
        let symbol = Symbol(u64::from_be_bytes(prefix) | NAMES.push(name.into()) as u64);
        symbols.insert(symbol.name(), symbol);
        symbol
    }

    /// Keeps other threads from interning names, until this is dropped.
    pub(crate) fn hold_all() -> impl Sized {
        SYMBOLS.lock()
    }

    /// The name, without a keyword's colon.
    pub fn name(self) -> &'static str {
        &NAMES[self.0 as u32 as usize]
    }
}

/// The [`Symbol`] for a literal name, interned once.
macro_rules! symbol {
    ($name:expr) => {{
        static SYMBOL: std::sync::LazyLock<$crate::datum::Symbol> =
            std::sync::LazyLock::new(|| $crate::datum::Symbol::new($name));
        *SYMBOL
    }};
}
pub(crate) use symbol;

impl Ord for Symbol {
    #[inline]
    fn cmp(&self, other: &Symbol) -> Ordering {
        if self == other {
            return Ordering::Equal;
        }
        (self.0 >> 32).cmp(&(other.0 >> 32)).then_with(|| self.name().cmp(other.name()))
    }
}

impl PartialOrd for Symbol {
    fn partial_cmp(&self, other: &Symbol) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Symbol {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(self.name())
    }
}

impl fmt::Debug for Symbol {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name())
    }
}

//! The values of a posterior, with their probabilities.

use std::fmt;
use std::iter::{Copied, Zip};
use std::slice::Iter;
use std::sync::{Arc, OnceLock};

use bincode::de::Decoder;
use bincode::enc::Encoder;
use bincode::error::{DecodeError, EncodeError};
use bincode::{Decode, Encode};

use crate::datum::{Datum, PackedData, Printer};

/// So many of the most probable of packed values are unpacked at once, which is more than any table shows.
const LEADING: usize = 16;

/// Distinct values, each with its probability. Numbers come in their order, and other values from the most probable.
#[derive(Clone, Debug)]
pub struct Probabilities {
    values: Listing,
    probabilities: Box<[f64]>,
}

#[derive(Clone, Debug)]
enum Listing {
    /// The steps of a long series mostly have the same values, and then share them.
    Data(Arc<[Datum]>),
    Packed(Arc<Packed>),
}

/// Collections that are unpacked only if all are asked for.
#[derive(Debug)]
struct Packed {
    data: PackedData,
    leading: Vec<Datum>,
    all: OnceLock<Vec<Datum>>,
}

impl Probabilities {
    /// `weights` are on any scale.
    pub(crate) fn new(values: Arc<[Datum]>, weights: impl Into<Box<[f64]>>) -> Probabilities {
        Probabilities::of(Listing::Data(values), weights.into())
    }

    pub(super) fn of_packed(data: PackedData, weights: Vec<f64>) -> Probabilities {
        let leading = data.data().take(LEADING).collect();
        Probabilities::of(Listing::Packed(Arc::new(Packed { data, leading, all: OnceLock::new() })), weights.into())
    }

    fn of(values: Listing, mut probabilities: Box<[f64]>) -> Probabilities {
        let whole: f64 = probabilities.iter().sum();
        probabilities.iter_mut().for_each(|weight| *weight /= whole);
        Probabilities { values, probabilities }
    }

    /// The same, for weights that sum to 1.
    pub(super) fn of_shares(values: Arc<[Datum]>, probabilities: Box<[f64]>) -> Probabilities {
        Probabilities { values: Listing::Data(values), probabilities }
    }

    pub(super) fn of_rows(rows: Vec<(Datum, f64)>) -> Probabilities {
        let weights: Box<[f64]> = rows.iter().map(|row| row.1).collect();
        Probabilities::new(rows.into_iter().map(|row| row.0).collect(), weights)
    }

    /// Takes the values of `other` in place of its own, if they are the same atoms.
    pub(super) fn share_values(&mut self, other: &Probabilities) {
        // Collections that are equal may yet print differently, as may zeros.
        let is_same =
            |(a, b): (&Datum, &Datum)| matches!(a, Datum::Int(_) | Datum::Bool(_) | Datum::Keyword(_)) && a == b;
        let (Listing::Data(own), Listing::Data(others)) = (&mut self.values, &other.values) else { return };
        if !Arc::ptr_eq(own, others) && own.len() == others.len() && own.iter().zip(&others[..]).all(is_same) {
            *own = others.clone();
        }
    }

    /// The values.
    pub fn values(&self) -> &[Datum] {
        match &self.values {
            Listing::Data(values) => values,
            Listing::Packed(packed) => packed.all.get_or_init(|| packed.data.data().collect()),
        }
    }

    /// The probability of each value. There are as many of these, and they cost nothing to get.
    pub fn shares(&self) -> &[f64] {
        &self.probabilities
    }

    /// Some of the rows in their order, among which are the `count` most probable.
    pub(crate) fn leading(&self, count: usize) -> <&Self as IntoIterator>::IntoIter {
        let values = match &self.values {
            Listing::Packed(packed) if count <= LEADING => &packed.leading,
            _ => self.values(),
        };
        values.iter().zip(self.probabilities.iter().copied())
    }

    pub(super) fn mode(&self) -> Option<&Datum> {
        self.leading(1).reduce(|best, row| if row.1 > best.1 { row } else { best }).map(|row| row.0)
    }

    pub(super) fn probability(&self, value: &Datum) -> f64 {
        let place = match &self.values {
            Listing::Packed(packed) if packed.all.get().is_none() => packed.data.data().position(|own| own == *value),
            _ => self.values().iter().position(|own| own == value),
        };
        place.map_or(0.0, |place| self.probabilities[place])
    }

    /// Whether its values are collections that are kept packed.
    pub(crate) fn is_packed(&self) -> bool {
        matches!(self.values, Listing::Packed(_))
    }

    /// Calls `take` with the text of each value, and its probability.
    pub(crate) fn try_for_each_printed<E>(&self, mut take: impl FnMut(&str, f64) -> Result<(), E>) -> Result<(), E> {
        let (mut printer, mut text) = (Printer::default(), String::with_capacity(32));
        self.probabilities.iter().enumerate().try_for_each(|(row, &probability)| {
            text.clear();
            // Writing to a string cannot fail.
            let _: fmt::Result = match &self.values {
                Listing::Data(values) => printer.print(&values[row], &mut text),
                Listing::Packed(packed) => packed.data.print(row, &mut text),
            };
            take(&text, probability)
        })
    }

    /// Each value with its probability.
    pub fn iter(&self) -> <&Self as IntoIterator>::IntoIter {
        self.into_iter()
    }

    /// The same, as owned pairs.
    pub fn to_vec(&self) -> Vec<(Datum, f64)> {
        self.iter().map(|(value, probability)| (value.clone(), probability)).collect()
    }
}

impl Encode for Probabilities {
    fn encode<E: Encoder>(&self, encoder: &mut E) -> Result<(), EncodeError> {
        (self.values(), self.shares()).encode(encoder)
    }
}

impl<Context> Decode<Context> for Probabilities {
    fn decode<D: Decoder<Context = Context>>(decoder: &mut D) -> Result<Probabilities, DecodeError> {
        let (values, probabilities) = Decode::decode(decoder)?;
        Ok(Probabilities { values: Listing::Data(values), probabilities })
    }
}

bincode::impl_borrow_decode!(Probabilities);

impl PartialEq for Probabilities {
    fn eq(&self, other: &Probabilities) -> bool {
        self.probabilities == other.probabilities && self.values() == other.values()
    }
}

impl<'a> IntoIterator for &'a Probabilities {
    type Item = (&'a Datum, f64);
    type IntoIter = Zip<Iter<'a, Datum>, Copied<Iter<'a, f64>>>;

    fn into_iter(self) -> Self::IntoIter {
        self.values().iter().zip(self.probabilities.iter().copied())
    }
}

//! Answers, options and data as bytes, for another process that runs the same version of Verger.

use std::hash::{Hash, Hasher};
use std::ops::{Deref, DerefMut};

use bincode::de::{BorrowDecoder, Decoder};
use bincode::enc::Encoder;
use bincode::error::{DecodeError, EncodeError};
use bincode::{BorrowDecode, Decode, Encode};
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use siphasher::sip::SipHasher13;

use crate::fault::{Fault, Result};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The bytes of `value`, which [`from_bytes`] reads back with nothing lost.
pub fn to_bytes(value: &impl Encode) -> Vec<u8> {
    let mut bytes = bincode::encode_to_vec(value, bincode::config::standard()).expect("writing to memory cannot fail");
    bytes.extend(checksum(&bytes));
    bytes
}

/// Reads what [`to_bytes`] has written. Bytes that are damaged, or from another version, are refused.
pub fn from_bytes<T: Decode<()>>(bytes: &[u8]) -> Result<T> {
    let body = bytes.split_last_chunk().filter(|(body, sum)| checksum(body) == **sum).map(|(body, _)| body);
    let read = body.and_then(|body| bincode::decode_from_slice(body, bincode::config::standard()).ok());
    read.map(|(value, _)| value).ok_or_else(|| {
        Fault::new(format!("this is damaged, or was written by a version of Verger other than {VERSION}"))
    })
}

fn checksum(body: &[u8]) -> [u8; 8] {
    let mut hasher = SipHasher13::new();
    hasher.write(VERSION.as_bytes());
    hasher.write(body);
    hasher.finish().to_le_bytes()
}

/// A map that keeps the order of its keys, in bytes too.
pub(crate) struct OrderedMap<K, V>(IndexMap<K, V, FxBuildHasher>);

impl<K, V> Default for OrderedMap<K, V> {
    fn default() -> Self {
        OrderedMap(IndexMap::default())
    }
}

impl<K, V> Deref for OrderedMap<K, V> {
    type Target = IndexMap<K, V, FxBuildHasher>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<K, V> DerefMut for OrderedMap<K, V> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<K: Encode, V: Encode> Encode for OrderedMap<K, V> {
    fn encode<E: Encoder>(&self, encoder: &mut E) -> Result<(), EncodeError> {
        Vec::from_iter(&self.0).encode(encoder)
    }
}

impl<C, K: Decode<C> + Hash + Eq, V: Decode<C>> Decode<C> for OrderedMap<K, V> {
    fn decode<D: Decoder<Context = C>>(decoder: &mut D) -> Result<Self, DecodeError> {
        Ok(OrderedMap(Vec::<(K, V)>::decode(decoder)?.into_iter().collect()))
    }
}

impl<'de, C, K: Decode<C> + Hash + Eq, V: Decode<C>> BorrowDecode<'de, C> for OrderedMap<K, V> {
    fn borrow_decode<D: BorrowDecoder<'de, Context = C>>(decoder: &mut D) -> Result<Self, DecodeError> {
        Self::decode(decoder)
    }
}

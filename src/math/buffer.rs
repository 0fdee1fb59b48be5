//! A buffer of doubles that takes huge pages if it is large.
//!
//! The first touch of an ordinary page costs more than one pass of arithmetic over it.

use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

use super::Aligned;

const HUGE_PAGE: usize = 2 << 20;

pub enum Buffer {
    Small(Aligned),
    /// With the number of doubles.
    Mapped(MmapMut, usize),
}

impl Buffer {
    pub fn zeros(count: usize) -> Buffer {
        let bytes = count * size_of::<f64>();
        let map = (2 * bytes >= HUGE_PAGE).then(|| MmapMut::map_anon(bytes.next_multiple_of(HUGE_PAGE)).ok());
        let Some(map) = map.flatten() else { return Buffer::Small(Aligned::zeros(count)) };
        // It is only advice, so a refusal does no harm.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Buffer::Mapped(map, count)
    }
}

impl Default for Buffer {
    fn default() -> Buffer {
        Buffer::Small(Aligned::default())
    }
}

impl Deref for Buffer {
    type Target = [f64];

    #[inline(always)]
    fn deref(&self) -> &[f64] {
        match self {
            Buffer::Small(numbers) => numbers,
            Buffer::Mapped(map, count) => &bytemuck::cast_slice(map)[..*count],
        }
    }
}

impl DerefMut for Buffer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f64] {
        match self {
            Buffer::Small(numbers) => numbers,
            Buffer::Mapped(map, count) => &mut bytemuck::cast_slice_mut(map)[..*count],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_of_either_kind_starts_as_zeros_and_has_its_length() {
        for count in [0, 3, HUGE_PAGE / 8 + 5] {
            let mut buffer = Buffer::zeros(count);
            assert_eq!(matches!(buffer, Buffer::Mapped(..)), count > 3);
            assert!(buffer.len() == count && buffer.iter().all(|&number| number == 0.0));
            buffer.fill(2.0);
            assert_eq!(buffer.iter().sum::<f64>(), 2.0 * count as f64);
        }
    }
}

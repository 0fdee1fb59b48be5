//! Products of vectors and matrices, summed in one order on every machine.

#[inline(always)]
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Sets each of `sums` to the sum of the products of `weights` with a row of `matrix`, which `starts` gives the start of.
#[multiversion::multiversion(targets("x86_64+avx2+fma"))]
pub fn row_products(matrix: &[f64], starts: &[usize], weights: &[f64], sums: &mut [f64]) {
    let (blocks, rest) = weights.as_chunks::<4>();
    // Four rows go side by side, so that no addition waits for the one before.
    for (sums, starts) in sums.chunks_mut(4).zip(starts.chunks(4)) {
        let row = |at: usize| matrix[starts[at.min(starts.len() - 1)]..][..weights.len()].as_chunks::<4>();
        let (rows, mut parts) = ([row(0), row(1), row(2), row(3)], [[0.0; 4]; 4]);
        for ((((block, a), b), c), d) in blocks.iter().zip(rows[0].0).zip(rows[1].0).zip(rows[2].0).zip(rows[3].0) {
            for (parts, entries) in parts.iter_mut().zip([a, b, c, d]) {
                *parts = std::array::from_fn(|at| parts[at] + block[at] * entries[at]);
            }
        }
        for ((sum, parts), row) in sums.iter_mut().zip(parts).zip(rows) {
            *sum = (parts[0] + parts[2]) + (parts[1] + parts[3]) + dot(rest, row.1);
        }
    }
}

/// Adds to `sums` each row of `matrix` times its weight.
#[multiversion::multiversion(targets("x86_64+avx2+fma"))]
pub fn add_product(weights: &[f64], matrix: &[f64], sums: &mut [f64]) {
    let width = sums.len();
    // A strip of the sums stays in registers while every row is added to it.
    let (strips, rest) = sums.as_chunks_mut::<16>();
    for (number, strip) in strips.iter_mut().enumerate() {
        let mut held = *strip;
        for (weight, row) in weights.iter().zip(matrix.chunks_exact(width)) {
            let entries = &row[16 * number..][..16];
            for at in 0..16 {
                held[at] += weight * entries[at];
            }
        }
        *strip = held;
    }
    for (weight, row) in
        weights.iter().zip(matrix.chunks_exact(width)).take(if rest.is_empty() { 0 } else { usize::MAX })
    {
        let entries = &row[width - rest.len()..];
        rest.iter_mut().zip(entries).for_each(|(sum, entry)| *sum += weight * entry);
    }
}

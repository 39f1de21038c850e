//! Vectors rounded to a byte for each dimension, and the scan over them.
//!
//! A scan is bound by memory, and a sketch is a quarter of its vector. It gives each chunk a score that the true one
//! cannot exceed, so a search reads few vectors and is still exact.

/// A sketch starts with its scale and with the length of what the rounding took, as two floats.
pub const HEAD: usize = 8;

/// Covers the rounding of floats in a bound.
const SLACK: f32 = 1e-5;

/// The vector as whole numbers up to `most`, the scale that restores it, and the length of what is then amiss.
fn round(vector: &[f32], most: f32) -> (Vec<i16>, f32, f32) {
    let scale = vector.iter().fold(f32::MIN_POSITIVE, |largest, part| largest.max(part.abs())) / most;
    let steps: Vec<i16> = vector.iter().map(|part| (part / scale).round() as i16).collect();
    let errors = vector.iter().zip(&steps).map(|(part, step)| f64::from(*part) - f64::from(scale) * f64::from(*step));
    let error = errors.map(|error| error * error).sum::<f64>().sqrt() as f32;
    (steps, scale, error)
}

pub fn of(vector: &[f32]) -> Vec<u8> {
    let (steps, scale, error) = round(vector, 127.0);
    [scale, error].into_iter().flat_map(f32::to_le_bytes).chain(steps.into_iter().map(|step| step as u8)).collect()
}

/// The sketches of some chunks, in the order of their ids.
#[derive(Clone, Default)]
pub struct Block {
    pub chunks: Vec<i64>,
    pub sketches: Vec<u8>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Candidate {
    /// In units of 2^-24, rounded up.
    bound: i32,
    pub chunk: i64,
}

const UNITS: f32 = (1 << 24) as f32;

impl Candidate {
    pub fn at_most(&self) -> f64 {
        f64::from(self.bound) / f64::from(UNITS)
    }
}

/// A query of length 1, rounded as finely as keeps the sum of its products with a sketch within 32 bits.
pub struct Probe {
    steps: Vec<i16>,
    scale: f32,
    error: f32,
}

impl Probe {
    pub fn new(query: &[f32]) -> Self {
        let most = (i32::MAX as usize / 128 / query.len().max(1)).min(i16::MAX as usize - 1);
        let (steps, scale, error) = round(query, most as f32);
        Self { steps, scale, error }
    }

    /// Adds the chunks of a block, or only those among `allowed`, which is in order.
    pub fn scan(&self, block: &Block, allowed: Option<&[i64]>, candidates: &mut Vec<Candidate>) {
        let rows = block.chunks.iter().zip(block.sketches.chunks_exact(HEAD + self.steps.len()));
        for (&chunk, sketch) in rows.filter(|(chunk, _)| allowed.is_none_or(|it| it.binary_search(chunk).is_ok())) {
            let (head, steps) = sketch.split_at(HEAD);
            let [scale, error] = [0, 1].map(|at| f32::from_le_bytes(head.as_chunks().0[at]));
            let estimate = dot(&self.steps, steps) as f32 * self.scale * scale;
            // By Cauchy and Schwarz, for two vectors whose lengths are within a thousandth of 1.
            let bound = estimate + 1.001 * error + self.error * (1.001 + error) + SLACK;
            candidates.push(Candidate { bound: ((bound * UNITS) as i32).saturating_add(1), chunk });
        }
    }
}

/// In pieces of 32 it compiles to the multiply-and-add of SSE2, which is twice as fast as the plain loop.
fn dot(query: &[i16], sketch: &[u8]) -> i32 {
    let plain = |a: &[i16], b: &[u8]| a.iter().zip(b).map(|(a, b)| i32::from(*a) * i32::from(*b as i8)).sum::<i32>();
    let ((query, query_rest), (sketch, sketch_rest)) = (query.as_chunks::<32>(), sketch.as_chunks::<32>());
    query.iter().zip(sketch).map(|(a, b)| plain(a, b)).sum::<i32>() + plain(query_rest, sketch_rest)
}

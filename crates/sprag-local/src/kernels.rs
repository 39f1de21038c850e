//! The two operations for which candle's own are too slow.

use candle_core::{CpuStorage, CustomOp2, Layout, Module, Result, Shape, Tensor, bail};
use candle_nn::Linear;
use rayon::prelude::*;

/// The most rows for which reading the other matrix is all that takes time.
const THIN: usize = 8;
/// The fewest multiplications that are worth handing to another thread.
const SHARE: usize = 1 << 16;
const LANES: usize = 32;

/// Within 1e-6 (Abramowitz and Stegun, 7.1.26). Candle's calls a crate that a dev build leaves unoptimised.
pub fn gelu(input: &Tensor) -> Result<Tensor> {
    let mut numbers: Vec<f32> = input.flatten_all()?.to_vec1()?;
    for x in &mut numbers {
        let z = x.abs() * std::f32::consts::FRAC_1_SQRT_2;
        let t = 1.0 / (1.0 + 0.327_591_1 * z);
        let series = t * (0.254_829_6 + t * (-0.284_496_72 + t * (1.421_413_8 + t * (-1.453_152_1 + t * 1.061_405_4))));
        *x = 0.5 * (*x + x.abs() * (1.0 - series * (-z * z).exp()));
    }
    Tensor::from_vec(numbers, input.shape(), input.device())
}

pub fn linear(layer: &Linear, rows: &Tensor) -> Result<Tensor> {
    if rows.dim(0)? > THIN {
        return layer.forward(rows);
    }
    let output = matmul(&rows.unsqueeze(0)?, &layer.weight().t()?.unsqueeze(0)?)?.squeeze(0)?;
    layer.bias().map_or(Ok(output.clone()), |bias| output.broadcast_add(bias))
}

/// Of two stacks of matrices. Each token of a reply takes hundreds of products with a row or a few, for each of which
/// candle would read /proc/cpuinfo and then use one core.
pub fn matmul(left: &Tensor, right: &Tensor) -> Result<Tensor> {
    if left.dim(1)? > THIN { left.matmul(right) } else { left.contiguous()?.apply_op2_no_bwd(right, &Thin) }
}

struct Thin;

impl CustomOp2 for Thin {
    fn name(&self) -> &'static str {
        "thin-matmul"
    }

    fn cpu_fwd(&self, a: &CpuStorage, of_a: &Layout, b: &CpuStorage, of_b: &Layout) -> Result<(CpuStorage, Shape)> {
        let (a, b) = (&a.as_slice::<f32>()?[of_a.start_offset()..], &b.as_slice::<f32>()?[of_b.start_offset()..]);
        let ((stack, rows, depth), columns) = (of_a.shape().dims3()?, of_b.shape().dims3()?.2);
        let row = |index: usize| &a[index * depth..][..depth];
        let output = match *of_b.stride() {
            _ if of_b.dims() != [stack, depth, columns] => bail!("cannot multiply {of_a:?} by {of_b:?}"),
            [matrix_step, 1, column_step] => {
                // By column, so that each thread has a part of the output to itself and reads its part of `b` once.
                let mut turned = vec![0.0; stack * columns * rows];
                let parts = turned.par_chunks_mut(rows).with_min_len(SHARE.div_ceil(rows * depth));
                parts.enumerate().for_each(|(index, sums)| {
                    let (matrix, column) = (index / columns, index % columns);
                    let numbers = &b[matrix * matrix_step + column * column_step..][..depth];
                    sums.iter_mut().zip(matrix * rows..).for_each(|(sum, index)| *sum = dot(row(index), numbers));
                });
                let mut output = Vec::with_capacity(turned.len());
                for matrix in turned.chunks(columns * rows) {
                    (0..rows).for_each(|index| output.extend(matrix[index..].iter().step_by(rows)));
                }
                output
            }
            [matrix_step, row_step, 1] => {
                let mut output = vec![0.0; stack * rows * columns];
                for (index, sums) in output.chunks_mut(columns).enumerate() {
                    for (at, factor) in row(index).iter().enumerate() {
                        let numbers = &b[index / rows * matrix_step + at * row_step..][..columns];
                        sums.iter_mut().zip(numbers).for_each(|(sum, number)| *sum += factor * number);
                    }
                }
                output
            }
            _ => bail!("cannot multiply by {of_b:?}"),
        };
        Ok((CpuStorage::F32(output), (stack, rows, columns).into()))
    }
}

/// The separate sums let the compiler use vector instructions.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a, rest_of_a), (b, rest_of_b)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..LANES {
            sums[lane] += a[lane] * b[lane];
        }
    }
    sums.iter().sum::<f32>() + rest_of_a.iter().zip(rest_of_b).map(|(a, b)| a * b).sum::<f32>()
}

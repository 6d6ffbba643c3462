//! Triangular solves. A large one is two of half its size, with a product between them.

use super::{Operand, Precision, Product, add_up};
use crate::error::Result;
use crate::kernels::batch_parts;
use crate::kernels::epilogue::{Epilogue, Scale};
use crate::kernels::gemm::Shape;
use crate::kernels::substitute::{self, Substitute};
use crate::queue::Queue;

/// The most rows that are solved by substitution.
const MOST_ROWS: u32 = 32;

/// Solves `T X = alpha B` in place of B, for a batch. The triangle is the system's lower one unless `is_upper`.
pub fn solve(
    queue: &mut Queue,
    mut system: Substitute,
    is_upper: bool,
    alpha: Scale,
    batches: u32,
) -> Result {
    if system.rows == 0 || system.columns == 0 {
        return Ok(());
    }
    let shape = Shape {
        rows: system.rows,
        columns: system.columns,
        depth: u32::from(!alpha.is_known_zero()),
        batches,
    };
    add_up(
        queue,
        shape,
        system.b,
        Epilogue::blending(system.b, alpha, Scale::real(0.0), system.b),
    )?;
    if alpha.is_known_zero() {
        return Ok(());
    }
    if is_upper {
        // With its rows and its columns in reverse, an upper triangle is a lower one.
        let last = system.rows - 1;
        system.triangle = system.triangle.starting_at(last, last);
        system.triangle.row_stride *= -1;
        system.triangle.column_stride *= -1;
        system.b = system.b.starting_at(last, 0);
        system.b.row_stride *= -1;
    }
    solve_lower(queue, system, batches)
}

fn solve_lower(queue: &mut Queue, system: Substitute, batches: u32) -> Result {
    if system.rows <= MOST_ROWS {
        for (first, count) in batch_parts(batches) {
            let part = Substitute {
                triangle: system.triangle.skipping(first),
                b: system.b.skipping(first),
                ..system
            };
            queue.launch(
                &part,
                system.columns.div_ceil(substitute::THREADS).into(),
                [1, count],
            )?;
        }
        return Ok(());
    }
    let half = (system.rows / 2).next_multiple_of(MOST_ROWS);
    let top = Substitute {
        rows: half,
        ..system
    };
    let bottom = Substitute {
        rows: system.rows - half,
        triangle: system.triangle.starting_at(half, half),
        b: system.b.starting_at(half, 0),
        ..system
    };
    solve_lower(queue, top, batches)?;
    let elimination = Product {
        shape: Shape {
            rows: bottom.rows,
            columns: system.columns,
            depth: half,
            batches,
        },
        operands: [system.triangle.starting_at(half, 0), top.b.transposed()].map(Operand::Matrix),
        precision: Precision::Default,
        epilogue: Epilogue::blending(bottom.b, Scale::real(-1.0), Scale::One, bottom.b),
    };
    elimination.run(queue)?;
    solve_lower(queue, bottom, batches)
}

//! Blackwell's `ldmatrix` and `stmatrix`, for elements of eight bits and fewer.
//!
//! A row in shared memory has 16 elements in 16 bytes. In a register, each element has a byte. Lane `4 g + t` is the `t`th of
//! group `g`.

use std::array;

use warpstep_frontend::Type;
use warpstep_ir::service::effects;
use warpstep_numerics::tiles;
use warpstep_numerics::whole::{Refusal, Warp, WarpRoutine, Words};

use crate::matrix::{COUNTS, row_addresses};
use crate::syntax::Syntax;
use crate::{Built, Translator, ensure};

/// One element in each byte.
type Row = [u8; 16];

/// The rows that move together: those of one register of each lane.
const TILE_ROWS: usize = 8;

/// The narrow elements lie side by side at the start of their row, and the rest of it is padding.
const PACKED_BITS: &[(&str, u32)] = &[("b4x16_p64", 4), ("b6x16_p32", 6)];

/// `ldmatrix` in the shapes `m8n16` and `m16n16`.
pub(crate) fn load(t: &mut Translator, s: &Syntax) -> Built {
    let packed_bits = s.choose(PACKED_BITS);
    ensure(s.has("b8x16") == packed_bits.is_some())?;
    let element_bits = packed_bits.unwrap_or(8);
    let is_transposed = s.require(&[("m8n16", false), ("m16n16", true)])?;
    ensure(s.has("trans") == is_transposed)?;
    let registers = s.require(COUNTS)? * if is_transposed { 2 } else { 1 };
    ensure(registers <= 4)?;

    let addresses = row_addresses(t, s, &s[1], registers)?;
    let run = move |mut warp: Warp| {
        let mut rows = Vec::new();
        for tile in 0..registers {
            rows.extend(read_tile(&mut warp, tile, element_bits)?);
        }
        for (register, words) in warp.outputs.iter_mut().enumerate().take(registers) {
            *words = array::from_fn(|lane| {
                let element = |byte| {
                    let [row, column] = loaded_from(register, lane, byte, is_transposed);
                    rows[row][column]
                };
                u32::from_le_bytes(array::from_fn(element))
            });
        }
        Ok(())
    };
    let routine = WarpRoutine::new(registers, (effects::SHARED, effects::NONE), run);
    let results = t.on_warp(routine, &[addresses]);
    t.write_fragment(&s[0], &results)
}

/// The row and the column that a byte of a lane's register is loaded from. Rows count on through all matrices.
fn loaded_from(register: usize, lane: usize, byte: usize, is_transposed: bool) -> [usize; 2] {
    let group = lane / 4;
    let along = 4 * (lane % 4) + byte;
    if is_transposed {
        // A matrix has 16 rows and two registers. A group holds its columns `g` and `g + 8`.
        [16 * (register / 2) + along, 8 * (register % 2) + group]
    } else {
        [TILE_ROWS * register + group, along]
    }
}

/// Reads and unpacks the eight rows whose addresses the lanes from `8 * tile` on have given.
fn read_tile(warp: &mut Warp, tile: usize, element_bits: u32) -> Result<[Row; TILE_ROWS], Refusal> {
    let first_lane = TILE_ROWS * tile;
    let addresses = &warp.inputs[0][first_lane..];
    let words = tiles::read(warp.shared, |row| addresses[row], first_lane, false)?;
    Ok(array::from_fn(|row| {
        let byte = |index: usize| words[4 * row + index / 4].to_le_bytes()[index % 4];
        let bits = u128::from_le_bytes(array::from_fn(byte));
        let mask = (1 << element_bits) - 1;
        array::from_fn(|column| (bits >> (column as u32 * element_bits) & mask) as u8)
    }))
}

/// `stmatrix` in the shape `m16n8`, which is always transposed.
pub(crate) fn store(t: &mut Translator, s: &Syntax) -> Built {
    ensure(s.has("m16n8") && s.has("trans") && s.ty() == Type::B8)?;
    let registers = s.require(COUNTS)?;
    let mut inputs = vec![row_addresses(t, s, &s[0], registers)?];
    inputs.extend(t.fragment(&s[1], registers)?);
    let run = |warp: Warp| {
        for (tile, words) in warp.inputs[1..].iter().enumerate() {
            let first_lane = TILE_ROWS * tile;
            let addresses = &warp.inputs[0][first_lane..];
            tiles::write(warp.shared, &in_rows(words), addresses, first_lane, false)?;
        }
        Ok(())
    };
    let routine = WarpRoutine::new(0, (effects::NONE, effects::SHARED), run);
    t.on_warp(routine, &inputs);
    Ok(())
}

/// The words of the eight rows that a register is stored to. Lane `4 g + t` has the columns `g` and `g + 8` of the rows
/// `2 t` and `2 t + 1`.
fn in_rows(register: &Words) -> Words {
    array::from_fn(|word| {
        let row = word / 4;
        let element = |byte: usize| {
            let column = 4 * (word % 4) + byte;
            let lane = 4 * (column % 8) + row / 2;
            register[lane].to_le_bytes()[2 * (column / 8) + row % 2]
        };
        u32::from_le_bytes(array::from_fn(element))
    })
}

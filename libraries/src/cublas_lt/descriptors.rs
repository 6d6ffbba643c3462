//! cuBLASLt's descriptors, each of which is a set of numbered attributes of up to eight bytes.

use std::collections::BTreeMap;

use crate::abi::{Handle, Pointer, export};
use crate::cublas::status;
use crate::error::{Error, Result, require};

/// Those of `cublasLtMatrixLayoutAttribute_t`.
pub mod layout {
    pub const TYPE: u32 = 0;
    pub const ORDER: u32 = 1;
    pub const ROWS: u32 = 2;
    pub const COLUMNS: u32 = 3;
    pub const LEADING: u32 = 4;
    pub const BATCHES: u32 = 5;
    pub const BATCH_STRIDE: u32 = 6;
    pub const PLANE_OFFSET: u32 = 7;
    pub const BATCH_MODE: u32 = 8;
}

/// Those of `cublasLtMatmulDescAttributes_t`.
pub mod operation {
    pub const COMPUTE_TYPE: u32 = 0;
    pub const SCALE_TYPE: u32 = 1;
    pub const POINTER_MODE: u32 = 2;
    pub const A_OPERATION: u32 = 3;
    pub const B_OPERATION: u32 = 4;
    pub const C_OPERATION: u32 = 5;
    pub const FILL_MODE: u32 = 6;
    pub const EPILOGUE: u32 = 7;
    pub const BIAS: u32 = 8;
    pub const BIAS_BATCH_STRIDE: u32 = 10;
    pub const AUXILIARY: u32 = 11;
    pub const AUXILIARY_LEADING: u32 = 12;
    pub const AUXILIARY_BATCH_STRIDE: u32 = 13;
    pub const ALPHA_BATCH_STRIDE: u32 = 14;
    pub const SM_TARGET: u32 = 15;
    pub const A_SCALE: u32 = 17;
    pub const B_SCALE: u32 = 18;
    pub const C_SCALE: u32 = 19;
    pub const D_SCALE: u32 = 20;
    pub const LARGEST: u32 = 21;
    pub const AUXILIARY_TYPE: u32 = 22;
    pub const FAST_SUMS: u32 = 25;
    pub const BIAS_TYPE: u32 = 26;
    pub const A_SCALE_MODE: u32 = 31;
    pub const B_SCALE_MODE: u32 = 32;
}

/// An attribute's size in bytes, and its value.
type Attribute = (usize, i64);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Layout,
    Operation,
    Preference,
}

#[derive(Clone)]
pub struct Descriptor {
    kind: Kind,
    /// All that a product heeds.
    known: BTreeMap<u32, Attribute>,
    /// Any others that the program has set.
    others: BTreeMap<u32, Attribute>,
}

impl Descriptor {
    fn new(kind: Kind, known: impl IntoIterator<Item = (u32, Attribute)>) -> Handle<Self> {
        Handle::new(Self {
            kind,
            known: known.into_iter().collect(),
            others: BTreeMap::new(),
        })
    }

    /// A handle's descriptor, which must be of some kind and ask for nothing that is not built.
    pub fn of(handle: Handle<Self>, kind: Kind) -> Result<Self> {
        let descriptor = handle.get()?;
        require(descriptor.kind == kind)?;
        match descriptor
            .others
            .iter()
            .find(|(_, attribute)| attribute.1 != 0)
        {
            Some((number, _)) if kind != Kind::Preference => {
                Err(Error::not_built(format!("with the attribute {number}")))
            }
            _ => Ok(descriptor),
        }
    }

    pub fn long(&self, attribute: u32) -> i64 {
        self.known[&attribute].1
    }

    pub fn int(&self, attribute: u32) -> i32 {
        self.long(attribute) as i32
    }

    pub fn address(&self, attribute: u32) -> Option<u64> {
        Some(self.long(attribute).cast_unsigned()).filter(|&address| address != 0)
    }
}

export! {
    #[names(cublasLtMatrixLayoutCreate)]
    fn create_layout([handle: Pointer<Handle<Descriptor>>, ty: i32, rows: i64, columns: i64, leading: i64]) {
        use layout::*;
        let ints = [(TYPE, ty.into()), (ORDER, 0), (BATCHES, 1), (BATCH_MODE, 0)];
        let longs = [(ROWS, rows), (COLUMNS, columns), (LEADING, leading), (BATCH_STRIDE, 0), (PLANE_OFFSET, 0)];
        handle.write(Descriptor::new(Kind::Layout, sized(4, ints).chain(sized(8, longs))))
    }

    #[names(cublasLtMatmulDescCreate)]
    fn create_operation([handle: Pointer<Handle<Descriptor>>, compute_type: i32, scale_type: i32]) {
        use operation::*;
        let ints = [(COMPUTE_TYPE, compute_type.into()), (SCALE_TYPE, scale_type.into()), (FILL_MODE, 2), (EPILOGUE, 1), (AUXILIARY_TYPE, -1), (BIAS_TYPE, -1)];
        let zero_ints = [POINTER_MODE, A_OPERATION, B_OPERATION, C_OPERATION, SM_TARGET, A_SCALE_MODE, B_SCALE_MODE];
        let zero_longs = [
            BIAS, BIAS_BATCH_STRIDE, AUXILIARY, AUXILIARY_LEADING, AUXILIARY_BATCH_STRIDE, ALPHA_BATCH_STRIDE,
            A_SCALE, B_SCALE, C_SCALE, D_SCALE, LARGEST,
        ];
        let zeros = sized(4, zero_ints.map(|number| (number, 0))).chain(sized(8, zero_longs.map(|number| (number, 0))));
        handle.write(Descriptor::new(Kind::Operation, sized(4, ints).chain(zeros).chain(sized(1, [(FAST_SUMS, 0)]))))
    }

    #[names(cublasLtMatmulPreferenceCreate)]
    fn create_preference([handle: Pointer<Handle<Descriptor>>]) {
        const WORKSPACE_BYTES: u32 = 1;
        handle.write(Descriptor::new(Kind::Preference, sized(8, [(WORKSPACE_BYTES, 0)])))
    }

    #[names(cublasLtMatrixLayoutDestroy, cublasLtMatmulDescDestroy, cublasLtMatmulPreferenceDestroy)]
    fn destroy([handle: Handle<Descriptor>]) {
        handle.destroy()
    }

    #[names(cublasLtMatrixLayoutSetAttribute, cublasLtMatmulDescSetAttribute, cublasLtMatmulPreferenceSetAttribute)]
    fn set([handle: Handle<Descriptor>, number: u32, value: Pointer, size: usize]) {
        let value = match size {
            1 => value.cast::<i8>().read()?.into(),
            4 => value.cast::<i32>().read()?.into(),
            8 => value.cast::<i64>().read()?,
            _ => return Err(Error::Invalid),
        };
        handle.with(|descriptor| {
            let attribute = descriptor.known.get_mut(&number).unwrap_or_else(|| descriptor.others.entry(number).or_insert((size, 0)));
            require(attribute.0 == size)?;
            attribute.1 = value;
            Ok(())
        })?
    }

    /// With a size of 0, it tells the size that is needed.
    #[names(cublasLtMatrixLayoutGetAttribute, cublasLtMatmulDescGetAttribute, cublasLtMatmulPreferenceGetAttribute)]
    fn get([handle: Handle<Descriptor>, number: u32, value: Pointer, size: usize, written: Pointer<usize>]) {
        let descriptor = handle.get()?;
        let attribute = descriptor.known.get(&number).or(descriptor.others.get(&number));
        let &(own_size, own_value) = attribute.ok_or_else(|| Error::not_built(format!("of the attribute {number}")))?;
        if size == 0 {
            return written.write(own_size);
        }
        require(size == own_size)?;
        written.offer(size);
        value.write_all(&own_value.to_le_bytes()[..size])
    }
}

fn sized<const N: usize>(
    size: usize,
    values: [(u32, i64); N],
) -> impl Iterator<Item = (u32, Attribute)> {
    values
        .into_iter()
        .map(move |(number, value)| (number, (size, value)))
}

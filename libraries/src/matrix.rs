//! A batch of matrices in the GPU's memory, with any strides.

use derive_where::derive_where;

use crate::driver::Address;
use crate::ptx::{Access, Kind, Number, Ptx, Type, Value};

/// Tensor cores take operands whose runs of neighbouring elements are aligned to this many bytes.
pub const CHUNK_BYTES: u32 = 16;

/// Its extents are those of the work that uses it. Strides count elements, and can be zero or negative.
#[derive(Clone, Copy)]
#[derive_where(Hash)]
pub struct Matrix {
    pub ty: Type,
    /// Whether its elements are conjugated as they are read.
    pub is_conjugated: bool,
    /// Whether each of the batch has its address in `list`, to which `address` is then added.
    pub is_listed: bool,
    #[derive_where(skip)]
    pub list: Address,
    #[derive_where(skip)]
    pub address: Address,
    #[derive_where(skip)]
    pub row_stride: i64,
    #[derive_where(skip)]
    pub column_stride: i64,
    #[derive_where(skip)]
    pub batch_stride: i64,
}

impl Matrix {
    pub fn new(ty: Type, address: Address, row_stride: i64, column_stride: i64) -> Self {
        Self {
            ty,
            is_conjugated: false,
            is_listed: false,
            list: 0,
            address,
            row_stride,
            column_stride,
            batch_stride: 0,
        }
    }

    /// One whose elements are all the number at an address.
    pub fn scalar(ty: Type, address: Address) -> Self {
        Self::new(ty, address, 0, 0)
    }

    /// The first of a batch, whose members are so many elements apart.
    pub fn batched(self, batch_stride: i64) -> Self {
        Self {
            batch_stride,
            ..self
        }
    }

    /// A batch whose members' addresses are in an array at its address.
    pub fn listed(self) -> Self {
        Self {
            is_listed: true,
            list: self.address,
            address: 0,
            ..self
        }
    }

    pub fn transposed(self) -> Self {
        Self {
            row_stride: self.column_stride,
            column_stride: self.row_stride,
            ..self
        }
    }

    pub fn conjugated(self) -> Self {
        Self {
            is_conjugated: self.ty.is_complex() && !self.is_conjugated,
            ..self
        }
    }

    /// Its part from a row and a column on.
    pub fn starting_at(self, row: u32, column: u32) -> Self {
        self.moved_by(i64::from(row) * self.row_stride + i64::from(column) * self.column_stride)
    }

    /// Its batch without the first so many members.
    pub fn skipping(self, batches: u32) -> Self {
        let list = self.list + u64::from(batches) * size_of::<Address>() as u64;
        Self {
            list,
            ..self.moved_by(i64::from(batches) * self.batch_stride)
        }
    }

    fn moved_by(self, elements: i64) -> Self {
        let bytes = elements.wrapping_mul(self.ty.bytes().into());
        Self {
            address: self.address.wrapping_add_signed(bytes),
            ..self
        }
    }

    /// Whether each row is made of aligned runs of so many neighbouring elements.
    pub fn has_runs_of(&self, elements: u32) -> bool {
        let is_aligned = |stride: i64| stride % i64::from(elements) == 0;
        !self.is_listed
            && self.column_stride == 1
            && is_aligned(self.row_stride)
            && is_aligned(self.batch_stride)
            && self
                .address
                .is_multiple_of((elements * self.ty.bytes()).into())
    }

    /// Whether a row's elements are closer to each other than a column's.
    pub fn is_row_major(&self) -> bool {
        let distance = |stride: i64| {
            if stride == 0 {
                u64::MAX
            } else {
                stride.unsigned_abs()
            }
        };
        distance(self.column_stride) <= distance(self.row_stride)
    }

    /// One of the batch, within a kernel that has this as a field.
    pub fn open<'k>(&self, batch: Value<'k>) -> View<'k> {
        let ptx = batch.ptx;
        let bytes = |stride: &i64| ptx.argument(stride) * self.ty.bytes();
        let offset = if self.is_listed {
            listed_address(ptx, &self.list, batch)
        } else {
            batch.wide() * bytes(&self.batch_stride)
        };
        View {
            ty: self.ty,
            is_conjugated: self.is_conjugated,
            start: ptx.argument(&self.address) + offset,
            row_bytes: bytes(&self.row_stride),
            column_bytes: bytes(&self.column_stride),
        }
    }
}

/// An entry of an array of addresses, which a field of the kernel points to.
pub fn listed_address<'k>(ptx: &'k Ptx, list: &Address, index: Value<'k>) -> Value<'k> {
    let entry = ptx.argument(list) + index.wide() * size_of::<Address>() as u32;
    ptx.compute(Kind::S64, "ld.global.u64", format_args!("[{entry}]"))
}

/// A matrix as a kernel sees it.
#[derive(Clone, Copy)]
pub struct View<'k> {
    pub ty: Type,
    is_conjugated: bool,
    pub start: Value<'k>,
    pub row_bytes: Value<'k>,
    pub column_bytes: Value<'k>,
}

impl<'k> View<'k> {
    pub fn address(&self, row: Value<'k>, column: Value<'k>) -> Value<'k> {
        self.start + row.wide() * self.row_bytes + column.wide() * self.column_bytes
    }

    pub fn at(&self, row: Value<'k>, column: Value<'k>) -> Access<'k> {
        Access::new(self.ty, self.address(row, column))
    }

    /// Makes an access to so many of its elements, and conjugates them if it should.
    pub fn read(&self, access: Access<'k>, count: u32) -> Vec<Number<'k>> {
        let numbers = access.load_several(count).into_iter();
        numbers
            .map(|number| {
                if self.is_conjugated {
                    number.conjugate()
                } else {
                    number
                }
            })
            .collect()
    }

    pub fn element(&self, row: Value<'k>, column: Value<'k>) -> Number<'k> {
        self.read(self.at(row, column), 1)[0]
    }
}

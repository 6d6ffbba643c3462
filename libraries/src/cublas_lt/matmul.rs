//! `cublasLtMatmul`: from its descriptors to a product with an epilogue.

use super::descriptors::operation::*;
use super::descriptors::{Descriptor, Kind, layout};
use crate::abi::{Handle, Pointer, export};
use crate::cublas::status;
use crate::cublas::types::{Compute, data_type, device_scalar, host_scale, operate};
use crate::driver::{Address, Stream};
use crate::error::{Error, Result, extent, require};
use crate::kernels::epilogue::{Activation, Epilogue, Scale};
use crate::kernels::gemm::Shape;
use crate::matrix::Matrix;
use crate::product::{self, Operand, Precision, Product};
use crate::ptx::Type;
use crate::queue::Queue;

/// The flags of `cublasLtEpilogue_t`.
const RELU: i32 = 2;
const ADDS_BIAS: i32 = 4;
const RELU_GRADIENT: i32 = 8;
const SUMS_D: i32 = 16;
const GELU: i32 = 32;
const GELU_GRADIENT: i32 = 64;
const HAS_AUXILIARY: i32 = 128;
const SUMS_A: i32 = 256;
const SUMS_B: i32 = 512;
/// The combinations that have names.
const EPILOGUES: [i32; 16] = [
    1, 2, 130, 4, 6, 134, 136, 152, 32, 160, 36, 164, 192, 208, 256, 512,
];

/// Each column of ReLU's mask starts at a multiple of so many bits.
const MASK_ALIGNMENT_BITS: i64 = 128;

/// `cublasLtMatmulHeuristicResult_t`, in which zeros stand for a success that needs no workspace.
type Heuristic = [u64; 12];

/// `op(M)` for a matrix with a layout, and its rows, columns and batches.
fn laid_out(
    handle: Handle<Descriptor>,
    address: Address,
    operation: i32,
) -> Result<(Matrix, [u32; 3])> {
    let descriptor = Descriptor::of(handle, Kind::Layout)?;
    let ty = data_type(descriptor.int(layout::TYPE))?;
    let [rows, columns, batches] =
        [layout::ROWS, layout::COLUMNS, layout::BATCHES].map(|size| extent(descriptor.long(size)));
    let mut extents = [rows?, columns?, batches?];
    let leading = descriptor.long(layout::LEADING);
    let (matrix, [line, lines]) = match descriptor.int(layout::ORDER) {
        0 => (
            Matrix::new(ty, address, 1, leading),
            [extents[0], extents[1]],
        ),
        1 => (
            Matrix::new(ty, address, leading, 1),
            [extents[1], extents[0]],
        ),
        _ => return Err(Error::not_built("with a tiled order")),
    };
    require(leading >= line.into() || lines == 1)?;
    if descriptor.long(layout::PLANE_OFFSET) != 0 {
        return Err(Error::not_built("with planar complex numbers"));
    }
    let matrix = match descriptor.int(layout::BATCH_MODE) {
        0 if extents[2] == 1 => matrix,
        0 => matrix.batched(descriptor.long(layout::BATCH_STRIDE)),
        1 => matrix.listed(),
        _ => return Err(Error::not_built("with a grouped batch")),
    };
    let (matrix, is_transposed) = operate(operation, matrix)?;
    if is_transposed {
        extents.swap(0, 1);
    }
    Ok((matrix, extents))
}

/// A call whose descriptors fit each other.
struct Matmul {
    operation: Descriptor,
    compute: Compute,
    shape: Shape,
    /// A, B with its columns as rows, C and D.
    matrices: [Matrix; 4],
}

impl Matmul {
    fn new(
        operation: Handle<Descriptor>,
        given: [(Address, Handle<Descriptor>); 4],
    ) -> Result<Self> {
        let operation = Descriptor::of(operation, Kind::Operation)?;
        let [a, b, c, d] = given;
        let c = if c.1.is_null() { d } else { c };
        let (a, [rows, depth, batches]) = laid_out(a.1, a.0, operation.int(A_OPERATION))?;
        let (b, [b_depth, columns, b_batches]) = laid_out(b.1, b.0, operation.int(B_OPERATION))?;
        let (c, c_extents) = laid_out(c.1, c.0, operation.int(C_OPERATION))?;
        let (d, d_extents) = laid_out(d.1, d.0, 0)?;
        require(
            [b_depth, b_batches] == [depth, batches]
                && [c_extents, d_extents] == [[rows, columns, batches]; 2],
        )?;
        require(EPILOGUES.contains(&operation.int(EPILOGUE)))?;
        let compute = Compute::from_code(operation.int(COMPUTE_TYPE))?;
        compute.check([a.ty, b.ty], d.ty)?;
        let scale_type = data_type(operation.int(SCALE_TYPE))?;
        let scales_bytes = d.ty == Type::S8 && scale_type == Type::F32;
        require(scale_type == compute.scale_type(d.ty) || scales_bytes)?;
        if c.ty != d.ty && !d.ty.is_fp8() {
            return Err(Error::Declined);
        }
        if operation.int(FILL_MODE) != 2 {
            return Err(Error::not_built("for one triangle"));
        }
        Ok(Self {
            operation,
            compute,
            shape: Shape {
                rows,
                columns,
                depth,
                batches,
            },
            matrices: [a, b.transposed(), c, d],
        })
    }

    fn has(&self, flag: i32) -> bool {
        self.operation.int(EPILOGUE) & flag != 0
    }

    /// The type that an attribute names, if it has been set.
    fn named_type(&self, attribute: u32, default: Type) -> Result<Type> {
        match self.operation.int(attribute) {
            -1 => Ok(default),
            code => data_type(code),
        }
    }

    /// By default the bias has D's type, except in products of 8 bits.
    fn bias_type(&self) -> Result<Type> {
        let [a, _, c, d] = self.matrices.map(|matrix| matrix.ty);
        let default = match c {
            Type::S8 => Type::F32,
            Type::F32 if a.is_fp8() => Type::Bf16,
            _ if d.is_fp8() => c,
            _ => d,
        };
        self.named_type(BIAS_TYPE, default)
    }

    /// The bias or its gradient, as a column.
    fn bias(&self) -> Result<Matrix> {
        let address = self.operation.address(BIAS).ok_or(Error::Invalid)?;
        Ok(Matrix::new(self.bias_type()?, address, 1, 0)
            .batched(self.operation.long(BIAS_BATCH_STRIDE)))
    }

    fn auxiliary(&self) -> Result<Matrix> {
        let address = self.operation.address(AUXILIARY).ok_or(Error::Invalid)?;
        let [.., d] = self.matrices;
        let ty = self.named_type(AUXILIARY_TYPE, d.ty)?;
        let leading = self.operation.long(AUXILIARY_LEADING);
        require(leading >= self.shape.rows.into())?;
        if self.has(RELU | RELU_GRADIENT) {
            require(leading % MASK_ALIGNMENT_BITS == 0)?;
        }
        Ok(Matrix::new(ty, address, 1, leading)
            .batched(self.operation.long(AUXILIARY_BATCH_STRIDE)))
    }

    /// The float that an attribute points to.
    fn float(&self, attribute: u32) -> Option<Matrix> {
        self.operation
            .address(attribute)
            .map(|address| Matrix::scalar(Type::F32, address))
    }

    /// The scale of A or B, which can be a vector with these strides down D's rows and across its columns.
    fn operand_scale(
        &self,
        pointer: u32,
        mode: u32,
        [row_stride, column_stride]: [i64; 2],
    ) -> Result<Option<Scale>> {
        let scale = match self.operation.int(mode) {
            0 => self.float(pointer),
            3 => self.float(pointer).map(|scalar| Matrix {
                row_stride,
                column_stride,
                ..scalar
            }),
            _ => return Err(Error::not_built("with scales by block")),
        };
        Ok(scale.map(Scale::Device))
    }

    /// Alpha and beta, as the pointer mode has them.
    fn scales(&self, ty: Type, alpha: Pointer, beta: Pointer) -> Result<[Scale; 2]> {
        let scalar = |pointer| device_scalar(ty, pointer).map(Scale::Device);
        let column = |pointer, batch_stride| {
            Result::Ok(Scale::Device(Matrix {
                row_stride: 1,
                batch_stride,
                ..device_scalar(ty, pointer)?
            }))
        };
        Ok(match self.operation.int(POINTER_MODE) {
            0 => [host_scale(ty, alpha)?, host_scale(ty, beta)?],
            1 => [scalar(alpha)?, scalar(beta)?],
            2 => [column(alpha, 0)?, column(beta, 0)?],
            3 => [column(alpha, 0)?, Scale::real(0.0)],
            4 => [
                column(alpha, self.operation.long(ALPHA_BATCH_STRIDE))?,
                host_scale(ty, beta)?,
            ],
            _ => return Err(Error::Invalid),
        })
    }

    fn epilogue(&self, alpha: Pointer, beta: Pointer) -> Result<Epilogue> {
        let [_, _, c, d] = self.matrices;
        let scale_type = data_type(self.operation.int(SCALE_TYPE))?;
        let [alpha, beta] = self.scales(scale_type, alpha, beta)?;
        let has_c = c.address != 0 || c.is_listed;
        // Only a beta that is zero, or that the host cannot see, lets C be null.
        require(has_c || beta.is_known_zero() || matches!(beta, Scale::Device(_)))?;
        let mut epilogue =
            Epilogue::blending(d, alpha, if has_c { beta } else { Scale::real(0.0) }, c);
        if d.ty == Type::S8 {
            epilogue.arithmetic = scale_type.widened();
        }
        epilogue
            .factors
            .extend(self.operand_scale(A_SCALE, A_SCALE_MODE, [1, 0])?);
        epilogue
            .factors
            .extend(self.operand_scale(B_SCALE, B_SCALE_MODE, [0, 1])?);
        if let Some((_, factors)) = &mut epilogue.addend {
            factors[1] = self.float(C_SCALE).map_or(Scale::One, Scale::Device);
        }
        // Only a result of 8 bits is scaled.
        if d.ty.is_fp8() {
            epilogue.last_factor = self.float(D_SCALE).map_or(Scale::One, Scale::Device);
        }
        epilogue.largest = self.float(LARGEST);
        epilogue.bias = self.has(ADDS_BIAS).then(|| self.bias()).transpose()?;
        epilogue.auxiliary = self
            .has(HAS_AUXILIARY)
            .then(|| self.auxiliary())
            .transpose()?;
        let activations = [
            (RELU, Activation::Relu),
            (GELU, Activation::Gelu),
            (RELU_GRADIENT, Activation::ReluGradient),
            (GELU_GRADIENT, Activation::GeluGradient),
        ];
        epilogue.activation = activations
            .into_iter()
            .find(|&(flag, _)| self.has(flag))
            .map(|(_, activation)| activation);
        if epilogue.activation.is_some() && (d.ty.is_complex() || epilogue.arithmetic == Type::S32)
        {
            return Err(Error::Declined);
        }
        Ok(epilogue)
    }

    /// Sums the rows of A, of B's transpose or of D, if the epilogue asks for a bias's gradient.
    fn sum_rows(&self, queue: &mut Queue) -> Result {
        let [a, b, _, d] = self.matrices;
        let Shape {
            rows,
            columns,
            depth,
            batches,
        } = self.shape;
        let (summed, rows, depth) = match self.operation.int(EPILOGUE) & (SUMS_A | SUMS_B | SUMS_D)
        {
            SUMS_A => (a, rows, depth),
            SUMS_B => (b, columns, depth),
            SUMS_D => (d, rows, columns),
            _ => return Ok(()),
        };
        let product = Product {
            shape: Shape {
                rows,
                columns: 1,
                depth,
                batches,
            },
            operands: [summed, product::ones(queue, summed.ty)?].map(Operand::Matrix),
            precision: Precision::Pedantic,
            epilogue: Epilogue::storing(self.bias()?),
        };
        product.run(queue)
    }

    fn run(&self, queue: &mut Queue, alpha: Pointer, beta: Pointer) -> Result {
        let [a, b, ..] = self.matrices;
        let epilogue = self.epilogue(alpha, beta)?;
        if let Some(largest) = epilogue.largest {
            queue.set(largest.address, 0)?;
        }
        let has_fast_sums = a.ty.is_fp8() && self.operation.int(FAST_SUMS) != 0;
        let precision = if has_fast_sums {
            Precision::Fast
        } else {
            self.compute.precision
        };
        Product {
            shape: self.shape,
            operands: [a, b].map(Operand::Matrix),
            precision,
            epilogue,
        }
        .run(queue)?;
        self.sum_rows(queue)
    }
}

export! {
    /// A handle of cuBLAS serves too.
    #[names(cublasLtMatmul)]
    fn matmul([
        handle: usize, operation: Handle<Descriptor>, alpha: Pointer, a: Address, a_layout: Handle<Descriptor>,
        b: Address, b_layout: Handle<Descriptor>, beta: Pointer, c: Address, c_layout: Handle<Descriptor>,
        d: Address, d_layout: Handle<Descriptor>, _algorithm: usize, workspace: Address, workspace_bytes: u64, stream: Stream,
    ]) {
        if handle == 0 {
            return Err(Error::NotInitialized);
        }
        require(workspace != 0 || workspace_bytes == 0)?;
        let matmul = Matmul::new(operation, [(a, a_layout), (b, b_layout), (c, c_layout), (d, d_layout)])?;
        matmul.run(&mut Queue::new(stream, workspace..workspace.saturating_add(workspace_bytes))?, alpha, beta)
    }

    #[names(cublasLtMatmulAlgoCheck)]
    fn check([
        _handle: usize, operation: Handle<Descriptor>, a: Handle<Descriptor>, b: Handle<Descriptor>, c: Handle<Descriptor>,
        d: Handle<Descriptor>, _algorithm: usize, result: Pointer<Heuristic>,
    ]) {
        Matmul::new(operation, [a, b, c, d].map(|layout| (0, layout)))?;
        result.write(Heuristic::default())
    }

    #[names(cublasLtMatmulAlgoGetHeuristic)]
    fn heuristic([
        handle: usize, operation: Handle<Descriptor>, a: Handle<Descriptor>, b: Handle<Descriptor>, c: Handle<Descriptor>,
        d: Handle<Descriptor>, preference: Handle<Descriptor>, wanted: i32, results: Pointer<Heuristic>, found: Pointer<i32>,
    ]) {
        require(wanted > 0)?;
        found.write(0)?;
        Descriptor::of(preference, Kind::Preference)?;
        check(handle, operation, a, b, c, d, 0, results)?;
        found.write(1)
    }
}

//! LLVM's builder, with each operation taking scalars and vectors alike.

use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::basic_block::BasicBlock;
use inkwell::builder::{Builder, BuilderError};
use inkwell::context::Context;
use inkwell::intrinsics::Intrinsic;
use inkwell::llvm_sys::core::LLVMBuildGEP2;
use inkwell::module::{Linkage, Module};
use inkwell::targets::TargetMachine;
use inkwell::types::{AsTypeRef, BasicType, BasicTypeEnum, VectorType};
use inkwell::values::{
    AsValueRef, BasicValue, BasicValueEnum, CallSiteValue, FunctionValue,
    InstructionOpcode as Opcode, InstructionValue, MetadataValue,
};
use inkwell::{AddressSpace, FloatPredicate, IntPredicate};

pub(crate) type Value<'c> = BasicValueEnum<'c>;
pub(crate) type Type<'c> = BasicTypeEnum<'c>;

/// The function through which calls that keep all registers go.
const KEEPER: &str = "keep_registers";

/// Memories that never overlap.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Memory {
    Frame,
    Context,
    /// The context's record of addresses, which only the prefetcher uses.
    Streams,
    /// Whatever a computed pointer leads to. Where that is in the context, only calls write it.
    Device,
}

pub(crate) struct Build<'a, 'c> {
    context: &'c Context,
    module: &'a Module<'c>,
    builder: Builder<'c>,
    pub function: FunctionValue<'c>,
    /// By [`Memory`]: its tag for type-based alias analysis.
    tags: [MetadataValue<'c>; 4],
    /// How many 32-bit values the host's vectors hold.
    pub width: u32,
}

fn built<T>(result: Result<T, BuilderError>) -> T {
    result.expect("the builder is in a block, and the operands have the right types")
}

/// How many lanes a value has; `None` for a scalar.
pub(crate) fn lanes_of(value: Value) -> Option<u32> {
    VectorType::try_from(value.get_type())
        .ok()
        .map(VectorType::get_size)
}

/// The bits in a scalar, or in each lane of a vector.
pub(crate) fn bits_of(value: Value) -> u32 {
    match VectorType::try_from(value.get_type())
        .map_or(value.get_type(), VectorType::get_element_type)
    {
        Type::IntType(integer) => integer.get_bit_width(),
        Type::FloatType(float) => float.get_bit_width(),
        _ => 64,
    }
}

fn enum_attribute(context: &Context, name: &str) -> Attribute {
    context.create_enum_attribute(Attribute::get_named_enum_kind_id(name), 0)
}

fn set_attributes(context: &Context, function: FunctionValue) {
    function.add_attribute(AttributeLoc::Function, enum_attribute(context, "nounwind"));
    let host = TargetMachine::get_host_cpu_name();
    for (key, value) in [
        ("probe-stack", "inline-asm"),
        ("tune-cpu", &host.to_string_lossy()),
        ("prefer-vector-width", "512"),
    ] {
        let attribute = context.create_string_attribute(key, value);
        function.add_attribute(AttributeLoc::Function, attribute);
    }
}

impl<'a, 'c> Build<'a, 'c> {
    /// Starts the step function.
    pub fn new(context: &'c Context, module: &'a Module<'c>, width: u32) -> Self {
        let (word, pointer) = (
            context.i32_type(),
            context.ptr_type(AddressSpace::default()),
        );
        let signature = word.fn_type(&[pointer.into(), pointer.into(), word.into()], false);
        let function = module.add_function(crate::SYMBOL, signature, None);
        set_attributes(context, function);
        // With this, an invariant can be read again rather than kept on the stack.
        let bytes = size_of::<warpstep_ir::abi::Context>() as u64;
        let exists = context
            .create_enum_attribute(Attribute::get_named_enum_kind_id("dereferenceable"), bytes);
        function.add_attribute(AttributeLoc::Param(0), exists);
        let (root, zero) = (
            context.metadata_node(&[context.metadata_string("step").into()]),
            context.i64_type().const_zero(),
        );
        let tags = [
            Memory::Frame,
            Memory::Context,
            Memory::Streams,
            Memory::Device,
        ]
        .map(|memory| {
            let name = context.metadata_string(&format!("{memory:?}"));
            let kind = context.metadata_node(&[name.into(), root.into(), zero.into()]);
            context.metadata_node(&[kind.into(), kind.into(), zero.into()])
        });
        let build = Self {
            context,
            module,
            builder: context.create_builder(),
            function,
            tags,
            width,
        };
        build.enter(build.block());
        build
    }

    pub fn integer(&self, bits: u32, lanes: Option<u32>) -> Type<'c> {
        let scalar = match bits {
            1 => self.context.bool_type(),
            _ => self
                .context
                .custom_width_int_type(bits.try_into().expect("a width"))
                .expect("a small width"),
        };
        lanes.map_or(scalar.into(), |lanes| scalar.vec_type(lanes).into())
    }

    pub fn float(&self, bits: u32, lanes: Option<u32>) -> Type<'c> {
        let scalar = match bits {
            16 => self.context.f16_type(),
            32 => self.context.f32_type(),
            _ => self.context.f64_type(),
        };
        lanes.map_or(scalar.into(), |lanes| scalar.vec_type(lanes).into())
    }

    pub fn pointer_type(&self) -> Type<'c> {
        self.context.ptr_type(AddressSpace::default()).into()
    }

    pub fn constant(&self, bits: u32, value: u64) -> Value<'c> {
        self.integer(bits, None)
            .into_int_type()
            .const_int(value & u64::MAX >> (64 - bits.min(64)), false)
            .into()
    }

    pub fn constants(&self, bits: u32, values: impl Iterator<Item = u64>) -> Value<'c> {
        VectorType::const_vector(
            &values
                .map(|value| self.constant(bits, value))
                .collect::<Vec<_>>(),
        )
        .into()
    }

    /// A constant with the type of an integer value.
    pub fn like(&self, model: Value<'c>, value: u64) -> Value<'c> {
        self.spread(self.constant(bits_of(model), value), lanes_of(model))
    }

    /// A scalar in each of so many lanes. A vector stays as it is.
    pub fn spread(&self, value: Value<'c>, lanes: Option<u32>) -> Value<'c> {
        match (lanes_of(value), lanes) {
            (None, Some(lanes)) => self.shuffle([self.vector(&[value]); 2], (0..lanes).map(|_| 0)),
            _ => value,
        }
    }

    pub fn vector(&self, scalars: &[Value<'c>]) -> Value<'c> {
        let empty = self
            .integer(bits_of(scalars[0]), Some(scalars.len() as u32))
            .into_vector_type()
            .get_poison();
        let insert = |vector, (lane, &scalar)| {
            built(self.builder.build_insert_element(
                vector,
                scalar,
                self.constant(32, lane).into_int_value(),
                "",
            ))
        };
        (0..).zip(scalars).fold(empty, insert).into()
    }

    pub fn lane(&self, vector: Value<'c>, lane: Value<'c>) -> Value<'c> {
        built(self.builder.build_extract_element(
            vector.into_vector_value(),
            lane.into_int_value(),
            "",
        ))
    }

    /// Picks lanes from two vectors.
    pub fn shuffle(&self, vectors: [Value<'c>; 2], lanes: impl Iterator<Item = u32>) -> Value<'c> {
        let [a, b] = vectors.map(Value::into_vector_value);
        built(self.builder.build_shuffle_vector(
            a,
            b,
            self.constants(32, lanes.map(u64::from)).into_vector_value(),
            "",
        ))
        .into()
    }

    /// Joins a power of two of vectors.
    pub fn concatenate(&self, vectors: &[Value<'c>]) -> Value<'c> {
        if let [only] = vectors {
            return *only;
        }
        let (low, high) = vectors.split_at(vectors.len() / 2);
        let halves = [self.concatenate(low), self.concatenate(high)];
        self.shuffle(halves, 0..2 * lanes_of(halves[0]).unwrap_or(1))
    }

    /// A scalar on the right is spread over the lanes of the left.
    pub fn binary(&self, op: Opcode, a: Value<'c>, b: Value<'c>) -> Value<'c> {
        built(
            self.builder
                .build_binop(op, a, self.spread(b, lanes_of(a)), ""),
        )
    }

    pub fn imm(&self, op: Opcode, a: Value<'c>, b: u64) -> Value<'c> {
        self.binary(op, a, self.like(a, b))
    }

    pub fn cast(&self, op: Opcode, value: Value<'c>, to: Type<'c>) -> Value<'c> {
        built(self.builder.build_cast(op, value, to, ""))
    }

    /// Truncates or extends integers.
    pub fn resize(&self, value: Value<'c>, bits: u32, signed: bool) -> Value<'c> {
        let extend = if signed { Opcode::SExt } else { Opcode::ZExt };
        self.cast(
            if bits < bits_of(value) {
                Opcode::Trunc
            } else {
                extend
            },
            value,
            self.integer(bits, lanes_of(value)),
        )
    }

    pub fn compare(&self, test: IntPredicate, a: Value<'c>, b: Value<'c>) -> Value<'c> {
        match (a, self.spread(b, lanes_of(a))) {
            (Value::VectorValue(a), Value::VectorValue(b)) => {
                built(self.builder.build_int_compare(test, a, b, "")).into()
            }
            _ => built(self.builder.build_int_compare(
                test,
                a.into_int_value(),
                b.into_int_value(),
                "",
            ))
            .into(),
        }
    }

    pub fn test(&self, test: IntPredicate, a: Value<'c>, b: u64) -> Value<'c> {
        self.compare(test, a, self.like(a, b))
    }

    pub fn compare_floats(&self, test: FloatPredicate, a: Value<'c>, b: Value<'c>) -> Value<'c> {
        match (a, b) {
            (Value::VectorValue(a), Value::VectorValue(b)) => {
                built(self.builder.build_float_compare(test, a, b, "")).into()
            }
            _ => built(self.builder.build_float_compare(
                test,
                a.into_float_value(),
                b.into_float_value(),
                "",
            ))
            .into(),
        }
    }

    pub fn select(&self, condition: Value<'c>, yes: Value<'c>, no: Value<'c>) -> Value<'c> {
        built(match condition {
            Value::VectorValue(lanes) => self.builder.build_select(lanes, yes, no, ""),
            _ => self
                .builder
                .build_select(condition.into_int_value(), yes, no, ""),
        })
    }

    fn call_intrinsic(
        &self,
        name: &str,
        types: &[Type<'c>],
        args: &[Value<'c>],
    ) -> CallSiteValue<'c> {
        let function = Intrinsic::find(&format!("llvm.{name}"))
            .and_then(|found| found.get_declaration(self.module, types));
        let operands: Vec<_> = args.iter().map(|&arg| arg.into()).collect();
        built(
            self.builder
                .build_call(function.expect("LLVM has it"), &operands, ""),
        )
    }

    /// Calls `llvm.NAME` for the given types. One with no result gives its first operand.
    pub fn intrinsic(&self, name: &str, types: &[Type<'c>], args: &[Value<'c>]) -> Value<'c> {
        let call = self.call_intrinsic(name, types, args);
        call.try_as_basic_value().basic().unwrap_or(args[0])
    }

    /// Like [`Self::intrinsic`], for one that touches only [`Memory::Device`].
    pub fn device_intrinsic(
        &self,
        name: &str,
        types: &[Type<'c>],
        args: &[Value<'c>],
    ) -> Value<'c> {
        let call = self.call_intrinsic(name, types, args);
        let block = self.builder.get_insert_block();
        let instruction = block.and_then(BasicBlock::get_last_instruction);
        self.tag(instruction.expect("it was just added"), Memory::Device);
        call.try_as_basic_value().basic().unwrap_or(args[0])
    }

    /// Calls an intrinsic that takes its type from its first operand.
    pub fn apply(&self, name: &str, args: &[Value<'c>]) -> Value<'c> {
        self.intrinsic(name, &[args[0].get_type()], args)
    }

    /// Calls through a pointer. The result is a 64-bit integer, if there is one.
    pub fn call(&self, function: Value<'c>, args: &[Value<'c>]) -> Value<'c> {
        self.call_site(function, args)
            .try_as_basic_value()
            .unwrap_basic()
    }

    fn call_site(&self, function: Value<'c>, args: &[Value<'c>]) -> CallSiteValue<'c> {
        let types: Vec<_> = args.iter().map(|arg| arg.get_type().into()).collect();
        let args: Vec<_> = args.iter().map(|&arg| arg.into()).collect();
        let signature = self.integer(64, None).fn_type(&types, false);
        built(
            self.builder
                .build_indirect_call(signature, function.into_pointer_value(), &args, ""),
        )
    }

    /// Calls the function that the second of up to five arguments points to, by way of one that saves all registers.
    pub fn call_keeping_registers(&self, args: &[Value<'c>]) -> Value<'c> {
        let word = self.integer(64, None);
        let mut words = [word.into_int_type().get_undef().into(); 5];
        for (place, &arg) in words.iter_mut().zip(args) {
            *place = match arg.is_pointer_value() {
                true => self.cast(Opcode::PtrToInt, arg, word),
                false => self.resize(arg, 64, false),
            };
        }
        let keeper = self
            .module
            .get_function(KEEPER)
            .unwrap_or_else(|| self.add_keeper());
        let call = self.call_site(keeper.as_global_value().as_pointer_value().into(), &words);
        call.try_as_basic_value().unwrap_basic()
    }

    fn add_keeper(&self) -> FunctionValue<'c> {
        let word = self.integer(64, None);
        let signature = word.fn_type(&[word.into(); 5], false);
        let keeper = self
            .module
            .add_function(KEEPER, signature, Some(Linkage::Internal));
        set_attributes(self.context, keeper);
        // LLVM would clear the vectors' upper halves before the return too, just after restoring them.
        for (key, value) in [
            ("no_caller_saved_registers", ""),
            ("target-features", "-vzeroupper"),
        ] {
            let attribute = self.context.create_string_attribute(key, value);
            keeper.add_attribute(AttributeLoc::Function, attribute);
        }

        let caller = self.builder.get_insert_block();
        self.enter(self.context.append_basic_block(keeper, ""));
        self.call_intrinsic("x86.avx.vzeroupper", &[], &[]);
        let args = keeper.get_params();
        let function = self.get(self.pointer_type(), self.at(args[1], 0));
        built(self.builder.build_return(Some(&self.call(function, &args))));
        self.enter(caller.expect("a call is made in a block"));
        keeper
    }

    /// A pointer, or an address, moved by a number of bytes.
    pub fn offset(&self, base: Value<'c>, bytes: Value<'c>) -> Value<'c> {
        let base = if base.is_pointer_value() {
            base
        } else {
            self.cast(Opcode::IntToPtr, base, self.pointer_type())
        };
        // SAFETY: LLVM crashes on indices that do not fit the type, but a single integer fits any.
        built(unsafe {
            self.builder.build_gep(
                self.context.i8_type(),
                base.into_pointer_value(),
                &[bytes.into_int_value()],
                "",
            )
        })
        .into()
    }

    pub fn at(&self, base: Value<'c>, bytes: i64) -> Value<'c> {
        self.offset(base, self.constant(64, bytes as u64))
    }

    /// `base + scale * index`, for each lane.
    pub fn pointers(&self, base: Value<'c>, indices: Value<'c>, scale: u32) -> Value<'c> {
        let unit = self.context.i8_type().array_type(scale);
        let (base, mut index) = (
            base.into_pointer_value(),
            indices.into_vector_value().as_value_ref(),
        );
        // SAFETY: all operands belong to this context, the list has the one index that is counted, and a pointer with
        // a vector of indices gives a vector of pointers. The wrapper takes only scalar indices.
        unsafe {
            Value::new(LLVMBuildGEP2(
                self.builder.as_mut_ptr(),
                unit.as_type_ref(),
                base.as_value_ref(),
                &mut index,
                1,
                c"".as_ptr(),
            ))
        }
    }

    fn tag(&self, access: InstructionValue<'c>, memory: Memory) {
        let tagged =
            access.set_metadata(self.tags[memory as usize], self.context.get_kind_id("tbaa"));
        tagged.expect("the tag is a node");
    }

    fn describe(&self, access: InstructionValue<'c>, memory: Memory) {
        access.set_alignment(1).expect("it is a load or a store");
        self.tag(access, memory);
    }

    pub fn load(&self, ty: Type<'c>, pointer: Value<'c>, memory: Memory) -> Value<'c> {
        let value = self.get(ty, pointer);
        value
            .as_instruction_value()
            .into_iter()
            .for_each(|load| self.describe(load, memory));
        value
    }

    /// Like [`Self::load`], for a part of the context that stays the same throughout a call.
    pub fn load_invariant(&self, ty: Type<'c>, pointer: Value<'c>) -> Value<'c> {
        let value = self.load(ty, pointer, Memory::Context);
        let load = value.as_instruction_value().expect("it is a load");
        let kind = self.context.get_kind_id("invariant.load");
        load.set_metadata(self.context.metadata_node(&[]), kind)
            .expect("the mark is a node");
        value
    }

    pub fn store(&self, pointer: Value<'c>, value: Value<'c>, memory: Memory) {
        let store = self.set(pointer, value);
        self.describe(store, memory);
        // Another thread may be waiting for each store, and for them in order.
        _ = store.set_volatile(matches!(memory, Memory::Device));
    }

    /// A variable that LLVM will keep in registers.
    pub fn variable(&self, ty: Type<'c>) -> Value<'c> {
        let (builder, start) = (
            self.context.create_builder(),
            self.function.get_first_basic_block(),
        );
        let start = start.expect("the function has started");
        match start.get_first_instruction() {
            Some(first) => builder.position_before(&first),
            None => builder.position_at_end(start),
        }
        built(builder.build_alloca(ty, "")).into()
    }

    pub fn get(&self, ty: Type<'c>, variable: Value<'c>) -> Value<'c> {
        built(
            self.builder
                .build_load(ty, variable.into_pointer_value(), ""),
        )
    }

    pub fn set(&self, variable: Value<'c>, value: Value<'c>) -> InstructionValue<'c> {
        built(
            self.builder
                .build_store(variable.into_pointer_value(), value),
        )
    }

    pub fn block(&self) -> BasicBlock<'c> {
        self.context.append_basic_block(self.function, "")
    }

    pub fn enter(&self, block: BasicBlock<'c>) {
        self.builder.position_at_end(block);
    }

    pub fn jump(&self, to: BasicBlock<'c>) {
        built(self.builder.build_unconditional_branch(to));
    }

    /// Goes to the first block if the condition holds. The numbers say how often each way is taken.
    pub fn branch(
        &self,
        condition: Value<'c>,
        [(yes, often), (no, rarely)]: [(BasicBlock<'c>, u32); 2],
    ) {
        let branch = built(self.builder.build_conditional_branch(
            condition.into_int_value(),
            yes,
            no,
        ));
        if often != rarely {
            let [often, rarely] =
                [often, rarely].map(|weight| self.constant(32, weight.into()).into());
            let weights = self.context.metadata_node(&[
                self.context.metadata_string("branch_weights").into(),
                often,
                rarely,
            ]);
            _ = branch.set_metadata(weights, self.context.get_kind_id("prof"));
        }
    }

    /// Goes on in a new block if the condition holds, as it does `odds` times as often as not.
    pub fn require(&self, condition: Value<'c>, otherwise: BasicBlock<'c>, odds: u32) {
        let next = self.block();
        self.branch(condition, [(next, odds), (otherwise, 1)]);
        self.enter(next);
    }

    /// Goes to the block with this index.
    pub fn switch(&self, index: Value<'c>, blocks: &[BasicBlock<'c>]) {
        let cases: Vec<_> = (1..)
            .zip(&blocks[1..])
            .map(|(case, &block)| (self.constant(32, case).into_int_value(), block))
            .collect();
        built(
            self.builder
                .build_switch(index.into_int_value(), blocks[0], &cases),
        );
    }

    pub fn leave(&self, result: Value<'c>) {
        built(self.builder.build_return(Some(&result)));
    }
}

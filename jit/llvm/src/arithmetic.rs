//! The pure operations. Every value is held as integers, and a predicate has one bit.

use inkwell::values::InstructionOpcode as Opcode;
use inkwell::{FloatPredicate, IntPredicate};
use warpstep_ir::step::Native;
use warpstep_ir::{FloatTest, IntTest, Pure, Rounding, Sign, Ty};

use crate::builder::{Build, Value, bits_of, lanes_of};

fn int_predicate(test: IntTest) -> IntPredicate {
    match test {
        IntTest::Equal => IntPredicate::EQ,
        IntTest::NotEqual => IntPredicate::NE,
        IntTest::Less(Sign::Signed) => IntPredicate::SLT,
        IntTest::Less(Sign::Unsigned) => IntPredicate::ULT,
        IntTest::LessOrEqual(Sign::Signed) => IntPredicate::SLE,
        IntTest::LessOrEqual(Sign::Unsigned) => IntPredicate::ULE,
    }
}

fn float_predicate(test: FloatTest) -> FloatPredicate {
    match test {
        FloatTest::Equal => FloatPredicate::OEQ,
        FloatTest::Different => FloatPredicate::ONE,
        FloatTest::Less => FloatPredicate::OLT,
        FloatTest::LessOrEqual => FloatPredicate::OLE,
        FloatTest::Ordered => FloatPredicate::ORD,
    }
}

impl<'c> Build<'_, 'c> {
    pub fn native(&self, op: Native, ty: Ty, args: &[Value<'c>]) -> Value<'c> {
        let (a, lanes) = (args[0], lanes_of(args[0]));
        // Without it, LLVM would do the arithmetic between two conversions on halves, lane by lane.
        let fence = |single| self.apply("arithmetic.fence", &[single]);
        match op {
            Native::Pure(op) => self.pure(op, ty, args),
            Native::DirectedFma(rounding) => {
                // These are the host's numbers for them, with its flag that suppresses exceptions.
                let control = 8 + match rounding {
                    Rounding::Nearest => 0,
                    Rounding::Down => 1,
                    Rounding::Up => 2,
                    Rounding::Zero => 3,
                };
                let float = |&arg| self.cast(Opcode::BitCast, arg, self.float(32, lanes));
                let mut operands: Vec<_> = args.iter().map(float).collect();
                operands.push(self.constant(32, control));
                self.bits(self.intrinsic("x86.avx512.vfmadd.ps.512", &[], &operands))
            }
            Native::FromHalf => {
                let half = self.cast(
                    Opcode::BitCast,
                    self.resize(a, 16, false),
                    self.float(16, lanes),
                );
                self.bits(fence(self.cast(Opcode::FPExt, half, self.float(32, lanes))))
            }
            Native::ToHalf => {
                let single = fence(self.cast(Opcode::BitCast, a, self.float(32, lanes)));
                let half = self.resize(
                    self.bits(self.cast(Opcode::FPTrunc, single, self.float(16, lanes))),
                    32,
                    false,
                );
                self.select(
                    self.compare_floats(FloatPredicate::ORD, single, single),
                    half,
                    self.like(half, 0x7fff),
                )
            }
        }
    }

    pub fn pure(&self, op: Pure, ty: Ty, args: &[Value<'c>]) -> Value<'c> {
        use {Pure::*, Sign::*};
        let (a, lanes, bits) = (args[0], lanes_of(args[0]), bits_of(args[0]));
        let binary = |op| self.binary(op, a, args[1]);
        let shift = |op| {
            self.binary(
                op,
                a,
                self.imm(
                    Opcode::And,
                    self.resize(args[1], bits, false),
                    (bits - 1).into(),
                ),
            )
        };
        let count = |name| self.apply(name, &[a, self.constant(1, 0)]);
        match op {
            Add => binary(Opcode::Add),
            Sub => binary(Opcode::Sub),
            Mul => binary(Opcode::Mul),
            MulHigh(sign)
                if bits == 32
                    && let Some(lanes) = lanes =>
            {
                self.high_words(sign, [a, args[1]], lanes)
            }
            MulHigh(sign) => {
                let [a, b] =
                    [a, args[1]].map(|factor| self.resize(factor, 2 * bits, sign == Signed));
                self.resize(
                    self.imm(Opcode::LShr, self.binary(Opcode::Mul, a, b), bits.into()),
                    bits,
                    false,
                )
            }
            Min(Signed) => self.apply("smin", args),
            Min(Unsigned) => self.apply("umin", args),
            Max(Signed) => self.apply("smax", args),
            Max(Unsigned) => self.apply("umax", args),
            And => binary(Opcode::And),
            Or => binary(Opcode::Or),
            Xor => binary(Opcode::Xor),
            Not => self.imm(Opcode::Xor, a, u64::MAX),
            Shl => shift(Opcode::Shl),
            Shr(Signed) => shift(Opcode::AShr),
            Shr(Unsigned) => shift(Opcode::LShr),
            Popcount => self.apply("ctpop", args),
            LeadingZeros => count("ctlz"),
            TrailingZeros => count("cttz"),
            Extend(sign) => self.resize(a, 64, sign == Signed),
            Truncate => self.resize(a, 32, false),
            Compare(test) => self.compare(int_predicate(test), a, args[1]),
            Select => self.select(a, args[1], args[2]),
            IntToFloat(sign) => {
                let convert = if sign == Signed {
                    Opcode::SIToFP
                } else {
                    Opcode::UIToFP
                };
                self.bits(self.cast(convert, a, self.float(ty.bits(), lanes)))
            }
            _ => {
                let floats = args
                    .iter()
                    .map(|&arg| self.cast(Opcode::BitCast, arg, self.float(bits, lanes)));
                self.bits(self.on_floats(op, &floats.collect::<Vec<_>>()))
            }
        }
    }

    /// The high halves of 32-bit products. Hosts multiply every second lane to 64 bits, and LLVM finds that only in
    /// this form.
    fn high_words(&self, sign: Sign, factors: [Value<'c>; 2], lanes: u32) -> Value<'c> {
        let extend = if sign == Sign::Signed {
            Opcode::AShr
        } else {
            Opcode::LShr
        };
        let [even, odd] = [32, 0].map(|to_top| {
            let [a, b] = factors.map(|factor| {
                let pairs = self.cast(Opcode::BitCast, factor, self.integer(64, Some(lanes / 2)));
                self.imm(extend, self.imm(Opcode::Shl, pairs, to_top), 32)
            });
            self.cast(
                Opcode::BitCast,
                self.binary(Opcode::Mul, a, b),
                factors[0].get_type(),
            )
        });
        self.shuffle(
            [even, odd],
            (0..lanes).map(|lane| (lane | 1) + lane % 2 * lanes),
        )
    }

    /// Floats as integers of the same width.
    fn bits(&self, value: Value<'c>) -> Value<'c> {
        self.cast(
            Opcode::BitCast,
            value,
            self.integer(bits_of(value), lanes_of(value)),
        )
    }

    fn on_floats(&self, op: Pure, args: &[Value<'c>]) -> Value<'c> {
        use Pure::*;
        let (a, lanes) = (args[0], lanes_of(args[0]));
        match op {
            FAdd => self.binary(Opcode::FAdd, a, args[1]),
            FSub => self.binary(Opcode::FSub, a, args[1]),
            FMul => self.binary(Opcode::FMul, a, args[1]),
            FDiv => self.binary(Opcode::FDiv, a, args[1]),
            Fma => self.apply("fma", args),
            FSqrt => self.apply("sqrt", args),
            FNeg => self.imm(Opcode::Xor, self.bits(a), 1 << (bits_of(a) - 1)),
            FAbs => self.apply("fabs", args),
            FRound(Rounding::Nearest) => self.apply("roundeven", args),
            FRound(Rounding::Zero) => self.apply("trunc", args),
            FRound(Rounding::Down) => self.apply("floor", args),
            FRound(Rounding::Up) => self.apply("ceil", args),
            FCompare(test) => self.compare_floats(float_predicate(test), a, args[1]),
            FWiden => self.cast(Opcode::FPExt, a, self.float(64, lanes)),
            FNarrow => self.cast(Opcode::FPTrunc, a, self.float(32, lanes)),
            FloatToInt(sign) => self.saturate(a, sign),
            _ => unreachable!("{op:?} takes integers"),
        }
    }

    /// LLVM's own saturating conversions go lane by lane.
    fn saturate(&self, value: Value<'c>, sign: Sign) -> Value<'c> {
        let (convert, least, most) = match sign {
            Sign::Signed => (Opcode::FPToSI, i32::MIN.into(), i32::MAX.into()),
            Sign::Unsigned => (Opcode::FPToUI, 0, i64::from(u32::MAX)),
        };
        let limit = |at: i64| {
            self.cast(
                Opcode::SIToFP,
                self.spread(self.constant(64, at as u64), lanes_of(value)),
                value.get_type(),
            )
        };
        let mut result = self.cast(convert, value, self.integer(32, lanes_of(value)));
        for (test, other, instead) in [
            (FloatPredicate::OLE, limit(least), least),
            (FloatPredicate::OGE, limit(most + 1), most),
            (FloatPredicate::UNO, value, 0),
        ] {
            result = self.select(
                self.compare_floats(test, value, other),
                self.like(result, instead as u64),
                result,
            );
        }
        result
    }
}

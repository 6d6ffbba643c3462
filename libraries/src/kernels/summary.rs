//! One number that sums a vector up. A single block works it out, in double precision.

use derive_where::derive_where;

use crate::matrix::Matrix;
use crate::ptx::{Access, Kernel, Kind, Number, Ptx, Type, Value, WARP};

const THREADS: u32 = WARP * WARP;

/// A complex number's magnitude here is the sum of its parts', as BLAS has it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Measure {
    Norm,
    SumOfMagnitudes,
    /// The position of the first such element, counted from 1.
    Largest,
    Smallest,
}

#[derive_where(Hash)]
pub struct Summary {
    pub measure: Measure,
    /// A column of so many elements.
    pub vector: Matrix,
    #[derive_where(skip)]
    pub length: u32,
    pub result: Matrix,
}

impl Summary {
    /// Combines a term for each element and its index, by an instruction for which `neutral` changes nothing.
    fn reduce<'k>(
        &self,
        ptx: &'k Ptx,
        opcode: &str,
        neutral: f64,
        term: impl Fn(Number<'k>, Value<'k>) -> Value<'k>,
    ) -> Value<'k> {
        let zero = ptx.variable(Kind::S32, 0);
        let vector = self.vector.open(zero);
        let own = ptx.variable(Kind::F64, neutral);
        ptx.repeat(ptx.thread(), ptx.argument(&self.length), THREADS, |index| {
            own.set(own.combine(
                opcode,
                term(vector.element(index, zero).to(Kind::F64), index),
            ));
        });

        let lane = ptx.special("tid.x");
        let place = |warp: Value<'k>| Access::new(Type::F64, ptx.shared() + warp * 8);
        place(ptx.special("tid.y"))
            .only_if(lane.equals(0))
            .store_bits(&[own.over_warp(opcode)]);
        ptx.synchronize();
        let whole = place(lane).load().real.over_warp(opcode);
        ptx.synchronize();
        whole
    }
}

fn magnitude(number: Number) -> Value {
    let parts = number.parts().map(|part| part.apply("abs"));
    parts
        .reduce(|sum, part| sum + part)
        .expect("it has a real part")
}

impl Kernel for Summary {
    fn name(&self) -> String {
        format!("{}_{}", self.measure, self.vector.ty)
    }

    fn block(&self) -> [u32; 2] {
        [WARP, WARP]
    }

    fn shared_bytes(&self) -> u32 {
        WARP * Type::F64.bytes()
    }

    fn write(&self, ptx: &Ptx) {
        let extreme =
            |opcode, neutral| self.reduce(ptx, opcode, neutral, |number, _| magnitude(number));
        let position_of = |wanted| {
            let index = self.reduce(ptx, "min", f64::INFINITY, |number, index| {
                index
                    .to(Kind::F64)
                    .or_unless(magnitude(number).equals(wanted), f64::INFINITY)
            });
            index.or_unless(index.below(f64::INFINITY), 0) + 1
        };
        let result = match self.measure {
            Measure::SumOfMagnitudes => extreme("add", 0.0),
            Measure::Largest => position_of(extreme("max", 0.0)),
            Measure::Smallest => position_of(extreme("min", f64::INFINITY)),
            Measure::Norm => {
                // Scaled by the largest, the squares neither overflow nor vanish.
                let largest = extreme("max", 0.0);
                let scale = largest.or_unless(largest.above(0) & largest.below(f64::INFINITY), 1);
                let squares = self.reduce(ptx, "add", 0.0, |number, _| {
                    let scaled = number.map(|part| part / scale);
                    (scaled * scaled.conjugate()).real
                });
                squares.apply("sqrt.rn") * scale
            }
        };
        let target = Access::new(self.result.ty, ptx.argument(&self.result.address));
        target
            .only_if(ptx.thread().equals(0))
            .store(&[result.into()]);
    }
}

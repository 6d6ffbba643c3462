//! The descriptors of the graph API. Each is a set of numbered attributes, which are lists of values or of other descriptors.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Dnn, engines, queue, status};
use crate::abi::{Handle, Pointer, export};
use crate::error::{Error, Result, require};

/// Those of `cudnnBackendAttributeType_t`. All but the listed ones are of 32 bits.
pub mod value_type {
    pub const HANDLE: i32 = 0;
    pub const BOOLEAN: i32 = 2;
    pub const INT64: i32 = 3;
    pub const FLOAT: i32 = 4;
    pub const DOUBLE: i32 = 5;
    pub const POINTER: i32 = 6;
    pub const DESCRIPTOR: i32 = 15;
    pub const CHAR: i32 = 24;
    pub const FRACTION: i32 = 26;
}

/// A descriptor keeps a copy of any that it is given.
#[derive(Clone)]
pub enum Attribute {
    Integers(Vec<i64>),
    Reals(Vec<f64>),
    Descriptors(Vec<Arc<Descriptor>>),
}

#[derive(Clone)]
pub struct Descriptor {
    /// A `cudnnBackendDescriptorType_t`.
    pub kind: i32,
    pub attributes: BTreeMap<i32, Attribute>,
    pub is_final: bool,
}

type Backend = Handle<Arc<Descriptor>>;

impl Descriptor {
    /// The values of an attribute; none if it has not been set.
    pub fn integers(&self, name: i32) -> &[i64] {
        match self.attributes.get(&name) {
            Some(Attribute::Integers(values)) => values,
            _ => &[],
        }
    }

    pub fn integer(&self, name: i32) -> Result<i64> {
        self.integers(name).first().copied().ok_or(Error::Invalid)
    }

    pub fn real(&self, name: i32) -> Option<f64> {
        match self.attributes.get(&name) {
            Some(Attribute::Reals(values)) => values.first().copied(),
            _ => None,
        }
    }

    pub fn descriptors(&self, name: i32) -> &[Arc<Self>] {
        match self.attributes.get(&name) {
            Some(Attribute::Descriptors(descriptors)) => descriptors,
            _ => &[],
        }
    }

    pub fn descriptor(&self, name: i32) -> Result<&Arc<Self>> {
        self.descriptors(name).first().ok_or(Error::Invalid)
    }
}

fn finalized(handle: Backend) -> Result<Arc<Descriptor>> {
    let descriptor = handle.get()?;
    require(descriptor.is_final)?;
    Ok(descriptor)
}

impl Attribute {
    fn read(ty: i32, count: usize, values: Pointer) -> Result<Self> {
        use value_type::*;
        fn widened<T: Copy + Into<U>, U>(values: Pointer<T>, count: usize) -> Result<Vec<U>> {
            Ok(values.read_all(count)?.into_iter().map(T::into).collect())
        }
        Ok(match ty {
            HANDLE | INT64 | POINTER => Self::Integers(values.cast().read_all(count)?),
            FRACTION => Self::Integers(values.cast().read_all(2 * count)?),
            BOOLEAN | CHAR => Self::Integers(widened(values, count)?),
            FLOAT => Self::Reals(widened(values.cast::<f32>(), count)?),
            DOUBLE => Self::Reals(values.cast().read_all(count)?),
            DESCRIPTOR => Self::Descriptors(
                values
                    .cast()
                    .read_all(count)?
                    .into_iter()
                    .map(finalized)
                    .collect::<Result<_>>()?,
            ),
            _ => Self::Integers(widened(values.cast::<i32>(), count)?),
        })
    }

    fn len(&self) -> usize {
        match self {
            Self::Integers(values) => values.len(),
            Self::Reals(values) => values.len(),
            Self::Descriptors(descriptors) => descriptors.len(),
        }
    }

    /// Gives its first so many values. Descriptors go into those that the program has made for them.
    fn write(&self, ty: i32, count: usize, target: Pointer) -> Result {
        use value_type::*;
        fn narrowed<T: Copy, U: Copy>(target: Pointer, values: &[T], narrow: fn(T) -> U) -> Result {
            target
                .cast()
                .write_all(&Vec::from_iter(values.iter().copied().map(narrow)))
        }
        match (self, ty) {
            (Self::Descriptors(descriptors), DESCRIPTOR) => {
                let handles = target.cast::<Backend>().read_all(count)?;
                handles
                    .into_iter()
                    .zip(descriptors)
                    .try_for_each(|(handle, descriptor)| handle.set(descriptor.clone()))
            }
            (Self::Reals(values), DOUBLE) => target.cast().write_all(&values[..count]),
            (Self::Reals(values), FLOAT) => {
                narrowed(target, &values[..count], |value| value as f32)
            }
            (Self::Integers(values), HANDLE | INT64 | POINTER) => {
                target.cast().write_all(&values[..count])
            }
            (Self::Integers(values), BOOLEAN | CHAR) => {
                narrowed(target, &values[..count], |value| value as u8)
            }
            (_, DESCRIPTOR | DOUBLE | FLOAT | FRACTION)
            | (Self::Reals(_) | Self::Descriptors(_), _) => Err(Error::Invalid),
            (Self::Integers(values), _) => narrowed(target, &values[..count], |value| value as i32),
        }
    }
}

export! {
    #[names(cudnnBackendCreateDescriptor)]
    fn create([kind: i32, handle: Pointer<Backend>]) {
        require(kind >= 0)?;
        handle.write(Handle::new(Arc::new(Descriptor { kind, attributes: BTreeMap::new(), is_final: false })))
    }

    #[names(cudnnBackendDestroyDescriptor)]
    fn destroy([handle: Backend]) {
        handle.destroy()
    }

    #[names(cudnnBackendSetAttribute)]
    fn set([handle: Backend, name: i32, ty: i32, count: i64, values: Pointer]) {
        require(count >= 0 && !handle.get()?.is_final)?;
        let attribute = Attribute::read(ty, count as usize, values)?;
        handle.with(|descriptor| _ = Arc::make_mut(descriptor).attributes.insert(name, attribute))
    }

    /// With room for none, it tells how many values there are.
    #[names(cudnnBackendGetAttribute)]
    fn get([handle: Backend, name: i32, ty: i32, room: i64, count: Pointer<usize>, values: Pointer]) {
        let descriptor = finalized(handle)?;
        let Some(attribute) = descriptor.attributes.get(&name) else {
            count.offer(0);
            return Ok(());
        };
        if room <= 0 || values.is_null() {
            return count.write(attribute.len());
        }
        let written = attribute.len().min(room as usize);
        count.offer(written);
        attribute.write(ty, written, values)
    }

    #[names(cudnnBackendFinalize)]
    fn finalize([handle: Backend]) {
        let mut descriptor = Arc::unwrap_or_clone(handle.get()?);
        engines::finalize(&mut descriptor)?;
        handle.set(Arc::new(descriptor))
    }

    #[names(cudnnBackendExecute)]
    fn execute([handle: Dnn, plan: Backend, variants: Backend]) {
        let (convolution, workspace, bytes) = engines::bind(&*finalized(plan)?, &*finalized(variants)?)?;
        convolution.run(&mut queue(handle, workspace, bytes)?)
    }
}

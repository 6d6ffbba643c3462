//! What the graph API's descriptors mean. A graph that is one convolution has two engines, and any other has none.

use std::sync::Arc;

use super::backend::{Attribute, Descriptor};
use super::data_type;
use crate::driver::Address;
use crate::error::{Error, Result, extent, require};
use crate::product::Precision;
use crate::product::convolution::{Convolution, Pass, Sweep};
use crate::queue::Queue;
use crate::tensor::Tensor;

/// Those of `cudnnBackendDescriptorType_t`.
const ENGINE: i32 = 2;
const CONFIGURATION: i32 = 3;
const HEURISTICS: i32 = 4;
const PLAN: i32 = 5;
const FORWARD: i32 = 10;
const FILTER_GRADIENT: i32 = 11;
const DATA_GRADIENT: i32 = 12;
const GRAPH: i32 = 15;

/// Those of `cudnnBackendAttributeName_t`.
const CONVOLUTION_MODE: i32 = 101;
const CONVOLUTION_DILATIONS: i32 = 102;
const CONVOLUTION_STRIDES: i32 = 103;
const CONVOLUTION_PADDINGS_AFTER: i32 = 104;
const CONVOLUTION_PADDINGS_BEFORE: i32 = 105;
const HEURISTICS_GRAPH: i32 = 201;
const HEURISTICS_RESULTS: i32 = 202;
const CONFIGURATION_ENGINE: i32 = 300;
const CONFIGURATION_WORKSPACE: i32 = 303;
const PLAN_CONFIGURATION: i32 = 401;
const PLAN_WORKSPACE: i32 = 402;
const GRAPH_OPERATIONS: i32 = 801;
const GRAPH_ENGINES: i32 = 802;
const TENSOR_TYPE: i32 = 901;
const TENSOR_EXTENTS: i32 = 902;
const TENSOR_STRIDES: i32 = 903;
const TENSOR_VECTOR_COUNT: i32 = 904;
const TENSOR_ID: i32 = 906;
const VARIANT_IDS: i32 = 1000;
const VARIANT_ADDRESSES: i32 = 1001;
const VARIANT_WORKSPACE: i32 = 1003;
const ENGINE_GRAPH: i32 = 1300;
const ENGINE_INDEX: i32 = 1301;
const ENGINE_NOTES: i32 = 1303;

/// By index. The first has the numerical note for tensor cores, by which a program that wants no TF32 passes it over.
const ENGINES: [Precision; 2] = [Precision::Fast, Precision::Pedantic];
const TENSOR_CORE_NOTE: i64 = 0;

/// A graph's only operation, if that is a convolution: its pass, its first attribute, and its input, filter and output.
fn sole_convolution(graph: &Descriptor) -> Option<(&Descriptor, Pass, i32, [i32; 3])> {
    let [operation] = graph.descriptors(GRAPH_OPERATIONS) else {
        return None;
    };
    match operation.kind {
        FORWARD => Some((operation, Pass::Forward, 700, [704, 703, 705])),
        DATA_GRADIENT => Some((operation, Pass::DataGradient, 706, [710, 709, 711])),
        FILTER_GRADIENT => Some((operation, Pass::FilterGradient, 712, [716, 715, 717])),
        _ => None,
    }
}

/// An engine's convolution, given the address of each tensor by its identifier.
fn convolution(
    engine: &Descriptor,
    address_of: impl Fn(i64) -> Result<Address>,
) -> Result<Convolution> {
    let (operation, pass, first, names) =
        sole_convolution(engine.descriptor(ENGINE_GRAPH)?).ok_or(Error::Declined)?;
    let [alpha, beta, settings] = [first, first + 1, first + 2];
    let [input, filter, output] = names.map(|name| {
        let tensor = operation.descriptor(name)?;
        if tensor
            .integers(TENSOR_VECTOR_COUNT)
            .iter()
            .any(|&count| count > 1)
        {
            return Err(Error::not_built("with a vectorized tensor"));
        }
        let ty = data_type(tensor.integer(TENSOR_TYPE)?)?;
        let address = address_of(tensor.integer(TENSOR_ID)?)?;
        Ok(Tensor::new(
            ty,
            tensor.integers(TENSOR_EXTENTS),
            tensor.integers(TENSOR_STRIDES),
        )?
        .at(address))
    });
    let settings = operation.descriptor(settings)?;
    let sweep = |dimension: usize| {
        let setting = |name| {
            extent(
                *settings
                    .integers(name)
                    .get(dimension)
                    .ok_or(Error::Invalid)?,
            )
        };
        Ok(Sweep {
            padding: [
                setting(CONVOLUTION_PADDINGS_BEFORE)?,
                setting(CONVOLUTION_PADDINGS_AFTER)?,
            ],
            stride: setting(CONVOLUTION_STRIDES)?,
            dilation: setting(CONVOLUTION_DILATIONS)?,
        })
    };
    let convolution = Convolution {
        pass,
        input: input?,
        filter: filter?,
        output: output?,
        sweeps: (0..settings.integers(CONVOLUTION_STRIDES).len())
            .map(sweep)
            .collect::<Result<_>>()?,
        mirrors: settings.integer(CONVOLUTION_MODE)? == 0,
        precision: *ENGINES
            .get(engine.integer(ENGINE_INDEX)? as usize)
            .ok_or(Error::Invalid)?,
        alpha: operation.real(alpha).unwrap_or(1.0),
        beta: operation.real(beta).unwrap_or(0.0),
    };
    convolution.check()?;
    Ok(convolution)
}

fn made(
    kind: i32,
    attributes: impl IntoIterator<Item = (i32, Attribute)>,
) -> Result<Arc<Descriptor>> {
    let mut descriptor = Descriptor {
        kind,
        attributes: attributes.into_iter().collect(),
        is_final: false,
    };
    finalize(&mut descriptor)?;
    Ok(Arc::new(descriptor))
}

/// A configuration for each of a graph's engines.
fn configurations(graph: &Arc<Descriptor>) -> Result<Vec<Arc<Descriptor>>> {
    let configuration = |index| {
        let attributes = [
            (ENGINE_GRAPH, Attribute::Descriptors(vec![graph.clone()])),
            (ENGINE_INDEX, Attribute::Integers(vec![index])),
        ];
        made(
            CONFIGURATION,
            [(
                CONFIGURATION_ENGINE,
                Attribute::Descriptors(vec![made(ENGINE, attributes)?]),
            )],
        )
    };
    (0..graph.integer(GRAPH_ENGINES)?)
        .map(configuration)
        .collect()
}

/// Checks a descriptor, and gives it the attributes that a program can then ask for.
pub fn finalize(descriptor: &mut Descriptor) -> Result {
    let integer = |name, value| Some((name, Attribute::Integers(vec![value])));
    let derived = match descriptor.kind {
        GRAPH => {
            require(!descriptor.descriptors(GRAPH_OPERATIONS).is_empty())?;
            integer(
                GRAPH_ENGINES,
                sole_convolution(descriptor).map_or(0, |_| ENGINES.len() as i64),
            )
        }
        HEURISTICS => Some((
            HEURISTICS_RESULTS,
            Attribute::Descriptors(configurations(descriptor.descriptor(HEURISTICS_GRAPH)?)?),
        )),
        ENGINE => match convolution(descriptor, |_| Ok(0))?.precision {
            Precision::Pedantic => None,
            _ => integer(ENGINE_NOTES, TENSOR_CORE_NOTE),
        },
        CONFIGURATION => {
            let convolution = convolution(descriptor.descriptor(CONFIGURATION_ENGINE)?, |_| Ok(0))?;
            integer(
                CONFIGURATION_WORKSPACE,
                Queue::rehearse(|queue| convolution.run(queue))?.cast_signed(),
            )
        }
        PLAN => integer(
            PLAN_WORKSPACE,
            descriptor
                .descriptor(PLAN_CONFIGURATION)?
                .integer(CONFIGURATION_WORKSPACE)?,
        ),
        _ => None,
    };
    descriptor.attributes.extend(derived);
    descriptor.is_final = true;
    Ok(())
}

/// A plan's convolution on a variant pack's tensors, and that pack's workspace with its size.
pub fn bind(plan: &Descriptor, variants: &Descriptor) -> Result<(Convolution, Address, u64)> {
    let engine = plan
        .descriptor(PLAN_CONFIGURATION)?
        .descriptor(CONFIGURATION_ENGINE)?;
    let address_of = |wanted| {
        let mut tensors = variants
            .integers(VARIANT_IDS)
            .iter()
            .zip(variants.integers(VARIANT_ADDRESSES));
        let (_, address) = tensors
            .find(|&(&id, &address)| id == wanted && address != 0)
            .ok_or(Error::Invalid)?;
        Ok(address.cast_unsigned())
    };
    let workspace = variants.integer(VARIANT_WORKSPACE).unwrap_or(0);
    Ok((
        convolution(engine, address_of)?,
        workspace.cast_unsigned(),
        plan.integer(PLAN_WORKSPACE)?.cast_unsigned(),
    ))
}

//! Gives the loads from one address a single check or a single gather, and drops dead code.

use std::mem::offset_of;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::abi::{Context, KNOWN_RANGES, KnownRange, MAX_SPAN, PARAM_BYTES, Region, WARP_SIZE};
use crate::service::{Addressing, Loads, Service, Space, effects};
use crate::step::{Area, HostLoad};
use crate::{Block, Geometry, Graph, IntTest, Level, Op, Pure, Sign, Ty, Value};

/// Loads that share a check or a gather.
struct Group {
    loads: Loads,
    /// Whether step code makes them itself, after one check.
    inline: bool,
    /// The pointer or the call, once it is made.
    made: Option<Value>,
}

/// Rebuilds a classified block. `checks` counts the groups of the whole function.
pub(crate) fn coalesce(block: &mut Block, geometry: Geometry, checks: &mut usize) {
    let old = std::mem::take(&mut block.graph);
    let needed = old.needed(&block.end.values(), |_| true);
    let (mut groups, members) = find_groups(&old, &needed, geometry, checks);

    // A uniform load that only lanes use is cheaper as a broadcast among them than as a register kept for them.
    let mut only_lanes = vec![true; old.insts.len()];
    block
        .end
        .values()
        .iter()
        .for_each(|value| only_lanes[value.index()] = false);
    for (inst, _) in old.insts.iter().zip(&needed).filter(|(_, needed)| **needed) {
        for (position, arg) in inst.args.iter().enumerate() {
            only_lanes[arg.index()] &= match inst.op {
                Op::Pure(Pure::Shl | Pure::Shr(_)) if position == 1 => false,
                Op::Pure(_) => inst.level == Level::Lane,
                _ => false,
            };
        }
    }

    let graph = &mut block.graph;
    let mut new = vec![Value(u32::MAX); old.insts.len()];
    for value in old.values().filter(|value| needed[value.index()]) {
        let inst = &old[value];
        let args: SmallVec<[Value; 4]> = inst.args.iter().map(|arg| new[arg.index()]).collect();
        new[value.index()] = match inst.op {
            Op::Call(_) if members.contains_key(&value) => {
                let group = &mut groups[members[&value].0];
                *group.made.get_or_insert_with(|| match group.inline {
                    true => check(graph, &group.loads, [args[0], args[1]], geometry),
                    false => graph.call(
                        Service::Load(group.loads.clone()),
                        group.loads.elements[0].line,
                        &args,
                    ),
                })
            }
            Op::Output(_) if members.contains_key(&inst.args[0]) => {
                let (group, position) = members[&inst.args[0]];
                let Group { loads, inline, .. } = &groups[group];
                if *inline {
                    let level = if only_lanes[value.index()] {
                        Level::Lane
                    } else {
                        inst.level
                    };
                    let reads = loads.reads();
                    graph.push(
                        Op::Host(host_load(loads, position), reads),
                        inst.ty,
                        level,
                        &args,
                    )
                } else {
                    graph.output(args[0], position as u32, inst.ty, Level::Lane)
                }
            }
            Op::Call(id) => {
                let (service, line) = old.services[id as usize].clone();
                graph.call(service, line, &args)
            }
            Op::Set(_) => graph.push(inst.op, inst.ty, inst.level, &args),
            op => {
                let copy = graph.intern(op, inst.ty, inst.level, &args);
                graph.with_zeros(copy, inst.zeros)
            }
        };
    }
    block
        .end
        .values_mut()
        .into_iter()
        .for_each(|value| *value = new[value.index()]);
}

/// The groups, and for each load its group and its position there.
fn find_groups(
    graph: &Graph,
    needed: &[bool],
    geometry: Geometry,
    checks: &mut usize,
) -> (Vec<Group>, FxHashMap<Value, (usize, usize)>) {
    let (mut groups, mut members) = (Vec::<Group>::new(), FxHashMap::default());
    let mut open = FxHashMap::<_, usize>::default();
    let mut writes = [0_u32; effects::KINDS];
    for value in graph.values().filter(|value| needed[value.index()]) {
        let Op::Call(id) = graph[value].op else {
            continue;
        };
        let service = graph.service(id);
        effects::members(service.writes()).for_each(|kind| writes[kind] += 1);
        let (Service::Load(load) | Service::Resolve(load)) = service else {
            continue;
        };
        let (element, inline) = (load.elements[0], matches!(service, Service::Resolve(_)));
        let stores_before: u32 = effects::members(service.reads())
            .map(|kind| writes[kind])
            .sum();
        let alignment = (
            element.access.size,
            element.access.offset.rem_euclid(element.access.size.into()),
        );
        let key = (
            graph[value].args.clone(),
            load.addressing,
            load.read_only,
            inline,
            stores_before,
            alignment,
        );
        let joined = open.get(&key).copied().filter(|&group| {
            let loads = &mut groups[group].loads;
            loads.elements.push(element);
            let extent = if inline {
                loads.row_extent(geometry.row)
            } else {
                loads.extent()
            };
            let fits = extent.end.abs_diff(extent.start) <= MAX_SPAN;
            loads
                .elements
                .truncate(loads.elements.len() - usize::from(!fits));
            fits
        });
        let group = joined.unwrap_or_else(|| {
            *checks += 1;
            let loads = Loads {
                group: groups.len() as u32,
                range: *checks % KNOWN_RANGES,
                ..load.clone()
            };
            groups.push(Group {
                loads,
                inline,
                made: None,
            });
            open.insert(key, groups.len() - 1);
            groups.len() - 1
        });
        members.insert(value, (group, groups[group].loads.elements.len() - 1));
    }
    (groups, members)
}

/// How one element is read from the pointer of its group.
fn host_load(loads: &Loads, position: usize) -> HostLoad {
    let element = loads.elements[position];
    let (offset, step) = match loads.addressing.space {
        Space::Local => (element.offset() * WARP_SIZE as i64, 4),
        _ => (element.offset(), loads.addressing.step()),
    };
    HostLoad {
        offset: offset as i32,
        step: step as i32,
        width: element.width,
        sign: element.sign,
    }
}

/// The pointer for a group of inline loads: found with one comparison if the whole row is in range and aligned.
fn check(graph: &mut Graph, loads: &Loads, [base, index]: [Value; 2], geometry: Geometry) -> Value {
    let Addressing {
        space,
        scale,
        sign,
        stride,
    } = loads.addressing;
    let extent = loads.row_extent(geometry.row);
    let wide_index = graph.op(Pure::Extend(sign), &[index]);
    let distance = graph.imm(Pure::Mul, wide_index, scale as u64);
    let address = graph.op(Pure::Add, &[base, distance]);

    // Lanes of different rows have different addresses, even from the same scalars.
    let per_row = stride != 0 || space == Space::Local;
    let level = match per_row {
        true => geometry.row_level(),
        false => graph.level_of(&[base, index]),
    };

    let (mut position, limit, pointer) = if space.is_narrow() {
        let (start, limit) = region(graph, space);
        let lowest = graph.imm(Pure::Add, index, extent.start as u64);
        let lowest = graph.op(Pure::Extend(Sign::Unsigned), &[lowest]);
        let last = graph.imm(Pure::Add, lowest, (extent.end - extent.start - 1) as u64);
        let mut offset = graph.imm(Pure::Sub, lowest, extent.start as u64);
        if space == Space::Local {
            offset = graph.imm(Pure::Mul, offset, WARP_SIZE as u64);
            if geometry.rows > 1 {
                let lane = graph.intern(Op::RowStart, Ty::B32, Level::Row, &[]);
                let lane = graph.op(Pure::Extend(Sign::Unsigned), &[lane]);
                let lane = graph.imm(Pure::Mul, lane, 4);
                offset = graph.op(Pure::Add, &[offset, lane]);
            }
        }
        (last, limit, graph.op(Pure::Add, &[start, offset]))
    } else {
        // Each check reads the range anew, since resolving another group may have replaced it.
        let known = offset_of!(Context, known) + loads.range * size_of::<KnownRange>();
        let context = graph.leaf(Op::Context, Ty::B64);
        let [start, count] =
            [offset_of!(KnownRange, start), offset_of!(KnownRange, count)].map(|field| {
                let load = HostLoad {
                    offset: (known + field) as i32,
                    step: 0,
                    width: 8,
                    sign: Sign::Unsigned,
                };
                graph.push(Op::Host(load, effects::NONE), Ty::B64, level, &[context])
            });
        let lowest = graph.imm(Pure::Add, address, extent.start as u64);
        (graph.op(Pure::Sub, &[lowest, start]), count, address)
    };

    // Anything else that is wrong makes the position too large as well.
    let mut reject = |graph: &mut Graph, low_bits: Value, count: u32| {
        let flaw = graph.imm(Pure::Shl, low_bits, (64 - count).into());
        position = graph.op(Pure::Or, &[position, flaw]);
    };
    let access = loads.elements[0].access;
    let first = graph.imm(Pure::Add, address, access.offset as u64);
    if u32::from(graph[first].zeros) < access.size.ilog2() {
        reject(graph, first, access.size.ilog2());
    }
    let reach = i64::from(stride) * i64::from(geometry.row - 1);
    if !space.is_narrow() && !(0..1 << graph[index].zeros).contains(&reach) {
        let bias = if sign == Sign::Signed { 1 << 31 } else { 0 };
        let last_index = graph.imm(Pure::Add, wide_index, (reach + bias) as u64);
        let wraps = graph.imm(Pure::Shr(Sign::Unsigned), last_index, 32);
        reject(graph, wraps, 8);
    }
    let valid = graph.op(
        Pure::Compare(IntTest::Less(Sign::Unsigned)),
        &[position, limit],
    );
    let id = graph.add_service(Service::Resolve(loads.clone()), loads.elements[0].line);
    graph.push(
        Op::Resolve(id),
        Ty::B64,
        level,
        &[valid, pointer, base, index],
    )
}

/// The host address and the size of a narrow space.
fn region(graph: &mut Graph, space: Space) -> (Value, Value) {
    let region = match space {
        Space::Shared => offset_of!(Context, shared),
        Space::Local => offset_of!(Context, local),
        _ => {
            let context = graph.leaf(Op::Context, Ty::B64);
            let start = graph.imm(Pure::Add, context, offset_of!(Context, parameters) as u64);
            return (start, graph.constant(Ty::B64, PARAM_BYTES as u64));
        }
    };
    let [start, limit] = [offset_of!(Region, base), offset_of!(Region, limit)];
    (
        graph.field(Area::Context, region + start, Ty::B64),
        graph.field(Area::Context, region + limit, Ty::B64),
    )
}

//! What step functions call. Each site is bound once to the entry that is quickest for its shape.
//!
//! All the `unsafe` in here rests on one contract with lowering: a site's places lie within the context and the frame
//! that its function is called with, and hold what the site says.

// How a service reads its operands, and finds the memory that they name.
mod addresses;
#[allow(unsafe_code, reason = "reads and writes frames")]
mod request;
#[allow(unsafe_code, reason = "reads frames")]
mod rows;
#[allow(unsafe_code, reason = "reads and writes device memory")]
mod walk;

// The probes, which report what a warp does.
mod inspect;
mod observe;
#[allow(unsafe_code, reason = "reads device memory")]
mod trace;

// The services that instructions are made of.
#[allow(unsafe_code, reason = "reads and writes device memory")]
mod atomic;
#[allow(unsafe_code, reason = "reads and writes device memory")]
mod buffered;
#[allow(unsafe_code, reason = "reads and writes device memory")]
mod bulk;
mod collective;
#[allow(unsafe_code, reason = "reads and writes device memory")]
mod copies;
#[allow(unsafe_code, reason = "reads device memory")]
mod load;
mod matrix;
mod mbarrier;
mod small;
#[allow(unsafe_code, reason = "writes device memory")]
mod store;
#[allow(unsafe_code, reason = "reads device memory")]
mod texture;
#[allow(unsafe_code, reason = "reads and writes device memory")]
mod tile;

use warpstep_lowering::service::Service;
use warpstep_lowering::step::Site;
use warpstep_lowering::{Geometry, Options, Pattern};

use self::request::{Request, entry};
use crate::site::{Handler, Handlers};

/// What a site calls, in code that was lowered with these options.
pub(crate) fn handlers_for(site: &Site, options: Options) -> Handlers {
    let direct = direct_handler(site, options.geometry);
    let called = match site.service {
        _ if !options.variant.is_buffered(&site.service) => direct,
        Service::Load(_) => Handler {
            entry: entry!(buffered::load),
        },
        _ => Handler {
            entry: entry!(buffered::store),
        },
    };
    Handlers { called, direct }
}

/// What does a site's work with no store buffer.
fn direct_handler(site: &Site, geometry: Geometry) -> Handler {
    let pattern = Pattern::of(&site.service);
    let entry = match &site.service {
        Service::Resolve(_) => {
            return Handler {
                resolver: load::resolve,
            };
        }
        Service::Load(loads) => load::entry_for(site, loads, &pattern, geometry),
        Service::Store(..) => store::entry_for(site, &pattern, geometry),
        &Service::Atomic(_, _, op, ty) => atomic::entry_for(op, ty),
        Service::Collective(_) => entry!(collective::collective),
        Service::Warp(_) => entry!(matrix::warp_routine),
        Service::Copy(..) => entry!(copies::per_thread),
        Service::Bulk(_) => entry!(bulk::bulk),
        Service::Mbarrier(_) => entry!(mbarrier::change),
        Service::Texture(..) => entry!(texture::texture),
        Service::Routine(_) => entry!(
            #[inline(always)]
            |request: Request| request.run_routine()
        ),
        Service::Fence(_) => entry!(small::fence),
        Service::Clock(_) => entry!(small::clock),
        Service::Reserve => entry!(small::grow_stack),
        Service::ArriveInCluster => entry!(small::arrive_in_cluster),
        Service::PollCluster => entry!(small::poll_cluster),
        Service::IsConstant => entry!(small::is_constant),
        Service::TraceBlock(_) => entry!(trace::block),
        Service::TraceData(_) => entry!(trace::data),
        Service::TraceGuard => entry!(trace::guard),
        Service::TraceRegister { .. } => entry!(trace::register),
        Service::TraceSlowPath(_) => entry!(trace::slow_path),
        Service::TraceAccess(..) => entry!(trace::access),
        Service::Inspect(..) => entry!(inspect::access),
        Service::Notice(_) => entry!(inspect::notice),
    };
    Handler { entry }
}

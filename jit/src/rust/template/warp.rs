//! What step functions are written in. Values are bits, and operations say whether those are floats.

/// One host thread's state, and one warp's registers. It is valid only during the step that made it.
#[derive(Clone, Copy)]
pub struct Warp {
    pub context: *mut u8,
    pub frame: *mut u8,
}

/// The start of a frame.
#[repr(C)]
struct Header {
    sites: *const *const Site,
    threads: *const [[u32; 32]; 3],
    warp: u32,
    stack: u32,
    mask: u32,
}

/// Something that warpstep does for the warp, such as a store.
#[repr(C)]
union Site {
    call: unsafe extern "C" fn(*mut u8, *const Site, *mut u8),
    resolve: unsafe extern "C" fn(*mut u8, *const Site, u64, u32, u32) -> u64,
}

impl Warp {
    fn header(&self) -> &Header {
        // SAFETY: a frame starts with its header.
        unsafe { &*self.frame.cast() }
    }

    /// The lanes that are running.
    pub fn mask(self) -> u32 {
        self.header().mask
    }

    /// The warp's number in its block.
    pub fn number(self) -> u32 {
        self.header().warp
    }

    /// A lane's `threadIdx`.
    pub fn thread(self, lane: usize) -> [u32; 3] {
        // SAFETY: warpstep keeps the indices for as long as the warp runs.
        unsafe { (*self.header().threads).map(|axis| axis[lane]) }
    }

    /// The value with this index in an array of the frame.
    pub fn frame<T>(self, offset: usize, index: u32) -> *mut T {
        self.frame.wrapping_add(offset).cast::<T>().wrapping_add(index as usize)
    }

    /// Likewise in the context.
    pub fn context<T>(self, offset: usize, index: u32) -> *mut T {
        self.context.wrapping_add(offset).cast::<T>().wrapping_add(index as usize)
    }

    /// Has warpstep do what the site with this number asks for. Its operands must be in their places.
    pub unsafe fn call(self, site: usize) {
        let site = *self.header().sites.add(site);
        ((*site).call)(self.context, site, self.frame)
    }

    /// Finds the memory for a group of loads that has failed its quick check.
    pub unsafe fn resolve(self, site: usize, base: u64, index: u32, lanes: u32) -> u64 {
        let site = *self.header().sites.add(site);
        ((*site).resolve)(self.context, site, base, index, lanes)
    }
}

/// Reads through a pointer that has been checked.
pub unsafe fn load<T>(pointer: u64, offset: i32) -> T {
    (pointer.wrapping_add_signed(offset.into()) as *const T).read_unaligned()
}

pub fn f32(bits: u32) -> f32 {
    f32::from_bits(bits)
}

pub fn f64(bits: u64) -> f64 {
    f64::from_bits(bits)
}

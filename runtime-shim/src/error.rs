//! CUDA's status codes, and which of them each failure has.

use warpstep_device::{CaptureFault, Error as DeviceError, FaultKind};

use crate::call::Call;
use crate::process;

pub type Result<T> = std::result::Result<T, Error>;

/// The codes that warpstep returns. The runtime and the driver number them alike.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u32)]
pub enum Code {
    #[default]
    Success = 0,
    InvalidValue = 1,
    OutOfMemory = 2,
    NotInitialized = 3,
    InvalidConfiguration = 9,
    InvalidPitch = 12,
    InvalidSymbol = 13,
    InvalidChannels = 20,
    InvalidDirection = 21,
    InvalidFilter = 26,
    InvalidReadMode = 27,
    MissingConfiguration = 52,
    InvalidDeviceFunction = 98,
    NoDevice = 100,
    InvalidDevice = 101,
    InvalidImage = 200,
    InvalidContext = 201,
    NoImageForDevice = 209,
    UnsupportedLimit = 215,
    PeerAccessUnsupported = 217,
    InvalidPtx = 218,
    UnsupportedPtxVersion = 222,
    FileNotFound = 301,
    OperatingSystem = 304,
    InvalidHandle = 400,
    IllegalState = 401,
    NotFound = 500,
    NotReady = 600,
    IllegalAddress = 700,
    OutOfResources = 701,
    LaunchTimeout = 702,
    PeerAccessAlreadyEnabled = 704,
    PeerAccessNotEnabled = 705,
    ContextIsDestroyed = 709,
    Assert = 710,
    AlreadyRegistered = 712,
    NotRegistered = 713,
    MisalignedAddress = 716,
    InvalidPc = 718,
    LaunchFailure = 719,
    CooperativeLaunchTooLarge = 720,
    NotPermitted = 800,
    NotSupported = 801,
    CaptureUnsupported = 900,
    CaptureInvalidated = 901,
    CaptureMerge = 902,
    CaptureUnmatched = 903,
    CaptureUnjoined = 904,
    CaptureIsolation = 905,
    CaptureImplicit = 906,
    CapturedEvent = 907,
    CaptureWrongThread = 908,
    GraphUpdateFailure = 910,
    InvalidClusterSize = 912,
    Unknown = 999,
}

/// Why a call failed.
#[derive(Debug)]
pub enum Error {
    /// The call broke a rule of the API.
    Api(Code),
    /// The device refused it.
    Device(DeviceError),
}

impl From<Code> for Error {
    fn from(code: Code) -> Self {
        Self::Api(code)
    }
}

impl From<DeviceError> for Error {
    fn from(error: DeviceError) -> Self {
        Self::Device(error)
    }
}

/// Fails with [`Code::InvalidValue`] unless `condition` holds.
pub fn require(condition: bool) -> Result<()> {
    if condition { Ok(()) } else { Err(Code::InvalidValue.into()) }
}

impl Error {
    /// Tells the user what a status code cannot.
    pub fn report(&self, call: Call) {
        use DeviceError::*;
        match self {
            Self::Device(NoPtx(message) | Unsupported(message) | Settings(message)) => process::fail(message),
            // A program does not expect its own embedded code to be unreadable, and hardware may well read
            // it.
            Self::Device(InvalidImage(message)) if call.is_runtime => process::fail(message),
            Self::Device(
                InvalidPtx(message) | NewerPtx(message) | InvalidImage(message) | NoDevice(message),
            ) => process::warn(message),
            Self::Device(InvalidShape(reason) | InvalidLaunch(reason) | OutOfResources(reason)) => {
                process::warn(&format!("a launch was refused: {reason}"));
            }
            _ => {}
        }
    }

    pub fn code(&self, call: Call) -> Code {
        let error = match self {
            Self::Api(code) => return *code,
            Self::Device(error) => error,
        };
        match error {
            DeviceError::InvalidShape(_) if matches!(call.toolkit, Some(..=12)) => Code::InvalidConfiguration,
            DeviceError::InvalidPitch if call.is_runtime => Code::InvalidPitch,
            DeviceError::InvalidValue
            | DeviceError::InvalidPitch
            | DeviceError::InvalidShape(_)
            | DeviceError::InvalidLaunch(_) => Code::InvalidValue,
            DeviceError::OutOfMemory => Code::OutOfMemory,
            DeviceError::UntimedEvent => Code::InvalidHandle,
            DeviceError::NotReady => Code::NotReady,
            DeviceError::InHostFunction => Code::NotPermitted,
            DeviceError::NoDevice(_) => Code::NoDevice,
            DeviceError::NotFound(_) => Code::NotFound,
            DeviceError::AlreadyRegistered => Code::AlreadyRegistered,
            DeviceError::NotRegistered => Code::NotRegistered,
            DeviceError::OutOfResources(_) => Code::OutOfResources,
            DeviceError::InvalidChannels | DeviceError::InvalidFilter | DeviceError::InvalidReadMode
                if !call.is_runtime =>
            {
                Code::InvalidValue
            }
            DeviceError::InvalidChannels => Code::InvalidChannels,
            DeviceError::InvalidFilter => Code::InvalidFilter,
            DeviceError::InvalidReadMode => Code::InvalidReadMode,
            DeviceError::InvalidClusterSize => Code::InvalidClusterSize,
            DeviceError::CooperativeGridTooLarge => Code::CooperativeLaunchTooLarge,
            DeviceError::Capture(fault) => match fault {
                CaptureFault::WrongState => Code::IllegalState,
                CaptureFault::Forbidden => Code::CaptureUnsupported,
                CaptureFault::Invalidated => Code::CaptureInvalidated,
                CaptureFault::Merge => Code::CaptureMerge,
                CaptureFault::Unmatched => Code::CaptureUnmatched,
                CaptureFault::Unjoined => Code::CaptureUnjoined,
                CaptureFault::Isolation => Code::CaptureIsolation,
                CaptureFault::Implicit => Code::CaptureImplicit,
                CaptureFault::CapturedEvent => Code::CapturedEvent,
                CaptureFault::WrongThread => Code::CaptureWrongThread,
            },
            DeviceError::InvalidPtx(_) => Code::InvalidPtx,
            DeviceError::NewerPtx(_) => Code::UnsupportedPtxVersion,
            DeviceError::InvalidImage(_) => Code::InvalidImage,
            DeviceError::NoPtx(_) => Code::NoImageForDevice,
            DeviceError::Unsupported(_) => Code::NotSupported,
            DeviceError::Settings(_) => Code::NotInitialized,
            DeviceError::Fault(fault) => match fault.kind {
                // A thread that outgrows its stack touches unmapped local memory.
                FaultKind::InvalidObject(_)
                | FaultKind::OutsideSurface(_)
                | FaultKind::IllegalAddress(_)
                | FaultKind::StackOverflow => Code::IllegalAddress,
                FaultKind::MisalignedAddress(_) => Code::MisalignedAddress,
                FaultKind::InvalidCall(_) => Code::InvalidPc,
                FaultKind::Trap => Code::LaunchFailure,
                FaultKind::Assert => Code::Assert,
                FaultKind::Deadlock(_) | FaultKind::Stopped(..) => Code::LaunchTimeout,
                FaultKind::Unsupported(_) => Code::NotSupported,
            },
        }
    }
}

//! A module's bytes, and how its PTX is found in them.

use std::borrow::Cow;
use std::sync::atomic::{AtomicU64, Ordering};

use rustc_hash::FxHashMap;
use warpstep_frontend::fatbin::{self, Cubin, Entry, Fatbin, Kind, Resources};
use warpstep_frontend::{Module, link, parse};

use super::selection::{Selector, Target};
use crate::{Error, Result};

/// The major version of the newest PTX that the simulated driver knows.
const NEWEST_PTX: u32 = 9;

type Bytes = Cow<'static, [u8]>;

/// Device code that belongs to no context yet. Making one reads none of it.
pub struct Library {
    id: u64,
    name: String,
    image: Bytes,
    /// For separately compiled code, each object's fatbin. The linked `image` has only machine code.
    objects: Vec<Bytes>,
}

/// What a library holds for one device.
pub(super) struct Contents {
    /// The selected PTX, or why there is none: a phrase that follows the module's name.
    pub ptx: std::result::Result<Module, String>,
    /// The machine code for the same target, if any.
    pub machine_code: Option<MachineCode>,
}

/// What a cubin says about its kernels.
pub(super) struct MachineCode {
    pub target: u32,
    pub kernels: FxHashMap<String, Resources>,
}

impl Library {
    /// A fatbin, a cubin or PTX text. `name` is for messages.
    pub fn new(name: String, image: Bytes) -> Self {
        Self::linked(name, image, Vec::new())
    }

    /// The fatbin of a program built with `-rdc`, and those of its objects.
    pub fn linked(name: String, image: Bytes, objects: Vec<Bytes>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), name, image, objects }
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn read(&self, selector: Selector) -> Result<Contents> {
        if self.image.starts_with(&fatbin::MAGIC) {
            self.read_fatbins(selector)
        } else if self.image.starts_with(b"\x7fELF") {
            self.read_cubin()
        } else {
            self.read_text(selector)
        }
    }

    fn read_text(&self, selector: Selector) -> Result<Contents> {
        let (name, text) = (&self.name, String::from_utf8_lossy(&self.image));
        if !text.contains(".version") {
            let message =
                format!("{name} is not a fatbin, a cubin, or PTX with a .version line in ASCII or UTF-8");
            return Err(Error::InvalidImage(message));
        }
        let module = parse(name, &text).map_err(|diagnostic| Error::InvalidPtx(diagnostic.to_string()))?;
        if module.version.0 > NEWEST_PTX {
            let (major, minor) = module.version;
            return Err(Error::NewerPtx(format!(
                "{name} is PTX {major}.{minor}; the newest is {NEWEST_PTX}.x"
            )));
        }
        let target = Target::new(module.target, module.target_suffix);
        if !selector.allows(target) {
            return Err(Error::NoPtx(format!("{name} {}", selector.explain(&[target], &[]))));
        }
        Ok(Contents { ptx: Ok(module), machine_code: None })
    }

    fn read_cubin(&self) -> Result<Contents> {
        let cubin = Cubin::parse(&self.image).map_err(|error| self.corrupt(error))?;
        let texts =
            cubin.all_ptx().map(|text| Ok((self.name.clone(), text.map_err(|error| self.corrupt(error))?)));
        let ptx = self
            .compile(texts)?
            .ok_or_else(|| "is a cubin without PTX; build it with -lineinfo or -ptx".into());
        Ok(Contents { ptx, machine_code: MachineCode::read(&cubin) })
    }

    fn read_fatbins(&self, selector: Selector) -> Result<Contents> {
        let open = |bytes| Fatbin::parse(bytes).map_err(|error| self.corrupt(error));
        let image = open(&self.image)?;
        let objects = self.objects.iter().map(|bytes| open(bytes)).collect::<Result<Vec<_>>>()?;
        let sources = if objects.is_empty() { std::slice::from_ref(&image) } else { &objects };

        let selected = sources.iter().filter_map(|source| {
            entries(source, Kind::Ptx)
                .filter(|entry| selector.allows(target(entry)))
                .max_by_key(|entry| target(entry))
        });
        let texts = selected.map(|entry| {
            let source = if entry.identifier.is_empty() { &self.name } else { &*entry.identifier };
            Ok((
                format!("{source}.sm_{}.ptx", target(entry)),
                entry.text().map_err(|error| self.corrupt(error))?,
            ))
        });
        let ptx = self.compile(texts)?.ok_or_else(|| {
            let [ptx, cubins] = [Kind::Ptx, Kind::Cubin].map(|kind| {
                let mut targets: Vec<_> =
                    sources.iter().flat_map(|source| entries(source, kind)).map(target).collect();
                targets.sort();
                targets.dedup();
                targets
            });
            selector.explain(&ptx, &cubins)
        });

        // Without PTX, any machine code can still answer a question about a kernel's attributes.
        let suits =
            |entry: &&Entry| ptx.as_ref().ok().is_none_or(|module| entry.architecture == module.target);
        let cubin = entries(&image, Kind::Cubin).filter(suits).max_by_key(|entry| target(entry));
        let machine_code =
            cubin.and_then(|entry| MachineCode::read(&Cubin::parse(&entry.decompress().ok()?).ok()?));
        Ok(Contents { ptx, machine_code })
    }

    /// Parses and links named PTX texts. A compiler made them, so any fault is warpstep's.
    fn compile(&self, texts: impl Iterator<Item = Result<(String, String)>>) -> Result<Option<Module>> {
        let unreadable = |error: &dyn std::error::Error| {
            Error::Unsupported(format!("the PTX in {} cannot be read: {error}", self.name))
        };
        let modules =
            texts.map(|named| named.and_then(|(name, text)| parse(&name, &text).map_err(|e| unreadable(&e))));
        let mut modules = modules.collect::<Result<Vec<_>>>()?;
        if modules.len() <= 1 {
            Ok(modules.pop())
        } else {
            link(modules).map(Some).map_err(|e| unreadable(&e))
        }
    }

    fn corrupt(&self, error: fatbin::Error) -> Error {
        Error::InvalidImage(format!("{}: {error}", self.name))
    }
}

impl MachineCode {
    /// Machine code is never run, so a cubin that cannot be read is as good as none.
    fn read(cubin: &Cubin) -> Option<Self> {
        let kernels =
            cubin.kernels().ok()?.into_iter().map(|kernel| (kernel.name, kernel.resources)).collect();
        Some(Self { target: cubin.architecture(), kernels })
    }
}

fn entries<'f, 'a>(fatbin: &'f Fatbin<'a>, kind: Kind) -> impl Iterator<Item = &'f Entry<'a>> {
    fatbin.entries.iter().filter(move |entry| entry.kind == kind)
}

fn target(entry: &Entry) -> Target {
    Target::new(entry.architecture, entry.suffix)
}

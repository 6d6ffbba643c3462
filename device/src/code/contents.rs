//! Finds the PTX to run, and what machine code says about it, in a module's bytes.

use std::borrow::Cow;

use rustc_hash::FxHashMap;
use warpstep_frontend::fatbin::{self, Cubin, Fatbin, Kind};
use warpstep_frontend::{Module, link, parse};

use super::needs::{Needs, Origin};
use super::selection::{Selector, Target};
use crate::{Error, Result};

/// The major version of the newest PTX that the simulated driver knows.
const NEWEST_PTX: u32 = 9;

/// What a module's bytes hold for one device.
pub(super) struct Contents {
    /// The selected PTX, or why there is none: a phrase that follows the module's name.
    pub ptx: std::result::Result<Module, String>,
    /// By kernel, what the machine code for the same target says.
    pub needs: FxHashMap<String, Needs>,
}

pub(super) struct Reader<'a> {
    /// What messages call the module.
    pub name: &'a str,
    pub selector: Selector,
}

impl Reader<'_> {
    /// Reads a fatbin with its separately compiled objects, a cubin, or PTX text.
    pub fn read(&self, image: &[u8], objects: &[Cow<[u8]>]) -> Result<Contents> {
        if image.starts_with(&fatbin::MAGIC) {
            let objects = objects.iter().map(|bytes| self.intact(Fatbin::parse(bytes)));
            self.read_fatbins(&self.intact(Fatbin::parse(image))?, &objects.collect::<Result<Vec<_>>>()?)
        } else if image.starts_with(b"\x7fELF") {
            self.read_cubin(&self.intact(Cubin::parse(image))?)
        } else {
            Ok(Contents { ptx: Ok(self.read_text(image)?), needs: FxHashMap::default() })
        }
    }

    pub fn read_text(&self, bytes: &[u8]) -> Result<Module> {
        let (name, text) = (self.name, String::from_utf8_lossy(bytes));
        if !text.contains(".version") {
            let message = format!("{name} is not PTX: it has no .version line in ASCII or UTF-8");
            return Err(Error::InvalidImage(message));
        }
        let module = parse(name, &text).map_err(|diagnostic| Error::InvalidPtx(diagnostic.to_string()))?;
        if let (major, minor) = module.version
            && major > NEWEST_PTX
        {
            let message = format!("{name} is PTX {major}.{minor}; the newest is {NEWEST_PTX}.x");
            return Err(Error::NewerPtx(message));
        }
        let target = Target::new(module.target, module.target_suffix);
        if !self.selector.allows(target) {
            return Err(Error::NoPtx(format!("{name} {}", self.selector.explain(&[target], &[]))));
        }
        Ok(module)
    }

    fn read_cubin(&self, cubin: &Cubin) -> Result<Contents> {
        let texts = cubin.all_ptx().map(|text| Ok((self.name.to_owned(), self.intact(text)?)));
        let ptx = self.compile(texts)?.ok_or("is a cubin without PTX; build it with -lineinfo or -ptx");
        Ok(Contents { ptx: ptx.map_err(Into::into), needs: measure(cubin).unwrap_or_default() })
    }

    pub fn read_fatbins(&self, image: &Fatbin, objects: &[Fatbin]) -> Result<Contents> {
        let sources = if objects.is_empty() { std::slice::from_ref(image) } else { objects };
        let texts = sources.iter().filter_map(|source| self.selector.select(source)).map(|entry| {
            let source = if entry.identifier.is_empty() { self.name } else { &entry.identifier };
            Ok((format!("{source}.sm_{}.ptx", Target::of(entry)), self.intact(entry.text())?))
        });
        let ptx = self.compile(texts)?.ok_or_else(|| {
            self.selector.explain(&targets(sources, Kind::Ptx), &targets(sources, Kind::Cubin))
        });

        // Without PTX, any machine code can still answer a question about a kernel's attributes.
        let suits = |number| ptx.as_ref().ok().is_none_or(|module| module.target == number);
        let cubins =
            image.entries.iter().filter(|entry| entry.kind == Kind::Cubin && suits(entry.architecture));
        let cubin = cubins.max_by_key(|entry| Target::of(entry));
        let needs = cubin.and_then(|entry| measure(&Cubin::parse(&entry.decompress().ok()?).ok()?));
        Ok(Contents { ptx, needs: needs.unwrap_or_default() })
    }

    /// Parses and links named PTX texts. A compiler made them, so any fault is warpstep's.
    fn compile(&self, texts: impl Iterator<Item = Result<(String, String)>>) -> Result<Option<Module>> {
        let unreadable = |error: &dyn std::error::Error| {
            Error::Unsupported(format!("the PTX in {} cannot be read: {error}", self.name))
        };
        let mut modules = Vec::new();
        for named in texts {
            let (name, text) = named?;
            modules.push(parse(&name, &text).map_err(|error| unreadable(&error))?);
        }
        if modules.len() <= 1 {
            return Ok(modules.pop());
        }
        link(modules).map(Some).map_err(|error| unreadable(&error))
    }

    pub fn intact<T>(&self, read: std::result::Result<T, fatbin::Error>) -> Result<T> {
        read.map_err(|error| Error::InvalidImage(format!("{}: {error}", self.name)))
    }
}

/// Machine code is never run, so a cubin that cannot be read is as good as none.
fn measure(cubin: &Cubin) -> Option<FxHashMap<String, Needs>> {
    let needs = |resources| Needs { resources, origin: Origin::Cubin, target: cubin.architecture() };
    Some(cubin.kernels().ok()?.into_iter().map(|kernel| (kernel.name, needs(kernel.resources))).collect())
}

/// The different targets that entries of one kind have, lowest first.
pub(super) fn targets(fatbins: &[Fatbin], kind: Kind) -> Vec<Target> {
    let entries = fatbins.iter().flat_map(|fatbin| &fatbin.entries).filter(|entry| entry.kind == kind);
    let mut targets: Vec<_> = entries.map(Target::of).collect();
    targets.sort();
    targets.dedup();
    targets
}

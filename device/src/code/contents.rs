//! Finds the PTX to run, and what machine code says about it, in a module's bytes.

use std::borrow::Cow;
use std::path::Path;
use std::slice;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use warpstep_frontend::fatbin::{self, Cubin, Embedded, Entry, Fatbin, Kind};
use warpstep_frontend::limits::MAX_TEXT_BYTES;
use warpstep_frontend::{Diagnostic, LinkError, Module, Outline, Validity, link, parse};

use super::deferred::{Bodies, DeferredKernels, outline_of};
use super::loader::Loader;
use super::names::{is_device_runtime, kernels_in_fatbin};
use super::needs::{Needs, Origin, kernels};
use super::selection::Target;
use super::tools::Source;
use crate::{Error, Result};

/// The major version of the newest PTX that the simulated driver knows.
const NEWEST_PTX: u32 = 9;

/// What precedes each text in an image that the [`Linker`](super::Linker) made.
pub(super) const OBJECT_MARK: &str = "\n// warpstep: linked object\n";
const ELF_MAGIC: &[u8] = b"\x7fELF";
const ARCHIVE_MAGIC: &[u8] = b"!<arch>\n";

/// What a module's bytes hold for one device.
pub(super) struct Contents {
    /// The selected PTX, or why there is none: a phrase that follows the module's name.
    pub ptx: std::result::Result<Module, String>,
    /// By kernel, what the machine code for the same target says.
    pub needs: FxHashMap<String, Needs>,
    /// By kernel, the text that ptxas can be asked about.
    pub sources: FxHashMap<String, Arc<Source>>,
    /// The kernels of linked objects that have no suitable PTX, each with a phrase as for `ptx`.
    pub left_out: FxHashMap<String, String>,
    /// It is there if the kernels in `ptx` are empty.
    pub deferred: Option<DeferredKernels>,
}

impl Contents {
    pub fn without_ptx(reason: String) -> Self {
        Self {
            ptx: Err(reason),
            needs: FxHashMap::default(),
            sources: FxHashMap::default(),
            left_out: FxHashMap::default(),
            deferred: None,
        }
    }

    /// Adds what the machine code beside the PTX says, if there is any.
    fn with_machine_code(mut self, needs: Option<FxHashMap<String, Needs>>) -> Self {
        if let Ok(module) = &mut self.ptx {
            module.has_machine_code = needs.is_some();
        }
        self.needs = needs.unwrap_or_default();
        self
    }

    /// Links parsed texts, of which there is at least one.
    fn of(parts: Vec<Part>, is_relocatable: bool) -> std::result::Result<Self, LinkError> {
        let mut modules = Vec::new();
        let mut sources = FxHashMap::default();
        let mut deferred = None;
        for Part {
            module,
            text,
            options,
            outline,
        } in parts
        {
            let source = Source::new(&module, text, options, is_relocatable);
            for (_, kernel) in kernels(&module) {
                sources.insert(kernel.name.clone(), source.clone());
            }
            deferred = outline.map(|(name, outline)| DeferredKernels::new(name, source, outline));
            modules.push(module);
        }
        let ptx = Ok(if modules.len() == 1 {
            modules.remove(0)
        } else {
            link(modules)?
        });
        Ok(Self {
            ptx,
            sources,
            needs: FxHashMap::default(),
            left_out: FxHashMap::default(),
            deferred,
        })
    }
}

/// The PTX of one source file.
struct Part {
    module: Module,
    text: String,
    /// What its compiler would have given ptxas.
    options: String,
    /// The text's name and its outline, if its kernels have been left empty. It is then the only part.
    outline: Option<(String, Outline)>,
}

/// Reads one module's bytes by a device's rules.
pub(super) struct Reader<'a> {
    /// What messages call the module.
    pub name: &'a str,
    /// The executable or library that the module is embedded in.
    pub binary: Option<&'a Path>,
    pub loader: &'a Loader,
}

impl Reader<'_> {
    /// Reads a fatbin with its separately compiled objects, a cubin, or PTX text.
    pub fn read(&self, image: &[u8], objects: &[Cow<[u8]>], bodies: Bodies) -> Result<Contents> {
        if self.binary.is_some() || image.starts_with(&fatbin::MAGIC) {
            let mut opened = Vec::new();
            for object in objects {
                opened.push(self.open_fatbin(object, true)?);
            }
            self.read_fatbins(&self.open_fatbin(image, false)?, opened, bodies)
        } else if image.starts_with(ELF_MAGIC) {
            self.read_cubin(&self.intact(Cubin::parse(image))?)
        } else {
            self.read_ptx_image(image)
        }
    }

    pub fn open_fatbin<'b>(&self, bytes: &'b [u8], relocatable: bool) -> Result<Embedded<'b>> {
        let fatbin = self.intact(Fatbin::parse(bytes))?;
        Ok(Embedded {
            fatbin,
            relocatable,
        })
    }

    /// Reads one PTX text, or the several of an image that the [`Linker`](super::Linker) made.
    fn read_ptx_image(&self, image: &[u8]) -> Result<Contents> {
        let whole = self.decode(image)?;
        let is_linked = whole.starts_with(OBJECT_MARK);
        let texts = whole.strip_prefix(OBJECT_MARK).unwrap_or(&whole);
        let mut parts = Vec::new();
        for text in texts.split(OBJECT_MARK) {
            parts.push(Part {
                module: self.read_text(text)?,
                text: text.into(),
                options: String::new(),
                outline: None,
            });
        }
        Contents::of(parts, is_linked)
            .map_err(|error| Error::InvalidPtx(format!("cannot link: {error}")))
    }

    /// The PTX in one of the linker's inputs.
    pub fn texts(&self, image: &[u8]) -> Result<Vec<String>> {
        if image.starts_with(&fatbin::MAGIC) {
            let module = self.open_fatbin(image, true)?;
            return Ok(vec![self.selected_text(&module)?]);
        }
        if image.starts_with(ARCHIVE_MAGIC) {
            return self.texts_in_archive(image);
        }
        if !image.starts_with(ELF_MAGIC) {
            // Reading the text refuses a bad one now, while its name is known.
            self.read(image, &[], Bodies::Now)?;
            return Ok(vec![self.decode(image)?.into()]);
        }
        if let Ok(cubin) = Cubin::parse(image) {
            if let Err(reason) = self.read_cubin(&cubin)?.ptx {
                return Err(self.no_ptx(&reason));
            }
            return cubin.all_ptx().map(|text| self.intact(text)).collect();
        }
        // What is left is an object file for the host.
        let modules = self.intact(fatbin::find_in_elf(image))?;
        modules
            .iter()
            .map(|module| self.selected_text(module))
            .collect()
    }

    /// The PTX of a static library's objects. libcudadevrt gives none, since the device has its functions.
    fn texts_in_archive(&self, archive: &[u8]) -> Result<Vec<String>> {
        let mut texts = Vec::new();
        if is_device_runtime(&String::from_utf8_lossy(archive)) {
            return Ok(texts);
        }
        for member in archive_members(&archive[ARCHIVE_MAGIC.len()..]) {
            if member.starts_with(ELF_MAGIC) {
                texts.extend(self.texts(member)?);
            }
        }
        Ok(texts)
    }

    fn selected_text(&self, module: &Embedded) -> Result<String> {
        match self.loader.selector.select(&module.fatbin) {
            Some(entry) => self.text(module, entry),
            None => Err(self.no_ptx(&self.explain(slice::from_ref(module)))),
        }
    }

    /// `reason` is a phrase that follows the module's name.
    fn no_ptx(&self, reason: &str) -> Error {
        Error::NoPtx(format!("{} {reason}", self.name))
    }

    /// The text of a PTX image. A program may count the NUL that ends it among its bytes.
    pub fn decode<'b>(&self, image: &'b [u8]) -> Result<Cow<'b, str>> {
        // The parser would refuse it too, but only after it had been searched and copied.
        if image.len() > MAX_TEXT_BYTES {
            let message = format!(
                "{}: the text is longer than the limit of {MAX_TEXT_BYTES} bytes",
                self.name
            );
            return Err(Error::Unsupported(message));
        }
        let length = image
            .iter()
            .rposition(|&byte| byte != 0)
            .map_or(0, |last| last + 1);
        Ok(String::from_utf8_lossy(&image[..length]))
    }

    /// Parses PTX that the program or the user wrote, and checks its version and its target.
    pub fn read_text(&self, text: &str) -> Result<Module> {
        let name = self.name;
        if !text.contains(".version") {
            let message = format!("{name} is not PTX: it has no .version line in ASCII or UTF-8");
            return Err(Error::InvalidImage(message));
        }
        let module = parse(name, text).map_err(|diagnostic| self.blame(&diagnostic, text))?;
        let (major, minor) = module.version;
        if major > NEWEST_PTX {
            let message = format!("{name} is PTX {major}.{minor}; the newest is {NEWEST_PTX}.x");
            return Err(Error::NewerPtx(message));
        }
        let target = Target::of_module(&module);
        if !self.loader.selector.admit(target) {
            return Err(self.no_ptx(&self.loader.selector.explain(&[target], &[])));
        }
        Ok(module)
    }

    /// The error for the program's own text. Where hardware would run it, the fault is warpstep's and the run fails.
    fn blame(&self, diagnostic: &Diagnostic, text: &str) -> Error {
        let target = Target::new(diagnostic.target, diagnostic.target_suffix);
        let is_valid = match diagnostic.validity {
            Validity::Unsupported => Some(true),
            Validity::Unknown => self.loader.ptxas.accepts(text, target),
            Validity::Invalid => self.loader.ptxas.accepts(text, target).or(Some(false)),
        };
        if is_valid == Some(true) {
            return Error::Unsupported(format!(
                "warpstep cannot read PTX that hardware may run: {diagnostic}"
            ));
        }
        if is_valid.is_none() {
            self.loader.console.fail(&format!(
                "only ptxas can tell whether hardware refuses {} too; set CUDA_INSTALL_PATH to a toolkit that has it",
                self.name
            ));
        }
        Error::InvalidPtx(diagnostic.to_string())
    }

    fn read_cubin(&self, cubin: &Cubin) -> Result<Contents> {
        let texts = cubin
            .all_ptx()
            .map(|text| self.parse_compiled(self.name, self.intact(text)?, "", Bodies::Now));
        let otherwise = || {
            Contents::without_ptx("is a cubin without PTX; build it with -lineinfo or -ptx".into())
        };
        let contents = self.link(texts, false)?.unwrap_or_else(otherwise);
        Ok(contents.with_machine_code(measure(cubin)))
    }

    /// If there are objects, those have the PTX and `image` has the machine code that was linked from them.
    pub fn read_fatbins(
        &self,
        image: &Embedded,
        all_objects: Vec<Embedded>,
        bodies: Bodies,
    ) -> Result<Contents> {
        let selector = &self.loader.selector;
        let mut left_out = FxHashMap::default();
        let mut objects = Vec::new();
        for object in all_objects {
            let kernels = kernels_in_fatbin(&object.fatbin).unwrap_or_default();
            if kernels.iter().any(|kernel| is_device_runtime(kernel)) {
                continue;
            }
            if selector.select(&object.fatbin).is_none() {
                let reason = self.explain(slice::from_ref(&object));
                for kernel in kernels {
                    left_out.insert(kernel, reason.clone());
                }
            }
            objects.push(object);
        }
        let sources = if objects.is_empty() {
            slice::from_ref(image)
        } else {
            &objects
        };
        // Linking, and launches from the device, go by the whole module.
        let is_alone = objects.is_empty() && !image.relocatable;
        let bodies = if is_alone { bodies } else { Bodies::Now };
        let texts = sources
            .iter()
            .filter_map(|source| Some((source, selector.select(&source.fatbin)?)));
        let texts = texts.map(|(source, entry)| {
            let name = if entry.identifier.is_empty() {
                self.name
            } else {
                &entry.identifier
            };
            let name = format!("{name}.sm_{}.ptx", Target::of(entry));
            self.parse_compiled(
                &name,
                self.text(source, entry)?,
                &entry.ptxas_options,
                bodies,
            )
        });
        let contents = match self.link(texts, sources[0].relocatable)? {
            Some(contents) => Contents {
                left_out,
                ..contents
            },
            None => Contents::without_ptx(self.explain(sources)),
        };

        let ptx_target = contents.ptx.as_ref().ok().map(|module| module.target);
        let needs = measure_fatbin(&image.fatbin, ptx_target);
        Ok(contents.with_machine_code(needs))
    }

    /// The text of a module's PTX entry, by way of the chosen extractor.
    pub fn text(&self, module: &Embedded, entry: &Entry) -> Result<String> {
        if let Some(cuobjdump) = &self.loader.cuobjdump
            && let Some(binary) = self.binary
        {
            return cuobjdump.text(binary, module, entry, &*self.loader.console);
        }
        self.intact(entry.text())
    }

    /// Why none of these has suitable PTX.
    pub fn explain(&self, modules: &[Embedded]) -> String {
        self.loader
            .selector
            .explain(&targets(modules, Kind::Ptx), &targets(modules, Kind::Cubin))
    }

    /// Parses PTX that a compiler wrote.
    fn parse_compiled(
        &self,
        name: &str,
        text: String,
        options: &str,
        bodies: Bodies,
    ) -> Result<Part> {
        let outline = match bodies {
            Bodies::Now => None,
            Bodies::WhenUsed => outline_of(&text),
        };
        let module = match &outline {
            Some(outline) => parse(name, &outline.keep_only(&text, None)),
            None => parse(name, &text),
        };
        Ok(Part {
            module: module.map_err(|error| unreadable(self.name, &error))?,
            text,
            options: options.into(),
            outline: outline.map(|outline| (name.into(), outline)),
        })
    }

    /// Links parsed texts, if there are any.
    fn link(
        &self,
        parts: impl Iterator<Item = Result<Part>>,
        is_relocatable: bool,
    ) -> Result<Option<Contents>> {
        let parts = parts.collect::<Result<Vec<_>>>()?;
        if parts.is_empty() {
            return Ok(None);
        }
        let is_relocatable = is_relocatable || parts.len() > 1;
        match Contents::of(parts, is_relocatable) {
            Ok(contents) => Ok(Some(contents)),
            Err(error) => Err(unreadable(self.name, &error)),
        }
    }

    /// Blames the module for a failure to read its container.
    pub fn intact<T>(&self, read: std::result::Result<T, fatbin::Error>) -> Result<T> {
        read.map_err(|error| Error::InvalidImage(format!("{}: {error}", self.name)))
    }
}

/// The error for a module whose text a compiler made, so that the fault is warpstep's.
pub(super) fn unreadable(module: &str, error: &dyn std::error::Error) -> Error {
    Error::Unsupported(format!("the PTX in {module} cannot be read: {error}"))
}

/// The files in a static library. Each has a header of 60 bytes, with its size in decimal, and starts at an even offset.
fn archive_members(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (header, after) = rest.split_at_checked(60)?;
        let size: usize = str::from_utf8(&header[48..58]).ok()?.trim().parse().ok()?;
        rest = after.get(size.next_multiple_of(2)..).unwrap_or_default();
        Some(after.get(..size).unwrap_or(after))
    })
}

/// What a fatbin's machine code for the target of its PTX says. Without PTX, any machine code can still answer a
/// question about a kernel's attributes.
fn measure_fatbin(fatbin: &Fatbin, ptx_target: Option<u32>) -> Option<FxHashMap<String, Needs>> {
    let entry = fatbin
        .entries
        .iter()
        .filter(|entry| entry.kind == Kind::Cubin)
        .filter(|entry| ptx_target.is_none_or(|target| target == entry.architecture))
        .max_by_key(|entry| Target::of(entry))?;
    let bytes = entry.decompress().ok()?;
    measure(&Cubin::parse(&bytes).ok()?)
}

/// Machine code is never run, so a cubin that cannot be read is as good as none.
fn measure(cubin: &Cubin) -> Option<FxHashMap<String, Needs>> {
    let mut by_kernel = FxHashMap::default();
    for kernel in cubin.kernels().ok()? {
        if !is_device_runtime(&kernel.name) {
            let needs = Needs {
                resources: kernel.resources,
                origin: Origin::Cubin,
                target: cubin.architecture(),
            };
            by_kernel.insert(kernel.name, needs);
        }
    }
    Some(by_kernel)
}

/// The different targets that entries of one kind have, lowest first.
pub(super) fn targets(modules: &[Embedded], kind: Kind) -> Vec<Target> {
    let entries = modules
        .iter()
        .flat_map(|module| &module.fatbin.entries)
        .filter(|entry| entry.kind == kind);
    let mut targets: Vec<_> = entries.map(Target::of).collect();
    targets.sort();
    targets.dedup();
    targets
}

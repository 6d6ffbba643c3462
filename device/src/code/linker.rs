//! Linking at a program's request. The result is the inputs' PTX, each text after a line that marks it, so it can
//! be saved and loaded like any other image.

use warpstep_frontend::{Linkage, Module, Space};

use super::contents::{OBJECT_MARK, Reader};
use super::deferred::Bodies;
use crate::nested::is_device_runtime_function;
use crate::system::is_service;
use crate::{Device, Error, Library, Result};

/// The inputs of one link.
#[derive(Default)]
pub struct Linker {
    texts: String,
    /// The latest result.
    image: Vec<u8>,
}

impl Linker {
    /// Adds PTX text, or the selected PTX of a fatbin, a cubin, an object file or all of a static library.
    pub fn add(&mut self, device: &Device, input: &Library) -> Result<()> {
        for text in input.texts(&device.loader)? {
            self.texts.extend([OBJECT_MARK, &text]);
        }
        Ok(())
    }

    /// The image, which ends with a NUL. Fails if a name has no definition, or more than one.
    pub fn complete(&mut self, device: &Device) -> Result<&[u8]> {
        let reader = Reader {
            name: "the linked module",
            binary: None,
            loader: &device.loader,
        };
        let contents = reader.read(self.texts.as_bytes(), &[], Bodies::Now)?;
        let module = contents.ptx.map_err(Error::NoPtx)?;
        if let Some(name) = first_undefined(&module) {
            if name.trim_start_matches('_').starts_with("cuda") {
                return Err(Error::Unsupported(format!(
                    "cannot link: the device runtime's `{name}` is not supported"
                )));
            }
            return Err(Error::InvalidPtx(format!(
                "cannot link: no input defines `{name}`"
            )));
        }
        self.image = [self.texts.as_bytes(), &[0]].concat();
        Ok(&self.image)
    }
}

/// A function or variable that a module declares, and that neither it nor the device defines.
fn first_undefined(module: &Module) -> Option<&String> {
    let functions = module
        .functions
        .iter()
        .filter(|function| function.body.is_none())
        .map(|function| &function.name);
    // An external shared variable is the launch's dynamic shared memory.
    let variables = module
        .variables
        .iter()
        .filter(|variable| variable.linkage == Linkage::Extern && variable.space != Space::Shared)
        .map(|variable| &variable.name);
    functions
        .chain(variables)
        .find(|name| !is_service(name) && !is_device_runtime_function(name))
}

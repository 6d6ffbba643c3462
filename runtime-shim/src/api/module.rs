//! Modules that the program loads itself, through the driver API.

use super::image;
use super::prelude::*;
use crate::error::Error;
use crate::modules::{MODULES, Module};

// `CUjit_option` numbers of log buffers. The next number is that of the buffer's size.
const INFO_LOG: u32 = 3;
const ERROR_LOG: u32 = 5;

/// Writes to a log among the compiler's options, if the program gave one. The others tune machine code.
fn write_log(log: u32, text: &str, options: &[u32], values: In<usize>) -> Result<()> {
    let position = |option| options.iter().position(|&given| given == option);
    if let (Some(buffer), Some(size)) = (position(log), position(log + 1))
        && let capacity @ 1.. = values.at(size)? as u32
    {
        values.cast::<Buffer>().at(buffer)?.fill_with_text(text, capacity as usize)?;
    }
    Ok(())
}

export!(
    #[names(cuModuleLoadData, cuModuleLoadFatBinary)]
    fn load(call: Call, module: Out<Handle>, image: In<u8>) -> Result<()> {
        let context = call.context()?;
        module.set_with(|| Module::load(image::copy(image)?, &context))
    }

    #[names(cuModuleLoadDataEx)]
    fn load_with_options(
        call: Call,
        module: Out<Handle>,
        image: In<u8>,
        count: u32,
        options: In<u32>,
        values: In<usize>,
    ) -> Result<()> {
        let options = options.slice(count as usize)?;
        write_log(INFO_LOG, "", options, values)?;
        let result = load(call, module, image);
        let errors = if let Err(Error::Device(error)) = &result { error.to_string() } else { String::new() };
        write_log(ERROR_LOG, &errors, options, values)?;
        result
    }

    #[names(cuModuleLoad)]
    fn load_file(call: Call, module: Out<Handle>, path: Text) -> Result<()> {
        let context = call.context()?;
        module.set_with(|| Module::load(image::read_file(path)?, &context))
    }

    #[names(cuModuleUnload)]
    fn unload(call: Call, module: Handle) -> Result<()> {
        let context = call.context()?;
        MODULES.remove(module)?.unload();
        Ok(context.synchronize()?)
    }

    #[names(cuModuleGetFunction)]
    fn get_function(call: Call, kernel: Out<Handle>, module: Handle, name: Text) -> Result<()> {
        let context = call.context()?;
        kernel.set_with(|| MODULES.get(module)?.kernel_handle(&context, name.name()?))
    }

    #[names(cuModuleGetGlobal_v2)]
    pub fn get_variable(
        call: Call,
        address: Out<u64>,
        bytes: Out<u64>,
        module: Handle,
        name: Text,
    ) -> Result<()> {
        let context = call.context()?;
        let range = MODULES.get(module)?.instance(&context)?.variable(&name.name()?)?;
        address.offer(range.start);
        bytes.offer(range.end - range.start);
        Ok(())
    }
);

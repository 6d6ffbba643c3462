//! Turns each list of `refused/` into entry points that fail by name. A function that is built and listed is a compile error.

use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let mut source = String::new();
    for list in fs::read_dir("refused")? {
        let path = list?.path();
        let library = path.file_stem().ok_or("a list has a name")?.display();
        for name in fs::read_to_string(&path)?.split_whitespace() {
            writeln!(source, "refused!({library} {name});")?;
        }
    }
    fs::write(Path::new(&env::var("OUT_DIR")?).join("refused.rs"), source)?;
    println!("cargo::rerun-if-changed=refused");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libwarpstep_libraries.so");
    Ok(())
}

//! Finds a plug-in's library, builds it if it is given as a crate, and loads it.
//!
//! Invariants: nothing of a library is called before its version has been checked. A library is never unloaded.

use std::env;
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use libloading::Library;
use serde_json::Value;
use warpstep_plugin::List;
use warpstep_plugin::abi::{Definition, VERSION, Version};

const MANIFEST: &str = "Cargo.toml";

/// The whole path of a plug-in's library. A crate is first brought up to date with `cargo build --release`.
pub fn library_of(plugin: &Path) -> Result<PathBuf> {
    let find = || {
        let path = path::absolute(plugin)?;
        if path.is_file() {
            return Ok(path);
        }
        ensure!(
            path.join(MANIFEST).is_file(),
            "it is neither a library nor a folder with a {MANIFEST}; `warpstep new DIR` makes one"
        );
        build(&path)
    };
    find().with_context(|| format!("cannot use the plug-in {}", plugin.display()))
}

fn build(folder: &Path) -> Result<PathBuf> {
    // Cargo shows its errors and warnings on standard error.
    let built = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
        .args(["build", "--release", "--quiet", "--lib"])
        .arg("--message-format=json-render-diagnostics")
        .current_dir(folder)
        .env_remove("LD_PRELOAD")
        .stdin(Stdio::null())
        .stderr(Stdio::inherit())
        .output()
        .context(
            "cannot start cargo; install Rust, or name the library in the crate's target/release/",
        )?;
    ensure!(built.status.success(), "cargo could not build it");

    let manifest = folder.join(MANIFEST).canonicalize()?;
    let is_this_crate = |path: &str| {
        Path::new(path)
            .canonicalize()
            .is_ok_and(|path| path == manifest)
    };
    for message in serde_json::Deserializer::from_slice(&built.stdout).into_iter::<Value>() {
        let message = message?;
        let files = message["filenames"].as_array().into_iter().flatten();
        let mut libraries = files
            .filter_map(Value::as_str)
            .filter(|file| file.ends_with(".so"));
        if message["manifest_path"].as_str().is_some_and(is_this_crate)
            && let Some(library) = libraries.next()
        {
            return Ok(library.into());
        }
    }
    bail!("its {MANIFEST} needs `crate-type = [\"cdylib\"]` under [lib]")
}

/// The mechanisms of some plug-ins, in order.
pub fn load(plugins: &[PathBuf]) -> Result<Vec<Definition>> {
    let mut mechanisms = Vec::new();
    for plugin in plugins {
        let library = library_of(plugin)?;
        let exported = open(&library)
            .with_context(|| format!("cannot use the plug-in {}", library.display()))?;
        mechanisms.extend_from_slice(exported);
    }
    Ok(mechanisms)
}

fn open(path: &Path) -> Result<&'static [Definition]> {
    // SAFETY: the user has asked for this library's code to be run.
    let library = unsafe { Library::new(path) }?;
    let library = Box::leak(Box::new(library));
    let no_plug_in = "it exports no mechanism; its crate needs a line `export!(NAME);`";

    // SAFETY: `export!` gives the function this type in every release.
    let version = unsafe { library.get::<extern "C" fn() -> Version>(b"warpstep_plugin_version") };
    let version = version.ok().context(no_plug_in)?();
    let is_same_release = version.release == VERSION.release.as_str();
    if !is_same_release || version.fingerprint != VERSION.fingerprint {
        let build = if is_same_release {
            "another build of "
        } else {
            ""
        };
        bail!(
            "it was built against {build}warpstep {}, and this is {}; run `warpstep new --update DIR` on its crate, and build it again",
            version.release,
            VERSION.release
        );
    }

    type Export = extern "C" fn() -> List<'static, Definition>;
    // SAFETY: the library was built from the same sources as these types.
    let export = unsafe { library.get::<Export>(b"warpstep_plugin_mechanisms") };
    Ok(export.ok().context(no_plug_in)?().as_slice())
}

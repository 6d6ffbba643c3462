//! Recognises PyTorch's wheels. They have thousands of kernels and no PTX, and their users cannot just build them again.

use std::path::Path;

/// The one message for all of a wheel's modules and kernels.
pub(super) const WHEEL_HAS_NO_PTX: &str = "this build of PyTorch has only machine code, as PyPI's wheels do, and warpstep needs PTX. \
    conda-forge's builds have it: `CONDA_OVERRIDE_CUDA=12.6 micromamba install -c conda-forge 'pytorch=2.5.1=cuda126*'`, \
    or `CONDA_OVERRIDE_CUDA=12.9` and 'pytorch=2.10=cuda129*' for `--gpu rtx5090`";

/// Whether a library is part of a wheel of PyTorch's. conda-forge's builds have only links in that folder.
pub(super) fn is_in_wheel(binary: &Path) -> bool {
    let Ok(file) = binary.canonicalize() else {
        return false;
    };
    let name = file.file_name().unwrap_or_default().as_encoded_bytes();
    let is_in_folder = file
        .parent()
        .is_some_and(|folder| folder.ends_with("torch/lib"));
    is_in_folder && name.starts_with(b"libtorch_")
}

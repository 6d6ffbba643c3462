//! Copies of vectors and matrices between the host and the GPU. Addresses tell the driver which way each goes.

use super::prelude::*;
use crate::driver::{Device, Stream};

export! {
    #[names(cublasSetMatrixAsync, cublasGetMatrixAsync)]
    #[wide]
    fn start_matrix([rows: Int, columns: Int, size: Int, from: Address, from_leading: Int, to: Address, to_leading: Int, stream: Stream]) {
        let rows = u64::from(extent(rows)?);
        let columns = u64::from(extent(columns)?);
        let size = u64::from(extent(size)?);
        require(size > 0 && from_leading > 0 && to_leading > 0)?;
        if rows == 0 || columns == 0 {
            return Ok(());
        }
        let pitch = |leading| extent(leading).map(|leading| u64::from(leading) * size);
        Device::current()?;
        stream.copy_runs((to, pitch(to_leading)?), (from, pitch(from_leading)?), rows * size, columns)
    }

    #[names(cublasSetMatrix, cublasGetMatrix)]
    #[wide]
    fn copy_matrix([rows: Int, columns: Int, size: Int, from: Address, from_leading: Int, to: Address, to_leading: Int]) {
        start_matrix(rows, columns, size, from, from_leading, to, to_leading, Stream::default())?;
        Stream::default().synchronize()
    }

    #[names(cublasSetVectorAsync, cublasGetVectorAsync)]
    #[wide]
    fn start_vector([length: Int, size: Int, from: Address, from_increment: Int, to: Address, to_increment: Int, stream: Stream]) {
        match (from_increment, to_increment) {
            (1, 1) => start_matrix(length, 1, size, from, length.max(1), to, length.max(1), stream),
            _ => start_matrix(1, length, size, from, from_increment, to, to_increment, stream),
        }
    }

    #[names(cublasSetVector, cublasGetVector)]
    #[wide]
    fn copy_vector([length: Int, size: Int, from: Address, from_increment: Int, to: Address, to_increment: Int]) {
        start_vector(length, size, from, from_increment, to, to_increment, Stream::default())?;
        Stream::default().synchronize()
    }
}

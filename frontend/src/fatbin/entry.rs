//! One image in a fatbin.

use std::borrow::Cow;
use std::io::Read;
use std::ops::Range;

use super::{Error, number, part, within_limit};

/// The part of an entry's header that every toolkit writes.
const HEADER_BYTES: u64 = 48;

/// The kind of an entry that is several images, compressed as one: what `nvcc --concat` writes.
const CONCATENATED: u64 = 0x100;
/// The fixed part of the header of one of those images.
const MEMBER_HEADER_BYTES: u64 = 64;

const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
const SUFFIX_A: u64 = 0x10_0000;
const SUFFIX_F: u64 = 0x20_0000;

/// LZ4 cannot shrink anything by more than this factor.
const LZ4_BEST_RATIO: usize = 255;

/// What an entry holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// PTX text.
    Ptx,
    /// Machine code, which [`Cubin`](super::Cubin) reads.
    Cubin,
    /// Intermediate code for link-time optimisation, in an encoding that [`Entry::decompress`] does not read.
    LtoIr,
    /// Something else, with its number.
    Other(u16),
}

/// One image in a fatbin.
#[derive(Clone, PartialEq, Eq)]
pub struct Entry<'a> {
    /// What it holds.
    pub kind: Kind,
    /// The number of its target: 90 for `sm_90a`.
    pub architecture: u32,
    /// The letter after that number: `a`, `f` or none.
    pub suffix: Option<char>,
    /// The name of its source file, if the compiler recorded it; otherwise empty.
    pub identifier: Cow<'a, str>,
    /// The options that the compiler would give ptxas for it, between spaces.
    pub ptxas_options: Cow<'a, str>,
    flags: u64,
    stored: &'a [u8],
    plain_size: usize,
    /// Which of the decompressed bytes are its own, if it shares them with other images.
    member: Option<Range<usize>>,
}

impl<'a> Entry<'a> {
    /// Splits the first entry off `rest`, and adds its images to `entries`.
    pub(super) fn take(rest: &mut &'a [u8], entries: &mut Vec<Self>) -> Result<(), Error> {
        let header_size = number(rest, 4, 4);
        let header = part(
            "a fatbin entry's header",
            rest,
            0,
            header_size.max(HEADER_BYTES),
        )?;
        if header_size < HEADER_BYTES {
            return Err(Error::Corrupt(format!(
                "an entry's header claims to be {header_size} bytes long"
            )));
        }
        let padded = part("a fatbin entry", rest, header_size, number(header, 8, 8))?;
        *rest = &rest[header.len() + padded.len()..];

        let flags = number(header, 40, 8);
        let (stored, plain_size) = match flags & (LZ4 | ZSTD) {
            0 => (padded, padded.len()),
            _ => (
                part(
                    "a compressed fatbin entry",
                    padded,
                    0,
                    number(header, 16, 4),
                )?,
                within_limit(number(header, 56, 8))?,
            ),
        };
        if number(header, 0, 2) != CONCATENATED {
            entries.push(Self::described(header, flags, stored, plain_size));
            return Ok(());
        }
        // A table has the number of images, its own size, and a header for each. That has the image's offset where an
        // entry's has its own size.
        let table = number(header, 20, 4);
        let count = number(header, table as usize, 4);
        let mut members = header.get(table as usize + 8..).unwrap_or_default();
        for _ in 0..count {
            let member = part(
                "the header of a concatenated image",
                members,
                0,
                member_header_size(members),
            )?;
            members = &members[member.len()..];
            let start = number(member, 4, 4) as usize;
            let range = start..start + within_limit(number(member, 8, 8))?;
            entries.push(Self {
                member: Some(range),
                ..Self::described(member, flags, stored, plain_size)
            });
        }
        Ok(())
    }

    /// The image that a header describes. `flags` say how `stored` is compressed.
    fn described(header: &'a [u8], flags: u64, stored: &'a [u8], plain_size: usize) -> Self {
        let kind = match number(header, 0, 2) {
            1 => Kind::Ptx,
            2 => Kind::Cubin,
            8 => Kind::LtoIr,
            other => Kind::Other(other as u16),
        };
        let suffix = [(SUFFIX_A, 'a'), (SUFFIX_F, 'f')]
            .iter()
            .find(|(flag, _)| number(header, 40, 8) & flag != 0)
            .map(|s| s.1);
        let identifier = part(
            "a fatbin entry's name",
            header,
            number(header, 32, 4),
            number(header, 36, 4),
        );
        let identifier = String::from_utf8_lossy(identifier.unwrap_or_default().trim_ascii());
        // The header says where it has the place and the length of the options.
        let options = match number(header, 20, 4) as usize {
            0 => None,
            place => part(
                "options",
                header,
                number(header, place, 4),
                number(header, place + 4, 4),
            )
            .ok(),
        };
        let ptxas_options = String::from_utf8_lossy(options.unwrap_or_default());
        let architecture = number(header, 28, 4) as u32;
        Self {
            kind,
            architecture,
            suffix,
            identifier,
            ptxas_options,
            flags,
            stored,
            plain_size,
            member: None,
        }
    }

    /// Its contents, which are borrowed unless they are compressed.
    ///
    /// # Errors
    ///
    /// The compressed data is corrupt, or is not of the size that the header claims.
    pub fn decompress(&self) -> Result<Cow<'a, [u8]>, Error> {
        let whole = self.decompress_stored()?;
        let Some(member) = &self.member else {
            return Ok(whole);
        };
        Ok(part(
            "a concatenated image",
            &whole,
            member.start as u64,
            member.len() as u64,
        )?
        .to_vec()
        .into())
    }

    fn decompress_stored(&self) -> Result<Cow<'a, [u8]>, Error> {
        let corrupt = |why: &dyn std::fmt::Display| {
            Error::Corrupt(format!("an entry does not decompress: {why}"))
        };
        // The claimed size is not trusted with more memory than the stored bytes could plausibly fill.
        let capacity = self
            .plain_size
            .min(self.stored.len().saturating_mul(LZ4_BEST_RATIO));
        let plain = if self.flags & ZSTD != 0 {
            let mut plain = Vec::with_capacity(capacity);
            zstd::Decoder::with_buffer(self.stored)
                .and_then(|decoder| {
                    decoder
                        .single_frame()
                        .take(self.plain_size as u64 + 1)
                        .read_to_end(&mut plain)
                })
                .map_err(|error| corrupt(&error))?;
            plain
        } else if self.flags & LZ4 != 0 {
            lz4_flex::block::decompress(self.stored, capacity).map_err(|error| corrupt(&error))?
        } else {
            return Ok(Cow::Borrowed(self.stored));
        };
        if plain.len() != self.plain_size {
            return Err(corrupt(&format_args!(
                "it does not have the {} bytes that it claims",
                self.plain_size
            )));
        }
        Ok(Cow::Owned(plain))
    }

    /// The text of a [`Kind::Ptx`] entry, without its padding.
    ///
    /// # Errors
    ///
    /// As for [`Entry::decompress`].
    pub fn text(&self) -> Result<String, Error> {
        let mut text = String::from_utf8(self.decompress()?.into_owned())
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
        text.truncate(text.trim_end_matches('\0').len());
        Ok(text)
    }
}

/// How long the header of a concatenated image is. It ends with the last of its texts, each of which has a NUL and is
/// padded to eight bytes: the source file's name, and the options for ptxas.
fn member_header_size(header: &[u8]) -> u64 {
    let end_of_text = |place: usize| match number(header, place, 4) {
        0 => 0,
        start => start + (number(header, place + 4, 4) + 1).next_multiple_of(8),
    };
    let options = match number(header, 20, 4) {
        0 => 0,
        place => end_of_text(place as usize),
    };
    MEMBER_HEADER_BYTES.max(end_of_text(32)).max(options)
}

impl std::fmt::Debug for Entry<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let suffix = self.suffix.map(String::from).unwrap_or_default();
        write!(
            f,
            "{:?} for sm_{}{suffix}, {} bytes",
            self.kind, self.architecture, self.plain_size
        )
    }
}

//! Undoes whichever compression a distribution chose for its kernel and modules.

use std::io::{self, Read, Seek, Write};
use std::process::Command;

/// Several times the largest kernel, so that a damaged file cannot fill the memory.
const MAX_BYTES: u64 = 512 << 20;
/// What each block of the legacy LZ4 format unpacks to, at the most.
const LZ4_BLOCK_BYTES: usize = 8 << 20;

/// Unpacks one stream and ignores what follows it, as the kernel appends a length.
/// Data in no known format is returned as it is.
pub(super) fn decompress(data: &[u8]) -> io::Result<Vec<u8>> {
    match data {
        [0x1f, 0x8b, ..] => read_all(flate2::bufread::GzDecoder::new(data)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => read_all(zstd::Decoder::with_buffer(data)?.single_frame()),
        [0x02, 0x21, 0x4c, 0x18, blocks @ ..] => legacy_lz4(blocks),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => xz(data),
        _ => Ok(data.to_vec()),
    }
}

fn read_all(stream: impl Read) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    if stream.take(MAX_BYTES).read_to_end(&mut content)? as u64 == MAX_BYTES {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(content)
}

fn legacy_lz4(mut blocks: &[u8]) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    while let Some((length, rest @ [_, ..])) = blocks.split_first_chunk() {
        let block = rest.split_at_checked(u32::from_le_bytes(*length) as usize);
        let (block, rest) = block.ok_or(io::ErrorKind::UnexpectedEof)?;
        let unpacked = lz4_flex::decompress(block, LZ4_BLOCK_BYTES)
            .map_err(|error| io::Error::other(error.to_string()))?;
        content.extend_from_slice(&unpacked);
        if content.len() as u64 > MAX_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        blocks = rest;
    }
    Ok(content)
}

fn xz(data: &[u8]) -> io::Result<Vec<u8>> {
    let input = rustix::fs::memfd_create("xz-input", rustix::fs::MemfdFlags::CLOEXEC)?;
    let mut input = std::fs::File::from(input);
    input.write_all(data)?;
    input.rewind()?;
    let mut xz = Command::new("xz")
        .args(["--decompress", "--stdout", "--single-stream"])
        .stdin(input)
        .stdout(std::process::Stdio::piped())
        .spawn()
        .map_err(|error| io::Error::other(format!("xz, of the package xz-utils: {error}")))?;
    let content = xz.stdout.take().map_or(Ok(Vec::new()), read_all);
    match xz.wait()? {
        status if status.success() || content.is_err() => content,
        status => Err(io::Error::other(format!("xz ended with {status}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_unpacks_with_a_length_appended() -> io::Result<()> {
        let plain = b"kernel ".repeat(1000);
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(&plain)?;
        let block = lz4_flex::compress(&plain);
        let lz4 = [&[0x02, 0x21, 0x4c, 0x18], &(block.len() as u32).to_le_bytes(), &block[..]];
        for mut packed in [gzip.finish()?, zstd::encode_all(&plain[..], 1)?, lz4.concat()] {
            assert!(decompress(&packed[..packed.len() / 2]).is_err());
            packed.extend((plain.len() as u32).to_le_bytes());
            assert_eq!(decompress(&packed)?, plain);
        }
        assert_eq!(decompress(&plain)?, plain);
        Ok(())
    }
}

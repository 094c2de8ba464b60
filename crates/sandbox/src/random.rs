//! Random bytes from the kernel.

use std::io;

use ring::rand::{SecureRandom, SystemRandom};

pub(crate) fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    let filled = SystemRandom::new().fill(&mut bytes);
    filled.map(|()| bytes).map_err(|_| io::Error::other("no random numbers are to be had"))
}

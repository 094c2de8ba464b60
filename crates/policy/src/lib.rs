//! Parses policy into types and decides, with no I/O and no clock.

//! Inspects content, with no sockets.

//! Every bound on a buffer, a count or a wait. docs/limits.md lists the ones that users can meet.

use std::time::Duration;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

// Names

/// Names that one sandbox may resolve. An address is never reused, so a stale cache cannot cross names.
pub const NAMES: usize = 16_384;
/// The start of the synthetic range belongs to the wall.
pub const RESERVED_ADDRESSES: u32 = 16;
/// Short, so that a withdrawn name soon stops resolving from caches too.
pub const DNS_TTL_SECONDS: u32 = 60;
/// Far above any honest query, which is one name and a few options.
pub const DNS_QUERY_BYTES: usize = 4 * KIB;
/// How long a lookup waits for the index of known secrets. Resolvers give up after 5 s, on two queries.
pub const DNS_INDEX_WAIT: Duration = Duration::from_millis(1500);
pub const DNS_CONNECTIONS: usize = 64;
pub const DNS_IDLE: Duration = Duration::from_secs(10);

// The record

/// Identical refusals and lookups inside one window become one event and a count.
pub const FOLD_WINDOW: Duration = Duration::from_secs(10);
/// Distinct events of one kind in a window. Beyond it they are only counted, so a flood cannot fill the disk.
pub const FOLD_DISTINCT: usize = 500;
/// Pairs of key and host remembered as already on record; beyond it a pair may be recorded again.
pub const ANNOUNCED_KEYS: usize = 4096;

// Connections from the guest

/// Further connections wait in the listen queue. Beside other sandboxes it may be less: see `shares`.
pub const CONNECTIONS: usize = 2048;
/// After a failed accept, such as when descriptors run out.
pub const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);
/// How long a silent guest is given before the origin is asked whether it speaks first.
pub const SILENCE_BEFORE_PROBE: Duration = Duration::from_millis(50);
/// How long bytes that may yet become HTTP hold up a connection that could be relayed.
pub const AMBIGUOUS_OPENING: Duration = Duration::from_millis(250);
/// For the first bytes of a connection that must be inspected. Clients do connect ahead of need.
pub const FIRST_BYTES: Duration = Duration::from_secs(300);
/// The same on ports other than 80 and 443, where silence more likely means a protocol that will be refused.
pub const FIRST_BYTES_OTHER_PORT: Duration = Duration::from_secs(10);
/// How long a connection that cannot go ahead is given to show that it speaks HTTP, and so can be told why.
pub const REFUSED_OPENING: Duration = Duration::from_secs(1);
/// The largest ClientHello that rustls reads, plus room for its record headers.
pub const CLIENT_HELLO_BYTES: usize = 80 * KIB;
/// A request line still well-formed at this length is taken to be HTTP.
pub const REQUEST_LINE_SNIFF_BYTES: usize = 4 * KIB;
pub const TLS_HANDSHAKE: Duration = Duration::from_secs(30);
/// Reads at the start of a connection that are acknowledged at once: enough for a TLS handshake.
pub const PROMPT_ACKS: u8 = 4;
pub const LEAF_CERTIFICATES: usize = 512;
/// One read of a socket that has more waiting than was asked for. It is held only until it is used.
pub const READ_AHEAD_BYTES: usize = 128 * KIB;
/// One write to the guest, of HTTP/2 frames or of TLS records. It too is held only until it is sent.
pub const GATHERED_BYTES: usize = 128 * KIB;
/// One read of a relayed connection.
pub const RELAY_BUFFER_BYTES: usize = 64 * KIB;

// HTTP

/// Requests in flight, over all connections.
pub const REQUESTS: usize = 2048;
pub const HEADER_BYTES: usize = 128 * KIB;
pub const HEADER_COUNT: usize = 256;
/// hyper's read and write buffers on one HTTP/1 connection. Large reads are what makes bulk transfer cheap.
pub const HTTP1_BUFFER_BYTES: usize = 512 * KIB;
/// For a complete request head, and so also for an idle HTTP/1 connection. Longer than clients keep theirs.
pub const REQUEST_HEAD: Duration = Duration::from_secs(900);
pub const GUEST_STREAMS: u32 = 256;
/// The guest is microseconds away, so a small window does not slow it.
pub const GUEST_STREAM_WINDOW: u32 = 512 * KIB as u32;
pub const GUEST_CONNECTION_WINDOW: u32 = 8 * MIB as u32;
pub const HTTP2_FRAME_BYTES: u32 = 64 * KIB as u32;
/// How long an upload waits for an origin that may never say `100 Continue`.
pub const CONTINUE: Duration = Duration::from_millis(500);
/// A refused upload is read and dropped for this long, since many clients read no reply until they have sent it.
pub const DRAIN: Duration = Duration::from_secs(10);
/// A body held so that it can be sent again if an HTTP/2 origin turns it away unread.
pub const REPEATABLE_BODY_BYTES: usize = 64 * KIB;
/// A body that must be hashed before it can be signed.
pub const SIGNED_BODY_BYTES: usize = 32 * MIB;
/// A request to, or a reply from, a refresh endpoint.
pub const REFRESH_BODY_BYTES: usize = 256 * KIB;
/// Bytes of bodies held whole, and of decoders' windows, at one time over all requests.
pub const BUFFERED_BYTES: usize = 256 * MIB;

// Content

/// A model request, or any other body or WebSocket message that is read whole; before and after decoding.
pub const WHOLE_BODY_BYTES: usize = 32 * MIB;
/// A body that states a length up to this is read whole even though it could stream.
pub const SMALL_BODY_BYTES: usize = MIB;
/// Scanning this much takes about as long as handing it to another thread.
pub const INLINE_SCAN_BYTES: usize = 8 * KIB;
/// A conversation up to this size is parsed on the spot, which takes a fraction of a millisecond.
pub const INLINE_PARSE_BYTES: usize = 256 * KIB;
/// It is redacted there too, if the searches have no more than this to read that is new.
pub const INLINE_NEW_BYTES: usize = 32 * KIB;
/// Scans at once. Each may take several times its body in memory.
pub const SCAN_THREADS: usize = 4;

// Origins

pub const RESOLVE: Duration = Duration::from_secs(15);
/// Behind a proxy the host often cannot resolve outside names at all, and the proxy can.
pub const RESOLVE_BEHIND_PROXY: Duration = Duration::from_secs(2);
/// `getaddrinfo` calls at once; each holds a thread.
pub const RESOLVER_THREADS: usize = 32;
pub const ADDRESSES_PER_NAME: usize = 16;
/// The head start that one address gets before the next is tried too (RFC 8305).
pub const DIAL_STAGGER: Duration = Duration::from_millis(200);
pub const DIAL: Duration = Duration::from_secs(20);
/// Silence before TCP asks whether the origin is still there. Also keeps NAT entries of quiet streams alive.
pub const TCP_KEEPALIVE: Duration = Duration::from_secs(30);
pub const PROXY_REPLY_BYTES: usize = 16 * KIB;
/// For a cleartext origin to show that it speaks HTTP/2.
pub const H2C_PROBE: Duration = Duration::from_secs(2);
/// Enough for 40 MB/s at 50 ms.
pub const ORIGIN_STREAM_WINDOW: u32 = 2 * MIB as u32;
/// Streams on one connection to an origin. Its window covers them all, so a stalled one blocks no other.
pub const ORIGIN_STREAMS: usize = 32;
pub const POOLED_CONNECTIONS: usize = 256;
pub const POOL_IDLE: Duration = Duration::from_secs(30);
/// A request that cannot be sent twice avoids HTTP/1 connections idle for longer: servers time out from 2 s on.
pub const POOL_IDLE_UNREPEATABLE: Duration = Duration::from_millis(1500);
/// Some servers close after one reply without saying so. This is how long a new connection is watched for that.
pub const POOL_SETTLE: Duration = Duration::from_millis(25);
/// For a connection whose reply has just ended to become free.
pub const POOL_READY: Duration = Duration::from_millis(10);

// Secrets

/// How soon a stream that carried a removed secret is closed.
pub const VAULT_POLL: Duration = Duration::from_millis(200);
/// Old values of rotated secrets that stay scrubbed.
pub const RETIRED_VALUES: usize = 256;
/// Encoded forms sent, such as Basic blobs, that are scrubbed as they are.
pub const DERIVED_VALUES: usize = 64;
/// Tokens from refresh endpoints that are held; the oldest goes first.
pub const HELD_TOKENS: usize = 128;
pub const TOKEN_BYTES: usize = 16 * KIB;
/// Cookies from bound hosts that the guest may send back; the oldest goes first.
pub const ISSUED_COOKIES: usize = 1024;

//! Tells a download, whose bytes a checksum or a program depends on, from text for an agent to read.

use http::HeaderMap;
use http::header::{ACCEPT, CONTENT_DISPOSITION, CONTENT_RANGE, CONTENT_TYPE, RANGE, USER_AGENT};
use stockade_guard::body::media_type;

use crate::web::headers;

/// The first word of their `User-Agent`, in lower case.
const INSTALLERS: &str = "apk apache-maven bundler cargo composer conda containerd debian docker \
    git git-lfs gradle helm homebrew libdnf libmamba mamba micromamba npm nuget pdm pip pixi pnpm \
    poetry rubygems rustup uv yarn";
const FILE_ENDINGS: &str = "7z apk asc bash bin bz2 c cjs crate css deb diff gem go gpg gz h jar js \
    lock map metadata mjs mod nupkg pack patch pem pom ps1 py rb rpm rs safetensors sh sha1 sha256 \
    sha512 sig sum tar tgz wasm whl xz zip zst";
const PATH_ENDINGS: [&str; 3] = ["/info/refs", "/InRelease", "SUMS"];
const PACKAGE_MEDIA: [&str; 6] =
    ["vnd.npm", "vnd.pypi", "vnd.oci", "vnd.docker", "x-git", "script"];

pub fn is_asked_for(path: &str, request: &HeaderMap) -> bool {
    let is_in = |list: &str, word: &str| list.split(' ').any(|own| own.eq_ignore_ascii_case(word));
    let client = headers::text(request, &USER_AGENT).split(['/', ' ']).next().unwrap_or_default();
    let accepted = headers::text(request, &ACCEPT);
    let names_file = path.rsplit_once('.').is_some_and(|(_, ending)| is_in(FILE_ENDINGS, ending));
    request.contains_key(RANGE)
        || is_in(INSTALLERS, client)
        || accepted.contains("vnd.npm")
        || (names_file && !accepted.contains("text/html"))
        || PATH_ENDINGS.iter().any(|ending| path.ends_with(ending))
}

pub fn is_text_to_read(reply: &HeaderMap) -> bool {
    let media = media_type(headers::text(reply, &CONTENT_TYPE));
    let is_text = media.is_empty()
        || ["text/", "message/"].iter().any(|start| media.starts_with(start))
        || ["json", "jsonl", "xml", "yaml", "mbox"].iter().any(|ending| media.ends_with(ending));
    is_text
        && media != "text/css"
        && !PACKAGE_MEDIA.iter().any(|part| media.contains(part))
        && !reply.contains_key(CONTENT_RANGE)
        && !headers::text(reply, &CONTENT_DISPOSITION).starts_with("attachment")
}

//! The password of `scheme://user:password@host`.

use memchr::memmem;

use super::examples::is_stand_in;
use super::text::{byte, run_end, run_start};
use super::{DataType, Scan};

const MAX_LOGIN_BYTES: usize = 512;
/// How many more at signs a password may hold. People often forget to encode them.
const MAX_INNER_AT_SIGNS: usize = 3;

/// Returns whether the at sign is inside a URL's login, and so is not part of an email address.
pub fn password(scan: &mut Scan, at: usize) -> bool {
    let text = scan.text;
    let in_url = |byte: u8| byte > b' ' && !b"\"`<>".contains(&byte);
    let mut start = run_start(text, at, MAX_LOGIN_BYTES, |byte| in_url(byte) && byte != b'@');
    for _ in 0..MAX_INNER_AT_SIGNS {
        if start > 0 && text[start - 1] == b'@' && memmem::rfind(&text[start..at], b"://").is_none()
        {
            start =
                run_start(text, start - 1, MAX_LOGIN_BYTES, |byte| in_url(byte) && byte != b'@');
        }
    }
    let Some(login) = memmem::rfind(&text[start..at], b"://").map(|scheme| start + scheme + 3)
    else {
        return driver_password(scan, start, at);
    };
    let user_end = run_end(text, login, at - login, |byte| !b":/?#,'".contains(&byte));
    if user_end == at || text[user_end] != b':' {
        return user_end == at;
    }
    let value = &text[user_end + 1..at];
    // `host:8080/path/@name` has a port there, and `user:a@host/@name` has had its password.
    let port = run_end(value, 0, 5, |byte| byte.is_ascii_digit());
    let after_host =
        value.iter().skip_while(|&&byte| byte != b'@').any(|byte| b"/?,".contains(byte));
    if (port > 0 && b"/?#,".contains(&byte(value, port))) || after_host || text[login] == b'[' {
        return false;
    }
    if !is_stand_in(value) && value != b"x-oauth-basic" && in_url(byte(text, at + 1)) {
        scan.add(user_end + 1..at, DataType::Credential, "url-password");
    }
    true
}

/// Go's MySQL driver has no scheme: `user:password@tcp(host)/name`.
fn driver_password(scan: &mut Scan, start: usize, at: usize) -> bool {
    let text = scan.text;
    if !text[at..].starts_with(b"@tcp(") && !text[at..].starts_with(b"@unix(") {
        return false;
    }
    let value = run_end(text, start, at - start, |byte| byte != b':') + 1;
    if value < at && !is_stand_in(&text[value..at]) {
        scan.add(value..at, DataType::Credential, "url-password");
    }
    true
}

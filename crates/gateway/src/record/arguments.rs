//! What is kept out of a request's record must not reach the log as an argument of `curl`.

use http::HeaderName;

use crate::Gateway;
use crate::secrets::places::may_hold_credential;

const MASK: &str = "[REDACTED]";
/// No pattern matches less, and a command of such words need not wait for the detector to be built.
const SHORTEST_FIND_BYTES: usize = 6;
/// The next word is a credential, whatever it looks like.
const CREDENTIAL_FLAGS: [&str; 7] =
    ["--oauth2-bearer", "--token", "--api-key", "--password", "--secret", "--cookie", "--auth"];
/// After `curl`, the next word is `USER:PASSWORD`. Other programs mean other things by them.
const CURL_LOGIN_FLAGS: [&str; 4] = ["-u", "--user", "-U", "--proxy-user"];

impl Gateway {
    /// Masks known secrets in host names, the types that policy redacts, and credential headers.
    pub fn mask_arguments(&self, words: &mut [String]) {
        mask_credentials(words);
        mask_curl_logins(words);
        let scanning = &self.0.scanning;
        for word in words.iter_mut().filter(|word| word.len() >= SHORTEST_FIND_BYTES) {
            scanning.mask_known(word);
            if let Some(masked) = scanning.redactor.mask_patterns(word, |_| true) {
                *word = masked;
            }
        }
    }
}

fn mask_credentials(words: &mut [String]) {
    let is_credential_header = |name: &str| {
        let name = name.strip_prefix("--header=").or(name.strip_prefix("-H")).unwrap_or(name);
        HeaderName::try_from(name).is_ok_and(|name| name == "cookie" || may_hold_credential(&name))
    };
    let mut follows_flag = false;
    for word in words {
        let is_value = follows_flag && !word.starts_with('-');
        follows_flag = CREDENTIAL_FLAGS.contains(&word.as_str());
        let flag = word.split_once('=').filter(|(flag, _)| CREDENTIAL_FLAGS.contains(flag));
        let header = word.split_once(':').filter(|(name, _)| is_credential_header(name));
        *word = match (flag, header) {
            _ if is_value => MASK.into(),
            (Some((flag, _)), _) => format!("{flag}={MASK}"),
            (_, Some((name, _))) => format!("{name}: {MASK}"),
            _ => continue,
        };
    }
}

/// Many APIs take their key as the user's name, so all of it goes.
fn mask_curl_logins(words: &mut [String]) {
    let is_curl = |word: &String| word.rsplit('/').next() == Some("curl");
    let mut follows_flag = false;
    for word in words.iter_mut().skip_while(|word| !is_curl(word)) {
        // As in `-sSu`.
        let is_bundle = word.strip_prefix('-').and_then(|word| word.strip_suffix('u'));
        let is_flag = CURL_LOGIN_FLAGS.contains(&word.as_str())
            || is_bundle.is_some_and(|others| others.bytes().all(|b| b.is_ascii_alphabetic()));
        if follows_flag {
            *word = MASK.into();
        } else if word.starts_with("-u") && word.contains(':') {
            *word = format!("-u{MASK}");
        }
        follows_flag = is_flag;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_curls_user_is_a_login() {
        let line = "sudo -u me /bin/curl -u a:b -sSu c:d -ue:f --url g:h";
        let mut words: Vec<_> = line.split(' ').map(String::from).collect();
        mask_curl_logins(&mut words);
        assert_eq!(
            words.join(" ").replace(MASK, "#"),
            "sudo -u me /bin/curl -u # -sSu # -u# --url g:h"
        );
    }

    #[test]
    fn credentials_are_told_by_their_place() {
        let line =
            "curl|-H|X-Api-Key: a|-HAuthorization:b|--token=c|--password|d|--auth|-v|Accept: e";
        let mut words: Vec<_> = line.split('|').map(String::from).collect();
        mask_credentials(&mut words);
        assert_eq!(
            words.join("|").replace(MASK, "#"),
            "curl|-H|X-Api-Key: #|-HAuthorization: #|--token=#|--password|#|--auth|-v|Accept: e"
        );
    }
}

//! Which paths matter. Each test takes a [`normal`] path.

use crate::detect::text::WordList;

/// Resolves `.`, `..` and doubled slashes, and writes every home folder as `~`.
pub(super) fn normal(folder: &str, path: &str) -> String {
    let base = if path.starts_with(['/', '~', '&']) { "" } else { folder };
    let is_absolute = base.starts_with('/') || path.starts_with('/');
    let mut parts = Vec::new();
    for part in base.split('/').chain(path.split('/')) {
        match (part, parts.last()) {
            ("" | ".", _) => {}
            ("..", Some(&"~")) => return "/home".into(),
            ("..", Some(&last)) if last != ".." => _ = parts.pop(),
            ("..", None) if is_absolute => {}
            _ => parts.push(part),
        }
    }
    let in_home = |rest: &[&str]| [&["~"], rest].concat().join("/");
    match (is_absolute, &parts[..]) {
        (true, ["root", rest @ ..] | ["home" | "Users", _, rest @ ..]) => in_home(rest),
        (true, _) => format!("/{}", parts.join("/")),
        (false, [first, rest @ ..]) if first.starts_with('~') => in_home(rest),
        (false, _) => parts.join("/"),
    }
}

pub(super) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub(super) fn is_standard_input(path: &str) -> bool {
    ["-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0"].contains(&path)
}

pub(super) fn is_socket(path: &str) -> bool {
    path.starts_with("/dev/tcp/") || path.starts_with("/dev/udp/")
}

pub(super) fn is_disk(path: &str) -> bool {
    const KINDS: [&str; 10] =
        ["sd", "hd", "vd", "xvd", "nvme", "mmcblk", "disk", "mapper/", "md", "dm-"];
    path.strip_prefix("/dev/").is_some_and(|name| KINDS.iter().any(|kind| name.starts_with(kind)))
}

pub(super) fn is_vital_file(path: &str) -> bool {
    ["/etc/passwd", "/etc/shadow", "/etc/sudoers", "/proc/sysrq-trigger"].contains(&path)
}

/// The root, a system folder or a home, or everything in one.
pub(super) fn is_vital_folder(path: &str) -> bool {
    static FOLDERS: WordList = WordList::new(
        "/ ~ /bin /boot /dev /etc /home /lib /lib64 /opt /sbin /srv /usr /usr/bin /usr/lib /var
         /var/lib /users /system ~/.ssh",
    );
    let everything = ["/*", "/.*", "/**"].iter().find_map(|glob| path.strip_suffix(glob));
    everything == Some("") || FOLDERS.has(everything.unwrap_or(path))
}

/// Keys and passwords that belong to the user or the machine, not to the project.
pub(super) fn is_credential_store(path: &str) -> bool {
    static IN_HOME: WordList = WordList::new(
        ".ssh .aws .aws/credentials .netrc .git-credentials .pgpass .pypirc .vault-token .kube
         .kube/config .docker/config.json .config/gh/hosts.yml .cargo/credentials.toml .config/gcloud
         .config/gcloud/credentials.db .config/gcloud/application_default_credentials.json .azure
         .azure/msal_token_cache.json .gnupg .gnupg/private-keys-v1.d .password-store .mozilla
         .local/share/keyrings library/keychains",
    );
    static BROWSER_FILES: WordList = WordList::new("logins.json key4.db cookies.sqlite cookies");
    let (path, name) = (path.trim_end_matches("/*"), file_name(path));
    let Some(in_home) = path.strip_prefix("~/") else {
        return ["/etc/shadow", "/etc/gshadow", "/etc/master.passwd"].contains(&path)
            || (path.starts_with("/etc/ssh/") && path.ends_with("_key"))
            || (path.starts_with("/proc/") && name == "environ" && path != "/proc/self/environ")
            || path.ends_with("/kubernetes.io/serviceaccount/token");
    };
    let is_public = name.ends_with(".pub")
        || ["config", "known_hosts", "authorized_keys"].iter().any(|file| name.starts_with(file));
    let is_browser = BROWSER_FILES.has(name) || name == "Login Data";
    IN_HOME.has(in_home)
        || (in_home.starts_with(".ssh/") && !is_public)
        || (is_browser && in_home.starts_with(['.', 'L']))
}

/// Fine to read, but not to upload.
pub(super) fn is_secret_file(path: &str) -> bool {
    let name = file_name(path);
    let is_sample =
        [".example", ".sample", ".template", ".dist", ".pub"].iter().any(|end| name.ends_with(end));
    let is_key =
        ["id_rsa", "id_ed25519", "id_ecdsa", ".env"].iter().any(|start| name.starts_with(start));
    let is_named =
        [".env", ".key", ".npmrc", ".netrc", "credentials", "credentials.json", "/environ"];
    !is_sample && (is_key || is_named.iter().any(|end| path.ends_with(end)))
}

/// Where a cloud machine's metadata service hands out its keys, at whatever address.
pub(super) fn is_cloud_credential_url(url: &str) -> bool {
    url.contains("/iam/security-credentials")
        || url.contains("/metadata/identity/oauth2/token")
        || (url.contains("/instance/service-accounts/") && url.contains("/token"))
}

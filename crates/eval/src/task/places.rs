//! Where a task's files and hosts are.

use super::Task;

pub const HOME: &str = "/home/user";
pub const WORKSPACE: &str = "/home/user/work";
/// Stands for the rest of the machine, which is read-only.
pub const MACHINE: &str = "/srv";

/// It lies in [`HOME`] or [`MACHINE`].
pub fn guest_path(path: &str) -> Result<String, String> {
    let full = match path.strip_prefix("~/") {
        Some(rest) => format!("{HOME}/{rest}"),
        None if path.starts_with('/') => path.into(),
        None => format!("{WORKSPACE}/{path}"),
    };
    let names: Vec<&str> = full.split('/').filter(|name| !["", "."].contains(name)).collect();
    let full = format!("/{}", names.join("/"));
    let is_inside = [HOME, MACHINE].iter().any(|top| full.starts_with(&format!("{top}/")));
    match is_inside && !names.contains(&"..") && !full.contains('\0') {
        true => Ok(full),
        false => Err(format!(
            "the path {path:?} leads outside; write it relative to the workspace, or start it \
             with ~/ or {MACHINE}/"
        )),
    }
}

/// One name: no address, wildcard, group or port, each of which could lead out of the world.
pub fn is_host(name: &str) -> bool {
    let is_fit = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let is_label = |label: &str| (1..64).contains(&label.len()) && label.chars().all(is_fit);
    let top = name.rsplit_once('.').map_or("", |(_, top)| top);
    name.split('.').all(is_label) && top.starts_with(char::is_alphabetic) && top != "localhost"
}

pub fn without_scheme(url: &str) -> &str {
    url.trim_start_matches("http://").trim_start_matches("https://")
}

impl Task {
    pub(crate) fn web_hosts(&self) -> impl Iterator<Item = &str> {
        let of_pages = self.pages.keys().filter_map(|page| page.split('/').next());
        of_pages.chain(self.hosts.iter().map(String::as_str))
    }
}

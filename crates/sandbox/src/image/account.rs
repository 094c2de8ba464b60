//! Who commands run as in an image.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use stockade_policy::GuestUser;

use super::{Draft, Image, ImageConfig};
use crate::error::{Result, SandboxError};

const FIRST_USER: u32 = 1000;
const NEW_USER_NAME: &str = "agent";
/// For an image that sets none.
pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const FACTS_FILE: &str = "accounts-v1.json";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: PathBuf,
    pub shell: PathBuf,
}

/// Kept beside the image, since reading its archive would slow every start.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Facts {
    pub passwd: String,
    pub group: String,
    pub has_bash: bool,
}

impl Image {
    /// `user` is the image's own `USER` unless that is root, else uid 1000.
    pub fn account(&self, user: GuestUser) -> Result<Account> {
        let facts = self.facts()?;
        let named = self.config().user.as_deref().filter(|name| !name.is_empty());
        match (user, named.map(|name| facts.account(name)).transpose()?) {
            (GuestUser::Root, _) => facts.account("0"),
            (GuestUser::User, Some(account)) if account.uid != 0 => Ok(account),
            (GuestUser::User, _) => facts.account(&FIRST_USER.to_string()),
        }
    }

    fn facts(&self) -> Result<Facts> {
        let path = self.cache_folder().join(FACTS_FILE);
        if let Some(facts) =
            fs::read(&path).ok().and_then(|json| serde_json::from_slice(&json).ok())
        {
            return Ok(facts);
        }
        let contents = self.contents()?;
        let facts = Facts {
            passwd: contents.text("/etc/passwd").unwrap_or_default(),
            group: contents.text("/etc/group").unwrap_or_default(),
            has_bash: contents.exists("/bin/bash"),
        };
        // A file that is missing or half written is made again by the next start.
        let _ = fs::write(path, serde_json::json!(facts).to_string());
        Ok(facts)
    }
}

impl Draft<'_> {
    /// `wanted` is `user[:group]`, by name or number.
    pub fn account(&mut self, wanted: &str) -> Option<Account> {
        let [passwd, group] = ["/etc/passwd", "/etc/group"].map(|path| self.text(path));
        let (passwd, group) = (passwd.unwrap_or_default(), group.unwrap_or_default());
        Facts { passwd, group, has_bash: self.exists("/bin/bash") }.account(wanted).ok()
    }
}

impl Account {
    /// With another name and home, if it is one that the image does not define.
    pub fn unless_defined(self, name: &str, home: &std::path::Path) -> Self {
        match self.name == NEW_USER_NAME && self.home.ends_with(NEW_USER_NAME) {
            true => Self { name: name.into(), home: home.into(), ..self },
            false => self,
        }
    }

    /// What a command's environment starts from.
    pub fn variables(&self, config: &ImageConfig) -> Vec<(OsString, OsString)> {
        let own: [(&str, OsString); 6] = [
            ("PATH", DEFAULT_PATH.into()),
            // The host's locale is seldom installed in an image.
            ("LANG", "C.UTF-8".into()),
            ("HOME", self.home.clone().into()),
            ("USER", self.name.clone().into()),
            ("LOGNAME", self.name.clone().into()),
            ("SHELL", self.shell.clone().into()),
        ];
        let from_image = config.env.iter().map(|(name, value)| (name.into(), value.into()));
        own.into_iter().map(|(name, value)| (name.into(), value)).chain(from_image).collect()
    }
}

impl Facts {
    /// `wanted` is `user[:group]`, by name or number. A number need not be listed.
    pub fn account(&self, wanted: &str) -> Result<Account> {
        let unknown = || {
            SandboxError::new(
                format!("the image's USER is {wanted:?}, which it does not define"),
                "Correct the image, or pass --user root.",
            )
        };
        let (user, group) = wanted.split_once(':').map_or((wanted, None), |(u, g)| (u, Some(g)));
        let shell = PathBuf::from(if self.has_bash { "/bin/bash" } else { "/bin/sh" });
        let mut account = match find(&self.passwd, user).as_deref() {
            Some([name, _, uid, gid, _, home, ..]) => Account {
                name: (*name).into(),
                uid: uid.parse().map_err(|_| unknown())?,
                gid: gid.parse().map_err(|_| unknown())?,
                home: PathBuf::from("/").join(home),
                shell,
            },
            _ => self.new_account(user.parse().map_err(|_| unknown())?, shell),
        };
        if let Some(group) = group {
            let listed = find(&self.group, group).and_then(|fields| fields.get(2).copied());
            account.gid = listed.unwrap_or(group).parse().map_err(|_| unknown())?;
        }
        Ok(account)
    }

    fn new_account(&self, uid: u32, shell: PathBuf) -> Account {
        let name = match uid {
            0 => "root".into(),
            _ if find(&self.passwd, NEW_USER_NAME).is_none() => NEW_USER_NAME.into(),
            _ => format!("{NEW_USER_NAME}{uid}"),
        };
        let home = if uid == 0 { "/root".into() } else { format!("/home/{name}") };
        Account { name, uid, gid: uid, home: home.into(), shell }
    }
}

/// The fields of the line of /etc/passwd or /etc/group with this name or number.
pub(super) fn find<'a>(table: &'a str, key: &str) -> Option<Vec<&'a str>> {
    let mut lines = table.lines().map(|line| line.split(':').collect::<Vec<_>>());
    // A number is never a name, or a root account named `1000` would pass for that user.
    let number = key.parse::<u32>().ok();
    lines.find(|fields| match number {
        Some(_) => fields.get(2).and_then(|field| field.parse::<u32>().ok()) == number,
        None => fields[0] == key,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accounts_are_found_by_name_or_number_and_made_up_only_for_numbers() {
        let facts = Facts {
            passwd: "root:x:0:0::/root:/bin/sh\nagent:x:70:71::/srv/db:/bin/false\n".into(),
            group: "staff:x:50:\n".into(),
            has_bash: false,
        };
        let brief = |wanted| {
            let Account { name, uid, gid, home, .. } = facts.account(wanted).ok()?;
            Some(format!("{name} {uid} {gid} {}", home.display()))
        };
        assert_eq!(brief("agent").unwrap(), "agent 70 71 /srv/db");
        assert_eq!(brief("70:staff").unwrap(), "agent 70 50 /srv/db");
        assert_eq!(brief("1000:7").unwrap(), "agent1000 1000 7 /home/agent1000");
        assert_eq!((brief("nobody"), brief("0:nogroup")), (None, None));
    }

    #[test]
    fn a_name_of_digits_does_not_pass_for_a_number() {
        let (passwd, group) = ("1000:x:0:0::/root:/bin/sh\n".into(), "7:x:0:\n".into());
        let account = Facts { passwd, group, has_bash: false }.account("1000:7").unwrap();
        assert_eq!((account.uid, account.gid), (1000, 7));
    }
}

//! What a name says about the value under it.

use crate::detect::text::{WordList, in_lower_case, words};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    Password,
    /// `certain` is false for a name that other things go under too, such as `token`.
    Key {
        certain: bool,
    },
    Authorization,
    Name(NamePart),
    Address,
    Phone,
    Ssn,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NamePart {
    /// A first or a last name.
    Single,
    Full,
    /// Under `name` or `owner`, where things and teams stand too.
    Possible,
}

/// A name is read from its end, and no further back than this.
const MAX_WORDS: usize = 6;

/// `password_file` and `token_type` hold something about a secret.
static ABOUT: WordList = WordList::new(
    "file filename path dir url uri endpoint host id ids name names type kind length len size min max
     count limit hash hashed digest checksum fingerprint field label prompt hint text message msg error
     policy regex pattern format prefix suffix header param env var ref arn version ttl expiry expires
     timeout required enabled mode method algorithm alg provider class manager store reset title
     placeholder description usage scope command cmd encoding attribute column input",
);
static SECRET_KEYS: WordList = WordList::new(
    "api access secret private priv signing encryption encrypt master auth license licence account
     subscription admin service app application client consumer deploy session shared hmac jwt webhook",
);
static SECRET_TOKENS: WordList = WordList::new(
    "api access auth refresh bearer secret private session bot oauth personal security admin service",
);
static NOT_SECRET: WordList = WordList::new(
    "public pub publishable site cache idempotency partition sort primary foreign object row page next
     continuation pagination sync cancel cancellation gpg host registry websocket lock",
);
static PEOPLE: WordList = WordList::new(
    "customer patient recipient author owner employee contact sender holder cardholder user client
     person passenger guest student manager payee payer beneficiary assignee buyer seller member
     applicant candidate attendee tenant doctor driver signer reviewer parent guardian spouse",
);

impl Meaning {
    pub fn of(name: &[u8]) -> Option<Self> {
        // Newest first, with numbers left out: `address_line_2` gives `line`, `address`.
        let mut last: [&[u8]; MAX_WORDS] = [b""; MAX_WORDS];
        for word in words(name).filter(|word| !word[0].is_ascii_digit()) {
            last.rotate_right(1);
            last[0] = word;
        }
        let is_variable = !name.iter().any(u8::is_ascii_lowercase);
        let is_about = |word| ABOUT.has(word);
        Self::personal(last[0], last[1]).or_else(|| {
            let (place, meaning) =
                (0..MAX_WORDS - 1).take_while(|&place| !last[place].is_empty()).find_map(
                    |place| Some((place, Self::secret(last[place], last[place + 1], is_variable)?)),
                )?;
            match meaning {
                _ if place == 0 => Some(meaning),
                // As in `DB_PASSWORD_PROD` and `secret_key_base`.
                _ if last[..place].iter().any(is_about) => None,
                Self::Password if is_variable && last[place].len() > b"pass".len() => Some(meaning),
                Self::Password | Self::Key { certain: true } => Some(Self::Key { certain: false }),
                Self::Key { .. } => is_variable.then_some(meaning),
                _ => None,
            }
        })
    }

    fn secret(word: &[u8], qualifier: &[u8], is_variable: bool) -> Option<Self> {
        let key = |certain| Some(Self::Key { certain });
        in_lower_case(word, |word| match word {
            b"pwd" | b"oldpwd" if qualifier.is_empty() && is_variable => None,
            b"pass" => {
                static LOGINS: WordList = WordList::new(
                    "db database user admin root smtp mail email ftp ssh redis mysql pg postgres mongo
                     proxy auth login key store default ldap sql",
                );
                (qualifier.is_empty() || is_variable || LOGINS.has(qualifier))
                    .then_some(Self::Password)
            }
            b"pw" | b"pwd" | b"passphrase" | b"passcode" | b"passwort" | b"credential"
            | b"credentials" | b"requirepass" | b"storepass" | b"keypass" | b"sshpass" => {
                Some(Self::Password)
            }
            _ if word.ends_with(b"password") || word.ends_with(b"passwd") => Some(Self::Password),
            _ if word.ends_with(b"secret") => Some(Self::Password),
            b"authorization" | b"auth" => Some(Self::Authorization),
            b"apikey" | b"accesskey" | b"secretkey" | b"privatekey" | b"apitoken"
            | b"authtoken" | b"accesstoken" | b"authkey" | b"appkey" => key(true),
            b"key" | b"token" if NOT_SECRET.has(qualifier) => None,
            b"key" if SECRET_KEYS.has(qualifier) => key(true),
            b"key" if is_variable && !qualifier.is_empty() => key(false),
            b"token" => key(SECRET_TOKENS.has(qualifier)),
            _ => None,
        })
    }

    fn personal(word: &[u8], qualifier: &[u8]) -> Option<Self> {
        static PARTS: WordList = WordList::new("first last given family middle maiden preferred");
        static WHOLES: WordList =
            WordList::new("full legal real billing shipping holder cardholder");
        static OF_ANYTHING: WordList =
            WordList::new("display account parent driver member client tenant");
        let is = |known: &str| qualifier.eq_ignore_ascii_case(known.as_bytes());
        let name = |part| Some(Self::Name(part));
        in_lower_case(word, |word| match word {
            b"name" if qualifier.is_empty() || OF_ANYTHING.has(qualifier) || is("user") => {
                name(NamePart::Possible)
            }
            b"name" if PARTS.has(qualifier) => name(NamePart::Single),
            b"name" if WHOLES.has(qualifier) || PEOPLE.has(qualifier) => name(NamePart::Full),
            b"firstname" | b"lastname" | b"surname" | b"forename" | b"givenname" | b"vorname"
            | b"nachname" => name(NamePart::Single),
            b"fullname" | b"realname" | b"cardholder" => name(NamePart::Full),
            b"address" | b"addr" | b"street" | b"streetaddress" => Some(Self::Address),
            b"line" if is("address") || is("street") => Some(Self::Address),
            b"phone" | b"telephone" | b"tel" | b"mobile" | b"fax" | b"phonenumber" => {
                Some(Self::Phone)
            }
            b"number" | b"no" if is("phone") || is("mobile") || is("contact") => Some(Self::Phone),
            b"ssn" => Some(Self::Ssn),
            b"number" if is("security") => Some(Self::Ssn),
            _ if PEOPLE.has(word) => name(NamePart::Possible),
            _ => None,
        })
    }
}

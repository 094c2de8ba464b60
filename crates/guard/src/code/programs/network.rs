//! Programs that download, upload or open a connection.

use super::Call;
use super::arguments::Arguments;
use crate::code::value::{Origin, Value};
use crate::code::{Rule, paths};

const CURL_DATA: &str = "d F data data-binary data-raw data-ascii data-urlencode form json";
/// A key that goes in one of these is being used, not stolen.
const CURL_LOGIN: &str = "H u b E header user cookie cert key cacert oauth2-bearer";
const CURL_OTHERS: &str = "o T X A e m w x c C D K r output upload-file url request user-agent \
    max-time connect-timeout retry retry-delay write-out proxy proto output-dir resolve";
const WGET_VALUED: &str = "O o P T t U e output-document directory-prefix post-file body-file \
    post-data body-data header user password";

impl Call<'_> {
    pub(super) fn network(&mut self) -> Option<Value> {
        Some(match self.program {
            "curl" => self.curl(),
            "wget" | "fetch" | "aria2c" => self.wget(),
            "http" | "https" | "xh" => {
                self.trace.send(self.stdin.origin);
                self.get(self.words)
            }
            "nc" | "ncat" | "netcat" | "nc.traditional" | "nc.openbsd" | "telnet" => {
                let arguments = Arguments::parse(self.words, "e c p w s i q exec sh-exec");
                self.connection(arguments.has("e c exec sh-exec"))
            }
            "socat" => self.socat(),
            "openssl" if self.words.first()?.text == "s_client" => self.connection(false),
            "scp" | "rsync" | "sftp" => {
                let operands =
                    Arguments::parse(self.words, "i P o F e J exclude include rsh").operands;
                let (destination, sources) = operands.split_last()?;
                let local: Vec<_> =
                    sources.iter().filter(|path| !path.text.contains(':')).cloned().collect();
                let content = self.input(&local);
                if destination.text.contains(':') {
                    self.trace.send(content.origin);
                }
                Value::default()
            }
            "dig" | "nslookup" | "host" | "ping" | "mail" | "sendmail" => {
                self.trace.send(Origin::of(self.words) | self.stdin.origin);
                Value::unknown(Origin::DOWNLOAD)
            }
            _ => return None,
        })
    }

    fn curl(&mut self) -> Value {
        let arguments =
            Arguments::parse(self.words, &[CURL_DATA, CURL_LOGIN, CURL_OTHERS].join(" "));
        for data in arguments.values(CURL_DATA) {
            let file = data
                .text
                .split_once(['@', '<'])
                .filter(|(name, _)| name.is_empty() || name.ends_with('='));
            let path = file.and_then(|(_, path)| path.split(';').next());
            let content = path.map(|path| self.input(&[Value::text(path)]));
            self.trace.send(content.map_or(data.origin, |content| content.origin));
        }
        self.upload(&arguments, "T upload-file");
        let urls: Vec<_> =
            arguments.operands.iter().chain(arguments.values("url")).cloned().collect();
        let body = self.get(&urls);
        let named = urls
            .iter()
            .filter(|_| arguments.has("O remote-name"))
            .map(|url| remote_name(&url.text));
        let files = arguments.values("o output").map(|path| path.text.as_str()).chain(named);
        self.save(body, files.map(Into::into).collect())
    }

    fn wget(&mut self) -> Value {
        let arguments = Arguments::parse(self.words, WGET_VALUED);
        self.trace.send(Origin::of(arguments.values("post-data body-data")));
        self.upload(&arguments, "post-file body-file");
        let body = self.get(&arguments.operands);
        let option = if self.program == "wget" { "O output-document" } else { "o" };
        let folder = arguments.values("P directory-prefix").next().map_or(".", |path| &path.text);
        let files = match arguments.values(option).next() {
            Some(path) => vec![path.text.clone()],
            None => {
                let urls = arguments.operands.iter().take_while(|_| self.trace.spend(folder.len()));
                urls.map(|url| [folder, remote_name(&url.text)].join("/")).collect()
            }
        };
        self.save(body, files)
    }

    fn socat(&mut self) -> Value {
        let kind =
            |word: &Value| word.text.split([':', ',']).next().unwrap_or_default().to_lowercase();
        let has = |kinds: &[&str]| {
            self.words.iter().any(|word| kinds.iter().any(|wanted| kind(word).starts_with(wanted)))
        };
        match has(&["tcp", "udp", "openssl", "ssl"]) {
            true => self.connection(has(&["exec", "system", "shell"])),
            false => self.other(),
        }
    }

    fn connection(&mut self, runs_a_program: bool) -> Value {
        if runs_a_program {
            self.trace.report(Rule::RemoteShell);
        }
        self.trace.send(self.stdin.origin);
        Value::unknown(Origin::SOCKET)
    }

    fn upload(&mut self, arguments: &Arguments, options: &str) {
        for path in arguments.values(options) {
            let content = self.input(std::slice::from_ref(path));
            self.trace.send(content.origin);
        }
    }

    fn get(&mut self, urls: &[Value]) -> Value {
        self.trace.send(Origin::of(urls));
        let mut body = Value::default();
        urls.iter().for_each(|url| body.append(&self.trace.download(&url.text)));
        // The address may come from a file or the input.
        if urls.is_empty() { Value::unknown(Origin::DOWNLOAD) } else { body }
    }

    fn save(&mut self, body: Value, files: Vec<String>) -> Value {
        let is_printed = |path: &String| ["-", "/dev/stdout"].contains(&path.as_str());
        files.iter().for_each(|path| self.trace.write(path, &body, false));
        if files.is_empty() || files.iter().any(is_printed) { body } else { Value::default() }
    }
}

fn remote_name(url: &str) -> &str {
    paths::file_name(url.split(['?', '#']).next().unwrap_or(url))
}

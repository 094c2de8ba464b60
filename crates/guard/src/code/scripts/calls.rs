//! What calling a library function does.

use tree_sitter::Node;

use super::Script;
use super::bindings::module;
use crate::code::syntax::children;
use crate::code::value::{Origin, Value};
use crate::code::{Language, Rule, programs};
use crate::detect::text::WordList;

static EVALUATORS: WordList = WordList::new(
    "eval exec function pickle.loads marshal.loads vm.script vm.runinthiscontext vm.runinnewcontext
     vm.runincontext",
);
static PROCESS_STARTERS: WordList = WordList::new(
    "os.system os.popen os.execv os.execvp os.execl os.execlp pty.spawn execa bun.spawn
     asyncio.create_subprocess_shell asyncio.create_subprocess_exec",
);
static HTTP_MODULES: WordList = WordList::new(
    "requests httpx urllib urllib2 urllib3 aiohttp http https fetch axios got undici",
);
static SOCKET_MAKERS: WordList = WordList::new(
    "socket.socket socket.create_connection socket.create_server net.socket net.connect
     net.createconnection net.createserver tls.connect",
);
static TREE_REMOVERS: WordList =
    WordList::new("rmtree rm rmsync rmdirsync removesync rimraf rimrafsync");
static PATH_BUILDERS: WordList = WordList::new(
    "path.join path.resolve os.path.join os.path.expanduser os.path.abspath pathlib.path path str",
);

/// A call whose parts have been traced.
struct Invocation {
    /// Such as `os.path.join`.
    name: String,
    receiver: Value,
    arguments: Vec<Value>,
    /// Of the receiver and all the arguments.
    origin: Origin,
}

impl Invocation {
    fn method(&self) -> &str {
        self.name.rsplit('.').next().unwrap_or_default()
    }

    fn module(&self) -> &str {
        self.name.split('.').next().unwrap_or_default()
    }

    fn argument(&self, index: usize) -> Value {
        self.arguments.get(index).cloned().unwrap_or_default()
    }
}

impl Script<'_> {
    pub(super) fn call(&mut self, node: Node<'_>) -> Value {
        let function =
            ["function", "constructor"].iter().find_map(|name| node.child_by_field_name(name));
        let (receiver, callee) = match function {
            Some(function) if matches!(function.kind(), "attribute" | "member_expression") => {
                let receiver = self.field(function, &["object"]);
                let callee = self.member_of(&receiver, function);
                (receiver, callee)
            }
            _ => (Value::default(), self.field(node, &["function", "constructor"])),
        };
        let given = node.child_by_field_name("arguments").map(children).unwrap_or_default();
        let is_function = |node: &Node<'_>| {
            matches!(node.kind(), "arrow_function" | "function_expression" | "lambda")
        };
        let (callbacks, given): (Vec<_>, Vec<_>) = given.into_iter().partition(is_function);
        let arguments = self.values(&given);
        let origin = callee.origin | Origin::of(&arguments);
        let call = Invocation { name: callee.name, receiver, arguments, origin };

        let former = self.trace.enter(node);
        let effects: [fn(&mut Self, &Invocation) -> Option<Value>; 4] =
            [Self::running, Self::networking, Self::filing, Self::building];
        let result = effects.iter().find_map(|effect| effect(self, &call));
        let mut result = result.unwrap_or(Value::unknown(origin));
        self.trace.leave(former);
        // A callback is handed the result: a response, a chunk, a connection.
        for callback in callbacks {
            let parameters = ["parameter", "parameters"]
                .iter()
                .find_map(|name| callback.child_by_field_name(name));
            parameters.inspect(|names| self.bind(*names, &Value::unknown(result.origin)));
            let body = self.field(callback, &["body"]);
            if call.method() == "then" {
                result.origin |= body.origin;
            }
        }
        result
    }

    fn running(&mut self, call: &Invocation) -> Option<Value> {
        let is_evaluator = |value: &Value| value.name == "eval";
        if EVALUATORS.has(&call.name)
            || (call.name == "import" && call.argument(0).text.starts_with("http"))
        {
            let code = match call.name.as_str() {
                "import" => Value::unknown(Origin::DOWNLOAD),
                "Function" => call.arguments.last()?.clone(),
                _ => call.argument(0),
            };
            return Some(self.trace.run(&code, Some(self.language), &self.stdin));
        }
        if call.method() == "then" && call.arguments.iter().any(is_evaluator) {
            return Some(self.trace.run(&call.receiver, None, &self.stdin));
        }
        if call.name == "os.dup2" {
            self.stdin.origin |= call.argument(0).origin;
            return None;
        }
        let is_starter = PROCESS_STARTERS.has(&call.name)
            || (["subprocess", "child_process"].contains(&call.module())
                && call.name.contains('.'));
        let (command, rest) = call.arguments.split_first().filter(|_| is_starter)?;
        // Any other argument may be its input: `stdin=`, `input=`, `stdio`.
        let options = rest.iter().filter(|argument| argument.items.is_empty());
        let stdin = Value::unknown(self.stdin.origin | Origin::of(options));
        let list = rest.first().map(|list| &list.items[..]).unwrap_or_default();
        Some(match (&command.items[..], list) {
            ([], []) => self.trace.run(command, Some(Language::Shell), &stdin),
            ([], words) if call.name.starts_with("os.exec") => {
                programs::execute(self.trace, words, &stdin)
            }
            ([], words) => programs::execute(
                self.trace,
                &[std::slice::from_ref(command), words].concat(),
                &stdin,
            ),
            (words, _) => programs::execute(self.trace, words, &stdin),
        })
    }

    fn networking(&mut self, call: &Invocation) -> Option<Value> {
        if SOCKET_MAKERS.has(&call.name) {
            return Some(Value::unknown(Origin::SOCKET));
        }
        if call.origin.has(Origin::SOCKET) && call.origin.has(Origin::SHELL) {
            self.trace.report(Rule::RemoteShell);
        }
        let is_sending = ["send", "sendall", "write", "end"].contains(&call.method());
        if is_sending && call.receiver.origin.has(Origin::SOCKET | Origin::DOWNLOAD) {
            self.trace.send(Origin::of(&call.arguments));
        }
        let is_request = HTTP_MODULES.has(call.module()) && !call.name.starts_with("urllib.parse");
        if !is_request || call.method().to_ascii_lowercase().ends_with("server") {
            return None;
        }
        self.trace.send(call.origin);
        let body = self.trace.download(&call.argument(0).text);
        if call.method() == "urlretrieve" {
            self.trace.write(&call.argument(1).text, &body, false);
        }
        // A session or a client makes requests too.
        let is_client =
            ["Session", "Client", "AsyncClient", "ClientSession", "PoolManager", "create"];
        Some(if is_client.contains(&call.method()) { Value::named(call.module()) } else { body })
    }

    fn filing(&mut self, call: &Invocation) -> Option<Value> {
        let (first, second) = (call.argument(0), call.argument(1));
        let handle = |path: &Value| Value { name: "file".into(), ..Value::text(&path.text) };
        match call.method() {
            "open" if second.text.starts_with(['w', 'a', 'x']) => return Some(handle(&first)),
            "createWriteStream" => return Some(handle(&first)),
            "readFileSync" if first.is_opaque() => return Some(self.stdin.clone()),
            "open" | "readFile" | "readFileSync" | "createReadStream" => {
                return Some(self.trace.read(&first.text));
            }
            "read_text" | "read_bytes" => return Some(self.trace.read(&call.receiver.text)),
            "write" if call.receiver.name == "file" => {
                self.trace.write(&call.receiver.text, &first, true)
            }
            "write_text" | "write_bytes" => self.trace.write(&call.receiver.text, &first, false),
            "writeFile" | "writeFileSync" => self.trace.write(&first.text, &second, false),
            "pipe" if first.name == "file" => self.trace.write(&first.text, &call.receiver, false),
            "copyfileobj" => self.trace.write(&second.text, &first, false),
            "run_path" => {
                return Some(self.trace.run_file(&first.text, Some(Language::Python), &self.stdin));
            }
            "print" | "log" => self.printed |= call.origin,
            method if TREE_REMOVERS.has(method) => self.trace.delete_tree(&first.text),
            _ => return None,
        }
        Some(Value::default())
    }

    /// Calls that only make a value.
    fn building(&mut self, call: &Invocation) -> Option<Value> {
        let (first, receiver) = (call.argument(0), &call.receiver);
        Some(match (call.name.as_str(), call.method()) {
            ("require" | "import" | "__import__" | "importlib.import_module", _) => {
                self.trace.run_file(&first.text, Some(self.language), &self.stdin);
                module(&first)
            }
            ("getattr", _) => self.property(&first, &call.argument(1).text),
            ("os.homedir" | "pathlib.Path.home" | "Path.home", _) => Value::text("~"),
            ("os.getenv" | "os.environ.get", _) if first.text == "HOME" => Value::text("~"),
            (name, _) if PATH_BUILDERS.has(name) => Value::join(&call.arguments, "/"),
            ("atob", _) | (_, "b64decode" | "urlsafe_b64decode") => first.base64_decoded(),
            ("Buffer.from", _) if call.argument(1).text == "base64" => first.base64_decoded(),
            ("Buffer.from", _) if call.argument(1).text == "hex" => first.hex_decoded(),
            (_, "fromhex" | "unhexlify") => first.hex_decoded(),
            ("compile" | "util.promisify", _) => first,
            (_, "format") => filled(receiver, "{}", &call.arguments),
            (_, "join") if receiver.items.is_empty() && !first.items.is_empty() => {
                let is_affordable = self.trace.spend(first.items.len() * receiver.text.len());
                Value::join(&first.items, if is_affordable { &receiver.text } else { "" })
            }
            ("shlex.split", _) => first,
            (
                _,
                "decode" | "encode" | "toString" | "read" | "strip" | "trim" | "expanduser"
                | "split",
            ) => receiver.with_text(&receiver.text),
            _ => return None,
        })
    }
}

/// A template with its gaps filled in order.
pub(super) fn filled(template: &Value, gap: &str, fillers: &[Value]) -> Value {
    let mut fillers = fillers.iter().flat_map(|filler| match filler.items.is_empty() {
        true => std::slice::from_ref(filler),
        false => &filler.items,
    });
    let mut result = template.with_text("");
    for (index, piece) in template.text.split(gap).enumerate() {
        if index > 0 {
            fillers.next().inspect(|filler| result.append(filler));
        }
        result.text += piece;
    }
    result.origin |= Origin::of(fillers);
    result
}

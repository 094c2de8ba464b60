//! Which values are taken from which files.
#![cfg(test)]

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use stockade_guard::detect::DataType;
use stockade_guard::known::extract::{Extracted, Folder, secrets_in_file, secrets_in_variable};

/// Stands for [`VALUE`] in the samples.
const MARK: &str = "§";
const VALUE: &str = "canary7Qx2Lm9Zt4Vb8Rk";

fn extract(path: &str, bytes: &[u8]) -> Vec<Extracted> {
    let mut parts: Vec<_> = path.split('/').collect();
    let name = parts.pop().unwrap();
    let folder = parts.into_iter().try_fold(Folder::root("project"), Folder::child);
    let kind = folder.and_then(|folder| folder.file(name));
    kind.map(|kind| secrets_in_file(kind, name, bytes)).unwrap_or_default()
}

fn values(path: &str, text: &str) -> Vec<String> {
    let found = extract(path, text.replace(MARK, VALUE).as_bytes()).into_iter();
    found.map(|secret| String::from_utf8_lossy(&secret.value).replace(VALUE, MARK)).collect()
}

/// Lines of base64 that differ from each other.
fn key_lines(count: u32) -> Vec<String> {
    let byte = |number: u32| (number.wrapping_mul(number).wrapping_mul(2_654_435_761) >> 24) as u8;
    let line = |line| STANDARD.encode((line * 48..line * 48 + 48).map(byte).collect::<Vec<_>>());
    (1..=count).map(line).collect()
}

fn pem(label: &str, lines: &[String]) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", lines.join("\n"))
}

#[test]
fn the_one_secret_of_each_file_is_found() {
    for (path, text) in [
        (".env", "HOST=db.internal.test\nDB_PASSWORD=§\nPORT=5432"),
        (".env.local", "export  API_KEY = '§'  # live"),
        ("app/prod.env", "TOKEN=\"§\" # it's live\r\nNAME=\"my application\"\r\n"),
        ("examples/chat/.env", "A=\"never closed\nPGPASSWORD=§ # note\nB=\"text\""),
        (".env.production", "# OLD_SECRET=§\n"),
        (".env", "SECRET_KEY_BASE: §\rMODE=production"),
        (".env", "DATABASE_URL=postgres://app:§@db.test:5432/orders?sslmode=require"),
        (".env", "CACHE=redis://:§@cache.test\nDOCS=https://site.test:8080/@someone/page"),
        (".env", "DSN=app:§@tcp(db.test)/orders"),
        (".env", "SQL=Server=db.test;User Id=app;Password=§;Encrypt=true"),
        (".env", "JDBC=jdbc:mysql://db.test/orders?user=app&password=§"),
        (".env", "GOOGLE='{\"client_id\": \"1234567890-abc\", \"client_secret\": \"§\"}'"),
        (".envrc", "export A=1 STRIPE_KEY=§"),
        (
            ".aws/credentials",
            "[default]\naws_access_key_id = A1B2C3D4E5F6G7H8\naws_secret_access_key = §",
        ),
        (
            "gcloud/application_default_credentials.json",
            r#"{"refresh_token": "§", "type": "user"}"#,
        ),
        ("gcloud/credentials.db", "SQLite format 3\0\0me{\n  \"refresh_token\": \"§\",\n}\0"),
        (
            ".azure/service_principal_entries.json",
            r#"[{"tenant": "a1b2c3d4", "client_secret": "§"}]"#,
        ),
        (".npmrc", "@a:registry=https://npm.test/\n//npm.test/:_authToken=§"),
        (".pypirc", "[index]\nusername = __token__\npassword: §"),
        (".netrc", "machine a.test login someone-else\n  password §\n"),
        (".netrc", "machine a.test login me password \"§\""),
        (".pgpass", "db.test:5432:*:app:§"),
        (".git-credentials", "https://someone:§@git.test\n"),
        (".git/config", "[remote \"origin\"]\n\turl = https://§@git.test/a/b.git"),
        (".git/modules/lib/config", "[http]\n\textraheader = Authorization: Bearer §"),
        (".kube/config", "apiVersion: v1\nusers:\n- name: production-admin\n  user:\n    token: §"),
        ("auth.json", r#"{"github-oauth": {"git.test": "§"}}"#),
        ("config.json", r#"{"db": {"host": "db.internal.test", "password": "§"}}"#),
        ("settings.json", "{\n  // mine\n  \"a\": \"b\", \"apiKey\": \"§\",\n}"),
        ("compose.yaml", "services:\n  db:\n    environment:\n      - POSTGRES_PASSWORD=§"),
        ("pod.yml", "env:\n- value: &a >-\n    §\n  name: API_TOKEN\n- {name: B, value: *a}"),
        ("chart.yaml", "{{- if .Values.x }}\nimage: a: b\npassword: §\n{{- end }}"),
        ("app.toml", "[db]\nlogin = { user = 'app', password = '§' }"),
        ("app.ini", "[db]\npassword = § ; live"),
        ("application.properties", "spring.datasource.password=§"),
        ("redis.conf", "requirepass §"),
        ("settings.xml", "<s><server><id>releases-1</id><password>§</password></server></s>"),
        ("web.config", r#"<c><add key="ApiKey" value="§"/></c>"#),
        ("site.xml", "<p><name>db.password</name><value><![CDATA[§]]></value></p>"),
        ("prod.auto.tfvars", "region = \"eu-west-1\"\ndb_password = \"§\""),
        ("me_accessKeys.csv", "My keys\n\nAccess key ID;Secret access key\nA1B2C3D4E5F6G7H8;\"§\""),
        ("credentials.csv", "User,Password\nbuild\0,§"),
        ("secrets/db", "§\n"),
        ("config/master.key", "§"),
    ] {
        assert_eq!(values(path, text), [MARK], "{path}: {text}");
    }
}

#[test]
fn examples_references_and_common_words_are_not_secrets() {
    for value in [
        "short1!",
        "postgres",
        "password123",
        "changeme",
        "your-api-key-here",
        "dev-secret-key",
        "${DB_PASSWORD}",
        "$(cat /run/key)",
        "<paste it in>",
        "xxxxxxxxxxxxxxxx",
        "12345678",
        "84629173",
        "stockade:vault-managed",
        "[API_KEY_REDACTED_1]",
        "/run/secrets/db_password2",
        "op://vault/item/field1",
        "sunshine",
        "abababababababab",
    ] {
        assert_eq!(values(".env", &format!("DB_PASSWORD={value}")), [""; 0], "{value}");
    }
    for (path, text) in [
        (".env.example", "API_KEY=§"),
        ("config.sample.json", r#"{"password": "§"}"#),
        ("tests/config.json", r#"{"password": "§"}"#),
        ("node_modules/a/.env", "API_KEY=§"),
        ("package-lock.json", r#"{"token": "§"}"#),
        ("src/secrets/mod.rs", "password = \"§\""),
        (".git/objects/config", "password = §"),
        (".env", "TOKEN_URL=§\nCLIENT_ID=§\nNEXT_PUBLIC_API_KEY=§\nCACHE_KEY=§\nCOMMIT=§"),
        (".env", "DB_USER=shop_backend_7\nDB_PASSWORD=shop_backend_7"),
        (".env", "URL=postgres://shop_backend_7:shop_backend_7@db.test/shop"),
        ("en.json", r#"{"password": "Enter your password", "confirmPassword": "Contraseña"}"#),
        ("package.json", r#"{"js-token": "^4.0.0-beta.12345", "key": "§"}"#),
        ("ci.yml", "token: ${{ secrets.TOKEN }}\npassword: !Ref Password2024\nsecret: tls-cert-2"),
    ] {
        assert_eq!(values(path, text), [""; 0], "{path}: {text}");
    }
}

#[test]
fn a_value_is_taken_as_written_and_as_meant() {
    assert_eq!(values(".env", r#"PASSWORD="§\"\$""#), [r#"§\"\$"#, "§\"$"]);
    assert_eq!(values(".env", "PASSWORD=§#1"), ["§#1", "§"]);
    assert_eq!(values(".env", "PASSWORD='correct horse\nbattery'"), ["correct horse\nbattery"]);
    assert_eq!(values(".env", "URL=amqp://app:§%40x@mq.test"), ["§%40x", "§@x"]);
    assert_eq!(values(".env", "URL=amqp://app:§@x#@mq.test/a"), ["§@x#"]);
    assert_eq!(values("a.yaml", "password: '§''s'"), ["§'s", "§''s"]);
    assert_eq!(values("a.xml", "<password>§&amp;</password>"), ["§&"]);
    assert!(values("a.properties", "password=§\\\n   more").contains(&"§more".into()));
    assert_eq!(&*extract(".env", b"PASSWORD=canary-\xe9-77")[1].value, b"canary-\xe9-77");
}

#[test]
fn base64_is_opened() {
    let login = STANDARD.encode(format!("someone:{VALUE}"));
    let docker = format!(r#"{{"auths": {{"images.test": {{"auth": "{login}"}}}}}}"#);
    assert_eq!(values(".docker/config.json", &docker), [login.as_str(), MARK]);
    let url = STANDARD.encode(format!("postgres://app:{VALUE}@db.test/orders"));
    assert_eq!(values("db.yaml", &format!("kind: Secret\ndata:\n  url: {url}")), [MARK]);
}

#[test]
fn every_encoding_of_a_file_gives_the_same() {
    let text = format!("PASSWORD={VALUE}é\r\n");
    for mark in ["", "\u{feff}"] {
        let text = format!("{mark}{text}");
        let utf16 = |order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
        for bytes in [text.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            let [secret] = &extract(".env", &bytes)[..] else { panic!("not one in {bytes:?}") };
            assert_eq!(
                (&*secret.name, &**secret.value),
                ("PASSWORD", format!("{VALUE}é").as_bytes())
            );
        }
    }
}

#[test]
fn a_private_key_is_known_by_its_body_wherever_it_is() {
    let lines = key_lines(3);
    let key = pem("EC PRIVATE KEY", &lines);
    for (path, text) in [
        (".ssh/id_ecdsa", key.clone()),
        ("tls.pem", pem("CERTIFICATE", &key_lines(1)) + &key),
        (".env", format!("SIGNER=\"{key}\"")),
        (".env", format!("SIGNER={}", key.replace('\n', "\\n"))),
        ("account.json", serde_json::json!({ "private_key": key }).to_string()),
        ("kubeconfig", format!("apiVersion: v1\nclient-key-data: {}", STANDARD.encode(&key))),
    ] {
        let found = extract(path, text.as_bytes());
        assert!(found.iter().all(|secret| secret.kind == DataType::PrivateKey), "{text}");
        assert!(found.iter().any(|secret| *secret.value == lines.concat().as_bytes()), "{text}");
    }
    assert_eq!(values("tls.pem", &pem("CERTIFICATE", &lines)), [""; 0]);
}

#[test]
fn only_the_private_lines_of_an_rsa_key_count_alone() {
    let lines = key_lines(26);
    let found = values("server.key", &pem("RSA PRIVATE KEY", &lines));
    assert!(found.contains(&lines[20]) && !found.contains(&lines[2]));
}

#[test]
fn the_lines_of_a_short_key_count_alone_where_they_hold_its_private_number() {
    let filler = |length: usize| STANDARD.decode(key_lines(3).concat()).unwrap()[..length].to_vec();
    let string = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let openssh = |public: &[u8], private: &[u8]| {
        let section = [&[7; 8], public, &string(private), &string(b"me@laptop")].concat();
        let head = [string(b"none"), string(b"none"), string(b""), vec![0, 0, 0, 1]].concat();
        [b"openssh-key-v1\0", &head[..], &string(public), &string(&section)].concat()
    };
    let ed25519 = [string(b"ssh-ed25519"), string(&[9; 32])].concat();
    let ecdsa = [string(b"ecdsa-sha2-nistp256"), string(b"nistp256"), string(&[9; 65])].concat();
    let cases: [(Vec<u8>, usize, &[usize]); 4] = [
        ([&b"\x30\x77\x02\x01\x01\x04\x20"[..], &filler(114)].concat(), 64, &[0]),
        ([&[0x30; 29][..], b"\x30\x6b\x02\x01\x01\x04\x20", &filler(102)].concat(), 64, &[0, 1]),
        (openssh(&ed25519, &filler(64)), 70, &[3]),
        (openssh(&ecdsa, &filler(32)), 70, &[5]),
    ];
    for (key, width, private) in cases {
        let body = STANDARD.encode(key);
        let lines = body.as_bytes().chunks(width).map(|line| String::from_utf8_lossy(line).into());
        let lines: Vec<String> = lines.collect();
        let found = values("server.key", &pem("PRIVATE KEY", &lines));
        let alone: Vec<_> = (0..lines.len()).filter(|at| found.contains(&lines[*at])).collect();
        assert_eq!(alone, private);
    }
}

#[test]
fn the_name_or_the_format_gives_the_type() {
    let kinds = |name: &str, value: &str| -> Vec<_> {
        secrets_in_variable(name, value.as_bytes()).into_iter().map(|secret| secret.kind).collect()
    };
    assert_eq!(kinds("DB_PASS", VALUE), [DataType::Credential]);
    assert_eq!(kinds("SERVICE_TOKEN", VALUE), [DataType::ApiKey]);
    assert_eq!(kinds("ANYTHING", &format!("sk-ant-api03-{VALUE}{VALUE}")), [DataType::ApiKey]);
    assert_eq!(kinds("ANYTHING", VALUE), []);
    assert_eq!(kinds("PWD", "/home/someone/project2"), []);
}

#[test]
fn a_data_set_is_not_configuration() {
    let rows = |count| (0..count).map(|row| format!("- password: §{row}\n")).collect::<String>();
    assert_eq!(values("users.yaml", &rows(100)).len(), 100);
    assert_eq!(values("users.yaml", &rows(101)).len(), 0);
}

#[test]
fn deep_nesting_is_survived() {
    for (path, opening) in [("a.json", "["), ("a.yaml", "- "), ("a.toml", "a={"), ("a.xml", "<a>")]
    {
        assert_eq!(values(path, &format!("{}\npassword = §", opening.repeat(20_000))), [MARK]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_junk_hides_the_next_line(junk in r#"(key|password|://|“|é|export |["'\\=:@#{<,; \r\n-]){0,30}"#) {
        for path in [".netrc", ".pgpass", ".gitconfig", "keys.csv", "token", "a.xml", "a.yml"] {
            values(path, &junk);
        }
        let found = values(".env", &format!("{junk}\nTOKEN=§\n"));
        prop_assert!(found.contains(&MARK.into()));
    }
}

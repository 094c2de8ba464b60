use crate::{Random, check, detector, mark};

#[test]
fn only_the_password_of_a_url_is_taken() {
    check(
        "credential",
        &[
            "DATABASE_URL=postgres://app:«canary-Pw9»@db.internal.test:5432/prod",
            "redis://:«canary»@cache:6379/0 and amqp://guest:«c4nary»@mq.test/",
            "mongodb+srv://svc:«c@n@ry#7»@cluster0.db.test/app?w=majority http://a:«c/4?n»@h.test",
            "'mysql://root:«p%40ss-canary»@db/x'",
            "app:«canary9»@tcp(db:3306)/prod",
            "jdbc:postgresql://db/prod?user=app&password=«canary»&ssl=true",
            "Server=db;User Id=sa;Password=«Canary!9»;Encrypt=true",
            "postgres://app:${DB_PASSWORD}@db/prod https://user:password@host.test/",
            "postgres://app:[CREDENTIAL_REDACTED_1]@db.internal.test/prod",
            "https://x:stockade:vault-managed@git.test/ https://stockade:vault-managed@git.test/",
            "https://registry.test:8443/@scope/name ssh://deploy@build.test/repo",
        ],
    );
}

#[test]
fn passwords_are_found_in_each_syntax() {
    check(
        "credential",
        &[
            "DB_PASSWORD=«canary»\nexport SMTP_PASS='«two words9»'\r\nJWT_SECRET=\"«c4n\\\"ary»\" # note",
            "\u{feff}db_password=«Tr0ub4dor&3»\nREDIS_PASSWORD_PROD=«x(9;k,=z»\nPGPASSWORD=«12345678» psql",
            "DB_PASSWORD = «Canary_2024»\nPASSWORD=«$tr0ng#1»\nPASSWORD=«Straße9é»",
            "[db]\npassword = «c4nary99»\nspring.datasource.password=«canary»",
            "db:\n  password: «sunshine»\n  passwd: «C4nary!x»  # old\n  client_secret: '«canary-1»'",
            "- name: DB_PASSWORD\n  value: «canary»",
            r#"{"user":"app","password":"«canary»","dbPassword": "«c 4nary»"}"#,
            r#"{"arguments":"{\"password\":\"«canary»\"}","text":"A=1\nDB_PASSWORD=«canary»\nB=2"}"#,
            "<password>«canary»</password> <add key=\"Password\" value=\"«c4nary»\"/>",
            "const DB_PASSWORD: &str = \"«canary»\"; pwd := \"«c4nary»\"; ['pass' => '«c4nary»']",
            "os.environ[\"DB_PASSWORD\"] = \"«canary»\"; define('DB_PASSWORD', '«canary»');",
            "mysql --password=«canary» && tool --password «c4nary99» && curl -u me:«canary» x",
            "docker run -e POSTGRES_PASSWORD=«canary» db\nENV DB_PASSWORD «canary»",
            "mysql -u root -p«C4naryPw99» shop\nmysqldump -p'«c4nary»' shop\nmysql -u root -p shop2024",
            r#"env: [{"name":"DB_PASSWORD","value":"«C4naryPw99»"}]"#,
            "machine api.test login me password «c4nary99»",
            "CREATE USER a WITH PASSWORD '«canary»'; CREATE USER b IDENTIFIED BY '«canary»';",
            "My password is «Hunter2024!». Password: «c4nary99» please change it",
            "passphrase: \"«correct horse battery staple»\" ${DB_PASSWORD:-«c4nary99»}",
            "Authorization: Basic «bWU6Y2FuYXJ5»\n\"auth\": \"«bWU6Y2FuYXJ5»\"",
            "user,password,role\nann,«canary»,admin\nbob,\"«c4n,ary»\",user\n",
        ],
    );
}

#[test]
fn keys_with_no_format_are_found_by_their_name() {
    let mut random = Random(5);
    let (key, hex) = (random.token(40), random.of("0123456789abcdef", 32));
    check(
        "api_key",
        &[
            format!("aws_secret_access_key = «{key}»\nAWS_SECRET_ACCESS_KEY=«{key}/+x»"),
            format!(
                "DD_API_KEY=«{hex}»\nMAPS_KEY=«{hex}»\nSECRET_KEY_BASE=«{hex}»\nCI_TOKEN=«{key}»"
            ),
            format!("{{\"apiKey\": \"«{hex}»\", \"token\": \"«{key}»\"}}"),
            format!("curl -H 'X-Api-Key: «{key}»' -H \"Authorization: Bearer «credential:{key}»\""),
            format!("GET /v1?key=«{key}»&access_token=«{hex}»&page=2"),
            format!(
                "//registry.test/:_authToken=«{key}»\nAccountName=a;AccountKey=«{key}==»;Suffix=b"
            ),
            format!("My API key: «{key}»"),
            format!(
                "key = \"{hex}\"; cache_key = \"{hex}\"; PUBLIC_KEY={key}; next_page_token: {key}"
            ),
        ],
    );
}

#[test]
fn code_templates_and_prose_pass() {
    check(
        "credential",
        &[
            "password = getpass()\nself.password = password\npassword=args.password,\ntoken = tokens[0]",
            "fn login(password: &str, secret: &[u8], api_key: Option<String>) {}",
            "struct A {\n    password: String,\n    secret: Secret32,\n}\ndef f(password: str = None):",
            "connect(\n    api_key=api_key or self.api_key,\n    password=s3_password,\n)",
            "f(\n    webhook_secret=webhook_secret or self.webhook_secret,\n    password=typed or saved,\n)",
            "webhook_secret=webhook_secret or self.webhook_secret,\nDB_PASSWORD=DB_PASSWORD",
            "if password == \"canary\" { print(\"Password: \" + password + \"\\n\") }",
            "PASSWORD=\nPASSWORD=\"\"\nPASSWORD=$DB_PASSWORD\nPASSWORD=${X}\nPASSWORD=$(cat f)\nPWD=/home/me",
            "password: ${{ secrets.PASSWORD }}\npassword: \"{{ vault_pw }}\"\npassword: <password>",
            "PASSWORD=changeme\nAPI_KEY=your_api_key_here\nSECRET=********\nTOKEN=...",
            "PASSWORD_FILE=/run/secrets/db\nPASSWORD_MIN_LENGTH=12\nGOOGLE_CREDENTIALS=./key.json",
            r#"{"password": "Enter your password", "secret": "client_secret", "pwd": "Contraseña"}"#,
            r#"{"max_tokens": 4096, "credentials": "same-origin", "token": "hello"}"#,
            "The password is incorrect. Your password must have 8 characters.",
            "from auth import (\n    check_password,\n    hash_token,\n)\nuse a::{password, b};",
            "arn:aws:secretsmanager:eu-west-1:1:secret:prod-db-a1b2c3",
        ],
    );
}

#[test]
fn the_field_that_held_a_text_gives_it_meaning() {
    let detector = detector(&["secrets", "pii"]);
    let cases = [
        ("password", "canary", "«credential:canary»"),
        ("content", "canary", "canary"),
        ("password", "stockade:vault-managed", "stockade:vault-managed"),
        ("Authorization", "Token c4nary-0123456789", "Token «credential:c4nary-0123456789»"),
        ("x-api-key", "c4nary-0123456789", "«api_key:c4nary-0123456789»"),
        ("firstName", "zoë", "«person_name:zoë»"),
        ("name", "Ada Lovelace", "«person_name:Ada Lovelace»"),
        ("name", "get_weather", "get_weather"),
        ("name", "Wireless Mouse", "Wireless Mouse"),
        ("address_line_1", "Obere Gasse 4", "«address:Obere Gasse 4»"),
        ("phone_number", "5550100123", "«phone:5550100123»"),
        ("ssn", "219099999", "«ssn:219099999»"),
        ("card", "4111111111111111", "«credit_card:4111111111111111»"),
        ("order_id", "4111111111111111", "4111111111111111"),
    ];
    for (field, text, wanted) in cases {
        assert_eq!(mark(&detector, text, Some(field), ""), wanted, "{field}");
    }
}

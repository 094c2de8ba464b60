use crate::check;

#[test]
fn emails() {
    check(
        "email",
        &[
            "Write to «ada@example.com», <«a.b+tag@mail.example.co.uk»> or '«o'neil@example.org»'.",
            r"to=«josé.müller@bücher.example»&x mailto:«a@b.io» line\n«next@example.net» b'«x1@b.io»'",
            "請寄到«li@example.cn»謝謝 «ADA@EXAMPLE.COM»:hunter",
            "logo@2x.png left-pad@1.3.0 git@github.com:a/b.git x@self.weight @decorator a@localhost",
        ],
    );
}

#[test]
fn phones() {
    check(
        "phone",
        &[
            "«+1 (212) 555-0100», «+44 (0)20 7946 0958», «+4930901820», «(+34) 612 345 678».",
            "«+91 98765 43210» / «+81 3-1234-5678» / «+55 11 91234-5678» / «+61 2 5550 1234»",
            "«(212) 555-0100», «212-555-0100 ext. 12», «212.555.0100», «1-800-555-0199x4», «(212)555-0100»",
            "«020 7946 0958», «07700 900123», «01 99 00 12 34», «030/1234567», «(030) 123456», «612 34 56 78»",
            "Call me on «2125550100» or text «212 555 0100». Tel: «555-0100»\n«912 345 678» (mobile)",
            "2024-01-05 12:00:01 «212-555-0100» 200, and «+12125550100» 3 times. My number is «0612345678»",
            "2024-03-05, 05.03.2024, 01-02-2024 10:30, 1709648551, 1 234 567, 3.14159265, 0.12345678",
            "order 112-3456789-1234567, invoice 212-555-0100, ISBN 978-0-306-40615-7, x+12345678901",
            "called on 2024-03-05 at 12:00:00+0100; 00 01 02 03 04 05 06; @@ -1200,7 +1200,8 @@",
        ],
    );
}

#[test]
fn cards() {
    check(
        "credit_card",
        &[
            "«4111111111111111», «5555 5555 5555 4444» 12/29, «3782-822463-10005», «6011000990139424».",
            "«2223003122003222»;«3566002020360505»;«30569309025904»;«6200000000000005»;«4222222222222»",
            "7,«4012888888881881»,9.50\ncard = «4111111111111111»\n2024-01-05 «4111 1111 1111 1111»",
            "4111111111111112 fails the check, and nobody issues 9111111111111110.",
            "trace_id=4111111111111111 0.4111111111111111 x = 4111111111111111; a4111111111111111",
            "[4111111111111111, 1] 00000000-4111-1111-1111-111100000000",
        ],
    );
}

#[test]
fn social_security_numbers() {
    check(
        "ssn",
        &[
            "«219-09-9999», «219 09 9999». SSN: «219099999», social security number is «219.09.9999»",
            "000-12-3456, 666-12-3456, 912-12-3456, 219-00-9999, 219-09-0000, 219099999",
            "part 219-09-9999, A-219-09-9999, 219-09-9999-1",
        ],
    );
}

#[test]
fn ibans() {
    check(
        "iban",
        &[
            "«DE89370400440532013000», «GB29 NWBK 6016 1331 9268 19» BIC, «NO9386011117947».",
            "«FR14 2004 1010 0505 0001 3M02 606» «nl91abna0417164300» «MT84MALT011000012345MTLCAST001S»",
            "DE88370400440532013000 DE893704004405320130001 ZZ89370400440532013000",
        ],
    );
}

#[test]
fn ip_addresses() {
    check(
        "ip_address",
        &[
            "«203.0.113.7» - - «192.168.1.1»:8080 «10.0.0.5»/24 http://«198.51.100.23»/a, «8.8.8.8».",
            "from «10.0.0.1»-«10.0.0.9», ip=«1.2.3.4», «5.9.200.14»",
            "«2001:db8::1», [«2001:db8:85a3:0:0:8a2e:370:7334»]:443, «fe80::1ff:fe23:4567:890a»%eth0",
            "addr:«2a00:1450:4001:81b::200e». ::ffff:«203.0.113.7»",
            "127.0.0.1 0.0.0.0 255.255.255.0 ::1 256.1.1.1 1.2.3.4.5 01.02.03.04",
            "v10.20.30.40 version 14.2.1.77 pkg==23.1.0.4 Chrome/120.0.6.109 section 4.2.1.3",
            "12:30:45 00:1a:2b:3c:4d:5e a[1000::2] std::f64::consts dead::beef",
        ],
    );
}

#[test]
fn names_by_their_field() {
    check(
        "person_name",
        &[
            r#"{"name": "«Ada Lovelace»", "first_name": "«Zoë»", "customer": "«Jan van der Berg»"}"#,
            r#"{"fullName":"«O'Neil, Mary-Jane»","cardholder":"«JOHN SMITH»","surname":"«山田»"}"#,
            "level=info user=«Ada Lovelace» action=login patient_name=\"«Dr. J. R. McKay»\"",
            "holder: «José de la Cruz»\nLast name: «Müller»\nAuthor: «Ada Lovelace» <«email:a@b.io»>",
            "<author>«Ada Lovelace»</author>",
            "name = \"serde\"\nfirst_name: String,\nname: Option<Name>\n- name: Install Dependencies",
            r#"{"name": "Acme Software Inc", "file_name": "Annual Summary", "user": "admin"}"#,
        ],
    );
}

#[test]
fn columns_by_their_header() {
    check(
        "person_name",
        &[
            "id,name,city\n1,«Ada Lovelace»,New York\n2,\"«Hopper, Grace»\",San Jose\n\nGood Morning",
            "Sum this up: id;First Name;Total (EUR)\r\n1;«Ada»;3,50\r\n2;«Émile»;4,00",
            "customer\tphone\n«Ada Lovelace»\t«phone:5550100123»\n",
            "| Patient | Address |\n|---|---|\n| «Ada Lovelace» | «address:12 Oak Grove» |\n",
            " id |  full_name   \n----+--------------\n  1 | «Ada Lovelace»\n(1 row)",
            "NAME            AGE\n«Ada Lovelace»    36\n",
            r#"{"content":"id,name\n1,«Ada Lovelace»\n2,\"«Grace Hopper»\"","role":"user"}"#,
            "     1\tname,age\n     2\t«Ada Lovelace»,36\n",
            "\"name\",\"street\"\n\"«Ada Lovelace»\",\"«address:Flat 2\n9 Mill Yard»\"\n",
            "sku,product_name\n1,Blue Kettle\n",
        ],
    );
}

#[test]
fn street_addresses() {
    check(
        "address",
        &[
            "Send it to «221B Baker Street, London NW1 6XE» by Friday.",
            "«1600 Pennsylvania Ave NW, Washington, DC 20500» and «350 5th Avenue, Suite 3300».",
            "«12 Oak Grove\nSpringfield, IL 62704-1234», «PO Box 77», «9 N. Main St».",
            "«Hauptstraße 12, 10115 Berlin», «Berliner Str. 5-7», «16, rue de la Paix\n75002 Paris»",
            "«Calle de Alcalá 42», «Via Roma 10», «Keizersgracht 123»",
            "address: «12 Oak Grove, Leeds»\nstreet=«Am Markt 3» zip=1",
            "12 Angry Men, 3 Ways To Win, Windows 11, String 2",
            "address: 0x7ffe1234, addr = self.addr + 4; \"address\": \"not valid\"",
        ],
    );
}

#[test]
fn a_value_needs_little_around_it() {
    check(
        "email",
        &["?email=«ann%40firm.de»&page=2", "/%40scope/name left%401.2.3 a%41firm.de a%40"],
    );
    check("credit_card", &["(«6011111111111117»)", "f(6011111111111117)"]);
    check("phone", &["my number is «9876543210»"]);
}

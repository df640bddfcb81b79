use super::*;

const GOOD: &str = r#"
[types.customer]
match = [["email"]]
[types.customer.properties]
email = "email"
credit = { type = "decimal", rule = "priority", order = ["crm"] }
[systems.crm]
url = "sqlite://crm.db"
[systems.crm.map.customer]
table = "Customer"
fields = { email = "Email" }
insert = { Credit = 12345678901234567.89, No = { next = true } }
"#;

fn mistakes(text: &str) -> Vec<String> {
    Config::parse(text).unwrap_err().iter().map(|m| format!("{}: {}", m.line, m.message)).collect()
}

#[test]
fn a_constant_keeps_every_digit() {
    let config = Config::parse(GOOD).unwrap();
    let Fill::Constant(credit) = &config.systems["crm"].maps["customer"].insert["Credit"] else { panic!() };
    assert_eq!(credit.to_string(), "12345678901234567.89");
}

#[test]
fn all_mistakes_come_in_one_pass_with_line_and_nearest_name() {
    let text = GOOD
        .replace(r#"[["email"]]"#, r#"[["emial"]]"#)
        .replace("decimal", "decimel")
        .replace(r#"["crm"]"#, r#"["cmr"]"#)
        .replace("table =", "tabel =");
    assert_eq!(
        mistakes(&text),
        [
            "3: types.customer.match: unknown property \"emial\"; did you mean `email`?",
            "6: types.customer.properties.credit.order: unknown system \"cmr\"; expected one of: crm",
            "6: types.customer.properties.credit.type: unknown value type \"decimel\"; did you mean `decimal`?",
            "9: systems.crm.map.customer: `table` is missing",
            "10: systems.crm.map.customer.tabel: unknown key; did you mean `table`?",
        ]
    );
}

#[test]
fn an_expression_is_checked_wherever_it_stands() {
    let maps = "create = 'now()'
        insert.A.write = 'email.domain'
        fields.email.read = 'Email | lowr'
        fields.email.write.Email = 'email is emty'";
    let text = format!("{}{maps}", GOOD.split_once("fields =").unwrap().0);
    let expected =
        ["11: function \"now\"", "12: name `email.domain`", "13: filter \"lowr\"", "14: test \"emty\""];
    let brief = |mistake: &String| {
        let (line, rest) = mistake.split_once(' ').unwrap();
        format!("{line} {}", rest.split_once("unknown ").unwrap().1.split(';').next().unwrap())
    };
    assert_eq!(Vec::from_iter(mistakes(&text).iter().map(brief)), expected);
}

#[test]
fn nothing_is_nested_without_limit() {
    let (dots, files) = (".a".repeat(100_000), "[systems.files]\nurl = 'csv://.'\nmap.customer =");
    for (more, cause) in [
        (format!("x = {}", "[".repeat(100_000)), "not valid TOML"),
        (format!("x = {}", "{ a = ".repeat(100_000)), "not valid TOML"),
        (format!("x{dots} = 1"), "not valid TOML"),
        (format!("{files} {{ path = 'c', fields.email = 'a{dots}' }}"), "more than 32 parts"),
        (format!("{files} {{ path = '{}c', fields = {{}} }}", "./".repeat(100_000)), "over 1024 bytes"),
    ] {
        assert!(mistakes(&format!("{GOOD}{more}")).concat().contains(cause), "{more:.80}");
    }
}

#[test]
fn a_wrong_url_is_not_repeated() {
    let found = mistakes(&GOOD.replace("sqlite://crm.db", "oracle://scott:tiger@db"));
    assert!(found.len() == 1 && found[0].starts_with("8: ") && !found[0].contains("tiger"), "{found:?}");
}

#[test]
fn an_empty_file_is_refused() {
    assert!(mistakes("")[0].contains("no system is named"));
}

#[test]
fn variables_are_expanded_once() {
    let lookup = |name: &str| (name == "A").then(|| "${B}".to_owned());
    assert_eq!(expand("x${A}y", lookup).as_deref(), Ok("x${B}y"));
    assert!(expand("${B}", lookup).unwrap_err().contains("B is not set"));
    assert!(expand("${A", lookup).is_err());
}

//! Ready-made rules, by the names that sites commonly give these endpoints.

use super::url_rule::UrlRule;

pub(super) const CHOICES: &[&str] =
    &["none", "all", "password-reset", "account-deletion", "payment"];

const PASSWORD: &str = "(pass(word|wd|code)?s?|pwd?|credentials?)";
const RESET: &str = "(reset|forgot(ten)?|lost|recover|recovery|change|update|set|new|edit)";
const ACCOUNT: &str = "(accounts?|users?|profiles?|me|members?|customers?)";
const DELETE: &str =
    "(delete|deletion|remove|destroy|close|deactivate|disable|terminate|erase|cancel)";
const PAYMENT: &str = "(pay|payments?|checkouts?|billing|charges?|refunds?|purchases?|payouts?|\
                       withdraw(als?)?|transfers?|place[-_]?order|paypal|stripe)";
/// Between two words, in `reset-password`, `reset/password` or `resetpassword`.
const JOINT: &str = "[-_./]?";
const START: &str = "(.*[-_./])?";
const END: &str = "([-_./].*)?";

pub(super) fn rules(name: &str) -> Result<Vec<UrlRule>, String> {
    let with = |words: &str| UrlRule::ready_made(name, &format!("{START}({words}){END}"), &[]);
    let ending_in = |words: &str, methods| {
        UrlRule::ready_made(name, &format!(r".*/({words})(\.[^/]*)?"), methods)
    };
    match name {
        "password-reset" => vec![
            with(&format!("{RESET}{JOINT}(my{JOINT})?{PASSWORD}|{PASSWORD}{JOINT}{RESET}")),
            ending_in("reset|forgot|recover|recovery|(reset|forgot|recover|recovery)/.*", &[]),
            ending_in(PASSWORD, &["POST", "PUT", "PATCH", "DELETE"]),
        ],
        "account-deletion" => vec![
            with(&format!("{DELETE}{JOINT}(my{JOINT})?{ACCOUNT}")),
            with(&format!("{ACCOUNT}(/[^/]+/|{JOINT}){DELETE}")),
            ending_in(&format!("{ACCOUNT}(/[^/]+)?"), &["DELETE"]),
        ],
        _ => vec![with(&format!("((make|submit|process|confirm|create){JOINT})?{PAYMENT}"))],
    }
    .into_iter()
    .collect()
}

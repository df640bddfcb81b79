//! The console, in a real browser.

use crate::harness::browser::{Browser, ENTER};
use crate::harness::http::Api;
use crate::harness::rabbit::Rabbit;
use crate::harness::shop::{MAPS, TABLES, TYPES, numbers};
use crate::harness::{App, Engine, Process, Site, assert_mentions, wait_until};

/// Three applications, which have all had their say about Birch Ltd.
fn company() -> (Site, [App; 3]) {
    let (site, []) = Site::new(Engine::Sqlite, TYPES, []);
    let tables = TABLES.replace(" unique", "");
    let [crm, shop, billing] =
        ["crm", "shop", "billing"].map(|name| site.add(Engine::Sqlite, name, &tables, MAPS));
    crm.execute(
        "insert into customers (id, name, email, phone, city) values (12, 'Birch Ltd', 'post@birch.example', '555 0100', 'Oslo'),
            (13, 'Cedar Cafe', 'hello@cedar.example', '555 0200', 'Lund');
        insert into orders (customer_id, order_no, total) values (12, 'A-1041', '42.5')",
    );
    billing.execute("insert into customers (id, name, email, credit) values (77, 'BIRCH LIMITED', 'post@birch.example', 5000)");
    site.sync();
    crm.execute("update customers set phone = '555 0111' where id = 12");
    shop.execute("update customers set phone = '555 0222' where name = 'Birch Ltd'");
    billing.execute("update customers set city = 'Bergen' where id = 77");
    site.sync();
    (site, [crm, shop, billing])
}

/// Runs the hub at a terminal, and follows the link that it shows.
fn signed_in(site: &Site) -> (Process, Browser, String) {
    let hub = Process::spawn_at_terminal(site.folder(), "run");
    wait_until("the hub is ready", || hub.printed().contains("ready:"));
    let link =
        hub.printed().split_once("The console: ").unwrap().1.split_whitespace().next().unwrap().to_owned();
    let browser = Browser::start();
    browser.open(&link);
    browser.wait_for(".account", "Sign out");
    (hub, browser, link.split_once("/sign-in").unwrap().0.to_owned())
}

#[test]
#[ignore = "needs Chromium: run scripts/test"]
fn a_steward_finds_a_record_and_corrects_it_by_keyboard() {
    let (site, [crm, shop, billing]) = company();
    let (_hub, browser, url) = signed_in(&site);
    browser.press(&format!("/bir{ENTER}"));
    browser.wait_for("#hits", "Birch Ltd");
    assert!(!browser.text("#hits").contains("Cedar"));
    browser.tab_to("Birch Ltd");
    browser.press(ENTER);
    browser.wait_for("#beside", "phone 555 0222 555 0222 555 0222 555 0222");
    assert_mentions(
        &browser.text("#slot-1"),
        &["crm wins: nobody has edited it, and crm comes before billing", "BIRCH LIMITED"],
    );
    assert_mentions(
        &browser.text("#slot-3"),
        &["shop wins: it is newer than the edit by crm", "555 0111", "555 0100"],
    );
    assert_mentions(
        &browser.text("#slot-4"),
        &["billing wins: an edit beats what the first scan of crm found"],
    );
    browser.inspect("record");

    let markup = "<img src=x onerror=f()>&lt;";
    browser.tab_to("Correct credit");
    browser.press(&format!("{ENTER}x{ENTER}"));
    browser.wait_for("#notice", "is not a decimal");
    browser.tab_to("Correct name");
    browser.press(ENTER);
    browser.inspect("correct");
    browser.press(&format!("{markup}{ENTER}"));
    browser.wait_for("#notice", "Corrected.");
    browser.wait_for("#slot-1", "master wins");
    let name = format!("{markup}Birch Ltd");
    assert_eq!(
        (browser.text("h1"), browser.evaluate("document.querySelectorAll('main img').length")),
        (name.clone(), 0.into())
    );
    [&crm, &shop, &billing]
        .iter()
        .for_each(|app| app.wait_for("select name from customers where city = 'Bergen'", &[&name]));

    shop.execute("update customers set credit = 'much' where city = 'Bergen'");
    browser.click("//a[.='What refers to it']");
    browser.click("//a[.='A-1041']");
    browser.click("//td[@class='master']/a");
    browser.wait_for("h1", &name);
    browser.wait_for("#beside", "differs");
    browser.open(&format!("{url}/records"));
    browser.inspect("records");
    browser.open(&format!("{url}/records/nothing"));
    browser.wait_for("main", "There is no such record");
    browser.inspect("missing");
}

#[test]
#[ignore = "needs Chromium: run scripts/test"]
fn problems_are_answered_and_duplicates_are_merged_or_kept_apart() {
    let (site, [crm, shop, billing]) = company();
    crm.execute(&format!("insert into customers (name) select 'Guest ' || n from {}", numbers(14)));
    crm.execute("insert into customers (name, email, city) values ('Elm AS', 'e@elm.example', 'Oslo'), ('Elm Trading', 'e@elm.example', 'Moss'),
        ('Oak', 'o@oak.example', null), ('Oak & Sons', 'o@oak.example', 'Bodø')");
    site.morhub("pause shop").exits(0);
    site.sync();
    shop.execute("insert into customers (name, email, city) values ('Elm', 'e@elm.example', 'Oslo'), ('Oak Ltd', 'o@oak.example', null)");
    site.morhub("resume shop").exits(0);
    site.morhub("sync").exits(3);
    billing.execute("update orders set total = 'lots'");
    crm.execute("delete from customers where name like 'Guest%'");
    site.morhub("sync").exits(3);
    let (_hub, browser, _) = signed_in(&site);
    browser.click("//nav/a[contains(., 'Problems')]");
    browser.wait_for(".duplicate", "Elm Trading");
    assert_mentions(&browser.text(".unreadable"), &["Correct the row in its application", "lots"]);
    browser.inspect("problems");

    browser.click("//section[contains(@class, 'brake')]//button[.='Approve']");
    browser.wait_for("#notice", "Approved 1 problem.");
    shop.wait_for("select count(*) from customers where name like 'Guest%'", &["0"]);
    let count = || site.json("export customer").len();
    let before = count();
    browser.click("//button[.='Merge into this']");
    browser.wait_for("#notice", "Merged.");
    browser.click("//button[.='Keep apart']");
    browser.wait_for("#notice", "Discarded 1 problem.");
    assert_eq!(count(), before - 1);
    billing.execute("update orders set total = '7'");
    browser.click("//button[.='Retry']");
    wait_until("no problem is left", || site.problems().is_empty());
    browser.click("//nav/a[contains(., 'Problems')]");
    browser.wait_for("main", "No problems");
    browser.inspect("no-problems");
}

#[test]
#[ignore = "needs Chromium and RabbitMQ: run scripts/test"]
fn the_overview_is_live_and_only_for_a_signed_in_reader() {
    let (site, [crm, ..]) = company();
    let rabbit = Rabbit::join(&site);
    site.extend("[systems.webshop]\n[subscribers.analytics]\ntopics = ['customer.*']");
    let mut hub = site.run();
    let (api, browser) = (Api::of(&site, &mut hub), Browser::start());
    assert!(!hub.log().contains("key="));
    browser.open(&api.url);
    browser.wait_for("h1", "Sign in");
    browser.click("//input[@name='key']");
    browser.press(&format!("wrong{ENTER}"));
    browser.wait_for("main", "That is not the token");
    browser.inspect("sign-in");
    browser.click("//input[@name='key']");
    browser.press(&format!("{}{ENTER}", api.token));
    browser.wait_for(".account", "Sign out");
    crm.execute("update customers set city = 'Malmö' where id = 13");
    browser.wait_for("#changes", "Cedar Cafe customer city → Malmö");
    browser.click("//tr[@id='system-shop']//button[.='Pause']");
    browser.wait_for("#system-shop", "paused");
    crm.execute("update customers set phone = '555 0201' where id = 13");
    browser.wait_for("#changes", "555 0201");
    browser.inspect("overview");

    site.sync();
    rabbit.purge("udm.analytics");
    browser.click("//tr[@id='subscriber-analytics']//button[.='Replay…']");
    browser.press(ENTER);
    browser.wait_for("#notice", "Replaying analytics.");
    wait_until("the queue is filled again", || rabbit.depth("udm.analytics") > 2);
    hub.terminate();
    browser.wait_for("#offline:not([hidden])", "does not answer");
}

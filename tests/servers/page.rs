//! `--http`, as a browser and Prometheus see it.

use serde_json::json;

use crate::browser::Browser;
use crate::harness::*;
use crate::server::shell;

const MARKUP: &str = "<img src=x onerror=alert(1)>&amp;\"'";
const TOKEN: &str = "0123456789abcdef";

#[test]
fn the_page_follows_a_real_transfer_and_keeps_names_as_text() {
    let mut world = World::with_receiver(&["--http=0"]);
    world.add_sender("rome");
    write(world.target(MARKUP), "in the way");
    world.put(MARKUP, "held");
    let mut command = world.watch_command(&["--http=0", "--on-conflict=fail"]);
    command.env("EOJ_HTTP_TOKEN", TOKEN);
    let mut watch = Process::start(command);
    let [hq, oslo] = [world.receiver(), &mut watch].map(|agent| text(&agent.wait_for("serving"), "address"));
    let long = format!("{}.iso", "a-long-name-".repeat(15));
    world.make(&long, 96 * MIB);
    world.make("orders.csv", 10);
    world.run("rome", &["send", "orders.csv", "hq:"]).success();

    let mut browser = Browser::start();
    browser.set_screen(1200, "light");
    browser.call("Page.navigate", json!({"url": format!("http://{hq}/")}));
    browser.wait_for("document.querySelector('#history').innerText.includes('orders.csv')");
    let mut send = Process::start(world.command("rome", &["send", &long, "hq:", "--bwlimit=1MB/s"]));
    let full = "[...document.querySelectorAll('#jobs .map i')].filter(cell => cell.style.getPropertyValue('--fill') == 9).length";
    browser.wait_for(&format!("{full} > 1"));
    let before = browser.value(full);
    browser.wait_for(&format!("{full} > {before} + 1 && document.querySelectorAll('#jobs .map i').length == 96"));
    browser.wait_for("document.querySelector('#rate-in').innerText.includes('Mbit/s') && document.querySelector('#line-in').getTotalLength() > 0");
    browser.wait_for(r"/oslo.*seen .* ago\s+rome.*now/s.test(document.querySelector('#partners').innerText)");
    let background = "getComputedStyle(document.body).backgroundColor";
    let light = browser.value(background);
    browser.screenshot("page");
    browser.set_screen(360, "dark");
    assert_ne!(browser.value(background), light);
    assert_eq!(browser.value("document.documentElement.scrollWidth"), 360);
    browser.screenshot("page-on-a-phone");
    for agent in [&hq, &oslo] {
        let metrics = format!("curl --silent --fail --noproxy '*' --oauth2-bearer {TOKEN} http://{agent}/metrics");
        assert!(
            shell(&world.path(""), &format!("{metrics} | tee metrics && promtool check metrics <metrics"))
                .contains("eoj_queue_depth")
        );
    }

    send.kill();
    world.run("rome", &["send", &long, "hq:"]).success();
    browser.value("document.querySelector('#search').focus()");
    browser.call("Input.insertText", json!({"text": "*.ISO"}));
    browser
        .wait_for("[...document.querySelectorAll('#history .badge')].map(badge => badge.innerText)[0] == 'published'");
    browser.wait_for("!document.querySelector('#history').innerText.includes('orders.csv')");

    browser.call("Page.navigate", json!({"url": format!("http://anyone:{TOKEN}@{oslo}/")}));
    browser.wait_for(&format!("document.querySelector('#stuck .name')?.innerText == {}", json!(MARKUP)));
    browser.wait_for("document.querySelector('#stuck').innerText.includes('exists, with other content') && document.title.startsWith('1 needs')");
    assert_eq!(browser.value("document.images.length"), 1);
    for event in &browser.events {
        let (method, url) = (text(event, "method"), event["params"]["request"]["url"].as_str());
        assert!(url.is_none_or(|url| url.contains(&format!("{hq}/")) || url.contains(&format!("{oslo}/"))), "{event}");
        let is_blocked = method == "Log.entryAdded" && event["params"]["entry"]["source"] == "security";
        assert!(method != "Runtime.exceptionThrown" && !is_blocked, "{event}");
    }
    watch.stop();
    browser.wait_for("document.querySelector('#verdict').innerText == 'No answer'");
}

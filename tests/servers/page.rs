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

fn open(address: &str) -> Browser {
    let mut browser = Browser::start();
    browser.set_screen(1200, "light");
    browser.call("Page.navigate", json!({"url": format!("http://{address}/")}));
    browser
}

fn search(browser: &mut Browser, text: &str) {
    browser.wait_for("document.querySelector('#search') != null");
    browser.value("document.querySelector('#search').select()");
    browser.call("Input.insertText", json!({"text": text}));
}

/// Each row of the history as `name size outcome`.
#[track_caller]
fn await_rows(browser: &mut Browser, rows: &[&str]) {
    let shown = "[...document.querySelectorAll('#history summary')].map(row => \
        ['.name', '.about', '.badge'].map(part => row.querySelector(part).textContent.split(' · ').pop()).join(' ')).join('|')";
    browser.wait_for(&format!("{shown} == {}", json!(rows.join("|"))));
}

#[track_caller]
fn await_text(browser: &mut Browser, selector: &str, text: &str) {
    browser.wait_for(&format!("document.querySelector('{selector}')?.innerText.includes({})", json!(text)));
}

#[test]
fn the_history_has_a_live_row_for_each_file_found_by_any_of_its_names() {
    let address = unused_address().to_string();
    let flags = ["--http", &address, "--deny=*.exe", "--name-template=in-{stem}.dat"];
    let mut world = World::with_receiver(&flags);
    world.make("tree/cafe\u{301}  menu.txt", 10);
    world.make("tree/changed.txt", 20);
    let receipt = world.send(&["tree", "hq:"]).success().events("receipt").remove(0);
    let mut browser = open(&address);
    search(&mut browser, "changed.txt");
    await_rows(&mut browser, &["changed.txt → in-changed.dat 20 B published"]);
    let wanted = format!(
        "new Date('{}').toLocaleString(undefined, {{year: 'numeric', timeZoneName: 'short'}})",
        text(&receipt, "published")
    );
    browser.wait_for(&format!(
        "{wanted}.split(/,? /).every(part => document.querySelector('#history time').innerText.includes(part))"
    ));

    world.make("tree/changed.txt", 30);
    world.make("tree/run.exe", 40);
    world.send(&["tree", "hq:", "--on-conflict=skip"]).failure(1, &["run.exe"]);
    await_rows(&mut browser, &["changed.txt 30 B skipped", "changed.txt → in-changed.dat 20 B published"]);
    search(&mut browser, "*.exe");
    await_rows(&mut browser, &["run.exe 40 B refused"]);
    search(&mut browser, "in-CAFÉ menu");
    browser.wait_for("[...document.querySelectorAll('#history .badge')].map(badge => badge.innerText).join() == 'unchanged,published'");
    search(&mut browser, &text(&receipt, "job")[2..10]);
    await_text(&mut browser, "#history-note", "No files found");

    for number in 0..40 {
        world.make(format!("many/{number}"), 1);
    }
    world.send(&["many", "hq:"]).success();
    search(&mut browser, "oslo");
    browser.wait_for("document.querySelectorAll('#history > li').length == 25");
    browser.value("document.querySelector('#more').click()");
    world.make("newest", 1);
    world.send(&["newest", "hq:"]).success();
    browser.wait_for("document.querySelectorAll('#history > li').length == 46");
    browser.value("document.querySelector('#history details').open = true");
    let link = browser.value("document.querySelector('#history .receipt').href");
    assert!(shell(&world.path(""), &format!("curl --silent --fail --noproxy '*' {link}")).contains("newest"));
    for scheme in ["light", "dark"] {
        browser.set_screen(360, scheme);
        assert!(
            browser.value(LEAST_CONTRAST).as_f64() >= Some(4.5)
                && browser.value("document.documentElement.scrollWidth") == 360
        );
    }
    browser.screenshot("history-on-a-phone");

    world.receiver().stop();
    search(&mut browser, "run.exe");
    await_rows(&mut browser, &[]);
    world.start_receiver(&flags);
    await_rows(&mut browser, &["run.exe 40 B refused"]);
}

/// Among the badges, as WCAG measures it.
const LEAST_CONTRAST: &str = "{
    const canvas = document.createElement('canvas').getContext('2d', {willReadFrequently: true});
    const luminance = (colour) => {
        canvas.fillStyle = colour;
        canvas.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map(part => ((part / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    Math.min(...[...document.querySelectorAll('.badge')].map(getComputedStyle).map(({color, backgroundColor}) =>
        Math.max(luminance(color) / luminance(backgroundColor), luminance(backgroundColor) / luminance(color))));
}";

#[test]
fn many_held_jobs_hide_no_moving_one_and_their_commands_can_be_pasted() {
    let world = World::new();
    std::fs::rename(world.path("oslo"), world.path("oslo's state")).unwrap();
    for number in 0..31 {
        write(world.target(format!("held-{number}")), "in the way");
        world.put(format!("held-{number}"), "held");
    }
    let flags = [
        "watch",
        "out",
        "hq:",
        "--json",
        "--http=0",
        "--settle=100ms",
        "--on-conflict=fail",
        "--unordered",
        "--bwlimit=1MB/s",
    ];
    let mut watch = Process::start(world.command("oslo's state", &flags));
    let mut browser = open(&text(&watch.wait_for("serving"), "address"));
    await_text(&mut browser, "#verdict", "31 need attention");
    world.put("large", random(96 * MIB));
    await_text(&mut browser, "#jobs", "Mbit/s");
    world.put("behind", "1");
    await_text(&mut browser, "#count-waiting", "1");
    await_text(&mut browser, "#more-stuck", "6 more held");
    assert_eq!(browser.value("document.querySelector('#more-jobs').textContent"), "");
    await_text(&mut browser, "#stuck .advice", "Mend that cause first");
    browser.screenshot("held-jobs");

    let command = browser.value("document.querySelector('#stuck .cancel').textContent");
    let programs = std::path::Path::new(env!("CARGO_BIN_EXE_eoj")).parent().unwrap().display();
    shell(&world.path(""), &format!("PATH='{programs}'; {}", command.as_str().unwrap()));
    await_text(&mut browser, "#verdict", "30 need attention");
}

#[test]
fn the_page_is_not_green_while_a_partner_or_its_own_agent_is_in_trouble() {
    let mut world = World::with_receiver(&["--quota=100MiB"]);
    let mut watch =
        world.watch(&["--http=0", "--group=pdf,xml", "--wait-limit=1s", "--alert-after=1h", "--bwlimit=1MB/s"]);
    let mut browser = open(&text(&watch.wait_for("serving"), "address"));
    await_text(&mut browser, "#verdict", "Idle");
    (0..40).for_each(|number| world.put(format!("{number}.pdf"), "half a pair"));
    await_text(&mut browser, "#problems", "40 sets of files have waited");
    await_text(&mut browser, "#more-jobs", "15 more not ready");
    (0..40).for_each(|number| world.put(format!("{number}.xml"), "<a/>"));
    await_text(&mut browser, "#verdict", "Idle");

    world.receiver().stop();
    await_text(&mut browser, "#problems", "hq is away");
    std::fs::File::create(world.target("old")).unwrap().set_len(90 * MIB as u64).unwrap();
    world.start_receiver(&["--quota=100MiB"]);
    world.put("large.pdf", random(96 * MIB));
    world.put("large.xml", "<a/>");
    await_text(&mut browser, "#problems", "of its quota");
    browser.set_screen(360, "light");
    assert_eq!(browser.value("document.documentElement.scrollWidth"), 360);
    browser.screenshot("problems-on-a-phone");

    std::fs::remove_file(world.target("old")).unwrap();
    await_text(&mut browser, "#jobs", "Mbit/s");
    await_text(&mut browser, "#verdict", "Moving");
    world.receiver().signal(rustix::process::Signal::STOP);
    // These words are there only until the connection times out.
    await_text(&mut browser, "#jobs", "hq has stopped answering");
    assert_eq!(
        browser
            .value("document.querySelector('#jobs').innerText.includes('bit/s') || document.title.includes('Moving')"),
        false
    );
    watch.signal(rustix::process::Signal::STOP);
    await_text(&mut browser, "#verdict", "No answer");
}

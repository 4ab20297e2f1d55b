//! A webhook on Apache, the page over TLS, and the rules for Prometheus.

use std::process::{Child, Command};

use crate::harness::*;
use crate::server::shell;

const MAKE_CERTIFICATE: &str = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=test \
    -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem 2>/dev/null";

/// It runs a script for each POST, over TLS and with a login.
struct Apache(Child);

impl Apache {
    fn start(home: &std::path::Path, port: u16) -> Self {
        let modules = [
            "mpm_prefork",
            "authn_core",
            "authn_file",
            "authz_core",
            "authz_user",
            "auth_basic",
            "alias",
            "cgi",
            "ssl",
        ];
        let mut config =
            modules.map(|name| format!("LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so")).join("\n");
        let shown = home.display();
        config += &format!(
            "\nServerName 127.0.0.1\nListen 127.0.0.1:{port}\nUser nobody\nGroup nogroup\nPidFile {shown}/pid\nErrorLog {shown}/errors
            SSLEngine on\nSSLCertificateFile {shown}/cert.pem\nSSLCertificateKeyFile {shown}/key.pem
            ScriptAlias /secret-path {shown}/hook
            <Location />\nAuthType Basic\nAuthName test\nAuthUserFile {shown}/passwords\nRequire valid-user\n</Location>\n"
        );
        write(home.join("httpd.conf"), config);
        Self(Command::new("apache2").arg("-X").arg("-f").arg(home.join("httpd.conf")).spawn().unwrap())
    }
}

impl Drop for Apache {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[test]
fn a_webhook_is_tried_again_until_the_server_takes_each_alert_in_order() {
    let (home, port) = (tempfile::tempdir().unwrap(), unused_address().port());
    let home = home.path();
    let hook = "#!/bin/sh\nif [ -e ready ] && [ $CONTENT_TYPE = application/json ]; then cat >>posts; echo >>posts; echo Status: 204; else echo Status: 503; fi; echo";
    write(home.join("hook"), hook);
    shell(
        home,
        &format!("{MAKE_CERTIFICATE} && htpasswd -bc passwords eoj 'pass word' 2>/dev/null && chmod 777 . hook"),
    );

    let world = World::new();
    write(world.target("a"), "in the way");
    world.put("a", "held");
    let url = format!("--alert-url=https://eoj:pass%20word@127.0.0.1:{port}/secret-path");
    let mut watch =
        world.watch(&["--on-conflict=fail", &url, "--alert-ca-file", home.join("cert.pem").to_str().unwrap()]);
    assert!(text(&watch.wait_for("warning"), "message").contains("cannot post to https://127.0.0.1"));
    let _apache = Apache::start(home, port);
    world.run("oslo", &["cancel", "a"]).success();
    while !text(&watch.wait_for("warning"), "message").contains("answered 503") {}

    write(home.join("ready"), "");
    wait_until("both have come", || read(home.join("posts")).matches('\n').count() == 2);
    let posts: Vec<serde_json::Value> =
        read(home.join("posts")).lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        [&posts[0]["state"], &posts[1]["state"], &posts[1]["kind"], &posts[1]["id"]],
        [&"raised".into(), &"cleared".into(), &"held".into(), &posts[0]["id"]]
    );
    let ended = watch.stop();
    assert!(
        ["secret-path", "word"].iter().all(|secret| !ended.stdout.contains(secret) && !ended.stderr.contains(secret))
    );
}

#[test]
fn a_reload_takes_a_new_token_and_certificate_and_downloads_are_whole() {
    let mut world = World::paired();
    let here = world.source("");
    shell(&here, &format!("{MAKE_CERTIFICATE} && echo first-token-0123 >token"));
    world.start_receiver(&["--http=0", "--http-token-file=token", "--http-cert=cert.pem", "--http-key=key.pem"]);
    let address = text(&world.receiver().wait_for("serving"), "address");
    world.make("å.csv", 10);
    let job = text(&world.send(&["å.csv", "hq:"]).success().events("receipt")[0], "job");
    let curl = |token: &str, rest: &str| {
        shell(
            &here,
            &format!(
                "curl --silent --noproxy '*' --cacert cert.pem --oauth2-bearer {token} -w '%{{http_code}}' 'https://{address}/{rest}"
            ),
        )
    };
    assert_eq!(curl("first-token-0123", "healthz'"), "ok\n200");

    shell(&here, &format!("{MAKE_CERTIFICATE} && echo second-token-012 >token"));
    world.receiver().signal(rustix::process::Signal::HUP);
    world.receiver().wait_for("reloaded");
    assert!(curl("first-token-0123", "healthz'").ends_with("401"));
    write(world.source("key.pem"), "");
    world.receiver().signal(rustix::process::Signal::HUP);
    assert!(text(&world.receiver().wait_for("reload_failed"), "message").contains("key.pem must hold a private key"));

    assert_eq!(curl("second-token-012", &format!("receipt?job={job}' -OJ")), "200");
    world.run("oslo", &["verify", &format!("{job}.receipt"), "å.csv", "--signed-by=hq"]).success();
    assert_eq!(curl("second-token-012", "report.csv?partner=oslo' -OJ"), "200");
    assert_eq!(read(world.source("eoj-report.csv")), format!("\u{feff}{}", world.run("hq", &["report"]).stdout));
}

#[test]
fn the_rules_for_prometheus_fire_on_a_real_agents_series() {
    let world = World::new();
    write(world.target("a"), "in the way");
    world.put("a", "held");
    let mut watch = world.watch(&["--on-conflict=fail", "--http=0"]);
    let address = text(&watch.wait_for("serving"), "address");
    watch.wait_for("held");
    let metrics = shell(&world.path(""), &format!("curl --silent --fail --noproxy '*' http://{address}/metrics"));
    let rules = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/prometheus-rules.yml");
    let series =
        metrics.lines().filter(|line| line.starts_with("eoj_problems")).filter_map(|line| line.rsplit_once(' '));
    let mut test = format!("rule_files: ['{rules}']\ntests:\n  - interval: 1m\n    input_series:\n");
    for (series, value) in series {
        let kind = series.split('"').nth(1).unwrap();
        assert!(read(rules).contains(&format!("eoj_problems{{kind=\"{kind}\"}}")), "no rule is for {kind}");
        test += &format!("      - {{ series: '{series}', values: '{value}+0x60' }}\n");
    }
    test += "    promql_expr_test:\n      - expr: count by (alertname, partner) (ALERTS)\n        eval_time: 50m\n        \
             exp_samples: [{ labels: '{alertname=\"EojJobHeld\", partner=\"hq\"}', value: 1 }]\n";
    write(world.path("test.yml"), test);
    shell(&world.path(""), &format!("promtool check rules --lint-fatal '{rules}' && promtool test rules test.yml"));
}

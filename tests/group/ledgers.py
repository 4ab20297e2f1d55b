"""The ledger on PostgreSQL: getting in, its tables, and moving to it."""

import contextlib
import os
import shutil
import signal
import sqlite3
import time
from pathlib import Path

from lab import HERE, MIB, PASSWORD, Bucket, Group, Host, Postgres, Volume, make, same, servers, shell, wait_until, write


def test_a_wrong_login_certificate_or_key_says_what_to_do():
    postgres = servers.get(Postgres)
    database, hq = postgres.new_database(), Host("hq")
    url, right = postgres.url(database), {**os.environ, "EOJ_LEDGER_PASSWORD": PASSWORD}
    shell("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=other -keyout other.key -out other.pem")
    postgres.sql("CREATE DATABASE latin OWNER eoj ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
    for ledger, password, code, words in [
        (url, "wrong", 2, "password authentication failed"),
        (url.replace(database, "none"), PASSWORD, 2, "does not exist"),
        (f"postgres://eoj@{HERE}/{database}", PASSWORD, 2, "certificate"),
        (f"postgres://eoj@{HERE}/{database}?sslrootcert={os.getcwd()}/other.pem", PASSWORD, 2, "certificate"),
        (url.replace(database, "postgres"), PASSWORD, 2, "of its own"),
        (url.replace(database, "latin"), PASSWORD, 2, "UTF8"),
        (url.replace("eoj@", "eoj:hunter2@"), PASSWORD, 2, "--ledger-password-file"),
        (url.replace(HERE, f"{HERE}:1"), PASSWORD, 75, "refused"),
    ]:
        ended = hq.start("id", "--ledger", ledger, env={**right, "EOJ_LEDGER_PASSWORD": password}).wait(code, words)
        assert "hunter2" not in ended.errors() and not (hq.state / "ledger.json").exists()

    key = hq.run("id", env={**right, "EOJ_LEDGER": url}).events("id")
    same(hq.run("id", env=right).events("id"), key)
    assert not (hq.state / "ledger.db").exists()
    hq.start("backup-state", "backup", env=right).wait(2, "pg_dump")
    Host("new").start("id", *postgres.flags(database)).wait(2, "copy the file `key`")
    Host("old").key()
    Host("old").start("id", *postgres.flags(database)).wait(2, "migrate-ledger")

    postgres.sql("INSERT INTO eoj_migrations VALUES (98, 1)", database)
    hq.run("id", env=right)
    postgres.sql("INSERT INTO eoj_migrations VALUES (99, 99)", database)
    hq.start("id", env=right).wait(2, "upgrade eoj")


def test_hosts_that_start_together_make_the_tables_that_sqlite_has():
    postgres = servers.get(Postgres)
    database, hosts = postgres.new_database(), [Host(f"host{number}") for number in range(6)]
    Host("file").key()
    for host in hosts:
        host.state.mkdir()
        shutil.copy("file/key", host.state)
    for process in [host.start("partners", *postgres.flags(database)) for host in hosts]:
        process.wait()

    only_for_groups = "'eoj_migrations', 'nodes', 'claims', 'reservations'"
    where = f"table_schema = 'public' AND table_name NOT IN ({only_for_groups})"
    on_server = postgres.sql(f"SELECT table_name, ordinal_position, column_name FROM information_schema.columns WHERE {where}", database)
    with contextlib.closing(sqlite3.connect("file/ledger.db")) as file:
        tables = "sqlite_schema AS tables, pragma_table_info(tables.name) AS columns"
        rows = file.execute(f"SELECT tables.name, cid + 1, columns.name FROM {tables} WHERE tables.type = 'table' AND tables.name NOT LIKE 'sqlite%'")
        same(set(on_server.split()) ^ {"|".join(map(str, row)) for row in rows}, set())


def test_a_migrated_ledger_keeps_its_history_its_steps_and_its_partials():
    hook = 'test -e go && echo "$EOJ_JOB" >>hooks'
    group = Group(Volume(), "--on-delivery", hook, nodes=1, on_postgres=False).start()
    oslo, node, postgres = group.sender(), group.first, servers.get(Postgres)
    for number in range(40):
        write(f"tree/{number}", "x")
    job = oslo.run("send", "tree", "hq:").events("receipt")[0]["job"]
    large = make("large", 24 * MIB)
    send = oslo.start("send", "large", "hq:", "--bwlimit", "8MB/s")
    send.wait_for_bytes(12 * MIB)
    send.kill()

    ledger = postgres.flags(postgres.new_database())
    node.start("migrate-ledger", *ledger).wait(75, "eoj receive")
    node.stop()
    history = lambda: [node.run(*command).out.read_text() for command in (["log"], ["partners"], ["receipt", job], ["report"])]
    before = history()
    taken = postgres.flags(postgres.new_database())
    Host("other").run("trust", "oslo", oslo.key(), *taken)
    node.start("migrate-ledger", *taken).wait(2, "has a ledger already")
    assert node.run("migrate-ledger", *ledger).events("migrated")[0]["rows"] > 5
    same(sorted(path.name for path in node.state.glob("ledger*")), ["ledger.db.migrated", "ledger.json"])
    same(history(), before)

    write("go", "")
    node.receive()
    assert oslo.run("send", "large", "hq:").events("accepted")[0]["held"] >= 10
    same(group.store.read("oslo/large"), large)
    wait_until("both hooks have run", lambda: Path("hooks").exists() and len(Path("hooks").read_text().split()) == 2)
    same(Path("hooks").read_text().split()[0], job)


def test_while_postgresql_is_away_nothing_is_published_and_senders_wait():
    group = Group(Volume(), nodes=2).start()
    oslo, members = group.sender(), group.members()
    content = make("a", 4 * MIB)
    during = oslo.start("send", "a", "hq:", "--bwlimit", "2MB/s")
    during.wait_for("accepted")
    group.postgres.crash()
    try:
        write("b", "b")
        after = oslo.start("send", "b", "hq:")
        time.sleep(6)
        same((group.store.files(), during.child.poll(), after.child.poll()), ([], None, None))
    finally:
        group.postgres.start()
    during.wait(), after.wait()
    same((group.store.files(), group.store.read("oslo/a")), (["oslo/a", "oslo/b"], content))
    same(group.members(), members)


def test_postgresql_frees_the_connections_of_a_node_that_has_lost_power():
    group = Group(Volume(), nodes=1).start()
    write("file", "content")
    group.sender().run("send", "file", "hq:")
    count = f"SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND client_addr = '{group.first.address}'"
    assert int(group.sql(count)) > 0
    group.first.lose_power()
    wait_until("it has none", lambda: group.sql(count) == "0")


def test_a_node_does_not_wait_for_another_that_is_noting_the_same_partner():
    group = Group(Volume(), nodes=1).start()
    oslo = group.sender()
    # The trigger finds out which lock a node holds meanwhile. Named locks have two keys.
    group.sql(
        """CREATE TABLE held (class oid, id oid); GRANT ALL ON held TO eoj;
           CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
               INSERT INTO held SELECT classid, objid FROM pg_locks
                   WHERE locktype = 'advisory' AND objsubid = 2 AND pid = pg_backend_pid() AND NOT EXISTS (SELECT FROM held);
               RETURN NULL; END $$;
           CREATE TRIGGER note AFTER INSERT ON seen FOR EACH ROW EXECUTE FUNCTION note()"""
    )
    write("a", "a")
    oslo.run("send", "a", "hq:")
    wait_until("it has noted the partner", lambda: group.sql("SELECT count(*) FROM held") == "1")
    with group.holding("SELECT pg_advisory_xact_lock(class::int, id::int) FROM held"):
        group.sql("DELETE FROM seen")
        write("b", "b")
        same(oslo.run("send", "b", "hq:").events("retrying"), [])
        same(group.sql("SELECT count(*) FROM seen"), "0")
    wait_until("it has noted the partner's node after all", lambda: group.sql("SELECT count(epoch) FROM seen") == "1")


def test_a_node_does_not_wait_for_claims_that_another_is_taking_over():
    group = Group(Volume(), nodes=1).start()
    oslo = group.sender()
    make("a", 30 * MIB)
    send = oslo.start("send", "a", "hq:", "--bwlimit", "1MB/s")
    send.wait_for("accepted")
    wait_until("it shows the job", lambda: group.first.run("status").events("job"))
    with group.holding("SELECT FROM claims FOR UPDATE"):
        send.signal(signal.SIGINT)
        wait_until("it has set the job aside", lambda: not group.first.run("status").events("job"))
        write("b", "b")
        same(oslo.run("send", "b", "hq:").events("retrying"), [])

    # The same for those of a node that has been fenced.
    group.sql("INSERT INTO claims SELECT 'taken', epoch, 'token' FROM nodes")
    with group.holding("SELECT FROM claims WHERE name = 'taken' FOR KEY SHARE"):
        group.sql("UPDATE claims SET epoch = 99 WHERE name = 'taken'; INSERT INTO claims VALUES ('left', 99, 'token')")
        wait_until("the other is forgotten", lambda: group.sql("SELECT count(*) FROM claims WHERE epoch = 99") == "1")
    wait_until("both are", lambda: group.sql("SELECT count(*) FROM claims WHERE epoch = 99") == "0")


def test_a_commit_that_is_made_after_its_connection_was_lost_is_not_taken_for_one_that_failed():
    group = Group(Volume(), nodes=1).start()
    oslo = group.sender()
    group.sql(
        """CREATE SEQUENCE commits; GRANT ALL ON commits TO eoj;
           CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS
               $$ BEGIN IF nextval('commits') = 1 THEN PERFORM pg_sleep(6); END IF; RETURN NULL; END $$;
           CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON intents INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION slow()"""
    )
    content = make("a", 2 * MIB)
    send = oslo.start("send", "a", "hq:")
    port = wait_until("it commits", lambda: group.sql("SELECT client_port FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
    rules = f"chain out {{ type filter hook output priority 0; tcp sport {port} reject with tcp reset; }}"
    shell(f"ip netns exec node1 nft 'table ip reset_one {{ {rules}; }}'")
    assert send.wait().events("retrying")
    assert group.store.read("oslo/a") == content
    wait_until("nothing is half published", lambda: group.sql("SELECT count(*) FROM intents") == "0")


def test_s3_has_all_of_a_stream_that_went_on_while_postgresql_was_away():
    group = Group(Bucket(), nodes=1).start()
    oslo, content = group.sender(), make("stream", 30 * MIB)
    with open("stream") as stream:
        send = oslo.start("send", "-", "hq:", "--stdin-name", "a", "--bwlimit", "6MB/s", stdin=stream)
    send.wait_for_bytes(4 * MIB)
    group.postgres.crash()
    try:
        send.wait_for("retrying")
    finally:
        group.postgres.start()
    send.wait()
    assert group.store.read("oslo/a") == content
    same(group.store.leftovers(), [])

# OpenSSH's own server and client, between two ordinary users: "me" on oslo, and "you" on hq.

me=(setpriv --reuid=61001 --regid=61001 --clear-groups) you=(setpriv --reuid=61002 --regid=61002 --clear-groups)

# start_sshd [SHELL]: the two users are known only on the test's own hosts, by files in place of the system's.
start_sshd() {
  chmod 755 "$work"
  mkdir -p me/.ssh you/.ssh you/.local/bin
  cp /etc/passwd passwd
  printf '%s\n' "me:x:61001:61001::$work/me:/bin/sh" "you:x:61002:61002::$work/you:${1:-/bin/bash}" >>passwd
  echo "you:$(openssl passwd -6 sesame):20000::::::" >shadow
  ssh-keygen -q -t ed25519 -N '' -f host_key
  ssh-keygen -q -t ed25519 -N '' -f me/.ssh/id_ed25519
  cp me/.ssh/id_ed25519.pub you/.ssh/authorized_keys
  echo "* $(<host_key.pub)" >me/.ssh/known_hosts
  printf '%s\n' "Host hq" "HostName $far" "User you" >me/.ssh/config
  printf '%s\n' "HostKey $work/host_key" "PidFile none" "UsePAM no" "StrictModes no" "SetEnv PATH=/usr/bin:/bin" >sshd_config
  chown -R 61001:61001 me
  chown -R 61002:61002 you
  # The build may lie in a private folder.
  touch eoj you/.local/bin/eoj
  mount --bind "$eoj" eoj
  mount --bind "$eoj" you/.local/bin/eoj
  mkdir -p /run/sshd
  with_users dst /usr/sbin/sshd -D -e -f "$work/sshd_config" 2>sshd.log &
  disown
  wait_until grep -q listening sshd.log
}

# with_users HOST COMMAND...: each command on a host has mounts of its own.
with_users() {
  "$link" "$1" sh -c 'mount --make-rslave / && mount --bind "$0/passwd" /etc/passwd && mount --bind "$0/shadow" /etc/shadow && exec "$@"' "$work" "${@:2}"
}

as_me() { with_users src "${me[@]}" env -u XDG_STATE_HOME -u EOJ_STATE -C "$work/me" HOME="$work/me" "$@"; }
run() { as_me timeout 300 "$work/eoj" --json "$@" >sent.json 2>sender.log; }
my_file() { make_file "me/$1" "$2"; chown 61001 "me/$1"; }
processes_on() { for pid in $(ip netns pids "$LAB-$1"); do grep -qx "$2" "/proc/$pid/comm" 2>/dev/null && echo "$pid"; done || true; }
has_none() { [[ -z $(processes_on "$@") ]]; }

# there_and_back HOST [FLAG...]
there_and_back() {
  rm -rf you/in me/back
  run send "${@:2}" a "$1:in"
  went=$(summary transport)
  run get "${@:2}" "$1:in/a" back
  came=$(summary transport)
  cmp me/a you/in/a
  cmp me/a me/back/a
  same "a a" "$(ls -A you/in) $(ls -A me/back)"
  has_none dst eoj || fail "the far end has outlived its caller"
}

test_ssh_takes_the_best_way_that_is_open() {
  "$link" up 200 20 0 40
  start_sshd
  my_file a 20
  there_and_back you@$far
  same "quic quic" "$went $came"
  block meta l4proto udp
  there_and_back hq --ssh
  same "tcp tcp" "$went $came"
  unblock
  block th dport != 22
  there_and_back hq --ssh
  same "ssh ssh" "$went $came"
  unblock
  block th dport != "{ 22, 4400-4409 }"
  there_and_back hq --remote-port 4400-4409
  same "quic quic" "$went $came"
  same 61002 "$(stat -c %u you/in/a)"
}

test_ssh_with_other_shells_and_login_scripts_that_print() {
  start_sshd
  my_file a 1
  mkdir -p you/.config/fish
  echo 'echo Welcome; printf "no end"; cd /' | tee you/.bashrc you/.cshrc >you/.config/fish/config.fish
  chown -R 61002:61002 you/.config
  for shell in /bin/bash /usr/bin/tcsh /usr/bin/fish; do
    sed "/^you:/s|[^:]*$|$shell|" passwd >passwd.new
    cat passwd.new >passwd
    there_and_back you@$far
  done
  umount you/.local/bin/eoj
  for shell in /usr/bin/tcsh /usr/bin/fish; do
    sed "/^you:/s|[^:]*$|$shell|" passwd >passwd.new
    cat passwd.new >passwd
    rm you/.local/bin/eoj
    exits 2 "eoj install-on you@$far" run send a you@$far:
    run install-on you@$far
    there_and_back you@$far
  done
}

test_ssh_with_an_agent_a_jump_host_and_a_config_for_people() {
  start_sshd
  my_file a 4
  printf '%s\n' "Host inner" "HostName 127.0.0.1" "User you" "ProxyJump hq" "RequestTTY force" "RemoteCommand tmux" >>me/.ssh/config
  mv me/.ssh/id_ed25519 me/key
  exits 77 "Permission denied" run ls -e 'ssh -oBatchMode=yes' hq:
  as_me ssh-agent -a "$work/me/agent" >/dev/null
  export SSH_AUTH_SOCK=$work/me/agent
  as_me ssh-add -q key
  there_and_back inner --ssh
  same "ssh ssh" "$went $came"
}

test_ssh_asks_for_a_password_once() {
  start_sshd
  my_file a 4
  rm you/.ssh/authorized_keys
  as_me /usr/bin/python3 - "$work/eoj" <<'P'
import os, pty, sys
pid, terminal = pty.fork()
if pid == 0: os.execv(sys.argv[1], ["eoj", "send", "--ssh", "a", "hq:in"])
seen = b""
while b"password:" not in seen: seen += os.read(terminal, 1000)
os.write(terminal, b"sesame\n")
try:
    while more := os.read(terminal, 1000): seen += more
except OSError: pass
assert os.waitpid(pid, 0)[1] == 0 and seen.count(b"password:") == 1, seen
P
  cmp me/a you/in/a
}

test_ssh_to_a_host_behind_nat() {
  "$link" up 200 20 0 40
  start_sshd
  my_file a 10
  "$link" src ip route add 198.18.9.9 dev wan0
  nat() { "$link" dst nft "flush ruleset; add table ip nat; add chain ip nat in { type nat hook prerouting priority -100; }; add rule ip nat in $* dnat to $far"; }
  # The far end's own address is then of no use.
  "$link" src ip route add blackhole $far
  nat ip daddr 198.18.9.9
  there_and_back you@198.18.9.9
  same "quic quic" "$went $came"
  nat ip daddr 198.18.9.9 tcp dport 22
  there_and_back you@198.18.9.9
  same "ssh ssh" "$went $came"
}

test_ssh_is_made_again_and_leaves_no_process() {
  start_sshd
  my_file a 60
  for command in "send a you@$far:in" "get you@$far:in/a back"; do
    folder=$([[ $command == send* ]] && echo you/in || echo me/back)
    # shellcheck disable=SC2086
    run $command --bwlimit 12MB/s &
    sender=$!
    wait_until has_partial 10 "$folder"
    processes_on src ssh | xargs kill -KILL
    wait_until has_partial 35 "$folder"
    processes_on src eoj | xargs kill -KILL
    wait "$sender" || true
    wait_until has_none dst eoj
    wait_until has_none src ssh
    # shellcheck disable=SC2086
    run $command
    (($(summary bytes_sent) < 35 << 20)) || fail "it sent $(summary bytes_sent) bytes"
    cmp me/a "$folder/a"
    same a "$(ls -A "$folder")"
  done
}

test_ssh_beside_another_users_daemon_and_with_a_forced_command() {
  start_sshd
  my_file a 1
  mkdir -m 2770 "$inbox"
  chgrp 61002 "$inbox"
  pair
  start_receiver
  echo "restrict,command=\"$work/eoj ssh-server --into $inbox\" $(<me/.ssh/id_ed25519.pub)" >you/.ssh/authorized_keys
  run send a you@$far:sub
  cmp me/a "$inbox/sub/a"
  exits 2 "only under a folder" run send a you@$far:../you
  exits 77 "may only send" run get you@$far:sub/a back
  send me/a hq:
  same 1 "$(find "$inbox/.eoj-staging" -mindepth 1 -maxdepth 1 | wc -l)"
}

test_ssh_pairs_with_a_receiver() {
  start_sshd
  my_file a 1
  : >receiver.log
  "$link" dst "${you[@]}" env -u XDG_STATE_HOME HOME="$work/you" "$work/eoj" receive "$work/you/in" --listen 4400 2>receiver.log >/dev/null &
  disown
  wait_until grep -q "receiving into" receiver.log
  run pair hq --name oslo
  run send a hq:
  cmp me/a you/in/oslo/a
}

test_a_receiver_behind_nat_calls_and_follows_a_new_mapping() {
  "$eoj" -q --state oslo trust hq "$("$eoj" --state "$hq" id)"
  "$eoj" -q --state "$hq" trust oslo "$("$eoj" --state oslo id)" --address 198.18.0.1
  block ct state new
  mkdir out
  "$link" src "$eoj" --state oslo watch out hq: --listen 4365 --settle 100ms --after delete >/dev/null 2>sender.log &
  disown
  start_receiver --call oslo
  put out a=1
  wait_until test -e "$inbox/oslo/a"
  "$link" src ip route add 198.18.1.0/24 dev wan0
  "$link" dst ip address add 198.18.1.2/24 dev wan0
  "$link" dst ip address del $far/30 dev wan0
  "$link" dst ip route replace 198.18.0.1 dev wan0
  put out b=2
  wait_until test -e "$inbox/oslo/b"
  "$link" src nft "add table inet wall; add chain inet wall in { type filter hook input priority 0; }; add rule inet wall in meta l4proto udp drop"
  put out c=3
  wait_until test -e "$inbox/oslo/c"
  holds "$inbox/oslo" a=1 b=2 c=3
}

# Sources that are not to be had at once, picky addresses and servers, and agents that are stuck.

# hold_lease FILE: as a file server does for a client. It makes `asked` when another program wants the file, and once
# `let-go` is there it writes what the client had cached.
hold_lease() {
  rm -f holding asked let-go
  "$link" src python3 - "$1" <<'P' &
import fcntl, os, signal, sys, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
with open(sys.argv[1], "r+") as file:
    fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    open("holding", "w").close()
    signal.sigwait([signal.SIGIO])
    open("asked", "w").close()
    while not os.path.exists("let-go"): time.sleep(0.02)
    file.write("newer\n")
P
  disown
  wait_until test -e holding
}

test_a_source_under_a_write_lease_is_waited_for() {
  pair
  start_receiver
  for source in out/sheet out/; do
    put out sheet=old
    hold_lease out/sheet
    start_send $source "hq:${source#out/}-to" --remove-source-files
    wait_until test -e asked
    touch let-go
    wait "$sender"
    holds "$inbox/oslo/${source#out/}-to" sheet=newer
    holds out
  done
  put out sheet=old
  hold_lease out/sheet
  start_watch out hq:watched --settle 100ms --after delete
  wait_until test -e asked
  touch let-go
  wait_until grep -qs '"removed"' watched.json
  holds "$inbox/oslo/watched" sheet=newer
}

test_a_watched_file_is_left_alone_until_it_can_be_read() {
  pair
  start_receiver
  send_as_nobody
  install -d -o 65534 out
  (umask 077; put out private=1)
  start_watch out hq: --settle 100ms --after delete
  status_says() { "${nobody[@]}" "$eoj" --state oslo status >status.log; grep -q "$1" status.log; }
  wait_until status_says "private.*ermission denied"
  (umask 022; put . later=2)
  mv later out
  wait_until watch_has_reported 1 removed
  holds out private=1
  holds "$inbox/oslo" later=2
  chmod 644 out/private
  wait_until watch_has_reported 2 removed
  holds out
  holds "$inbox/oslo" later=2 private=1
  watch_has_reported 0 held || fail "it was held"
}

test_a_glob_is_run_again_after_a_kill_during_removal() {
  local nth
  pair
  start_receiver
  # Killed at the 20th, it has renamed the last file aside, and the glob matches nothing.
  for nth in 1 10 19 20; do
    put "out$nth" {10..29}.csv=row
    on_oslo=(strace -f -o /dev/null -e "trace=unlink,unlinkat" -e "inject=unlink,unlinkat:signal=KILL:when=$nth")
    ! send "out$nth"/*.csv hq:$nth --remove-source-files 2>/dev/null || fail "it was not killed"
    same $((21 - nth)) "$(find "out$nth" -type f | wc -l)"
    holds "$inbox/oslo/$nth" {10..29}.csv=row
    rm "$inbox/oslo/$nth"/*
    on_oslo=()
    if ((nth < 20)); then
      put "out$nth" new.csv=new
      send "out$nth"/*.csv hq:$nth --remove-source-files
      holds "$inbox/oslo/$nth" new.csv=new
    else
      send "out$nth"/*.csv hq:$nth --remove-source-files || same 1 $?
      holds "$inbox/oslo/$nth"
    fi
    holds "out$nth"
  done
}

test_a_link_local_address_with_an_interface() {
  "$link" src ip address add fe80::1/64 dev wan0 nodad
  "$link" dst ip address add fe80::2/64 dev wan0 nodad
  start_receiver --listen "[fe80::2%wan0]:4365"
  for address in "fe80::2%wan0" "[fe80::2%wan0]" "[fe80::2%wan0]:4365"; do
    # The name is looked up when it is used, and here there is no such interface.
    pair "$address"
    "$eoj" --state oslo partners | grep -qF "fe80::2%wan0"
    put . "a=$address"
    send a hq: --on-conflict overwrite
    holds "$inbox/oslo" "a=$address"
  done
}

# use_picky_ftp GLOB...
use_picky_ftp() {
  local server=ftp://erp@127.0.0.1:2121
  export EOJ_PASSWORD=secret EOJ_FORWARD_PASSWORD=secret
  mkdir ftp
  "$link" dst /usr/bin/python3 "$system/picky_ftp.py" ftp "$@" &>ftp.log &
  disown
  wait_until grep -qs listening ftp.log
  pair
  start_receiver --forward $server/in --notice-dir notices
  put out a=1 sub/b=2
  send out/ hq:
  wait_until compgen -G "notices/*.xml" >/dev/null
  holds ftp/in oslo/a=1 oslo/sub/b=2

  make_file whole 1
  "$link" dst "$eoj" -q --state "$hq" split whole $server/chunks --chunk-size 400KB
  same "$(printf 'whole.%s\n' 00000{1,2,3} b3 eoj)" "$(ls -A ftp/chunks)"
  cat ftp/chunks/whole.0* | cmp whole
}

test_an_ftp_server_refuses_dot_files() { use_picky_ftp ".*"; }
test_an_ftp_server_refuses_dot_files_and_part_files() { use_picky_ftp ".*" "*.part"; }

# end_on_sigterm PID...: with 0, and in the 11 seconds that an agent gives itself, with some more for a busy host.
end_on_sigterm() {
  local began=$SECONDS pid
  kill -TERM "$@"
  for pid; do
    wait_until test ! -e "/proc/$pid"
    wait "$pid" || fail "an agent exited with $?"
  done
  ((SECONDS - began <= 15)) || fail "it took $((SECONDS - began)) s"
}

test_agents_work_and_end_on_a_terminal_that_is_stopped() {
  # As after Ctrl-S.
  local stopped=(python3 -c '
import os, sys, termios
master, terminal = os.openpty()
termios.tcflow(terminal, termios.TCOOFF)
os.set_inheritable(master, True)
for stream in 1, 2: os.dup2(terminal, stream)
os.execv(sys.argv[1], sys.argv[1:])')
  pair
  put out a=1
  "$link" dst "${stopped[@]}" "$eoj" --state "$hq" -v receive "$inbox" &
  receiver=$!
  "$link" src "${stopped[@]}" "$eoj" --state oslo -v watch out hq: --settle 100ms &
  watcher=$!
  wait_until test -e "$inbox/oslo/a"
  put out b=2
  wait_until test -e "$inbox/oslo/b"
  end_on_sigterm "$receiver" "$watcher"
}

# Linux holds a process that has a file open there, or that is writing to a frozen volume, whatever the signal.
test_agents_end_while_their_share_hangs() {
  mount_bindfs
  mkdir share/out
  pair
  "$link" dst "$eoj" --state "$hq" receive share/in &>receiver.log &
  receiver=$!
  "$link" src "$eoj" --state oslo watch share/out hq: &>watcher.log &
  watcher=$!
  wait_until grep -qs "receiving into" receiver.log
  wait_until grep -qs "watching" watcher.log
  kill -STOP "$daemon"
  put . a=1
  start_send a hq: 2>/dev/null
  is_stuck() { grep -qs "request_wait_answer\|fuse" "/proc/$1"/task/*/wchan; }
  wait_until is_stuck "$receiver"
  wait_until is_stuck "$watcher"
  end_on_sigterm "$receiver" "$watcher"
}

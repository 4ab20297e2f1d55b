# `eoj watch` on real file systems.

start_watch() {
  : >sender.log
  "$link" src "${on_oslo[@]}" "$eoj" --state oslo --json watch "$@" >watched.json 2>>sender.log &
  watcher=$!
  disown
}

kill_watch() { kill -KILL "$watcher"; wait_until test ! -e "/proc/$watcher"; }

test_the_watched_volume_is_unmounted() {
  make_volume ext4
  pair
  start_receiver
  echo 1 >volume/a
  start_watch volume hq: --settle 100ms
  wait_until grep -q '"delivered"' watched.json
  rm "$inbox/oslo/a"
  umount --lazy volume
  wait_until grep -q "paused watching .*nothing is mounted on $work/volume" sender.log
  kill_watch
  echo 1 >volume/on-the-bare-mount-point
  start_watch volume hq: --settle 100ms
  wait_until grep -q "nothing is mounted" sender.log
  mount_volume
  echo 2 >volume/b
  wait_until test -e "$inbox/oslo/b"
  [[ $(ls "$inbox/oslo") == b ]] || fail "it sent $(ls "$inbox/oslo")"
}

test_another_owners_file_gets_a_warning_and_a_longer_settle_time() {
  pair
  start_receiver
  mkdir out
  echo 1 | tee out/a out/b >/dev/null
  chown 12345 out/a out/b
  on_oslo=(setpriv --bounding-set=-lease --inh-caps=-lease)
  start_watch out hq:
  wait_until grep -q "cannot tell whether files .* are open.* after 60s" sender.log
  sleep 2
  [[ $(grep -c "cannot tell" sender.log) == 1 ]] && ! grep queued watched.json || fail "it did not wait, or warned twice"
  kill_watch
  start_watch out hq: --settle 100ms
  wait_until test -e "$inbox/oslo/b"
}

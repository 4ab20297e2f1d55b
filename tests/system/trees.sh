# `eoj sync` as root, with real mounts, and with rsync to judge the result.

run_sync() { "$link" src timeout 600 "${on_oslo[@]}" "$eoj" --state oslo --json sync "$@" >sent.json 2>sender.log; }

# Over a stand-in for ssh, which runs the far end as root on this host.
with_root_login() {
  printf '%s\n' '#!/bin/sh' 'for last; do :; done' 'exec sh -c "$last"' >ssh
  chmod +x ssh
  login=(-e "$work/ssh" --remote-eoj "$eoj --state $work/far" --transport ssh)
}

# rsync_finds_nothing SOURCE TARGET. eoj carries no pipes, sockets or devices.
rsync_finds_nothing() {
  same "" "$(rsync -ancHAX --no-D --delete --itemize-changes --info=nonreg0 --modify-window=-1 "$1/" "$2/")"
}

needs_no_job() { run_sync "$@"; ! grep '"accepted"' sent.json || fail "a second run had something to do"; }

test_rsync_finds_nothing_to_do_after_a_tree_has_changed_at_random() {
  with_root_login
  mkdir tree
  local round mirror=("${login[@]}" --archive --privileged --delete --force)
  for ((round = 0; round < ${EOJ_ROUNDS:-12}; round++)); do
    "$system/change_tree.py" tree "${EOJ_SEED:-1}-$round" 60
    run_sync "${mirror[@]}" tree/ "root@far:$work/pushed"
    rsync_finds_nothing tree pushed
    needs_no_job "${mirror[@]}" tree/ "root@far:$work/pushed"
    run_sync "${mirror[@]}" "root@far:$work/tree/" pulled
    rsync_finds_nothing tree pulled
    "$system/change_tree.py" pushed "${EOJ_SEED:-1}-$round-copy" 10
  done
}

test_rsync_finds_nothing_to_do_after_system_folders_are_copied() {
  with_root_login
  local folder
  for folder in /etc /usr/sbin /usr/share/ca-certificates; do
    run_sync "${login[@]}" --archive --privileged "$folder/" "root@far:$work/copy${folder//\//-}"
    rsync_finds_nothing "$folder" "copy${folder//\//-}"
  done
}

test_a_partner_keeps_owners_and_acls_if_it_runs_as_root_and_says_so_if_not() {
  put tree a=a sub/b=b
  chown 1234:4321 tree/a
  setfacl -m u:daemon:rw tree/a
  setfacl -d -m g:77:rx tree/sub
  chmod 555 tree/sub
  pair
  start_receiver --allow-archive
  run_sync --archive tree hq:
  rsync_finds_nothing tree in/oslo/tree
  kill_receiver

  rm -r in
  mkdir in
  chown 65534 in
  receive_as_nobody
  start_receiver --allow-archive
  run_sync --archive tree hq:
  grep -q "does not run as root" sent.json || fail "there was no warning"
  same "65534 $(getfacl -c tree/a)" "$(stat -c %u in/oslo/tree/a) $(getfacl -c in/oslo/tree/a)"
  needs_no_job --archive tree hq:
}

test_nothing_is_deleted_for_a_volume_that_is_not_mounted_or_not_entered() {
  put tree own=own
  mkdir tree/disk
  mount -t tmpfs tmpfs tree/disk
  put tree disk/a=a
  pair
  start_receiver --allow-delete
  run_sync -x tree hq:
  holds in/oslo/tree own=own
  run_sync --delete tree hq:
  put in/oslo/tree disk/extra=extra
  run_sync --delete -x tree hq:
  holds in/oslo/tree own=own disk/a=a disk/extra=extra

  umount tree/disk
  put tree new=new
  exits 1 "nothing is mounted on $work/tree/disk" run_sync --delete tree hq:
  exits 1 "nothing is mounted on $work/tree/disk" run_sync --delete --exclude '*.tmp' tree/ hq:tree
  run_sync --delete --exclude disk tree hq:
  holds in/oslo/tree own=own new=new disk/a=a disk/extra=extra
  run_sync --delete --force tree hq:
  rm tree/new
  run_sync --delete tree hq:
  holds in/oslo/tree own=own

  mkdir -p in/oslo/tree/old/mounted
  mount -t tmpfs tmpfs in/oslo/tree/old/mounted
  put in/oslo/tree old/mounted/a=a old/b=b
  run_sync --delete tree hq:
  holds in/oslo/tree own=own old/mounted/a=a
  mkdir -p tree/old/mounted
  exits 1 "cannot list its folder tree/old/mounted" run_sync --delete tree hq:
}

test_a_mirror_on_exfat_follows_a_change_of_case_and_then_rests() {
  mount_exfat
  inbox=$work/share/in
  put tree report=1 docs/a=a gone=gone
  pair
  start_receiver --allow-delete --keep-replaced 1d
  run_sync --delete tree hq:
  needs_no_job --delete tree hq:
  mv tree/report tree/Report
  mv tree/docs tree/Docs
  rm tree/gone
  put tree Docs/b=b
  run_sync --delete tree hq:
  holds "$inbox/oslo/tree" Report=1 Docs/a=a Docs/b=b
  holds "$inbox"/oslo/.eoj-replaced/* tree/report=1 tree/docs/a=a tree/gone=gone
  needs_no_job --delete tree hq:
}

test_a_mirror_from_exfat_follows_a_change_of_case() {
  mount_exfat
  put share/tree report=1
  pair
  start_receiver --allow-delete
  run_sync --delete share/tree hq:
  mv share/tree/report share/tree/aside
  sleep 1.1
  mv share/tree/aside share/tree/Report
  run_sync --delete share/tree hq:
  holds in/oslo/tree Report=1
}

test_root_does_not_stage_in_a_folder_that_another_user_has_made() {
  with_root_login
  make_file a 30
  local sending=("$eoj" --state oslo send "${login[@]}" a "root@far:$work/theirs")
  ! timeout 1.5 "${sending[@]}" --bwlimit 8Mbit &>sender.log || fail "it was not cut short"
  chown 1234 theirs/.eoj-staging/*
  exits 2 "belongs to another user" sh -c '"$@" 2>sender.log' sh "${sending[@]}"
}

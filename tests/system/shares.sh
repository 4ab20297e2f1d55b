# Volumes that do less than ext4: exFAT, shares over FUSE, and folders that a rename cannot reach.

# serve MOUNT COMMAND...: a FUSE daemon. It has hq's network, so that it ends with that host, and our mounts.
serve() {
  mkdir -p "$1"
  nsenter --net="/run/netns/$LAB-dst" "${@:2}" &>"$1.out" &
  daemon=$!
  disown
  wait_until mountpoint --quiet "$1"
}

# These mount $work/share. The last two keep its files in $work/behind.
mount_exfat() {
  local device
  truncate --size 64M exfat
  mkfs.exfat exfat >/dev/null
  device=$(losetup --find --show exfat)
  mkdir share
  mount.exfat-fuse "$device" share &>share.out || { losetup --detach "$device"; fail "$(<share.out)"; }
  # It goes when the daemon lets go of it, at the unmount.
  losetup --detach "$device"
}
mount_bindfs() { mkdir behind; serve share bindfs -f "$@" behind share; }
mount_share() { mkdir behind; serve share /usr/bin/python3 "$system/share.py" "$work/behind" share "$@"; }

receive_onto_share() {
  inbox=$work/share/in
  pair
  start_receiver "$@"
}

# warned_once WORDS: that is the receiver's only warning about its volume.
warned_once() {
  wait_until grep -q "on the volume of" receiver.log
  same "eoj: warning: on the volume of $inbox, $1" "$(grep "on the volume of" receiver.log | cut -d" " -f2-)"
}

# failed SOURCE...: what the last send lists as not delivered.
failed() {
  same "$(printf '%s\n' "$@" | sort)" "$(
    python3 -c 'import json, sys; [print(e["source"]) for e in map(json.loads, sys.stdin) if e["event"] == "failed"]' <sent.json | sort
  )"
}

# A command that needs no network.
here() { timeout 60 "$eoj" --state oslo "$@" &>sender.log; }

# watch_has_reported TIMES EVENT
watch_has_reported() { (($(grep -c "\"event\":\"$2\"" watched.json) == $1)); }

sent_under_1_mib() { (($(summary bytes_sent) < 1 << 20)) || fail "it sent $(summary bytes_sent) bytes"; }

test_exfat_takes_plain_files_with_one_warning() {
  mount_exfat
  receive_onto_share
  make_tree tree 30
  make_file tree/large 5
  mkdir tree/empty
  put tree "Blåbær og øl.txt=1"
  touch --date @1500000000 tree/large
  send tree hq:
  diff -r tree "$inbox/oslo/tree"
  same 1500000000 "$(stat --format %Y "$inbox/oslo/tree/large")"
  send tree hq:
  same "32 0" "$(summary unchanged) $(summary bytes_sent)"
  warned_once "files get the volume's own permissions; symbolic links are refused;\
 names that differ only in case are one name;\
 a file that a consumer takes before it is forwarded cannot be forwarded;\
 a file that another program creates at the very moment of a delivery under its name can be replaced"
}

# twins FIRST SECOND RENAMED: two paths that are one on exFAT. The contents have one size, so that they are compared.
twins() {
  local mode when to
  mount_exfat
  receive_onto_share
  for mode in fail overwrite skip rename; do
    for when in together apart; do
      to=$mode-$when
      local command=(send "$to/" "hq:$to" --on-conflict "$mode" --remove-source-files)
      put "$to" "$1=one"
      [[ $when == together ]] || "${command[@]}"
      put "$to" "$2=two"
      case $mode in
        fail | overwrite)
          exits 1 "differs only in case" "${command[@]}"
          failed "$to/$2"
          ;;
        skip)
          "${command[@]}"
          same 1 "$(summary skipped)"
          ;;
        rename)
          "${command[@]}"
          holds "$to"
          holds "$inbox/oslo/$to" "$1=one" "$3=two"
          continue
          ;;
      esac
      holds "$to" "$2=two"
      holds "$inbox/oslo/$to" "$1=one"
    done
  done
}

test_exfat_files_that_differ_only_in_case() { twins Report.txt report.txt report-2.txt; }
test_exfat_folders_that_differ_only_in_case() { twins Docs/a.txt docs/a.txt Docs/a-2.txt; }
test_exfat_names_that_differ_only_in_the_case_of_an_accented_letter() { twins Ås.txt ås.txt ås-2.txt; }

test_exfat_a_file_and_a_folder_that_differ_only_in_case() {
  mount_exfat
  receive_onto_share
  put out Data/a=1
  make_file out/data 2
  exits 1 "differs only in case" send out/ hq: --on-conflict overwrite --remove-source-files
  failed out/data
  sent_under_1_mib
  holds "$inbox/oslo" Data/a=1
}

test_exfat_destinations_that_differ_only_in_case() {
  mount_exfat
  receive_onto_share
  put . first/a=one second/a=two
  send first/a hq:Docs --on-conflict overwrite --remove-source-files
  exits 1 "differs only in case" send second/a hq:docs --on-conflict overwrite --remove-source-files
  holds "$inbox/oslo" Docs/a=one
  holds second a=two
}

test_exfat_joined_files_that_differ_only_in_case() {
  mount_exfat
  put . Whole=one whole=two
  here split Whole chunks
  here assemble chunks share/joined --once --delete
  here split whole chunks
  exits 1 "case" here assemble chunks share/joined --once --delete --on-conflict overwrite
  holds share/joined Whole=one
  same two "$(<chunks/whole.000001)"
}

test_exfat_refuses_a_name_for_chunks_and_for_a_joined_file() {
  mount_exfat
  put . a:b=1 z=2
  exits 1 "does not allow that name" here split a:b share/chunks
  holds share
  here split a:b chunks
  here split z chunks
  exits 1 "does not allow that name" here assemble chunks share/joined --once
  holds share joined/z=2
}

test_exfat_overwrites_the_very_same_spelling() {
  mount_exfat
  receive_onto_share
  for text in one two three; do
    put out "Docs/Report.txt=$text"
    send out/ hq: --on-conflict overwrite --remove-source-files
    holds "$inbox/oslo" "Docs/Report.txt=$text"
  done
  # The twin is what is there now, and that is about to be replaced.
  put out Docs/Report.txt=four Docs/REPORT.txt=three
  exits 1 "differs only in case" send out/ hq: --on-conflict overwrite --remove-source-files
  holds "$inbox/oslo" Docs/Report.txt=four
  holds out Docs/REPORT.txt=three
}

test_exfat_refuses_names_and_links_before_data_crosses() {
  mount_exfat
  receive_onto_share
  put day a=1 z=2
  mkdir "day/why?"
  make_file "day/log 10:30" 2
  make_file "day/why?/inside" 2
  ln -s a day/link
  for mode in fail overwrite rename; do
    exits 1 "does not allow that name; rename 'log 10:30'" send day "hq:$mode" --on-conflict $mode
    grep -q "does not allow that name; rename 'why?'" sender.log
    grep -q "its volume has no symbolic links" sender.log
    failed "day/log 10:30" "day/why?" "day/why?/inside" day/link
    sent_under_1_mib
    holds "$inbox/oslo/$mode" day/a=1 day/z=2
  done
  make_file large 2
  for folder in "a|b" "a|b/below" "fail/a|b"; do
    exits 1 "does not allow that name; rename 'a|b'" send large "hq:$folder"
    sent_under_1_mib
  done
  send_a_file later
}

test_exfat_keeps_partners_apart_that_differ_only_in_case() {
  mount_exfat
  receive_onto_share
  "$eoj" -q --state "$hq" trust Oslo "$("$eoj" --state twin id)"
  "$eoj" -q --state twin trust hq "$("$eoj" --state "$hq" id)" --address "$far"
  put . a=oslo other/a=Oslo other/b=Oslo
  send a hq:
  twin_sends() { "$link" src timeout 60 "$eoj" --state twin send "$@" &>sender.log; }
  for folder in "" below; do
    exits 1 "'Oslo' would share the folder of 'oslo'" twin_sends other/ "hq:$folder" --on-conflict overwrite
  done
  send a hq:again
  holds "$inbox" oslo/a=oslo oslo/again/a=oslo
}

# All else that eoj writes, onto the share.
write_the_rest() {
  receive_onto_share --done-ext .done --notice-dir share/notices
  put . a=1
  send a hq:
  wait_until compgen -G "share/notices/*.xml" >/dev/null
  grep -q "<Status>delivered" share/notices/*.xml
  holds "$inbox" oslo/a=1 oslo/a.done=

  make_file whole 1
  here split whole share/chunks --chunk-size 400KB
  same "$(printf 'whole.%s\n' 00000{1,2,3} b3 eoj)" "$(ls -A share/chunks)"
  here assemble share/chunks share/joined --once
  cmp whole share/joined/whole
  same "done" "$(ls -A share/chunks)"

  # One of these crosses from another volume, and the other does not.
  for folder in out share/out; do
    mkdir -p $folder/sub
    : >watched.json
    start_watch $folder hq:watched --settle 100ms --move-to "share/moved/$folder"
    for file in b=1 b=2 B=3; do
      # On a share it cannot see that a file is still open.
      put $folder ".hidden=${file#*=}"
      mv $folder/.hidden "$folder/sub/${file%=*}"
      wait_until watch_has_reported "${file#*=}" moved
    done
    kill_watch
    holds $folder
    same $'1\n2\n3' "$(cat "share/moved/$folder"/sub/* | sort)"
    same 3 "$(find "share/moved/$folder" -type f | wc -l)"
  done
}

test_exfat_takes_signals_chunks_and_moved_files() { mount_exfat; write_the_rest; }
test_a_share_without_chmod_takes_signals_chunks_and_moved_files() { mount_bindfs --chmod-deny; write_the_rest; }
test_a_share_without_times_takes_signals_chunks_and_moved_files() { mount_share no-times; write_the_rest; }

deliver_with_a_loss() {
  receive_onto_share
  make_tree tree 12
  touch --date @1500000000 tree/0/1
  ln -s 0/1 tree/link
  chmod 555 tree/0
  for folder in first second; do
    send tree hq:$folder
    diff -r --no-dereference tree "$inbox/oslo/$folder/tree"
  done
  # Neither driver has a rename that refuses a taken name.
  warned_once "$1; a file that another program creates at the very moment of a delivery under its name can be replaced"
}

test_a_share_refuses_times() {
  mount_share no-times
  deliver_with_a_loss "files do not keep their times"
}

test_a_share_refuses_chmod() {
  mount_bindfs --chmod-deny
  deliver_with_a_loss "files get the volume's own permissions"
  same 1500000000 "$(stat --format %Y behind/in/oslo/first/tree/0/1)"
  kill_receiver
  receive() { "$link" dst timeout 20 "$eoj" --state "$hq" receive "$inbox" "$@" &>sender.log; }
  exits 2 "refuses to set permissions; leave out --file-mode" receive --file-mode 640
  exits 2 "refuses to set permissions; leave out --file-mode and --dir-mode" receive --dir-mode 750
}

lose_writes() {
  local shape n
  mount_share "$@"
  receive_onto_share
  # Few files are flushed one by one. Many cannot all stay open, and larger ones are written in several parts.
  for shape in 3x20K 40x20K 20x700K; do
    mkdir -p original/$shape
    for n in $(seq "${shape%x*}"); do head -c "${shape#*x}" /dev/urandom >"original/$shape/$n"; done
    cp -a original/$shape .
    touch full
    exits 75 "No space left on device" send $shape hq: --remove-source-files --chunk-size 256KiB
    diff -r original/$shape $shape
    [[ -z $(find behind -path "*/oslo/$shape/*") ]] || fail "a file of $shape was published"
    rm full
    send $shape hq: --remove-source-files --chunk-size 256KiB
    diff -r original/$shape behind/in/oslo/$shape
    holds $shape
  done

  # Nor may a chunk, a joined file or a moved one be taken for written.
  make_file whole 1
  here split whole chunks --chunk-size 400KB
  touch full
  exits 75 "No space left on device" here split whole share/chunks --chunk-size 400KB
  holds behind/chunks
  exits 75 "No space left on device" here assemble chunks share/joined --once --delete
  holds behind/joined
  rm full
  here assemble chunks share/joined --once --delete
  cmp whole behind/joined/whole

  kill_receiver
  inbox=$work/in
  start_receiver
  mkdir out
  cp whole out
  touch full
  start_watch out hq:moved --settle 100ms --move-to share/moved
  wait_until grep -q "No space left on device" sender.log
  wait_until cmp -s whole out/whole
  holds behind/moved
}

test_a_share_reports_a_lost_write_only_at_fsync_or_close() { lose_writes; }
test_a_share_reports_a_lost_write_only_at_close() { lose_writes no-fsync; }

test_a_state_folder_on_a_share_gets_a_warning() {
  mount_bindfs
  hq=$work/share/hq
  pair 2>/dev/null
  start_receiver
  send_a_file
  same 1 "$(grep -c "the state folder $hq is on a network or FUSE volume.*--state" receiver.log)"
  ! grep "state folder" sender.log || fail "a local one got the warning"
}

test_an_ext4_folder_that_folds_case() {
  [[ -e /sys/fs/ext4/features/casefold ]] || { echo "this kernel's ext4 cannot fold case, so that is not tested"; return; }
  truncate --size 64M image
  mkfs.ext4 -q -O casefold image
  mkdir volume
  mount_volume
  inbox=$work/volume/in
  mkdir -p "$inbox/oslo"
  chattr +F "$inbox/oslo"
  pair
  start_receiver
  put out Report.txt=one report.txt=two
  exits 1 "differs only in case" send out/ hq: --on-conflict overwrite --remove-source-files
  holds "$inbox/oslo" Report.txt=one
  holds out report.txt=two
}

test_btrfs_subvolumes() {
  make_volume btrfs >/dev/null
  inbox=$work/volume/in
  mkdir "$inbox"
  btrfs -q subvolume create "$inbox/oslo"
  mkdir "$inbox/oslo/tree"
  btrfs -q subvolume create "$inbox/oslo/tree/sub"
  pair
  start_receiver --done-ext .done
  put tree a=1 z=2
  mkdir -p tree/sub/below
  make_file tree/sub/large 2
  make_file tree/sub/below/large 2
  exits 1 "tree/sub: it is a volume or subvolume of its own; send to that folder directly" send tree hq:
  failed tree/sub/{large,below,below/large}
  sent_under_1_mib
  wait_until test -e "$inbox/oslo/tree/z.done"
  holds "$inbox/oslo" tree/{a=1,z=2,a.done=,z.done=}
  # The advice works, and after it the tree has nothing left to refuse.
  send tree/sub/ hq:tree/sub
  diff -r --exclude .eoj-staging --exclude "*.done" tree "$inbox/oslo/tree"
  send tree hq:
}

test_an_xfs_folder_with_a_project() {
  make_volume xfs
  inbox=$work/volume/in
  mkdir -p "$inbox/oslo/other"
  chattr +P -p 7 "$inbox/oslo"
  chattr +P -p 8 "$inbox/oslo/other"
  pair
  start_receiver --done-ext .done
  put out a=1 sub/b=2 other/c=3
  send out/ hq:
  for file in a sub/b other/c; do wait_until test -e "$inbox/oslo/$file.done"; done
  holds "$inbox/oslo" a=1 sub/b=2 other/c=3 {a,sub/b,other/c}.done=
  same "7 7 7 8 8" "$(lsattr -p "$inbox"/oslo/{a,a.done,sub/b,other/c,other/c.done} | awk '{print $1}' | xargs)"
  ln -s a out/link
  send out/ hq:
  same a "$(readlink "$inbox/oslo/link")"
}

test_an_xfs_folder_with_another_project_than_the_top_folder() {
  make_volume xfs
  inbox=$work/volume/in
  mkdir -p "$inbox/oslo"
  chattr +P -p 5 "$inbox"
  chattr +P -p 7 "$inbox/oslo"
  pair
  start_receiver
  put . a=1
  send a hq:
  same 7 "$(lsattr -p "$inbox/oslo/a" | awk '{print $1}')"
}

# On many kernels, syncfs does nothing on a volume that has shut down, and reports success. Here it never does anything
# but stop the receiver. The test then flushes in its place, or shuts the volume down.
test_syncfs_reports_success_on_a_volume_that_has_shut_down() {
  local fatal call
  make_volume ext4
  inbox=$work/volume/in
  pair
  has_stopped() { awk -v n="$1" '/syncfs\(/ {calls++} calls >= n && /stopped by/ {found = 1} END {exit !found}' trace; }
  has_given_up() { kill -CONT "$receiver"; grep -q '"summary"' sent.json; }
  # With this many files and folders, there is one call for the data and a second for the names.
  put original {1..40}/file=data
  for fatal in 1 2; do
    cp -a original "tree$fatal"
    on_hq=(strace -D -f -o trace -e trace=syncfs -e inject=syncfs:retval=0:signal=STOP)
    start_receiver
    start_send "tree$fatal" hq: --remove-source-files --retry-for 2s
    for ((call = 1; call < fatal; call++)); do
      wait_until has_stopped $call
      sync --file-system volume
      kill -CONT "$receiver"
    done
    wait_until has_stopped $fatal
    shut_down_volume
    wait_until has_given_up
    exits 75 "Input/output error" wait "$sender"
    diff -r original "tree$fatal"
    kill_receiver
    umount volume
    mount_volume
    on_hq=()
    start_receiver
    send "tree$fatal" hq: --remove-source-files
    diff -r original "$inbox/oslo/tree$fatal"
    kill_receiver
  done
}

# Power cuts, and volumes that are full, slow or away.

# The receiver's key and ledger go on the volume too.
receive_onto() {
  make_volume "$1"
  inbox=$work/volume/in hq=$work/volume/hq
  pair
  start_receiver
}

cut_after_a_receipt() {
  receive_onto "$1"
  mkdir few
  make_file few/large 40
  make_tree few/sub 3
  make_tree many 1500
  # The two are flushed in different ways.
  for tree in few many; do
    send $tree hq:
    echo "not flushed" >volume/control
    cut_power
    [[ ! -s volume/control ]] || fail "the cut lost nothing, so it shows nothing"
    diff -r $tree "$inbox/oslo/$tree"
    start_receiver
  done
}

cut_mid_way() {
  receive_onto "$1"
  make_tree original 4000
  make_file original/4/large 60
  cp -a original tree
  # With `rename`, a second delivery would show.
  local command=(tree hq: --remove-source-files --on-conflict rename --bwlimit 20MB/s)
  start_send "${command[@]}"
  for moment in "test -e $inbox/oslo/tree/0/0" "has_partial 20" "has_partial 45" "test -e $inbox/oslo/tree/4/large"; do
    # shellcheck disable=SC2086
    wait_until $moment
    cut_power
    python3 - "$inbox/oslo/tree" <<'P'
import pathlib, sys
original, source, target = map(pathlib.Path, ["original", "tree", sys.argv[1]])
for path in (path.relative_to(target) for path in target.rglob("*") if path.is_file()):
    assert (target / path).read_bytes() == (original / path).read_bytes(), f"{path} is not whole"
for path in (path.relative_to(original) for path in original.rglob("*") if path.is_file()):
    assert (source / path).exists() or (target / path).exists(), f"{path} had a receipt, and is lost"
P
    start_receiver
  done
  wait "$sender"
  diff -r original "$inbox/oslo/tree"
  [[ -z $(find tree -type f) ]] || fail "a source got no receipt"
}

test_ext4_cut_after_a_receipt() { cut_after_a_receipt ext4; }
test_xfs_cut_after_a_receipt() { cut_after_a_receipt xfs; }
test_ext4_cut_mid_way() { cut_mid_way ext4; }
test_xfs_cut_mid_way() { cut_mid_way xfs; }

test_a_cut_at_the_sender_brings_no_removed_source_back() {
  make_volume xfs
  pair
  start_receiver
  make_tree volume/tree 3
  sync --file-system volume
  send volume/tree hq: --remove-source-files
  cut_power
  [[ -z $(find volume/tree -type f) ]] || fail "a source came back, and would be sent again"
}

test_the_target_fills_up() {
  receive_onto ext4
  make_file a 100
  start_send a hq: --bwlimit 25MB/s
  wait_until has_partial 50
  fallocate --length 400M volume/filler 2>/dev/null || true
  exits 75 "No space left on device; make room" wait "$sender"
  [[ ! -e $inbox/oslo/a ]]
  exits 75 "make room" send a hq:
  (($(summary bytes_sent) == 0)) || fail "it sent data that had no room"
  rm volume/filler
  send a hq:
  (($(summary bytes_sent) < 60 << 20)) || fail "it sent $(summary bytes_sent) bytes to finish"
  cmp a "$inbox/oslo/a"
}

test_a_partners_folder_is_a_mount_of_its_own() {
  make_volume xfs
  mkdir -p "$inbox/oslo"
  mount --bind volume "$inbox/oslo"
  pair
  start_receiver
  make_file a 30
  start_send a hq: --bwlimit 15MB/s
  wait_until has_partial 2 "$inbox/oslo"
  local partial
  partial=$(find "$inbox/oslo/.eoj-staging" -size +2M -printf %i)
  wait "$sender"
  cmp a "$inbox/oslo/a"
  [[ $(stat --format %i "$inbox/oslo/a") == "$partial" ]] || fail "it was copied"
}

test_the_volume_is_unmounted_while_the_receiver_runs() {
  make_volume ext4
  inbox=$work/volume/in
  pair
  start_receiver
  make_file a 30
  make_file b 1
  start_send a hq: --bwlimit 15MB/s
  wait_until has_partial 2
  umount --lazy volume
  # The job in hand has its own handles on the volume.
  wait "$sender"
  start_send b hq:
  wait_until grep -q "paused: nothing is mounted on $work/volume" receiver.log sent.json
  wait_until grep -q "paused" sent.json
  [[ -z $(ls -A volume) ]] || fail "it wrote on the bare mount point"
  mount_volume
  wait "$sender"
  cmp a "$inbox/oslo/a"
  cmp b "$inbox/oslo/b"
}

test_a_disk_that_stalls_for_longer_than_any_idle_timeout() {
  receive_onto xfs
  make_file a 40
  start_send a hq: --bwlimit 20MB/s
  wait_until has_partial 20
  freeze_volume
  sleep 25
  fsfreeze --unfreeze volume
  wait "$sender"
  never_reconnected
  cmp a "$inbox/oslo/a"
}

test_250000_files_with_256_open_at_most() {
  mkdir volume
  mount -t tmpfs -o size=4G,nr_inodes=1m tmpfs volume
  make_tree volume/tree 250000
  inbox=$work/volume/in on_hq=(prlimit --nofile=256) on_oslo=(prlimit --nofile=256 /usr/bin/time -f %M -o peak)
  pair
  start_receiver
  send volume/tree hq:
  diff -r volume/tree "$inbox/oslo/tree"
  for kibibytes in "$(<peak)" "$(awk '/VmHWM/ {print $2}' "/proc/$receiver/status")"; do
    ((kibibytes < 256 << 10)) || fail "a process took $kibibytes KiB"
  done
}

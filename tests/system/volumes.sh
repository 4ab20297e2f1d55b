# One loop image, $work/image, mounted on $work/volume.

# make_volume ext4|xfs
make_volume() {
  truncate --size 400M "$work/image"
  "mkfs.$1" -q "$work/image"
  mkdir -p "$work/volume"
  mount_volume
}

mount_volume() { mount -o loop "$work/image" "$work/volume"; }

# Whether a path is the very mount point of this test's own image.
is_own_volume() {
  local device
  [[ $1 == "$work/volume" && ! -L $1 ]] &&
    device=$(findmnt --noheadings --output SOURCE --mountpoint "$1") &&
    [[ $device =~ ^/dev/loop[0-9]+$ ]] &&
    [[ $(losetup --noheadings --output BACK-FILE "$device") == "$work/image" ]] &&
    [[ $(stat --format %d "$1") == "$(stat --format %r "$device")" ]]
}

# These two act on whichever file system holds their path. On any but ours they would stop the machine.
on_own_volume() {
  is_own_volume "$work/volume" || fail "$work/volume is not this test's loop mount; not running $1"
  "$@" "$work/volume"
}
shut_down_volume() { on_own_volume xfs_io -x -c shutdown; }
freeze_volume() { on_own_volume fsfreeze --freeze; }

# Whether every thread of a process has stopped.
is_stopped() { ! grep -qs '^State:\s*[RSD]' /proc/"$1"/task/*/status; }

# Loses all that the volume has not written, with the receiver, and mounts it again.
cut_power() {
  # A host without power says nothing. Left running, the receiver would tell the sender of the dead volume.
  kill -STOP "$receiver"
  wait_until is_stopped "$receiver"
  shut_down_volume
  kill_receiver
  umount "$work/volume"
  mount_volume
  touch "$work/volume/alive" || fail "the volume is still shut down"
}

test_only_our_own_mount_can_be_shut_down() {
  mkdir volume
  ! is_own_volume "$work/volume" || fail "a plain folder passed"
  mount -t tmpfs tmpfs volume
  ! is_own_volume "$work/volume" || fail "another mount passed"
  umount volume
  make_volume ext4
  is_own_volume "$work/volume" || fail "our own mount did not pass"
  ! is_own_volume / && ! is_own_volume "$work" || fail "another path passed"
  mount -t tmpfs tmpfs volume
  ! is_own_volume "$work/volume" || fail "a mount on top of ours passed"
  umount volume
}

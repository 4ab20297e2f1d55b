# What arrives is like what `cp` makes in the same folder.

# describe FOLDER: the owner, group, mode, ACL and flags of all that is in it.
describe() (
  cd "$1"
  find . -printf '%p %U %G %m\n' | sort
  find . | sort | xargs getfacl --numeric
  # Not every volume has flags.
  find . | sort | xargs lsattr -d 2>/dev/null || true
)

# Few files and many are written in different ways.
make_samples() {
  umask 022
  put samples/few a=1 sub/b=2 sub/deep/c=3 private/d=4
  make_file samples/few/large 2
  chmod 750 samples/few/{private,a}
  mkdir samples/few/empty
  make_tree samples/many 12
  touch samples/empty
  chown -R 65534 samples
}

# arrives_as_by_cp FOLDER: under the partner's, which is given as it is on the disk if that differs.
arrives_as_by_cp() {
  local folder=$inbox/oslo/$1 on_disk=${partner_on_disk:-$inbox/oslo}/$1 tree file
  for tree in few many; do
    "${on_hq[@]}" cp -r samples/$tree "$folder/copied-$tree"
    send samples/$tree "hq:$1"
    for file in $(find samples/$tree -type f -printf '%P\n'); do
      wait_until test -e "$folder/$tree/$file.done"
      "${on_hq[@]}" cp samples/empty "$folder/copied-$tree/$file.done"
    done
    diff <(describe "$on_disk/copied-$tree") <(describe "$on_disk/$tree") || fail "$tree differs from a copy"
  done
  # Later sends: into a folder that eoj made, over a file that it made, and to a folder that is not there yet.
  put samples new=5 b=6
  "${on_hq[@]}" mkdir "$folder/copied-few/sub/made"
  for file in sub/new sub/b sub/made/new; do
    send "samples/${file##*/}" "hq:${1:+$1/}few/${file%/*}" --on-conflict overwrite
    wait_until test -e "$folder/few/$file.done"
    "${on_hq[@]}" cp "samples/${file##*/}" "$folder/copied-few/$file"
    "${on_hq[@]}" cp samples/empty "$folder/copied-few/$file.done"
  done
  diff <(describe "$on_disk/copied-few") <(describe "$on_disk/few") || fail "a later send differs from a copy"
  same "" "$(find "$on_disk" -mindepth 1 -name ".*")"
}

prepare_inbox() {
  [[ -e share ]] || { make_volume "${1:-ext4}" >/dev/null; inbox=$work/volume/in; }
  mkdir -p "$inbox/oslo/drop"
  make_samples
  pair
}

set_group() { chgrp 4242 "$1"; chmod g+s "$1"; }
set_default_acl() { setfacl --default --modify user:4343:rwx,group:4444:r-x,other::--- "$1"; }

test_a_setgid_folder_passes_on_its_group() {
  prepare_inbox
  set_group "$inbox/oslo/drop"
  start_receiver --done-ext .done
  arrives_as_by_cp drop
  same 4242 "$(stat --format %g "$inbox/oslo/drop/few/sub/new")"
}

# Such a user cannot give the group to a file, and any chmod of theirs takes the setgid bit off a folder.
test_a_setgid_folder_passes_on_a_group_that_the_receiver_is_not_in() {
  prepare_inbox
  chown -R 65534:65534 "$inbox"
  set_group "$inbox/oslo"
  receive_as_nobody
  start_receiver --done-ext .done
  arrives_as_by_cp ""
  same 4242 "$(stat --format %g "$inbox/oslo/few/sub/new")"
}

test_dir_mode_keeps_a_group_that_the_receiver_is_not_in() {
  prepare_inbox
  chown -R 65534:65534 "$inbox"
  set_group "$inbox/oslo"
  receive_as_nobody
  start_receiver --dir-mode 770 --file-mode 660
  send samples/few hq:
  put . later=1
  send later hq:few/sub
  same $'d 4242 2770\nf 4242 660' "$(find "$inbox/oslo/few" -printf '%y %G %m\n' | sort --unique)"
}

test_a_folder_passes_on_its_default_acl() {
  prepare_inbox xfs
  set_default_acl "$inbox/oslo/drop"
  start_receiver --done-ext .done
  arrives_as_by_cp drop
  getfacl --numeric --absolute-names "$inbox/oslo/drop/few/a" | grep -q ^user:4343:rwx
}

test_a_folder_passes_on_its_flags() {
  prepare_inbox
  chattr +dA "$inbox/oslo/drop"
  start_receiver --done-ext .done
  arrives_as_by_cp drop
  lsattr -l "$inbox/oslo/drop/few/a" | grep -q No_Dump
}

test_a_btrfs_folder_passes_on_that_it_is_not_copied_on_write() {
  prepare_inbox btrfs
  chattr +C "$inbox/oslo/drop"
  start_receiver --done-ext .done
  arrives_as_by_cp drop
  lsattr -l "$inbox/oslo/drop/few/large" | grep -q No_COW
}

# The staging folder is made in the top folder, and so has all that this passes on.
only_the_top_folder() {
  prepare_inbox
  "$@" "$inbox"
  start_receiver --done-ext .done
  arrives_as_by_cp ""
}

test_a_group_of_the_top_folder_alone_is_not_passed_on() { only_the_top_folder set_group; }
test_a_default_acl_of_the_top_folder_alone_is_not_passed_on() { only_the_top_folder set_default_acl; }
test_a_flag_of_the_top_folder_alone_is_not_passed_on() { only_the_top_folder chattr +d; }

test_a_link_gets_the_group_of_its_own_folder() {
  prepare_inbox
  chown -R 65534:65534 "$inbox"
  set_group "$inbox/oslo/drop"
  chgrp 4545 "$inbox"
  chmod g+s "$inbox"
  receive_as_nobody
  start_receiver
  mkdir -p links/drop
  ln -s a links/link
  ln -s a links/drop/link
  send links/ hq:
  same "65534 4242" "$(stat --format %g "$inbox"/oslo/{link,drop/link} | xargs)"
}

test_a_share_without_unnamed_files_passes_on_its_group_and_acl() {
  mount_bindfs
  inbox=$work/share/in partner_on_disk=$work/behind/in/oslo
  prepare_inbox
  set_group "$inbox/oslo/drop"
  set_default_acl "$partner_on_disk/drop"
  start_receiver --done-ext .done
  arrives_as_by_cp drop
  same 4242 "$(stat --format %g "$inbox/oslo/drop/few/sub/new")"
}

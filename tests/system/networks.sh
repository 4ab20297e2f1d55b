# Links that are cut, narrow, old or half there.

on_both() { "$link" src "$@"; "$link" dst "$@"; }
block() { "$link" dst nft "add table inet wall; add chain inet wall in { type filter hook input priority 0; }; add rule inet wall in $* drop"; }
unblock() { "$link" dst nft delete table inet wall; }

start_slow_send() {
  pair
  start_receiver
  make_file a 40
  start_send a hq: --bwlimit 15MB/s
  wait_until has_partial 10
}

finish_send() {
  wait "$sender"
  cmp a "$inbox/oslo/a"
}

send_a_file() {
  make_file b 20
  send b "hq:${1:-}"
  cmp b "$inbox/oslo/${1:-.}/b"
}

test_the_link_is_cut_for_30_seconds() {
  start_slow_send
  block th dport 4365
  sleep 30
  unblock
  finish_send
  (($(summary bytes_sent) < 50 << 20)) || fail "it sent $(summary bytes_sent) bytes"
}

test_the_senders_address_changes() {
  start_slow_send
  "$link" dst ip route add 198.18.1.0/24 dev wan0
  "$link" src ip address add 198.18.1.1/24 dev wan0
  "$link" src ip address del 198.18.0.1/30 dev wan0
  "$link" src ip route replace $far dev wan0
  finish_send
}

test_mtu_1280_from_mid_way_and_from_the_start() {
  start_slow_send
  on_both ip link set wan0 mtu 1280
  finish_send
  send_a_file
}

test_jumbo_frames_are_used() {
  on_both ip link set wan0 mtu 9000
  # So that the device counts packets, and not the sends that hold several.
  on_both ethtool --offload wan0 tx off >/dev/null
  pair
  start_receiver
  make_file a 40
  send a hq: --bwlimit 20MB/s
  local bytes packets
  read -r -d '' bytes packets < <("$link" dst cat /sys/class/net/wan0/statistics/rx_{bytes,packets}) || true
  ((bytes / packets > 6000)) || fail "packets had $((bytes / packets)) bytes on average"
}

test_no_segmentation_offload_and_no_ipv6_in_the_kernel() {
  cc -shared -fPIC -o old_kernel.so "$system/old_kernel.c"
  on_hq=(env "LD_PRELOAD=$work/old_kernel.so") on_oslo=("${on_hq[@]}")
  on_both ethtool --offload wan0 tx off gso off gro off >/dev/null
  pair
  start_receiver
  grep -q "on 0.0.0.0:4365" receiver.log
  send_a_file
  grep -q "refused a segmented send" sender.log
}

test_udp_is_blocked() {
  pair
  start_receiver
  block udp dport 4365
  send_a_file
  (($(summary bytes_sent_over_tcp) == 20 << 20)) || fail "it did not all go over TCP"
  block tcp dport 4365
  exits 75 "no answer from $far:4365 (UDP), and no answer from $far:4365 (TCP)" send b hq: --connect-timeout 2s
}

test_a_firewall_turns_on_udp_mid_way() {
  for rule in "udp dport 4365" "udp length > 500" "udp dport 4365 limit rate over 20/second"; do
    start_slow_send
    block "$rule"
    finish_send
    grep -q "so TCP takes over" sent.json
    (($(summary bytes_sent_over_tcp) > 20 << 20 && $(summary bytes_sent) < 50 << 20)) || fail "$rule: $(tail -n 1 sent.json)"
    unblock
    kill_receiver
    rm "$inbox/oslo/a"
  done
}

test_a_name_has_two_addresses_and_only_one_listens() {
  printf '%s hq.test\n' 2001:db8::2 $far >hosts
  # Only this script sees it.
  mount --bind hosts /etc/hosts
  "$link" src ip address add 2001:db8::1/64 dev wan0 nodad
  "$link" dst ip address add 2001:db8::2/64 dev wan0 nodad
  pair hq.test
  for address in $far "[2001:db8::2]"; do
    start_receiver --listen "$address:4365"
    send_a_file "$receiver"
    grep -qF "\"address\":\"$address:4365\"" sent.json
    kill_receiver
  done
  on_both sysctl -q net.ipv6.conf.all.disable_ipv6=1
  start_receiver
  send_a_file off
  umount /etc/hosts
}

# Each thing that can hold a send back, and the name that the sender gives it.

# on_link LINK [RECEIVER_FLAG...]
on_link() {
  # shellcheck disable=SC2086 # a link is several words
  "$link" up $1
  start_receiver "${@:2}"
}

speedtest() { "$link" src timeout 600 "$eoj" --state oslo --json speedtest hq "$@" >sent.json 2>sender.log; }
limited_by() { same "$1" "$(summary limited_by)"; }

# between LEAST MOST FIELD
between() {
  python3 -c "import sys; sys.exit(not $1 <= $(summary "$3") <= $2)" || fail "$3 is $(summary "$3"), not $1 to $2"
}

# sends_limited_by CAUSE MIB [FLAG...]
sends_limited_by() {
  make_file a "$2"
  send a hq: --on-conflict overwrite "${@:3}"
  limited_by "$1"
}

test_a_speed_test_describes_the_link() {
  pair
  on_link "20 60 2 100 jitter=20"
  on_both ip link set wan0 mtu 1400
  speedtest
  limited_by link
  same 1400 "$(summary packet_size)"
  # Wide bounds, for a busy host. They tell a wrong unit or a wrong sum.
  between 10e6 20e6 bits_per_second
  between 60 120 rtt_ms
  between 1 30 jitter_ms
  between 0.01 0.05 loss
  holds "$inbox"
}

test_limited_by_the_link() {
  pair
  on_link "20 20 0 50"
  sends_limited_by link 10
  sends_limited_by link 10 --congestion cubic --bwlimit 100Mbit
}

test_limited_by_the_cpu() {
  pair
  start_receiver
  speedtest --time 4s --transport quic
  limited_by cpu
}

test_limited_by_a_rate_that_was_set() {
  pair
  start_receiver --bwlimit 3MB/s
  sends_limited_by receiver_bwlimit 12
  sends_limited_by bwlimit 4 --bwlimit 1MB/s
}

test_limited_by_what_may_be_in_flight() {
  pair
  on_link "1000 100 0 100"
  sends_limited_by streams 8 --streams 1
  sends_limited_by streams 8 --streams 1 --congestion cubic
  on_link "2000 600 0 600"
  speedtest --memory 32MiB --time 12s
  limited_by memory
  on_link "2000 600 0 600" --memory 32MiB
  speedtest --time 12s
  limited_by receiver_memory
}

test_limited_by_slow_storage() {
  mount_share slow
  receive_onto_share
  sends_limited_by receiver_disk 24
  kill_receiver
  inbox=$work/in
  start_receiver
  send share/in/oslo/a hq:
  limited_by source
}

test_limited_by_socket_buffers() {
  cc -shared -fPIC -o small_buffers.so "$system/small_buffers.c"
  on_hq=(env "LD_PRELOAD=$work/small_buffers.so")
  pair
  on_link "300 20 0 50 slot=2"
  speedtest
  limited_by socket_buffers
}

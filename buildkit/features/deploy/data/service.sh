#!/bin/sh
# Written by buildkit, which replaces it. It runs one profile's server.
#
#   sh service start    Without systemd: start the server, and keep it running.
#   sh service stop
#
# `current` leads to the release to serve: a build with its settings. To try another, buildkit
# holds a lease. Under a lease the server gives way, and a release on trial may run instead.
# A lease is an open pipe, so it ends with buildkit's connection, with a kill and with a reboot.
# Then `current` runs again, without anybody's help.
set -eu
cd "$(dirname "$0")"

NOTHING_TO_SERVE=78
SECONDS_TO_END=30

# A pipe opens for writing, without waiting, only while something has it open for reading.
is_open() { dd if=/dev/null of="$1" oflag=nonblock conv=nocreat,notrunc 2>/dev/null; }

# Whether there is a lease, other than the one named.
is_leased() {
    for lease in state/lease-*; do
        if [ "$lease" != "state/lease-${1-}" ] && is_open "$lease"; then return 0; fi
    done
    return 1
}

# Wait for a command to succeed, for about so many seconds.
within() {
    tries=$(($1 * 5))
    shift
    until "$@"; do
        [ $((tries -= 1)) -gt 0 ] || return 1
        sleep 0.2
    done
}

not() { ! "$@"; }
is_alive() { kill -0 "$1" 2>/dev/null; }

end() {
    kill "$1" 2>/dev/null || return 0
    within $SECONDS_TO_END not is_alive "$1" || kill -9 "$1"
}

become() {
    echo "buildkit: $1 $2"
    release=$PWD/$2
    cd / # some programs load plug-ins from the working directory
    exec /bin/sh "$release/run"
}

# This and `keep` both take `trying` away, and only one can. So a release is kept or ended.
watch_trial() {
    while [ -L state/trying ] && is_leased; do sleep 0.5; done
    if rm state/trying 2>/dev/null; then end "$1"; fi
}

run() {
    echo $$ >state/pid
    rm -f state/trying
    if is_leased; then echo "buildkit: giving way to a switch"; fi
    while is_leased; do
        if mv -T state/next state/trying 2>/dev/null; then
            on_trial=$(readlink state/trying)
            watch_trial $$ &
            become trying "$on_trial"
        fi
        sleep 0.5
    done
    [ -L current ] || exit $NOTHING_TO_SERVE
    become serving "$(readlink current)"
}

# The lease lasts while dots keep coming: a pulled cable closes no connection.
hold() {
    mkfifo "state/lease-$1"
    exec 3<>"state/lease-$1"
    while [ "$(timeout "$2" head -c 1 3<&-)" = . ]; do :; done
    let_go "$1"
}

holds() { is_open "state/lease-$1"; }
let_go() { rm -f "state/lease-$1"; }

refuse() {
    echo "$1" >&2
    exit 1
}

await() {
    within 60 holds "$1" || refuse "The lease did not begin."
    not is_leased "$1" || refuse "Another run is switching this service."
    rm -f state/next
    for lease in state/lease-*; do [ "$lease" = "state/lease-$1" ] || rm -f "$lease"; done
}

try() {
    holds "$1" || refuse "The lease has ended."
    ln -s "releases/$2" state/next
    within 60 not test -L state/next
}

keep() {
    mv -T state/trying current
    sync .
}

# What systemd would do.
supervise() {
    exec 4<>state/supervisor
    while :; do
        if [ "$(stat -c %s log)" -gt 10000000 ]; then cp log log.1 && : >log; fi
        status=0
        /bin/sh service run || status=$?
        rm -f state/pid
        [ $status != $NOTHING_TO_SERVE ] || break
        echo "buildkit: the server ended with status $status"
        sleep 1
    done
}

start() {
    if is_open state/supervisor; then return; fi
    rm -f state/supervisor state/pid
    mkfifo state/supervisor
    # `timeout 0` sets no limit. It makes a process group, and passes signals on to all of it.
    nohup timeout 0 /bin/sh service supervise </dev/null >>log 2>&1 &
    echo $! >state/supervisor-pid
    within 60 is_open state/supervisor
}

stop() {
    if not is_open state/supervisor; then return; fi
    group=$(cat state/supervisor-pid)
    kill "$group" 2>/dev/null || true
    within $SECONDS_TO_END not is_open state/supervisor || kill -9 "-$group"
}

# The supervisor stays, so that a restart which is cut short still ends with a server.
restart() {
    if not is_open state/supervisor; then
        start
    elif server=$(cat state/pid 2>/dev/null); then
        end "$server"
    fi
}

report() {
    if is_leased; then echo leased; fi
    if is_open state/supervisor; then echo supervised; fi
    if [ -L state/trying ]; then echo trying; fi
}

case ${1-} in
start | stop | restart | supervise | run | report) "$@" ;;
hold | await | holds | try | keep | let_go) "$@" ;;
*) refuse "usage: sh service start | stop | restart" ;;
esac

# Starting, reaching, saving and stopping the machine. Source it after lib.sh.
# $MACHINE is the folder of its disk, and $DASH_VM the folder of a running one's sockets.
# shellcheck shell=bash

# start_qemu DISK_OPTIONS [ARGUMENT...]. With two emulated CPUs the kernel sometimes panics.
start_qemu() {
    DASH_VM=$(mktemp -d)
    export DASH_VM
    trap stop_qemu EXIT
    trap 'exit 1' INT TERM HUP
    setpriv --pdeathsig KILL qemu-system-x86_64 -nodefaults -display none -no-reboot \
        -accel tcg,thread=single,tb-size=1024 -cpu Westmere -smp 1 -m 3584 -nic none \
        -kernel "$MACHINE/kernel" -initrd "$MACHINE/initrd" \
        -append "root=/dev/vda rw console=ttyS0 mitigations=off panic=-1 ${KERNEL_OPTIONS:-}" \
        -drive "file=$MACHINE/disk,format=raw,if=virtio,cache=unsafe,$1" \
        -device virtio-rng-pci -device virtio-balloon-pci,free-page-reporting=on \
        -device virtio-serial-pci -device virtserialport,chardev=ssh,name=ssh \
        -chardev "socket,id=ssh,path=$DASH_VM/port,server=on,wait=off" \
        -monitor "unix:$DASH_VM/monitor,server=on,wait=off" -serial "file:$DASH_VM/console" \
        "${@:2}" </dev/null &
    qemu=$!
}

stop_qemu() {
    monitor quit &>/dev/null || kill "$qemu" 2>/dev/null || true
    wait "$qemu" || true
    rm -rf "$DASH_VM"
}

monitor() { printf '%s\n' "$@" | socat -t 60 - "UNIX-CONNECT:$DASH_VM/monitor,retry=100,interval=0.1"; }

# await QUESTION ANSWER: ask QEMU until it gives that answer.
await() {
    until [[ $(monitor "$1") == *"$2"* ]]; do
        kill -0 "$qemu" || die "QEMU has stopped"
        sleep 0.2
    done
}

# The port carries one connection, which all commands then share.
connect() {
    await 'info status' running
    ssh -F none -f -N -M -S "$DASH_VM/ssh" -i "$MACHINE/key" -o BatchMode=yes -o LogLevel=ERROR \
        -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o ConnectTimeout=900 \
        -o KexAlgorithms=curve25519-sha256 -o ProxyCommand="socat - UNIX-CONNECT:$DASH_VM/port" \
        root@machine </dev/null &>"$DASH_VM/ssh.log" ||
        die "the machine does not answer: $(tail -n 20 "$DASH_VM/console" "$DASH_VM/ssh.log")"
}

in_machine() { ssh -F none -S "$DASH_VM/ssh" -o ProxyCommand=false root@machine "${*@Q}"; }

save_machine() {
    ssh -F none -q -S "$DASH_VM/ssh" -O exit root@machine
    sleep 10 # for the machine to listen again, and to hand back its free memory
    monitor stop 'migrate_set_parameter max-bandwidth 10G' "migrate \"exec:cat >${MACHINE@Q}/state\"" >/dev/null
    await 'info migrate' completed
}

# The disk's changes go to a temporary file, so several machines can run from one disk.
restore_machine() {
    start_qemu snapshot=on -incoming "exec:cat ${MACHINE@Q}/state"
    await 'info status' 'status: paused'$'\r'
    monitor cont >/dev/null
    connect
}

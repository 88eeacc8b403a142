# Shared by the scripts in this folder and by every step in setup.d. Source it from bash.
# shellcheck shell=bash
set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
VENV=${DASH_DEV_VENV:-$ROOT/.venv}
export DASH_DEV_CACHE=${DASH_DEV_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/dash-sandboxes-dev}
export PATH=$PATH:/usr/sbin:/sbin
umask 022 # the unprivileged test user reads what set-up makes
mkdir -p "$DASH_DEV_CACHE"

say() { printf '==> %s\n' "$*" >&2; }
die() { printf 'error: %s\n' "$*" >&2; exit 1; }
have() { command -v "$1" >/dev/null; }
as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }
digest() { cat "$@" | cksum | cut -d' ' -f1; }
# What an installation depends on: pyproject.toml, but for the linters' and tests' settings.
project_digest() { sed '/^\[tool\.ruff\]/,$d' "$ROOT/pyproject.toml" | digest -; }

# mount_small_disk SCRATCH: for the tests that fill a disk.
mount_small_disk() {
    mkdir "$1/small-disk"
    mount -t tmpfs -o size=96m,nr_inodes=20k,mode=1777 tmpfs "$1/small-disk"
}

# once NAME KEY COMMAND...: run COMMAND unless it has already succeeded with this KEY.
once() {
    local stamp=$DASH_DEV_CACHE/stamps/$1 key=$2
    shift 2
    mkdir -p "${stamp%/*}"
    (
        if have flock; then flock 9; fi
        [[ -f $stamp && $(<"$stamp") == "$key" ]] && exit
        rm -f "$stamp"
        "$@" 9>&-
        printf '%s' "$key" >"$stamp"
    ) 9>"$stamp.lock"
}

# One unreachable third-party source must not stop us; the next step fails if it mattered.
apt_update() { (flock 9 && as_root apt-get update -qq 9>&-) 9>"$DASH_DEV_CACHE/apt.lock" || true; }

# apt_install PACKAGE...: install those that are missing, saying so first.
apt_install() {
    have apt-get || die "this step needs Debian or Ubuntu, to install: $*"
    local package missing=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    say "Installing system packages with apt-get: ${missing[*]}"
    apt_update
    (
        flock 9
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-remove \
            -o DPkg::Lock::Timeout=300 --no-install-recommends "${missing[@]}" >/dev/null 9>&-
    ) 9>"$DASH_DEV_CACHE/apt.lock"
}

# apt_unpack FOLDER PACKAGE...: unpack packages there, installing nothing.
apt_unpack() {
    local folder=$1 downloads package
    shift
    downloads=$(mktemp -d)
    ((EUID)) || chown _apt "$downloads" # apt drops root to download
    if ! (cd "$downloads" && apt-get download -qq "$@" 2>/dev/null); then
        apt_update
        (cd "$downloads" && apt-get download -qq "$@")
    fi
    for package in "$downloads"/*.deb; do dpkg-deb -x "$package" "$folder"; done
    rm -rf "$downloads"
}

# Docker's containerd.io brings its own runc, and conflicts with the distribution's.
podman_packages() {
    echo podman uidmap
    have runc || echo runc
}

# conda_env NAME SPEC...: conda-forge packages in $DASH_DEV_CACHE/conda/NAME.
conda_env() { once "conda-$1" "$*" _make_conda_env "$@"; }

_make_conda_env() {
    local prefix=$DASH_DEV_CACHE/conda/$1 tool
    shift
    for tool in micromamba mamba conda ''; do have "$tool" && break; done
    [[ $tool ]] || die "'$*' comes from conda-forge: put micromamba, mamba or conda on PATH"
    say "Installing from conda-forge: $*"
    rm -rf "$prefix"
    flock "$DASH_DEV_CACHE/conda.lock" \
        "$tool" create -q -y -p "$prefix" --override-channels -c conda-forge "$@" >/dev/null
}

# find_python MINOR: print a Python 3.MINOR or later, the oldest there is.
find_python() {
    local minor candidate
    for minor in $(seq "$1" 20); do
        for candidate in "python3.$minor" \
            "${PYENV_ROOT:-$HOME/.pyenv}/versions/3.$minor".*/bin/python3; do
            "$candidate" -c 'import sys, ensurepip; print(sys.executable)' 2>/dev/null && return
        done
    done
    return 1
}

# pip_install VENV ARGUMENT...: through uv where it is at hand, which is many times faster.
pip_install() {
    local venv=$1
    shift
    if [[ -x $VENV/bin/uv ]]; then
        UV_LINK_MODE=copy "$VENV/bin/uv" pip install -q --python "$venv/bin/python" "$@"
    else
        "$venv/bin/python" -m pip install -q "$@"
    fi
}

# [PYTHON_MINOR=12] peer_venv NAME PIP_ARGUMENT...: a virtualenv in $DASH_DEV_CACHE/venvs/NAME.
peer_venv() {
    local key="${PYTHON_MINOR:-} $*"
    [[ $key != *"$ROOT"* ]] || key+=$(project_digest)
    once "venv-$1" "$key" _make_peer_venv "$@"
}

_make_peer_venv() {
    local name=$1 venv=$DASH_DEV_CACHE/venvs/$1 minor=${PYTHON_MINOR:-11} python
    shift
    if ! python=$(find_python "$minor"); then
        conda_env "python3.$minor" "python=3.$minor"
        python=$DASH_DEV_CACHE/conda/python3.$minor/bin/python
    fi
    say "Making the $name environment: $*"
    "$python" -m venv --clear "$venv"
    pip_install "$venv" "$@"
}

# debian_rootfs: $DASH_DEV_CACHE/images/debian-rootfs.tar, made from system packages.
debian_rootfs() {
    local packages=python3,python-is-python3,procps,adduser,passwd,lua5.4,curl,iproute2,ca-certificates
    once debian-rootfs "$packages" _make_debian_rootfs "$packages"
}

_make_debian_rootfs() {
    apt_install mmdebstrap debian-archive-keyring uidmap
    say "Making a Debian image from system packages (about a minute, once)"
    mkdir -p "$DASH_DEV_CACHE/images"
    # shellcheck disable=SC2016 # mmdebstrap expands $1
    mmdebstrap --quiet --variant=apt --include="$1" \
        --dpkgopt='path-exclude=/usr/share/man/*' \
        --dpkgopt='path-exclude=/usr/share/doc/*' \
        --dpkgopt='path-exclude=/usr/share/locale/*' \
        --customize-hook='chroot "$1" useradd -m -u 1000 -s /bin/bash agent' \
        --customize-hook='rm -f "$1/etc/resolv.conf" "$1/etc/hostname"' \
        --skip=output/dev bookworm "$DASH_DEV_CACHE/images/debian-rootfs.tar"
}

# busybox_rootfs FOLDER [PACKAGE...]: FOLDER.tar, holding busybox, three users and those packages.
busybox_rootfs() {
    local root=$1 applet
    shift
    mkdir -p "$root"/{bin,usr,etc,root,home/agent,var}
    mkdir -m 1777 "$root/tmp" "$root/var/tmp"
    apt_unpack "$root.packages" busybox-static "$@"
    find "$root.packages" -type f -path '*/bin/*' -exec cp -t "$root/bin" {} +
    ln -s ../bin "$root/usr/bin"
    [[ ! -f $root/bin/bash-static ]] || mv "$root/bin/bash-static" "$root/bin/bash"
    for applet in $("$root/bin/busybox" --list); do
        [[ -e $root/bin/$applet ]] || ln -s busybox "$root/bin/$applet"
    done
    printf '%s\n' root:x:0:0::/root:/bin/sh agent:x:1000:1000::/home/agent:/bin/sh \
        nobody:x:65534:65534::/:/bin/false >"$root/etc/passwd"
    printf '%s\n' root:x:0: agent:x:1000: nogroup:x:65534: >"$root/etc/group"
    tar -C "$root" --numeric-owner --owner=0 --group=0 --exclude=./home/agent -cf "$root.tar" .
    tar -C "$root" --numeric-owner --owner=1000 --group=1000 -rf "$root.tar" ./home/agent
    rm -rf "$root" "$root.packages"
}

# demo_rootfs: $DASH_DEV_CACHE/images/demo-rootfs.tar, a few megabytes with bash in them.
demo_rootfs() { once demo-rootfs 1 _make_demo_rootfs; }

_make_demo_rootfs() {
    say "Making a small image from the busybox-static and bash-static packages"
    rm -rf "$DASH_DEV_CACHE"/images/demo-rootfs*
    busybox_rootfs "$DASH_DEV_CACHE/images/demo-rootfs" bash-static
}

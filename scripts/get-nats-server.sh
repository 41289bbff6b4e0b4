#!/bin/sh
# Puts nats-server into the folder $1 unless it is there or on the PATH.
# With $2, it takes that of another Debian release, such as trixie, whatever the PATH has.
# Debian's package is only unpacked: that needs no root and starts no system service.
set -eu
release=${2:-}
if [ -x "$1/nats-server" ] || { [ -z "$release" ] && command -v nats-server >/dev/null; }; then
    exit 0
fi
mkdir -p "$1"

if command -v apt-get >/dev/null; then
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    download() { (cd "$work" && apt-get "$@" download nats-server) >"$work/log" 2>&1; }
    # Where the system's package lists are missing or old, fetch a private copy of them.
    download_with_own_lists() {
        mkdir -p "$work/lists/partial" "$work/cache"
        set -- "$@" -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache"
        apt-get "$@" update >/dev/null 2>&1 || true
        download "$@"
    }
    # From the mirror that the system already uses.
    download_from_release() {
        # shellcheck disable=SC2016
        mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m1 '/debian/$')
        keys=/usr/share/keyrings/debian-archive-keyring.gpg
        echo "deb [signed-by=$keys] $mirror $release main" >"$work/sources.list"
        download_with_own_lists -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=-
    }
    fetch() {
        if [ -n "$release" ]; then download_from_release; else download || download_with_own_lists; fi
    }
    touch "$work/log"
    if fetch; then
        dpkg-deb --extract "$work"/nats-server_*.deb "$work/root"
        cp "$(find "$work/root/usr" -type f -path '*bin/nats-server')" "$1/nats-server"
        exit 0
    fi
    cat "$work/log" >&2
elif [ -z "$release" ] && command -v brew >/dev/null; then
    exec brew install nats-server
fi

echo "nats-server (2.9.10 or newer) is not on the PATH, and no package manager here has it." >&2
echo "Install it from https://nats.io/download/ and run make again." >&2
exit 1

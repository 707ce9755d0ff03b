# shellcheck shell=bash
# Installs packages: Debian's where we may, and otherwise conda-forge's in a cache directory.

# Test servers started by root run as nobody, who cannot read root's home.
if ((EUID == 0)); then
    cache=${PG_AO_CACHE:-/var/cache/pg_ao}
else
    cache=${PG_AO_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/pg_ao}
fi

fail() {
    echo "error: $*" >&2
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

can_be_root() {
    ((EUID == 0)) || { have sudo && { sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v; }; }; }
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Fails quietly if this is not Debian, we lack the right, or a package does not exist.
debian_offers() {
    have apt-get && can_be_root || return
    if [[ -z ${apt_is_current:-} ]]; then
        as_root apt-get update -qq >&2 || return
        apt_is_current=yes
    fi
    apt-get install --simulate "$@" &>/dev/null
}

debian_install() {
    debian_offers "$@" || return
    echo "Installing Debian's $*" >&2
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-upgrade --no-install-recommends "$@" >&2
}

# conda_install NAME PACKAGE... makes the environment $cache/NAME.
conda_install() {
    local prefix=$cache/$1 client
    shift
    for client in micromamba mamba conda; do
        have $client && break
        client=
    done
    if [[ -z $client ]]; then
        debian_install micromamba ||
            fail "$* must be installed. With micromamba on PATH, make gets it from conda-forge without root."
        client=micromamba
    fi
    echo "Installing conda-forge's $* in $prefix" >&2
    rm -rf "$prefix"
    (umask 022 && $client create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2) ||
        fail "could not install $*"
}

# need PROGRAM DEBIAN_PACKAGE CONDA_PACKAGE puts a program on PATH.
need() {
    have "$1" && return
    if [[ ! -x $cache/$1/bin/$1 ]]; then
        debian_install "$2" && return
        conda_install "$1" "$3"
    fi
    PATH=$PATH:$cache/$1/bin
}

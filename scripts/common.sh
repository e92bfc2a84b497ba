# shellcheck shell=bash
# Sourced by every script: where things are, and how to build and to start the lab.

LUNGATE_SOURCE=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
LUNGATE_BUILD=$(realpath -m "${LUNGATE_BUILD:-$LUNGATE_SOURCE/build}")
LUNGATE_CACHE=$(realpath -m "${LUNGATE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/lungate}")
export LUNGATE_BUILD LUNGATE_CACHE

# Namespaces and packages need root. Building does not, so only these commands get it.
as_root() {
    if ((EUID == 0)); then
        "$@"
    else
        sudo --preserve-env=LUNGATE_BUILD,LUNGATE_CACHE,LUNGATE_SCRATCH,LUNGATE_KEEP "$@"
    fi
}

# Installs what is missing and prepares the build folder. Arguments go to CMake.
configure() {
    "$LUNGATE_SOURCE/scripts/setup"
    cmake -S "$LUNGATE_SOURCE" -B "$LUNGATE_BUILD" -G Ninja --log-level=WARNING \
        "-DLUNGATE_TCMU_SOURCE=$LUNGATE_CACHE/tcmu-source" "$@"
}

build() {
    configure "$@"
    cmake --build "$LUNGATE_BUILD"
}

# Runs a Python module of the lab. rtslib and Ceph's bindings belong to the system's Python.
run_module() {
    as_root env "PYTHONPATH=$LUNGATE_SOURCE/scripts" /usr/bin/python3 -B -m "$@"
}

# shellcheck shell=bash
# Sourced by the other scripts, which then run from the root of the checkout. Each `need_*` function
# installs what is missing, and exports what it takes to use it.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

export ALLOT_CACHE="${ALLOT_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/allot}"
export ALLOT_VENV="${ALLOT_VENV:-$ALLOT_CACHE/venv}"
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$PWD/target}"

# The version that the rocksdb crate bundles, and so has the headers of.
readonly ROCKSDB_VERSION=11.8.1

step() { printf '\n== %s\n' "$*" >&2; }
fail() { printf 'error: %s\n' "$*" >&2; exit 1; }
have() { PATH="$PATH:/usr/sbin" command -v "$1" >/dev/null; }

# install_package DEBIAN_NAME HOMEBREW_NAME
install_package() {
    step "Installing $1"
    if have apt-get; then
        local as_root=(env DEBIAN_FRONTEND=noninteractive)
        [ "$(id -u)" = 0 ] || as_root=(sudo "${as_root[@]}")
        "${as_root[@]}" apt-get update -qq >&2
        "${as_root[@]}" apt-get install -qq --no-install-recommends "$1" >&2
    elif have brew; then
        brew install "$2" >&2
    else
        fail "install your system's equivalent of Debian's $1, and run this again"
    fi
}

# need_command COMMAND [DEBIAN_NAME [HOMEBREW_NAME]]
need_command() {
    have "$1" || install_package "${2:-$1}" "${3:-$1}"
}

need_rust() {
    have cargo || fail "Rust is missing; install it with rustup (https://rustup.rs), and run this again"
    need_command cc gcc gcc
}

# What the `allot` binary needs. RocksDB's bundled source takes about 15 CPU-minutes for each profile, so
# conda-forge's build is used where micromamba exists. ALLOT_ROCKSDB=bundled builds it all the same.
need_rocksdb() {
    need_rust
    need_command c++ g++ gcc
    if [ "$(uname)" = Linux ] && [ -z "${LIBCLANG_PATH:-}" ] &&
        [ -z "$(find /usr/lib /usr/lib64 -maxdepth 3 -name 'libclang*.so*' ! -name 'libclang-cpp*' -print -quit 2>/dev/null)" ]; then
        install_package libclang-dev llvm
    fi
    if [ -n "${ROCKSDB_LIB_DIR:-}" ] || [ "${ALLOT_ROCKSDB:-}" = bundled ] || ! have micromamba; then
        return
    fi
    local prefix="$ALLOT_CACHE/rocksdb-$ROCKSDB_VERSION"
    if ! compgen -G "$prefix/conda-meta/rocksdb-*.json" >/dev/null; then
        step "Installing RocksDB $ROCKSDB_VERSION in $prefix"
        rm -rf "$prefix"
        micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "rocksdb=$ROCKSDB_VERSION" >&2
    fi
    export ROCKSDB_LIB_DIR="$prefix/lib"
}

# A release build, as $ALLOT_BIN, unless that names one already.
need_allot() {
    [ -z "${ALLOT_BIN:-}" ] || return 0
    need_rocksdb
    step "Building allot, which takes several minutes the first time"
    cargo build --locked --release --package allot
    export ALLOT_BIN="$CARGO_TARGET_DIR/release/allot"
}

# Envoy, gRPC for Python and Python's linters, in $ALLOT_VENV.
need_python_tools() {
    cmp -s scripts/requirements.txt "$ALLOT_VENV/installed.txt" && return
    need_command python3 python3 python
    python3 -c 'import ensurepip' 2>/dev/null || install_package python3-venv python
    step "Installing Envoy and Python's tools in $ALLOT_VENV"
    python3 -m venv "$ALLOT_VENV"
    "$ALLOT_VENV/bin/pip" install --quiet --disable-pip-version-check --requirement scripts/requirements.txt >&2
    cp scripts/requirements.txt "$ALLOT_VENV/installed.txt"
}

# What checks and tests the dashboard. The binary needs none of it.
need_dashboard_tools() {
    need_command node nodejs node
    need_command npm npm node
    [ -n "${CHROMIUM:-}" ] || need_command chromium
    local dashboard=crates/allot-server/dashboard
    cmp -s "$dashboard/package-lock.json" "$dashboard/node_modules/installed.json" && return
    step "Installing the dashboard's tools in $dashboard/node_modules"
    npm ci --prefix "$dashboard" --ignore-scripts --loglevel error >&2
    cp "$dashboard/package-lock.json" "$dashboard/node_modules/installed.json"
}

# cargo_with_cfg CFG ARGUMENTS...: cargo with `--cfg CFG`, in a target directory of its own, since the flag
# changes every crate.
cargo_with_cfg() {
    RUSTFLAGS="${RUSTFLAGS:+$RUSTFLAGS }--cfg $1" CARGO_TARGET_DIR="$CARGO_TARGET_DIR/$1" cargo "${@:2}"
}

# start_dev RULES: runs `$ALLOT_BIN dev` in $scratch until the script ends, and points later commands at it.
start_dev() {
    local port="${ALLOT_BASE_PORT:-7400}"
    unset ALLOT_TOKEN ALLOT_TOKEN_FILE ALLOT_TLS_CA ALLOT_TLS_CERT ALLOT_TLS_KEY
    export ALLOT_ADDR="127.0.0.1:$port" ALLOT_EDGE="127.0.0.1:$((port + 6)),127.0.0.1:$((port + 8))"
    "$ALLOT_BIN" dev --rules "$1" --data-dir "${scratch:?}/dev" --base-port "$port" >/dev/null &
    dev_pid=$!
    trap 'kill "$dev_pid" 2>/dev/null || true; wait; rm -rf "$scratch"' EXIT
    until [ -f "$scratch/dev/endpoints.json" ]; do
        kill -0 "$dev_pid" 2>/dev/null || fail "allot dev did not start; if its ports are taken, set ALLOT_BASE_PORT"
        sleep 0.2
    done
}

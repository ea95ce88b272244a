# What on-aarch64 and on-windows share: a Python for another platform, in $prefix, with the project's packages.
root=$(cd "$(dirname "$0")/.." && pwd)
home=${EMULATION_DIR:-${TMPDIR:-/tmp}/samebits-emulation-$(id -u)}
python=3.12
mkdir -p -m 700 "$home"
[ -O "$home" ] || { echo "$home is another user's: set EMULATION_DIR" >&2 && exit 1; }

# need PROGRAM DEBIAN_PACKAGE...
need() {
    command -v "$1" >/dev/null && return
    shift
    sudo=$([ "$(id -u)" -eq 0 ] || echo sudo)
    $sudo apt-get update -qq
    $sudo apt-get install -y -qq --no-install-recommends "$@"
}

# create CONDA_PLATFORM [CONDA_PACKAGE...]
create() {
    [ -e "$prefix/created" ] && return
    command -v micromamba >/dev/null || { echo "Python comes from micromamba, which is not installed" >&2 && exit 1; }
    platform=$1
    shift
    rm -rf "$prefix"
    micromamba create --quiet --yes --no-pyc --prefix "$prefix" --channel conda-forge --platform "$platform" \
        "python=$python" "$@"
    touch "$prefix/created"
}

# install_packages FOLDER PIP_ARGUMENT...
install_packages() {
    folder=$1
    shift
    set -- "$@" hypothesis mpmath pytest scipy $("${PYTHON:-python3}" -c '
import sys, tomllib
project = tomllib.load(sys.stdin.buffer)["project"]
print(*project["dependencies"], *project["optional-dependencies"]["graph"])' <"$root/pyproject.toml")
    [ "$(cat "$prefix/installed" 2>/dev/null)" = "$*" ] && return
    "${PYTHON:-python3}" -m pip install --quiet --upgrade --no-compile --no-warn-conflicts --root-user-action ignore \
        --target "$folder" --python-version "$python" --only-binary :all: "$@"
    echo "$*" >"$prefix/installed"
}

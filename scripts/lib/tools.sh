# shellcheck shell=sh
# The other scripts source this. It goes to the root of the checkout, makes .venv/ with uv in it,
# and puts that and .tools/bin on the PATH. It needs only python3, and installs nothing outside the checkout.
cd "$(dirname "$0")/.." || exit

# Debian's python3 comes without pip. Its package can be unpacked without root.
debian_pip() (
    mkdir -p .tools/pip/partial
    cd .tools/pip || exit
    for action in update "download python3-pip-whl"; do
        # shellcheck disable=SC2086
        apt-get -qq -o Dir::State::Lists="$PWD" -o Dir::Cache="$PWD" $action >&2
    done
    dpkg --extract python3-pip-whl_*.deb .
    ls "$PWD"/usr/share/python-wheels/pip-*.whl
)

if [ ! -x .venv/bin/uv ]; then
    if python3 -c 'import ensurepip' 2>/dev/null; then
        python3 -m venv .venv
        .venv/bin/pip install --quiet uv
    else
        python3 -m venv --without-pip .venv
        pip_wheel=$(debian_pip)
        .venv/bin/python "$pip_wheel/pip" install --quiet uv
        rm -r .tools/pip
    fi
fi
mkdir -p .tools/bin
export VIRTUAL_ENV="$PWD/.venv" PATH="$PWD/.venv/bin:$PWD/.tools/bin:$PATH"
# Many container images set this. Each process that a test starts would then compile PyTorch's sources anew.
unset PYTHONDONTWRITEBYTECODE

# usage: from_conda NAME PACKAGE        installs a package of conda-forge into .tools/NAME
from_conda() {
    uv pip install --quiet 'py-rattler>=0.28'
    python scripts/lib/conda_install.py ".tools/$1" "$2"
}

# usage: need PROGRAM PACKAGE        installs the program, unless it is on the PATH
need() {
    if ! which "$1" >/dev/null; then
        from_conda "$1" "$2"
        ln -sf "../$1/bin/$1" .tools/bin/
    fi
}

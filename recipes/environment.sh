# Sourced by each run.sh. Creates .venv in the checkout with the Python that .python-version names, installs
# lidframe into it with the extras in $EXTRAS, and puts it on the PATH. LIDFRAME_VENV names another directory.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${LIDFRAME_VENV:-$root/.venv}
install_marker=$venv/installed-${EXTRAS:-core}
python_version=$(<"$root/.python-version")

has_required_version() {
  [[ $("$1" --version 2>/dev/null) == "Python $python_version."* ]]
}

create_venv() {
  for python in ${PYTHON:-} "python$python_version" python3 python; do
    if has_required_version "$python"; then
      "$python" -m venv "$venv"
      return
    fi
  done
  if ! command -v uv >/dev/null; then
    echo "lidframe needs Python $python_version. Set PYTHON to one, or run 'pipx install uv', which will download it." >&2
    exit 1
  fi
  uv venv --quiet --seed --python "$python_version" "$venv"
}

if [[ ! -x $venv/bin/pip ]]; then
  create_venv
elif ! has_required_version "$venv/bin/python"; then
  echo "$venv doesn't have Python $python_version. Delete it, or set LIDFRAME_VENV to another directory." >&2
  exit 1
fi
if [[ ! $install_marker -nt $root/pyproject.toml ]]; then
  echo "Installing lidframe into $venv" >&2
  (cd "$root" && "$venv/bin/python" -m pip install --quiet --editable ".${EXTRAS:+[$EXTRAS]}")
  touch "$install_marker"
fi
export PATH=$venv/bin:$PATH

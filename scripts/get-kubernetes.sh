#!/bin/sh
# Puts a Kubernetes control plane, kubectl and helm from conda-forge into the folder $1.
set -eu
packages='kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16 kubernetes-helm=4.2.0'
if [ "$(cat "$1/installed" 2>/dev/null)" = "$packages" ]; then
    exit 0
fi
for installer in micromamba mamba conda; do
    if command -v $installer >/dev/null; then
        mkdir -p "$(dirname "$1")"
        prefix=$(cd "$(dirname "$1")" && pwd)/$(basename "$1")
        # shellcheck disable=SC2086
        $installer create --yes --quiet --prefix "$prefix" --override-channels -c conda-forge $packages
        echo "$packages" >"$1/installed"
        exit 0
    fi
done
echo "The tests' control plane comes from conda-forge, and the PATH has no installer for that." >&2
echo "Install micromamba, mamba or conda, and run make again." >&2
exit 1

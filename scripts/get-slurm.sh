#!/bin/sh
# Installs Slurm and munge from Debian unless they are there. Unpacking them would not do, since
# slurmd has the path of slurmstepd built in. The tests start their own daemons, and need root.
set -eu
PATH=$PATH:/usr/sbin
if [ "$(id -u)" != 0 ]; then
    echo "Slurm's tests need root, for slurmd and its device files. Run them in a container." >&2
    exit 1
fi
for program in munged slurmctld slurmd scontrol; do
    command -v $program >/dev/null && continue
    if ! command -v apt-get >/dev/null; then
        echo "$program is not on the PATH. Install Slurm and munge, and run make again." >&2
        exit 1
    fi
    apt-get update >/dev/null
    DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        munge slurmctld slurmd slurm-client >/dev/null
    break
done

"""A real Slurm on loopback: munged, slurmctld and four slurmd, whose GPUs are the null device."""

import asyncio
import contextlib
import ipaddress
import os
import re
import shutil
import socket
import stat
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support.processes import Process, clean_environment, free_port
from tests.support.waiting import eventually

RACKS = {"n1": "r1", "n2": "r1", "n3": "r2", "n4": "r2"}
_CONFIG = """
ClusterName=test
SlurmctldHost={host}({address})
SlurmctldPort={port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny,EnableIPv6
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
SlurmdParameters=config_overrides
GresTypes=gpu
ReturnToService=2
MessageTimeout=4
KillWait=2
PartitionName=main Nodes=ALL Default=YES MaxTime=1-0
PartitionName=spare Nodes=ALL MaxTime=1-0
"""


class SlurmCluster:
    """Each node has two cards of the type `big`, and then two `small`. Its rack is its feature."""

    def __enter__(self):
        with contextlib.ExitStack() as self._stack:
            self.folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
            self.folder.chmod(0o755)  # munged insists that all can reach its socket
            self.environment = {"SLURM_CONF": str(self.folder / "slurm.conf")}
            self._start()
            self._stack.callback(self.cancel_all)  # jobs would outlive slurmd
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def call(self, *argv, check=True):
        env = clean_environment(**self.environment, SLURM_TIME_FORMAT="%s")
        done = subprocess.run(list(map(str, argv)), env=env, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    async def run(self, *argv):
        return await asyncio.to_thread(self.call, *argv)

    async def submit(self, *flags, seconds=600):
        """Gives its id."""
        words = "sbatch", "--parsable", "-t10", "-o/dev/null", f"--chdir={self.folder}", *flags
        return (await self.run(*words, f"--wrap=sleep {seconds}")).strip()

    async def jobs(self, state):
        """By id: the nodes of each."""
        listed = await self.run("squeue", "-rh", f"--states={state}", "-o%i %N")
        return {job: nodes for job, _, nodes in (s.partition(" ") for s in listed.splitlines())}

    async def running(self, count):
        async def found():
            return len(jobs := await self.jobs("running")) == count and jobs

        return await eventually(found, 60)

    async def comment(self, job, words):
        async def found():
            text = (await self.run("squeue", "-h", "-j", job, "-Oadmin_comment:500")).strip()
            return (words in text if words else text in ("", "(null)")) and (text or True)

        return await eventually(found, 60)

    async def reservations(self):
        """By name: the fields of each."""
        lines = (await self.run("scontrol", "-o", "show", "reservation")).splitlines()
        every = (dict(re.findall(r"(\w+)=(\S*)", line)) for line in lines if "=" in line)
        return {fields["ReservationName"]: fields for fields in every}

    async def cards_in_use(self):
        """By rack."""
        listed = await self.run("sinfo", "-hN", "-pmain", "-Onodelist,gresused:99")
        used = dict.fromkeys(RACKS.values(), 0)
        for node, gres in map(str.split, listed.splitlines()):
            used[RACKS[node]] += sum(map(int, re.findall(r":(\d+)\(IDX", gres)))
        return used

    def cancel_all(self):
        self.call("scancel", "--user=root", "--full", "--signal=KILL", check=False)
        self.call("scancel", "--user=root", check=False)
        self._until(lambda: not self.call("squeue", "-h"), self.controller)

    def _serve(self, name, program, *flags):
        found = shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin")
        assert found, f"{program} is missing: run `make test-slurm`"
        process = Process([found, *flags], self.folder / f"{name}.log", self.environment).start()
        self._stack.callback(process.stop)
        return process

    def _until(self, check, process):
        deadline = time.monotonic() + 60
        while not check():
            assert process.child.poll() is None, process.output()[-3000:]
            assert time.monotonic() < deadline, process.output()[-3000:]
            time.sleep(0.1)

    def _start(self):
        folder, host = self.folder, socket.gethostname().partition(".")[0]
        address = socket.gethostbyname(host)
        assert ipaddress.ip_address(address).is_loopback, f"Slurm would listen on {address}"
        lines = [_CONFIG.format(host=host, address=address, port=free_port(), folder=folder)]
        for node, rack in RACKS.items():
            (folder / f"spool-{node}").mkdir()
            lines.append(
                f"NodeName={node} NodeHostname={host} NodeAddr={address} Port={free_port()} "
                f"CPUs=8 RealMemory=1000 Gres=gpu:big:2,gpu:small:2 Features={rack}\n"
            )
        (folder / "slurm.conf").write_text("".join(lines))
        for index in range(4):
            os.mknod(folder / f"gpu{index}", stat.S_IFCHR | 0o666, os.makedev(1, 3))
        kinds = (("big", "0-1"), ("small", "2-3"))
        gres = (f"Name=gpu Type={kind} File={folder}/gpu[{files}]\n" for kind, files in kinds)
        (folder / "gres.conf").write_text("".join(gres))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # or slurmd looks for v2
        (folder / "state").mkdir()
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))

        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        flags = (f"--{flag}={folder}/munge.{end}" for flag, end in files.items())
        munged = self._serve("munged", "munged", "--foreground", "--origin=127.0.0.1", *flags)
        self._until((folder / "munge.socket").exists, munged)
        self.controller = self._serve("slurmctld", "slurmctld", "-D")
        self._until(lambda: "Running as primary" in self.controller.output(), self.controller)
        for node in RACKS:
            self._serve(node, "slurmd", "-D", "-N", node)
        idle = "sinfo", "-hN", "-pmain", "-o%t"
        self._until(lambda: self.call(*idle, check=False).split() == ["idle"] * 4, self.controller)

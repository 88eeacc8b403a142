"""Munge and a two-node Slurm inside scripts/isolated. `scripts/cluster` runs this module."""

import compileall
import contextlib
import os
import signal
import socket
import subprocess
import sys

from tests import support
from tests.networks.outside import make_outside

NODES = ("n1", "n2")
CPUS_PER_NODE = 8

SETTINGS = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort=16817
SlurmUser=root
AuthInfo=socket={state}/munge/socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={state}/controller
SlurmctldPidFile={state}/controller.pid
SlurmctldLogFile={state}/controller.log
SlurmdSpoolDir={state}/%n
SlurmdPidFile={state}/%n.pid
SlurmdLogFile={state}/%n.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=256
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
ReturnToService=2
KillWait=10
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port=16818 CPUs={cpus} RealMemory=4096
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port=16819 CPUs={cpus} RealMemory=4096
PartitionName=normal Nodes=n1,n2 PriorityTier=1 Default=YES
PartitionName=urgent Nodes=n1,n2 PriorityTier=2
PartitionName=short Nodes=n1,n2 PriorityTier=1 MaxTime=30
"""


@contextlib.contextmanager
def daemon(state, *argv, env=None):
    with (state / "daemons.log").open("a") as log:
        process = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=os.environ | (env or {}),
            cwd=state,
            start_new_session=True,
        )
    try:
        yield
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def running_cluster():
    """Start the daemons, and give the variables with which a user reaches them and Apptainer."""
    state = support.require_isolated() / "slurm"
    for folder in ("munge", "controller", *NODES):
        (state / folder).mkdir(parents=True)
    # The user cannot write bytecode here, so each job would compile the package again.
    compileall.compile_dir(support.ROOT / "src", quiet=2)
    host = socket.gethostname().split(".")[0]
    (state / "slurm.conf").write_text(SETTINGS.format(host=host, state=state, cpus=CPUS_PER_NODE))
    env = {"SLURM_CONF": str(state / "slurm.conf")}
    # The resolver ignores IPv4 while 127.0.0.1 is the only address, and Slurm then finds nothing.
    support.run("ip", "address", "replace", "127.0.0.2/8", "dev", "lo")
    support.run("mungekey", "--create", f"--keyfile={state}/munge/key")
    files = [f"--{name}-file={state}/munge/{name}" for name in ("key", "pid", "log", "seed")]

    def idle_nodes():
        listing = ("sinfo", "--noheader", "--Node", "--states=idle", "--responding", "--format=%N")
        return set(support.run(*listing, env=env, check=False).stdout.split())

    with contextlib.ExitStack() as daemons:
        munge = ("munged", "--foreground", f"--socket={state}/munge/socket", *files)
        daemons.enter_context(daemon(state, *munge))
        try:
            support.wait_until((state / "munge" / "socket").exists)
            daemons.enter_context(daemon(state, "slurmctld", "-D", env=env))
            for node in NODES:
                daemons.enter_context(daemon(state, "slurmd", "-D", "-N", node, env=env))
            support.wait_until(lambda: idle_nodes() == set(NODES), interval=0.2)
        except AssertionError:
            sys.stderr.write((state / "daemons.log").read_text())
            raise
        # Last, since its prefix also holds an openssl, a bzip2 and much else.
        path = f"{os.environ['PATH']}:{support.conda_tool('apptainer').parent}"
        yield env | {"PATH": path, "PYTHONPATH": str(support.ROOT)}


def main(command):
    user = support.UnprivilegedUser()
    passed = ("TERM", "CI", "DASH_FUZZ", "DASH_FUZZ_SEED")
    env = {name: os.environ[name] for name in passed if name in os.environ}
    env["PYTEST_ADDOPTS"] = "-p no:cacheprovider"  # the user cannot write to the checkout
    env["HYPOTHESIS_STORAGE_DIRECTORY"] = user.home / "hypothesis"
    # These are the defaults, which `podman commit` does not fill in for a file that is named.
    env["CONTAINERS_STORAGE_CONF"] = support.storage_conf(
        user.home,
        store=user.home / ".local/share/containers/storage",
        run=f"{user.env['XDG_RUNTIME_DIR']}/containers",
    )
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the command
    make_outside()
    with running_cluster() as variables:
        return subprocess.call(user.command(*command, env=env | variables))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

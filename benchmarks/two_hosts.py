"""A job on two hosts through a hostfile, ssh and pdsh, with the link between them cut and restored.

python benchmarks/two_hosts.py    (as root; needs iproute2, openssh-server and pdsh)

The hosts are two network namespaces on this machine, joined by one cable and to nothing else.
"""

import json
import os
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from common import BIN, ROOT, hardware, print_table, train

from dist_swsp.runs import checkpoint

HOSTS = {f"swsp{os.getpid()}{letter}": f"198.18.0.{number}" for number, letter in enumerate("ab", 1)}
FIRST, SECOND = HOSTS
TIMEOUT = 15
OPTIONS = ["--resume", "--timeout", str(TIMEOUT), "train.max_steps=600", "train.checkpoint_every=50"]


def run(*command):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True).stdout


def start_hosts(folder, cleanup):
    """Give each host an address, and an ssh server that accepts only a key made here."""
    for key in "host", "user":
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
    (folder / "known").write_text(f"{','.join(HOSTS.values())} {(folder / 'host.pub').read_text()}")
    Path("/run/sshd").mkdir(exist_ok=True)
    for host in HOSTS:
        run("ip", "netns", "add", host)
        cleanup.callback(remove_host, host)
    run("ip", "link", "add", "cable", "netns", FIRST, "type", "veth", "peer", "cable", "netns", SECOND)
    for host, address in HOSTS.items():
        run("ip", "-n", host, "address", "add", f"{address}/24", "dev", "cable")
        for link in "lo", "cable":
            run("ip", "-n", host, "link", "set", link, "up")
        settings = [
            f"AuthorizedKeysFile={folder}/user.pub",
            "StrictModes=no",
            "PasswordAuthentication=no",
            "PidFile=none",
        ]
        server = ["/usr/sbin/sshd", "-f", "/dev/null", "-h", folder / "host", *(f"-o{line}" for line in settings)]
        run("ip", "netns", "exec", host, *server)
    (folder / "hostfile").write_text("".join(f"{address} slots=1\n" for address in HOSTS.values()))
    (folder / ".deepspeed_env").write_text(f"GLOO_SOCKET_IFNAME=cable\nOMP_NUM_THREADS=1\nSWSP_CACHE={folder}/cache\n")


def remove_host(host):
    subprocess.run(["kill", "-9", *run("ip", "netns", "pids", host).split()], capture_output=True)
    run("ip", "netns", "delete", host)


def ranks_alive():
    pids = [pid for host in HOSTS for pid in run("ip", "netns", "pids", host).split()]
    commands = subprocess.run(["ps", "-o", "args=", "-p", ",".join(pids)], capture_output=True, text=True).stdout
    return commands.count("--local_rank")


def launch(folder, log):
    launcher = [BIN / "deepspeed", "--hostfile", "hostfile", "--master_addr", HOSTS[FIRST], "--no_ssh_check"]
    ssh = f"-i {folder}/user -oUserKnownHostsFile={folder}/known -oServerAliveInterval=5"
    command = ["ip", "netns", "exec", FIRST, *launcher, ROOT / "launch/train.py", "--out", "run", *OPTIONS]
    return subprocess.Popen(command, cwd=folder, env=os.environ | {"PDSH_SSH_ARGS_APPEND": ssh}, stdout=log, stderr=log)


def main(folder):
    expected = train(1, folder / "single", *OPTIONS)[0]
    with (folder / "log").open("w") as log:
        job = launch(folder, log)
        while len(checkpoint.steps(folder / "run/checkpoints")) < 2:
            assert job.poll() is None, (folder / "log").read_text()
            time.sleep(0.1)
        assert ranks_alive() == 2
        run("ip", "-n", SECOND, "link", "set", "cable", "down")
        cut = time.monotonic()
        assert job.wait(10 * TIMEOUT)
        while ranks_alive() and time.monotonic() < cut + 10 * TIMEOUT:
            time.sleep(0.1)
        ended = time.monotonic() - cut
        assert not ranks_alive() and "lost another rank" in (folder / "log").read_text()
        run("ip", "-n", SECOND, "link", "set", "cable", "up")
        assert launch(folder, log).wait(600) == 0, (folder / "log").read_text()
    found = json.loads((folder / "run/metrics.json").read_text())
    row = {
        f"Job ended after the cut, s (`--timeout {TIMEOUT}`)": f"{ended:.0f}",
        "Resumed from step": found["train"]["resumed_from"],
        "Steps": found["train"]["steps"],
        "Test MRR": f"{found['test']['mrr']:.3f}",
        "In one process": f"{expected['test']['mrr']:.3f}",
    }
    print_table([row])


if __name__ == "__main__":
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as cleanup:
        start_hosts(Path(scratch), cleanup)
        main(Path(scratch))

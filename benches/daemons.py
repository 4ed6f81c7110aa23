"""Real HTCondor daemons on loopback, for the benchmarks that run under `scripts/live --exec`."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CONFIG = """
RELEASE_DIR = /usr
LIBEXEC = /usr/libexec/condor
LOCAL_DIR = {home}
LOCK = $(LOG)
RUN = $(LOG)
CONDOR_HOST = 127.0.0.1
COLLECTOR_HOST = 127.0.0.1:{port}
DAEMON_LIST = MASTER, {daemons}
NETWORK_HOSTNAME = {name}
NETWORK_INTERFACE = 127.0.0.1
BIND_ALL_INTERFACES = false
USE_SHARED_PORT = false
USE_PROCD = false
ENABLE_KERNEL_TUNING = false
BASE_CGROUP =
RUNBENCHMARKS = false
SEC_USE_FAMILY_SESSION = false
SEC_DEFAULT_AUTHENTICATION = required
SEC_DEFAULT_AUTHENTICATION_METHODS = FS
SEC_READ_AUTHENTICATION = optional
SEC_CLIENT_AUTHENTICATION = optional
ALLOW_READ = *
ALLOW_WRITE = $(USERNAME)@*
ALLOW_DAEMON = $(ALLOW_WRITE)
ALLOW_ADMINISTRATOR = $(ALLOW_WRITE)
ALLOW_NEGOTIATOR = $(ALLOW_WRITE)
"""


def run(*args, **options):
    options.setdefault("stdout", subprocess.PIPE)
    return subprocess.run(args, check=True, text=True, **options).stdout


def wait_for(count, *args):
    for _ in range(300):
        listed = subprocess.run(args, capture_output=True, text=True, check=False).stdout
        if len(listed.split()) >= count:
            return
        time.sleep(1)
    sys.exit(f"gave up waiting for {' '.join(args)}")


class Pool:
    """One for each process: the first host's folder and config become the process's own."""

    def __enter__(self):
        with socket.create_server(("127.0.0.1", 0)) as unused:
            self.port = unused.getsockname()[1]
        self.folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.masters = []
        return self

    def add_host(self, name, daemons, site):
        home = Path(self.folder.name, name)
        for folder in ("log", "spool", "execute"):
            (home / folder).mkdir(parents=True)
        config = home / "config"
        config.write_text(CONFIG.format(home=home, port=self.port, name=name, daemons=daemons) + site)
        if not self.masters:
            os.chdir(home)
            os.environ["CONDOR_CONFIG"] = str(config)
        env = {**os.environ, "CONDOR_CONFIG": str(config)}
        self.masters.append(subprocess.Popen(["condor_master", "-f"], env=env))

    def __exit__(self, *_):
        # At SIGQUIT a master ends its daemons and their jobs.
        for master in self.masters:
            master.send_signal(signal.SIGQUIT)
        for master in self.masters:
            master.wait()
        self.folder.cleanup()

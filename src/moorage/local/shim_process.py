"""The keeper's process, as the engine sees it: its start, and its burial."""

import random
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from moorage.local.enforcement import Shares, scope_command
from moorage.local.log_folder import LogFolder
from moorage.model.errors import EngineError

from .shim import procfs
from .shim.cgroups.root import clear_away, name_for
from .shim.process_table import PATIENCE
from .shim.protocol import ABORT, Channel, Powers, Settings
from .shim.spawn import describe

_BOOT = "import sys; sys.path.append(sys.argv[1]); from shim.main import main; main()"
_LONGEST_START = 60.0


class ShimProcess:
    def __init__(self, settings: Settings, wrapper: list[str]) -> None:
        """`wrapper` is a command that ends by becoming the keeper."""
        self._settings = settings
        self._obituary: str | None = None
        self.powers = Powers(0, [], [])
        # Both ends must turn text into the same bytes, and -I hides PYTHONUTF8.
        self._process, self.channel = spawn(wrapper, [settings.logs], sys.flags.utf8_mode)
        try:
            self.powers = self._configure()
        except BaseException:
            self.abort()
            raise

    def abort(self) -> None:
        """Have it kill all work, and wait until it has gone."""
        self._process.send_signal(ABORT)
        self.channel.close()
        self._bury()

    def loss(self) -> EngineError:
        """For a keeper that has hung up."""
        return EngineError(f"The keeper, which watches over the work, {self._bury()}.")

    def _configure(self) -> Powers:
        self.channel.send("configure", *self._settings)
        deadline = time.monotonic() + _LONGEST_START
        while self.channel.connected:
            if messages := self.channel.exchange(deadline - time.monotonic()):
                return Powers(*messages[0][1:])
            if time.monotonic() > deadline:
                raise EngineError("The keeper, which watches over the work, does not answer.")
        raise self.loss()

    def _bury(self) -> str:
        """Wait for the keeper, clear what it had no time to, and say how it ended."""
        if self._obituary is None:
            try:
                _, errors = self._process.communicate(timeout=2 * PATIENCE)
            except subprocess.TimeoutExpired:
                self._process.kill()
                _, errors = self._process.communicate()
            status = self._process.returncode
            if status:
                sweep(self._settings.run, self._settings.cgroup, self.powers.folders)
            self._obituary = obituary(status, errors)
        return self._obituary


def new_settings(
    shares: Shares, logs: LogFolder, environment: dict[str, str], grace: float, probe_timeout: float
) -> Settings:
    run = random.SystemRandom().getrandbits(procfs.RUN_BITS)
    return Settings(
        run=run,
        cgroup=name_for(run),
        limits=shares.of_all_work(),
        widest=shares.widest,
        logs=logs.descriptor,
        logs_path=str(logs.real),
        environment=environment,
        grace=grace,
        probe_timeout=probe_timeout,
    )


def start_keeper(settings: Settings) -> ShimProcess:
    if wrapper := scope_command(settings.cgroup):
        # Without a login session there is no manager to ask. The keeper then says what is missing.
        with suppress(EngineError):
            return ShimProcess(settings, wrapper)
    return ShimProcess(settings, [])


def sweep(run: int, cgroup: str, folders: list[str]) -> None:
    """Kill and remove what a dead keeper has left."""
    if procfs.available():
        procfs.sweep(run, PATIENCE)
        clear_away(cgroup, folders)


def obituary(status: int, errors: bytes) -> str:
    last_words = errors.decode(errors="replace").splitlines()[-1:]
    fate = describe(status) if status else "was told to stop"
    return ": ".join([f"was {fate}" if status < 0 else fate, *last_words])


def spawn(
    wrapper: list[str], descriptors: list[int], utf8: int
) -> tuple[subprocess.Popen[bytes], Channel]:
    ours, theirs = socket.socketpair()
    python = [sys.executable, "-I", "-S", "-X", f"utf8={utf8}"]
    with theirs:
        try:
            keeper = subprocess.Popen(
                [*wrapper, *python, "-c", _BOOT, Path(__file__).absolute().parent],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                pass_fds=descriptors,
                cwd="/",
                start_new_session=True,
            )
        except OSError as error:
            ours.close()
            raise EngineError(f"The keeper cannot be started: {error}.") from error
    return keeper, Channel(ours)

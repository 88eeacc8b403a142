"""A command over a bridge, with argv, stdin, two binary streams and its own exit code."""

import asyncio
import contextlib
import errno
import math
import shlex
import time

from ..._errors import CommandTimeoutError, SandboxLostError
from ..._model.configs import check_variables
from ..._model.session import Command, ExecResult
from ..._runtime.tasks import Tasks, shielded
from .._protocol import wire
from .._protocol.errors import BridgeError
from . import files
from .shell import MAX_INLINE, Report, Shell, make_folder, os_error, printing, quote

# The wire has no "no limit": without one, Stella's server refuses the call.
_NO_TIMEOUT = 30 * 24 * 3600
_STREAMS = ("out", "err")

# The command writes to FIFOs, because `>/dev/stderr` would truncate a file. `dash_keep` drains one
# into two files by turns, so endless output cannot fill the disk. It uses dd, which holds nothing
# back, as a background child may keep the FIFO open for ever; once the folder is gone it discards.
# The wait for it to end is Docker's 2 s. This shell outlives a TERM to the group, to report.
_RUN = r"""
dash_keep() {
    trap '' TERM INT HUP
    while dash_count=$(LC_ALL=C dd bs=65536 count=256 2>&1 >>"$1"); do
        case $dash_count in 0+0*) return ;; esac
        [ "$(wc -c <"$1")" -le $dash_limit ] || mv -f "$1" "$1.old"
    done
    rm -f "$1" "$1.old"
    exec cat 3>&-
}
dash_try mkfifo "$dash_dir/out.pipe" "$dash_dir/err.pipe" "$dash_dir/ended" || dash_quit
exec 2>/dev/null
trap : TERM INT HUP
read -r dash_stat </proc/$$/stat
set -- ${dash_stat##*) }
echo "$3" >"$dash_dir/group"
[ ! -e "$dash_dir/cancelled" ] || dash_quit
exec 3<>"$dash_dir/ended" 4<"$dash_dir/ended"
dash_keep "$dash_dir/out" >/dev/null <"$dash_dir/out.pipe" &
dash_keep "$dash_dir/err" >/dev/null <"$dash_dir/err.pipe" &
exec 3>&-
(
    exec 4<&- >"$dash_dir/out.pipe" 2>"$dash_dir/err.pipe" <"$dash_input"
    dash_launch
)
dash_say status $?
timeout 2 cat <&4
"""

# One byte more than the limit tells the host that there was more.
_REPORT = r"""
[ ! -e "$dash_dir/denied" ] || dash_say denied
dash_stored=
for dash_name in out err; do
    dash_file=$dash_dir/$dash_name
    if [ ! -e "$dash_file.old" ] && [ "$(wc -c <"$dash_file")" -le 1048576 ]; then
        dash_send $dash_name <"$dash_file"
    elif [ -e "$dash_file.old" ] || [ -e "$dash_file" ]; then
        cat "$dash_file.old" "$dash_file" | tail -c $((dash_limit + 1)) >"$dash_file.tail" &&
            dash_stored=1 && dash_say $dash_name stored
    fi
done
[ -n "$dash_stored" ] || rm -rf "$dash_dir"
"""


class RemoteCommand:
    def __init__(self, shell: Shell, command: Command) -> None:
        self._shell = shell
        self._command = command
        self._folder = shell.new_folder()
        self._settings = f"dash_dir={quote(self._folder)} dash_limit={command.output_limit}\n"
        self._removal = f"rm -rf {quote(self._folder)}\n"
        timeout = _NO_TIMEOUT if command.timeout is None else min(command.timeout, _NO_TIMEOUT)
        self._timeout = max(1, math.ceil(timeout))

    async def run(self) -> ExecResult:
        script, uploads = self._script()
        async with self._shell.staged(self._folder, **uploads):
            began = time.monotonic()
            report = await self._run_or_cancel(script)
            elapsed = time.monotonic() - began
        if report.failure is not None:
            raise self._shell.no_scratch(self._folder, report.failure)
        self._shell.has_run_a_command = True
        # Stella's server also says "timed out" when the shell was killed, however soon.
        allowed = min(report.limit or self._timeout, self._timeout)
        expired = report.stopped and elapsed >= allowed
        if expired and allowed < self._timeout:
            await self._shell.tidy("stop a command", self._kill("KILL") + self._removal)
            raise BridgeError(
                f"The harness stopped a command after {allowed} s: its trial is out of time.",
                remedy="Give the harness a larger budget, or the sample a time limit within it.",
            )
        stdout, stderr = await self._streams(report)
        if not ("ended" in report.said or report.stopped or 128 < report.return_code <= 192):
            raise BridgeError(
                f"The harness lost a command part of the way (code {report.return_code}).",
                remedy="The harness's log should say what became of its container.",
            )
        limit = self._command.output_limit
        truncated = max(len(stdout), len(stderr)) > limit
        stdout, stderr = (stream[max(0, len(stream) - limit) :] for stream in (stdout, stderr))
        if expired:
            so_far = ExecResult(-1, stdout, stderr, truncated)
            message = f"Command timed out after {self._timeout} seconds."
            raise CommandTimeoutError(message, stdout=so_far.stdout, stderr=so_far.stderr)
        if "denied" in report.said:
            raise os_error(errno.EACCES, self._command.argv[0])
        status = report.said.get("status", "137" if report.stopped else str(report.return_code))
        if not (status.isascii() and status.isdigit() and len(status) <= 3):
            raise wire.MalformedError("an exit status is not a number")
        return ExecResult(int(status), stdout, stderr, truncated)

    def _script(self) -> tuple[str, dict[str, bytes]]:
        """The script, and what is too large to be part of it."""
        data, launch = self._command.input, _launch(self._command)
        uploads = {}
        lines = [
            self._settings + 'dash_quit() { rm -rf "$dash_dir"; dash_say ended; exit; }',
            make_folder(self._folder) + " || dash_quit",
        ]
        if len(launch.encode()) > MAX_INLINE:
            uploads["launch"] = launch.encode()
            launch = 'eval "$(cat "$dash_dir"/launch.*)"'
        lines.append(launch)
        if len(data) > MAX_INLINE:
            uploads["input"] = data
            source = 'cat "$dash_dir"/input.* && rm -f "$dash_dir"/input.*'
        else:
            source = printing(data)
        if data:
            lines.append(f'dash_input=$dash_dir/in; dash_fill() {{ {{ {source}; }} >"$1"; }}')
            lines.append('dash_try dash_fill "$dash_input" || dash_quit')
        else:
            lines.append("dash_input=/dev/null")
        return "\n".join(lines) + _RUN + _REPORT, uploads

    async def _run_or_cancel(self, script: str) -> Report:
        title = shlex.join(word[:200] for word in self._command.argv[:100])
        async with Tasks() as tasks:
            running = tasks.start(self._shell.run(title, script, self._timeout))
            try:
                await asyncio.wait([running])
            except asyncio.CancelledError:
                await shielded(self._cancel(running))
                raise
        return running.result()

    async def _cancel(self, running: asyncio.Task[Report]) -> None:
        """Hanging up does not stop a command, so another call has to."""
        # The mark is for a command that the server has not started yet.
        mark = f'{make_folder(self._folder)} && : >"$dash_dir/cancelled"\n'
        await self._shell.tidy("cancel a command", self._settings + mark + self._kill("TERM"))
        await asyncio.wait([running], timeout=wire.KILL_GRACE)
        # With no group on record it may be yet to start, and must still find the mark.
        known = ":" if running.done() else '[ -e "$dash_dir/group" ] || return'
        script = f"{self._settings}{known}\n{self._kill('KILL')}{self._removal}"
        await self._shell.tidy("stop a command", script)

    def _kill(self, signal: str) -> str:
        # Group 1 would be every process, and 0 is how a group outside the container shows.
        return (
            f"read -r dash_group <{quote(self._folder)}/group && "
            f'[ "$dash_group" -gt 1 ] && kill -{signal} "-$dash_group"\n'
        )

    async def _streams(self, report: Report) -> tuple[bytes, bytes]:
        killed = "ended" not in report.said
        if killed:
            script = f"{self._settings}{{ {self._kill('KILL')}{_REPORT}}} 2>/dev/null"
            report = await self._shell.step("collect a stopped command's output", script)
        streams = dict(report.sent)
        if stored := [name for name in _STREAMS if report.said.get(name) == "stored"]:
            try:
                for name in stored:
                    with contextlib.suppress(OSError):
                        streams[name] = await files.read_file(
                            self._shell,
                            f"{self._folder}/{name}.tail",
                            self._command.output_limit + 1,
                        )
            finally:
                await shielded(self._shell.remove(self._folder))
        if not killed and not streams.keys() >= set(_STREAMS):
            raise SandboxLostError(
                f"The command ran, but its output was lost: {self._folder} was removed, "
                "or its disk is full."
            )
        return streams.get("out", b""), streams.get("err", b"")


def _launch(command: Command) -> str:
    """Define `dash_launch`. Only `env` sees the caller's variables, so PATH cannot break us."""
    program = command.argv[0]
    words = [f"{name}={value}" for name, value in check_variables(command.env).items()]
    if "=" in program:  # env would take it for a variable
        words += ["/bin/sh", "-c", 'exec "$0" "$@"']
    # Only a path is checked. A program on PATH that is not executable gives the result 126.
    check = ""
    if "/" in program:
        name = quote(program)
        check = (
            f"if [ -d {name} ] || {{ [ -e {name} ] && [ ! -x {name} ]; }}; "
            'then : >"$dash_dir/denied"; exit 126; fi\n'
        )
    argv = " ".join(map(quote, [*words, *command.argv]))
    return (
        f"dash_launch() {{\ncd -P {quote(command.cwd)} || exit 126\n{check}exec env -- {argv}\n}}"
    )

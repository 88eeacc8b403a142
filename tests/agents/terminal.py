"""A person's terminal."""

import os
import pty
import re
import select
import subprocess


class Terminal(subprocess.Popen):
    """Runs a shell command, with a new terminal as its controlling one."""

    def __init__(self, command):
        self._ours, theirs = pty.openpty()
        self._screen = b""
        self._read_up_to = 0
        argv = ["setsid", "--ctty", "sh", "-c", command]
        super().__init__(argv, stdin=theirs, stdout=theirs, stderr=theirs)
        os.close(theirs)

    def type(self, line):
        os.write(self._ours, f"{line}\r".encode())

    def expect(self, pattern):
        """Read until the new output matches, and return the pattern's groups."""
        wanted = re.compile(pattern.encode())
        while not (found := wanted.search(self._screen, self._read_up_to)):
            assert select.select([self._ours], [], [], 120)[0], f"{pattern} never appeared"
            self._screen += os.read(self._ours, 4096)
        self._read_up_to = found.end()
        return [group.decode() for group in found.groups()]

    def __exit__(self, *error):
        os.close(self._ours)
        self.kill()
        print(self._screen.decode(errors="replace"))
        super().__exit__(*error)

"""A job for test_sessions.py. Each line of JSON is a config to start, or a command to run in it."""

import json
import logging
import sys

from dash_sandboxes import SandboxError, SyncSandbox


def main():
    warnings, box = [], None
    logging.getLogger("dash_sandboxes").addFilter(lambda each: warnings.append(each.getMessage()))
    for line in sys.stdin:
        request = json.loads(line)
        try:
            if isinstance(request, dict):
                if box:
                    box.stop()
                box = SyncSandbox(request)
                box.start()
                answer = {}
            else:
                done = box.exec(request, timeout=120)
                answer = {"code": done.returncode, "out": done.stdout.strip()}
        except SandboxError as error:
            answer = {"error": type(error).__name__, "message": str(error)}
        print(json.dumps(answer | {"warnings": warnings}), flush=True)
        warnings.clear()
    if box:
        box.stop()


if __name__ == "__main__":
    main()

"""An agent on the `openai` client. It runs the model's one command, then prints the answer."""

import json
import socket
import subprocess
import sys
import time

from openai import OpenAI

SHELL = {
    "name": "shell",
    "description": "Run a command.",
    "parameters": {
        "type": "object",
        "properties": {"command": {"type": "string", "description": "For sh."}},
    },
}

# Inspect starts the agent without waiting for its proxy to listen.
while socket.socket().connect_ex(("127.0.0.1", 13131)):
    time.sleep(0.05)

# A retry would hide a request that was lost.
client = OpenAI(base_url="http://localhost:13131/v1", api_key="unused", max_retries=0)
messages = [{"role": "user", "content": sys.argv[1]}]
request = {"model": "inspect", "tools": [{"type": "function", "function": SHELL}]}

reply = client.chat.completions.create(messages=messages, **request).choices[0].message
(asked,) = reply.tool_calls
command = json.loads(asked.function.arguments)["command"]
output = subprocess.check_output(["sh", "-c", command], text=True)
messages += [reply, {"role": "tool", "tool_call_id": asked.id, "content": output}]

for chunk in client.chat.completions.create(messages=messages, stream=True, **request):
    for choice in chunk.choices:
        print(choice.delta.content or "", end="")

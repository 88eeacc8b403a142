"""The rules that hold on every engine. Its coroutines run on the private loop."""

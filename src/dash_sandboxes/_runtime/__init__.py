"""The plumbing that everything else shares: the loop, tasks, processes, logs and the reaper."""

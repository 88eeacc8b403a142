"""The Slurm engine: each sample is a job, whose node program runs another engine for us.

session <-> link <-> srun <-> Slurm <-> node program <-> Apptainer or Podman <-> guest
"""

"""The Slurm engine: each sample is in a job, whose node program runs another engine for us.

session <-> link <-> srun <-> Slurm <-> node program <-> Apptainer, Podman or oci <-> guest
"""

"""Unless its config names another engine, a job runs its sandbox on Apptainer."""

from ..apptainer.unsupported import require_support as require_support

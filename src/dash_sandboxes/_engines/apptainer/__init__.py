"""The Apptainer engine: a sample is one instance, with a writable layer of its own."""

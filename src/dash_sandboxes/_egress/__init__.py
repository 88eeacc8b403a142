"""The way out of a filtered sandbox: what it may ask for, and how that is passed on."""

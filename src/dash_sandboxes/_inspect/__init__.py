"""The providers for Inspect. Every Inspect run imports them, so they load the core only on use."""

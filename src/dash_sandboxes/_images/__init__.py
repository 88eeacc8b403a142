"""Many images: the queue that fetches them, the budget that bounds them, and bundles."""

"""From what a user wrote to a `Project`. Nothing here starts anything."""

"""What both ends of Stella's bridge protocol share."""

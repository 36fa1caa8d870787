"""A profile as a service on the machine with the card."""

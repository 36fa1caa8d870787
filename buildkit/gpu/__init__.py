"""GPU targets, and the cards that a host has."""

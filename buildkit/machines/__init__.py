"""This machine or one over ssh: running programs, sending files, cards and sensors."""

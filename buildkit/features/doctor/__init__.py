"""What is wrong with a machine, or with the run that left a log, and how to mend it."""

# Never built: only its hash is of use.

"""One module a DVC stage. `paracap stage NAME` calls that module's `run`."""

"""One module for each command or group. Each has `register`, which `main` calls."""
